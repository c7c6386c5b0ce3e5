"""The verdict answers "what broke, and where?", for one session or many."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from html import escape
from typing import TYPE_CHECKING, Literal, NamedTuple

from hetero_lab._util.terminal import safe
from hetero_lab._util.values import as_count, cut, excerpt
from hetero_lab.checks.finding import PIPELINE, SEVERITIES, Finding, Layer
from hetero_lab.checks.raw import SESSION_UNREADABLE
from hetero_lab.pipeline.reading import Reading
from hetero_lab.pipeline.setup import Origin
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import MAIN, Call, Ending, Facts, Terminal, Usage
from hetero_lab.wire.outcome import was_resumed

if TYPE_CHECKING:
    from hetero_lab.pipeline.analysis import Analysis

Status = Literal["holds", "broken", "partly checked", "not checked", "known errors"]

NO_ADAPTER = "There is no adapter for this agent."
DECLINED = "Your adapter does not serve this agent."

_LAYERS = (*PIPELINE, "dispatch")
_NO_FAILURES = ("completed", "interrupted", "cut_off", "running")
_FRAME = (
    "font: var(--jp-ui-font-size1, 13px)/1.6 var(--jp-ui-font-family, sans-serif);"
    "padding: 2px 10px; border-left: 3px solid var({colour}, gray)"
)
_COLOURS = {"broken": "--jp-error-color1", "holds": "--jp-success-color1"}


def in_reading_order(findings: Iterable[Finding]) -> list[Finding]:
    """Errors come first, then the leftmost layer, then the lowest line."""
    return sorted(
        findings, key=lambda f: (SEVERITIES.index(f.severity), _LAYERS.index(f.layer), f.line or 0)
    )


class LayerVerdict(NamedTuple):
    layer: Layer
    origin: Origin
    gap: str | None = None  # why some or all of it was not compared
    errors: int = 0
    hidden: int = 0  # errors that are ignored, or in the baseline

    @property
    def status(self) -> Status:
        if self.errors:
            return "broken"
        if self.hidden:
            return "known errors"
        if self.origin == "not checked":
            return "not checked"
        return "partly checked" if self.gap else "holds"

    def __str__(self) -> str:
        origin = "" if self.origin in ("trace", "not checked") else f" ({self.origin})"
        marks = {
            "broken": f"✗ {self.errors}",
            "known errors": f"✗ {self.hidden} known",
            "holds": "✓",
        }
        mark = marks.get(self.status, self.status)
        return f"{self.layer.capitalize()}{origin} {mark}"


class Verdict(NamedTuple):
    layers: tuple[LayerVerdict, ...]  # an app that is not LobeHub has no persistence layer
    first_error: Finding | None = None
    ends: tuple[Terminal, ...] = ()  # of every turn
    warnings: tuple[str, ...] = ()  # their codes
    loose_end: str | None = None  # on the wire: it explains a spinner although every layer holds
    is_cut_short: bool = False  # the events stop early, by a crash or in a short dump

    def given(self, findings: Sequence[Finding]) -> "Verdict":
        """The findings must be in reading order."""
        errors = [f for f in findings if f.severity == "error" and f.layer in PIPELINE]
        broken = [error.layer for error in errors]
        layers = [
            LayerVerdict(layer, origin, gap, broken.count(layer), hidden)
            for layer, origin, gap, _, hidden in self.layers
        ]
        warnings = tuple([f.code for f in findings if f.severity == "warning"])
        first = errors[0] if errors else None
        return Verdict(tuple(layers), first, self.ends, warnings, self.loose_end, self.is_cut_short)

    def origin_of(self, layer: Layer) -> Origin:
        return next((own.origin for own in self.layers if own.layer == layer), "not checked")

    @property
    def broken_layer(self) -> Layer | None:
        return self.first_error.layer if self.first_error else None

    @property
    def status(self) -> Status:
        if self.first_error:
            return "broken"
        if any(layer.hidden for layer in self.layers):
            return "known errors"
        return "holds" if all(layer.status == "holds" for layer in self.layers) else "not checked"

    @property
    def strip(self) -> str:
        return " ── ".join(map(str, self.layers))

    @property
    def reason(self) -> str | None:
        """This says why the session does not hold."""
        if error := self.first_error:
            where = f", line {error.line}" if error.line else ""
            return f"{error.layer}{where}: {' '.join(error.message.splitlines()[:2])}"
        return " ".join(dict.fromkeys(layer.gap for layer in self.layers if layer.gap)) or None

    @property
    def headline(self) -> str:
        return " ".join(filter(None, self._sentences()))

    def _sentences(self) -> Iterator[str | None]:
        if self.first_error:
            yield from (self.reason, *self._endings())
            return
        endings = list(self._endings())
        if self.status == "holds":
            yield from (*endings, self.holds, self.loose_end)
        elif self.status == "known errors":
            yield from ("There are no errors besides the known ones.", self.reason, *endings)
        else:
            lacking = next(layer for layer in self.layers if layer.status != "holds")
            yield from (f"{lacking.status.capitalize()}: {self.reason}", *endings)
        if self.warnings:
            codes = ", ".join(dict.fromkeys(self.warnings))
            yield f"See {counted(len(self.warnings), 'warning')}: {codes}."
        if self.status == "holds":
            is_explained = self.loose_end or any(map(_is_failure, self.ends))
            yield self.next_step(to_the_ui=not is_explained)

    def _endings(self) -> Iterator[str]:
        ends = self.ends
        if len({end.ending for end in ends}) > 1:
            yield f"Its {len(ends):,} turns ended: {tally(end.ending for end in ends)}."
        if failures := [(n, end) for n, end in enumerate(ends, 1) if _is_failure(end)]:
            number, end = failures[-1]
            parts = (end.ending != "failed" and end.ending, end.status and f"HTTP {end.status}")
            cause = [str(part) for part in parts if part]
            who = f"Turn {number}" if len(ends) > 1 else "The run"
            where = f" at line {end.line}" if end.line else ""
            why = f" ({', '.join(cause)})" if cause else ""
            text = " ".join(end.text.split())
            # A finding may have quoted its start already.
            is_news = text and excerpt(text)[1:-2] not in (self.reason or "")
            words = f": {excerpt(text, 300)}" if is_news else ""
            yield f"{who} failed{where}{why}{words}" + "." * (not words.endswith('."'))

    @property
    def holds(self) -> str:
        if len(self.layers) < len(PIPELINE):
            return "Raw and adapter hold."
        if self.origin_of("adapter") == "built-in replay":
            return "All three layers hold, but the adapter is our replay of LobeHub's."
        return "All three layers hold."

    def next_step(self, *, to_the_ui: bool) -> str | None:
        """Only the app's own events and rows can clear everything before the UI."""
        adapter, rows = self.origin_of("adapter"), self.origin_of("persistence")
        if adapter == "built-in replay":
            return "To judge your own code, give --adapter, or your app's events with --adapted."
        if not to_the_ui:
            return None
        if adapter == "app" and rows == "app":
            step = "look at UI hydration next"
        elif adapter == "app" and rows == "not checked":
            step = "look at how your app stores and draws these events"
        else:
            needed = {"--adapted": adapter != "app", "--rows": rows not in ("app", "not checked")}
            lacking = [option for option, is_needed in needed.items() if is_needed]
            step = f"check what the app really did, with {' and '.join(lacking)}"
        return f"If the chat still looks wrong, {step}."


