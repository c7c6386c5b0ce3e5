"""This module takes each run of a session through every layer, and then through the checks."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from hetero_lab._util.values import excerpt
from hetero_lab.checks import raw
from hetero_lab.checks.adapter import adapter_crashed, compare
from hetero_lab.checks.evidence import Circumstances
from hetero_lab.checks.finding import Finding
from hetero_lab.checks.raw import check_run
from hetero_lab.lobehub.identity import check_env_keys
from hetero_lab.lobehub.row_checks import check_rows
from hetero_lab.lobehub.rows import StoredRun, ToolRows
from hetero_lab.pipeline.ownership import vocabulary_of_dump
from hetero_lab.pipeline.reading import Batch, Reading
from hetero_lab.pipeline.run import Remembered, Run
from hetero_lab.pipeline.setup import Setup
from hetero_lab.pipeline.verdict import (
    DECLINED,
    NO_ADAPTER,
    LayerVerdict,
    Overview,
    Verdict,
    ends_of,
    in_reading_order,
)
from hetero_lab.pipeline.vocabularies import VOCABULARIES
from hetero_lab.shown.chat import Shown
from hetero_lab.shown.match import Match
from hetero_lab.shown.vocabulary import Vocabulary
from hetero_lab.sources.files import File
from hetero_lab.sources.framing import Flaw
from hetero_lab.sources.records import Records, no_records
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import Ending, Facts
from hetero_lab.wire.outcome import was_resumed

# What the user's adapter gave for the runs of each session, by the session's path.
Memory = dict[str, list[Remembered]]

_END_OF_JSON = re.compile(r'[^{]*"\w+":(\S|.*"\w+":)')  # keys that no brace has opened
_EVENT_DUMP = "unified-events"  # stands for the agent, if the app's events were given as the trace


@dataclass
class Judged:
    """The layers of this run have been paired and checked."""

    run: Run
    facts: Facts
    ending: Ending | None
    lines: list[int | None]  # of each event
    pair: Callable[[], Match]  # where there is nothing to check, only a frame or a widget asks
    findings: list[Finding]
    gap: str | None = None  # why some of the events' work was not compared
    rows_gap: str | None = None
    unfolded: Sequence[Finding] = ()  # before like ones were folded

    @cached_property
    def match(self) -> Match:
        return self.pair()

    @cached_property
    def tool_rows(self) -> ToolRows:
        return ToolRows(self.run.rows, self.match.facts)


def judge(run: Run) -> Judged:
    reading, output = run.reading, run.output
    facts = reading.facts_of(run.index)
    ending = reading.ending_of(run.index, facts)
    understood = reading.agent.is_understood
    agent, resumed = reading.agent, _is_resumed(run)
    shown = Shown(output.events, run.vocabulary(agent.name or "", agent.transport))
    exit, last_line = reading.exit_of(run.index), reading.last_lines[run.index]
    findings: list[Finding] = []
    if ending and (understood or not reading.records):
        findings += check_run(facts, ending, exit, last_line, resumed=bool(resumed))
    if not run.is_served or run.vocabulary is Vocabulary:
        findings += adapter_crashed(output.crashes)
        return Judged(run, facts, ending, output.lines, partial(Match, facts, shown), findings)
    circumstances = Circumstances(
        agent,
        exit,
        run.finished,
        is_dump=run.dump is not None,
        dump_reach=len(run.dump.raw_lines) if run.dump else 0,
        may_be_resumed=resumed is not False,
        earlier_usage=run.spawn.earlier_usage,
    )
    match, lines, found, unfolded, gap = compare(
        facts, shown, output.lines, output.crashes, circumstances
    )
    judged = Judged(run, facts, ending, list(lines), lambda: match, findings + found, gap)
    judged.unfolded = unfolded
    if run.finished and run.executor:  # until then, writes may be waiting in its queue
        stored = StoredRun(
            match,
            lines,
            run.executor,
            run.export,
            has_dump=bool(run.dump),
            earlier=findings + unfolded,
            ending=ending,
            exit=exit,
            may_be_resumed=resumed is not False,
            events_are_whole=gap is None,
        )
        report = check_rows(stored, judged.tool_rows)
        judged.findings += report.findings
        judged.unfolded = unfolded + report.unfolded
        if report.not_compared:
            judged.rows_gap = f"Not all rows were compared, as {report.not_compared}."
    return judged


def _is_resumed(run: Run) -> bool | None:
    if run.continues:
        return True
    resumed = was_resumed(run.reading.session)
    # A server keeps its thread between prompts without being told to resume.
    return resumed if resumed or run.reading.agent.transport is None else None


def _naming_its_file(finding: Finding, session: Session) -> Finding:
    """Name the subagent's file, as a transcript's line numbers continue through those files."""
    path, line = session.place_of(finding.line or 0)
    if path == session.path:
        return finding
    return finding._replace(message=f"{finding.message} This is line {line} of {path}.")


class Analysis:
    """Feed it with `read` while a file grows, then `finish`. You can `judge` at any time.

    With a `memory`, the user's adapter runs only once for a session, which must then not grow.
    """

    def __init__(
        self,
        session: Session,
        setup: Setup,
        *,
        history: bool = False,
        on_records: Callable[[Reading, Records], None] | None = None,
        memory: Memory | None = None,
    ) -> None:
        self.reading = Reading(session, setup.agent_type)
        self.runs: list[Run] = []
        self.judged: list[Judged] = []
        self.findings: list[Finding] = []
        self._setup = setup
        self._history = history
        self._on_records = on_records
        self._memory = memory if setup.has_own_adapter and not setup.dumps else None
        self._remembered = self._memory.get(session.path) if self._memory else None
        self._is_dump = False
        self._threads: dict[str | None, Facts] = {}  # the latest run of each CLI session

    @classmethod
    def whole(cls, session: Session, setup: Setup, memory: Memory | None = None) -> "Analysis":
        analysis = cls(session, setup, memory=memory)
        analysis.read(session.stdout)
        analysis.finish()
        analysis.judge()
        return analysis

    def read(self, part: File) -> None:
        self._feed(self.reading.read(part))

    def finish(self) -> None:
        self._feed(self.reading.finish())
        self._run(len(self.reading.readers) - 1).finish()
        if self._memory is not None and not self._remembered:
            self._memory[self.reading.session.path] = [run.remembered() for run in self.runs]

    def judge(self) -> None:
        self.judged = [judge(run) for run in self.runs]
        session = self.reading.session
        findings = [finding for judged in self.judged for finding in judged.findings]
        if flawed := self.reading.flawed:
            findings += raw.check_lines(flawed)
        findings += check_env_keys(session.meta)
        findings += raw.check_side_files(session.side_problems)
        if self._holds_no_json():
            findings.append(raw.SESSION_UNREADABLE.at(None, f"{no_records(session.stdout)}."))
        if session.stdout.rest:
            findings = [_naming_its_file(finding, session) for finding in findings]
        self.findings = in_reading_order(findings)

    @property
    def overview(self) -> Overview:
        overview = Overview.of(self.reading, [judged.facts for judged in self.judged])
        return overview._replace(agent=_EVENT_DUMP) if self._is_dump else overview

    @property
    def verdict(self) -> Verdict:
        understood = self.reading.agent.is_understood
        # The app's own output is the stronger claim, whichever run it belongs to.
        run = max(reversed(self.runs), key=lambda run: bool(run.dump) + bool(run.export))
        is_readable = run.vocabulary is not Vocabulary
        gap = next(self._raw_gaps(), None)
        layers = [LayerVerdict("raw", "trace" if understood else "not checked", gap)]
        gap = next(self._adapter_gaps(run), gap)
        layers.append(
            LayerVerdict("adapter", run.adapter_origin if is_readable else "not checked", gap)
        )
        if run.has_persistence:
            gap = gap or self._not_covered("export", [run.export for run in self.runs])
            gap = gap or next(filter(None, (judged.rows_gap for judged in self.judged)), None)
            layers.append(LayerVerdict("persistence", run.persistence_origin, gap))
        ends = ends_of(judged.facts for judged in self.judged) if understood else []
        loose_end = self._message_of(raw.TOOL_UNANSWERED.name)
        is_cut_short = any(judged.gap or judged.run.output.crashes for judged in self.judged)
        verdict = Verdict(tuple(layers), None, tuple(ends), (), loose_end, is_cut_short)
        return verdict.given(self.findings)

    def _raw_gaps(self) -> Iterator[str]:
        """The wire cannot hold while a part of it is missing or was not understood."""
        if self._is_dump:
            yield "These are an app's events, not a CLI's output. Give this file as `adapted`."
        if not self.reading.agent.is_understood:
            yield "This is not the output of a known agent, so there is nothing to compare with."
        runs = [judged.facts for judged in self.judged]
        endings = [end.ending for end in ends_of(runs)]
        unknown = {line: kind for f in runs for kind, lines in f.unknown.items() for line in lines}
        records = sum(facts.records for facts in runs)
        # What a successful run lacks may well be in the events that were not understood.
        lacks_something = "completed" in endings and (
            not any(facts.steps for facts in runs) or self._message_of(raw.TOOL_UNANSWERED.name)
        )
        if 2 * len(unknown) > records or (unknown and lacks_something):
            ((kind, _),) = Counter(unknown.values()).most_common(1)
            share = f"{len(unknown):,} of {records:,} events"
            yield f"{share} are of unknown kinds, such as {excerpt(kind)}."
        if line := next((t.torn_end for facts in runs for t in facts.turns if t.torn_end), None):
            yield f"The terminal event at line {line} is torn, so the ending is unknown."
        # A line that has lost its start looks like noise, but for its keys.
        if torn := [
            bad.line
            for bad in self.reading.flawed
            if bad.flaw is Flaw.TORN
            or ((bad.flaw is Flaw.NOISE or bad.line in unknown) and _END_OF_JSON.match(bad.start))
        ]:
            share = f"{len(set(torn)):,} of {self.reading.lines:,} lines"
            yield f"{share} cannot be read. The first is line {torn[0]}."
        yield from (n.text for facts in runs for n in facts.notices if n.cause == "other-thread")
        steps, openings = runs[0].steps, runs[0].openings
        is_announced = not steps or (openings and openings[0] <= steps[0].first_line)
        if self.reading.agent.reader.opening_kinds and not is_announced:
            yield "The trace begins in the middle of a run, so what came before was not compared."
        awaited = (self._message_of(raw.NO_ENDING.name) or "").replace("The run ", "It ", 1)
        if "running" in endings or not self.runs[-1].finished:
            yield f"The run is still in progress. {awaited}".strip()
        if "cut_off" in endings:
            yield f"{'A turn' if len(endings) > 1 else 'The run'} was cut off. {awaited}".strip()

    def _adapter_gaps(self, run: Run) -> Iterator[str]:
        if self._is_dump:
            return
        if not run.is_served:
            if self._setup.has_own_adapter and self._setup.dumps:
                yield "The app's events are those of another session."
            else:
                yield DECLINED if self._setup.has_own_adapter else NO_ADAPTER
        elif unread := [r for r in self.runs if r.vocabulary is Vocabulary and r.output.events]:
            kind = excerpt(Vocabulary.describe(unread[0].output.events[0]).type)
            yield (
                f"Your adapter's events, such as {kind}, are in no known vocabulary "
                f"({', '.join(known.name for known in VOCABULARIES)}). "
                "Give a function that translates them as `vocabulary`."
            )
        if self.reading.agent.is_understood and self.runs[-1].finished:  # else raw has said it
            yield from (judged.gap for judged in self.judged if judged.gap)
        if stray := sum(run.dump.stray for run in self.runs if run.dump):
            yield f"The dump also has {stray:,} events that fit no run that is loaded."
        if gap := self._not_covered("dump", [run.dump for run in self.runs]):
            yield gap

    @staticmethod
    def _not_covered(name: str, given: list[object]) -> str | None:
        covered = sum(part is not None for part in given)
        is_partial = 0 < covered < len(given)
        return f"The {name} covers only {covered} of the {len(given)} runs." if is_partial else None

    def _message_of(self, code: str) -> str | None:
        return next((finding.message for finding in self.findings if finding.code == code), None)

    def _holds_no_json(self) -> bool:
        flawed, records = self.reading.flawed, self.reading.records
        if self.reading.session.side_files is not None and not records:
            return False
        return len(flawed) == records and all(entry.flaw is Flaw.NOISE for entry in flawed)

    def _feed(self, batches: Iterable[Batch]) -> None:
        for index, records in batches:
            if not (self.runs or self.reading.agent.is_understood or self.reading.agent.name):
                self._is_dump = bool(vocabulary_of_dump(list(filter(None, records.values))))
            self._run(index).feed(records)
            if self._on_records:
                self._on_records(self.reading, records)

    def _run(self, index: int) -> Run:
        while len(self.runs) <= index:
            first_id = 0
            if self.runs:
                (last := self.runs[-1]).finish()
                first_id = last.executor.next_id if last.executor else last.first_id
                if thread := (reader := self.reading.readers[last.index]).cli_session:
                    self._threads[thread] = reader.facts()
            self.runs.append(
                Run(
                    self.reading,
                    len(self.runs),
                    self._setup,
                    first_id=first_id,
                    history=self._history,
                    continues=self._threads.get(self.reading.readers[len(self.runs)].cli_session),
                    remembered=self._remembered[len(self.runs)] if self._remembered else None,
                )
            )
        return self.runs[index]