def _is_failure(end: Terminal) -> bool:
    return end.ending not in _NO_FAILURES


class Overview(NamedTuple):
    """The wire says this of a session as a whole."""

    session: str
    path: str
    agent: str | None = None
    transport: str | None = None
    cli_version: str | None = None
    model: str | None = None
    cli_session: str | None = None
    started: datetime | None = None
    lines: int | None = None
    runs: int | None = None
    turns: int | None = None
    steps: int | None = None
    tool_calls: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    resumed: bool | None = None
    exit_code: int | None = None
    signal: str | None = None
    ending: Ending | None = None
    ending_line: int | None = None
    endings: tuple[Ending, ...] = ()  # of every turn
    # Where the CLI counts over its whole thread: the thread and the figures of each run.
    thread_usage: tuple[tuple[str | None, Usage | None], ...] = ()
    # Of the last run alone. They take the other sessions to work out.
    own_input_tokens: int | None = None
    own_output_tokens: int | None = None

    @classmethod
    def of(cls, reading: Reading, runs: Sequence[Facts] = ()) -> "Overview":
        session, agent = reading.session, reading.agent
        runs = runs or [reading.facts_of(run) for run in range(len(reading.readers))]
        last, exit = runs[-1], reading.exit_of(len(runs) - 1)
        per_run = [[end.usage for end in ends_of([facts]) if end.usage] for facts in runs]
        terminals = last.terminals
        totalled = (
            per_run[-1][-1:] if last.usage_is_cumulative else [u for run in per_run for u in run]
        )
        known = agent.is_understood or None
        return cls(
            session.name,
            session.path,
            agent.name,
            agent.transport,
            last.cli_version,
            last.model or session.stated_model,
            last.cli_session,
            session.started,
            reading.lines,
            len(runs),
            known and sum(len(facts.turns) for facts in runs),
            known and sum(step.scope == MAIN for facts in runs for step in facts.steps),
            known
            and sum(isinstance(c, Call) and c.is_counted for facts in runs for c in facts.content),
            _total([usage.input_tokens for usage in totalled]),
            _total([usage.output_tokens for usage in totalled]),
            was_resumed(session),
            exit.code,
            exit.signal,
            reading.ending_of(len(runs) - 1, last),
            terminals[-1].line if terminals else reading.last_lines[-1],
            tuple(end.ending for end in ends_of(runs)) if known else (),
            tuple(
                (facts.cli_session, usages[-1] if usages else None)
                for facts, usages in zip(runs, per_run, strict=True)
                if facts.usage_is_cumulative
            ),
        )

    def __str__(self) -> str:
        ending = self.ending and (
            "running" if self.ending == "running" else f"ended: {self.ending}"
        )
        if set(self.endings) - {self.ending}:
            ending = f"{ending} (in all: {tally(self.endings)})"
        parts = [
            " ".join(filter(None, [self.agent or "unknown agent", self.cli_version])),
            counted(self.lines, "line"),
            counted(self.runs, "run") if self.runs != 1 else None,
            counted(self.turns, "turn") if (self.turns or 0) > (self.runs or 0) else None,
            counted(self.steps, "step"),
            counted(self.tool_calls, "call"),
            ending,
        ]
        return " · ".join(filter(None, parts))


def ends_of(runs: Iterable[Facts]) -> list[Terminal]:
    """Each turn has an end, and so has a run that stopped before its first turn."""
    ends: list[Terminal] = []
    for facts in runs:
        ends += filter(None, [turn.end for turn in facts.turns] or [facts.end])
    return ends


class Summary(NamedTuple):
    overview: Overview
    verdict: Verdict
    findings: list[Finding]

    @classmethod
    def of(cls, analysis: "Analysis") -> "Summary":
        return cls(analysis.overview, analysis.verdict, analysis.findings)

    @classmethod
    def unreadable(cls, session: Session, problem: str) -> "Summary":
        findings = [SESSION_UNREADABLE.at(None, problem)]
        layers = [LayerVerdict(layer, "not checked", problem) for layer in PIPELINE]
        return cls(
            Overview(session.name, session.path), Verdict(tuple(layers)).given(findings), findings
        )

    def keeping(self, findings: list[Finding]) -> "Summary":
        """The other findings are hidden. A layer with hidden errors gets no tick."""
        verdict = self.verdict.given(findings)
        layers = tuple(
            now._replace(hidden=before.hidden + before.errors - now.errors)
            for before, now in zip(self.verdict.layers, verdict.layers, strict=True)
        )
        return Summary(self.overview, verdict._replace(layers=layers), findings)


def _total(counts: list[int | None]) -> int | None:
    return as_count(sum(filter(None, counts))) if counts and None not in counts else None


def counted(number: int | None, noun: str) -> str | None:
    return None if number is None else f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(names: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in Counter(names).most_common())


def report(summaries: Sequence[Summary], most: int | None = None) -> str:
    """At most `most` broken sessions are listed, and as many that were not checked."""
    if len(summaries) == 1:
        overview, verdict, _ = summaries[0]
        lines = [f"{overview.session}: {overview}", verdict.strip, verdict.headline]
    else:
        lines = [*_tallies(summaries), *_exceptions(summaries, most), _conclusion(summaries)]
    return "\n".join(map(safe, lines))


def summary_html(summaries: Sequence[Summary], most: int) -> str:
    """A notebook shows the report as plain HTML, which needs no widget."""
    statuses = {summary.verdict.status for summary in summaries}
    worst = next(status for status in ("broken", "not checked", "holds") if status in statuses)
    style = _FRAME.format(colour=_COLOURS.get(worst, "--jp-border-color1"))
    title, *lines = map(escape, report(summaries, most).split("\n"))
    body = "".join(f"<div>{line}</div>" for line in lines)
    return f'<div style="{style}"><strong>{title}</strong>{body}</div>'


def _tallies(summaries: Sequence[Summary]) -> Iterator[str]:
    verdicts = [summary.verdict for summary in summaries]
    columns: dict[str, Iterable[str]] = {
        "Agents": (summary.overview.agent or "unknown" for summary in summaries),
        "Endings": (summary.overview.ending or "unknown" for summary in summaries),
        "Layers": map(_state, verdicts),
        "Adapter": (verdict.origin_of("adapter") for verdict in verdicts),
        "Persistence": (layer.origin for verdict in verdicts for layer in verdict.layers[2:]),
    }
    yield f"{len(summaries):,} sessions"
    for title, names in columns.items():
        if counts := Counter(names).most_common():
            yield f"{title + ':':13}" + " · ".join(f"{name} {count:,}" for name, count in counts)


def _state(verdict: Verdict) -> str:
    if verdict.broken_layer:
        return f"{verdict.broken_layer} broken"
    return "all hold" if verdict.status == "holds" else verdict.status


def _exceptions(summaries: Sequence[Summary], most: int | None) -> Iterator[str]:
    """Sessions that share a reason share a line."""
    from_app = [s for s in summaries if any(layer.origin == "app" for layer in s.verdict.layers)]
    if len(from_app) < len(summaries):  # these are the ones that the user asked about
        for overview, verdict, _ in [s for s in from_app if s.verdict.status == "holds"][:most]:
            yield f"✓ {overview.session}: {verdict.strip}"
    for status, mark, kind in (
        ("broken", "✗", "broken"),
        ("not checked", "?", "not fully checked"),
    ):
        groups: dict[tuple[str, str], list[str]] = {}
        for overview, verdict, _ in summaries:
            if verdict.status == status:
                own = overview.session if verdict.first_error else ""
                groups.setdefault((verdict.reason or "", own), []).append(overview.session)
        listed = list(groups.items())
        for (reason, _), (name, *others) in listed[:most]:
            yield f"{mark} {name}{f' and {len(others):,} more' * bool(others)}: {cut(reason, 1000)}"
        if left := sum(len(names) for _, names in listed[most:] if most is not None):
            yield f"… and {left:,} more {kind} sessions"


def _conclusion(summaries: Sequence[Summary]) -> str:
    verdicts = [summary.verdict for summary in summaries]
    statuses, total = Counter(verdict.status for verdict in verdicts), len(verdicts)
    failed = sum(any(map(_is_failure, verdict.ends)) for verdict in verdicts)
    if statuses["holds"] == total:
        # The weakest claim speaks for all.
        weakest = min(verdicts, key=lambda v: sum(layer.origin == "app" for layer in v.layers))
        said = [weakest.holds, weakest.next_step(to_the_ui=not failed)]
    else:
        names: dict[Status, str] = {
            "broken": "broken",
            "known errors": "with known errors only",
            "not checked": "not fully checked",
            "holds": "holding",
        }
        counts = (f"{statuses[s]:,} {name}" for s, name in names.items() if statuses[s])
        said = [f"Of {total:,} sessions: {', '.join(counts)}."]
    if failed:
        said.append(f"The agent itself failed in {counted(failed, 'session')}.")
    if warned := sum(len(verdict.warnings) for verdict in verdicts):
        said.append(f"The findings include {counted(warned, 'warning')}.")
    return " ".join(filter(None, [*said, declined(summaries)]))


def declined(summaries: Sequence[Summary]) -> str | None:
    """This names the sessions that the user's adapter does not serve."""
    agents = [
        summary.overview.agent or "unknown agent"
        for summary in summaries
        if summary.verdict.layers[1].gap == DECLINED
    ]
    if not agents:
        return None
    share = f"{len(agents):,} of {counted(len(summaries), 'session')}"
    return f"Your adapter declined {share} ({tally(agents)}), so it was not checked on them."
