"""Putting one run before the checks of every layer."""

from dataclasses import dataclass

from hetero_lab._util.values import as_text
from hetero_lab.checks.adapter import check_adapter, check_adapter_alone, dump_incomplete
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Finding
from hetero_lab.checks.raw import check_run
from hetero_lab.lobehub.row_checks import LostWrite, RowEvidence, check_persistence
from hetero_lab.lobehub.rows import ToolRows
from hetero_lab.pipeline.run import Run
from hetero_lab.shown.chat import Shown
from hetero_lab.shown.lines import align
from hetero_lab.shown.match import Match, facts_from_events
from hetero_lab.wire.facts import MAIN, Ending, Facts
from hetero_lab.wire.outcome import was_resumed

_STOPPED: tuple[Ending, ...] = ("completed", "interrupted", "cut_off", "running")


@dataclass
class Judged:
    """A run with its layers paired and checked."""

    run: Run
    facts: Facts
    ending: Ending | None
    lines: list[int | None]  # of each event
    match: Match
    tool_rows: ToolRows
    findings: list[Finding]


def judge(run: Run) -> Judged:
    reading, output = run.reading, run.output
    facts = reading.facts_of(run.index)
    ending = reading.ending_of(run.index, facts)
    understood = reading.agent.is_understood
    shown = Shown(output.events, run.vocabulary(reading.agent.name or ""))
    match = Match(facts if understood else facts_from_events(shown, output.lines), shown)
    lines = output.lines
    if understood and run.adapter_origin != "built-in replay" and not any(lines):
        aligned = align(match)
        lines = [aligned.get(seq) for seq in range(len(lines))]
    judged = Judged(run, facts, ending, lines, match, ToolRows(run.rows, match.facts), [])
    resumed = _is_resumed(run, facts)
    if ending and (understood or not reading.records):
        exit, last_line = reading.exit_of(run.index), reading.last_lines[run.index]
        judged.findings += check_run(facts, ending, exit, last_line, resumed=bool(resumed))
    if run.adapter_origin == "not checked":
        return judged
    horizon = _horizon(judged) if understood else None
    if horizon is not None and run.dump:
        judged.findings.append(dump_incomplete(horizon))
    agent = reading.agent.name or ""
    evidence = Evidence(match, lines, agent, ending or "cut_off", resumed is not False, horizon)
    check = check_adapter if understood else check_adapter_alone
    judged.findings += check(evidence, output.crashes)
    if run.finished:  # until then, writes may still be waiting in the executor's queue
        judged.findings += check_persistence(_row_evidence(judged))
    return judged


def _is_resumed(run: Run, facts: Facts) -> bool | None:
    earlier = (reader.cli_session for reader in run.reading.readers[: run.index])
    if facts.cli_session and facts.cli_session in earlier:
        return True
    resumed = was_resumed(run.reading.session)
    # The app-server keeps its thread between prompts without being told to resume.
    return resumed if resumed or run.reading.agent.transport is None else None


def _horizon(judged: Judged) -> int | None:
    """The last raw line that the events reach, if they stop before the wire does."""
    run, facts, shown = judged.run, judged.facts, judged.match.shown
    if run.finished and not run.dump:
        return None
    reach = max(filter(None, judged.lines), default=0)
    if not run.finished:
        return reach
    if run.dump and run.dump.raw_lines:  # it also lists the lines that gave no event
        reach = max(reach, len(run.dump.raw_lines))
        if reach >= (run.reading.last_lines[run.index] or 0):
            return None
    is_over = bool(shown.terminals) and all(
        event["type"] == "tool_end" for event in shown.events[shown.terminals[-1] + 1 :]
    )
    if len(shown.terminals) >= max(len(facts.terminals), 1):
        return None
    if is_over:  # between two turns
        reach = max(reach, facts.terminals[len(shown.terminals) - 1].line)
    calls = facts.calls.values()
    later = [content.line for content in facts.content if content.step.state != "synthetic"]
    later += [call.result_line or 0 for call in calls]
    goes_on = any(line > reach for line in later)
    # A dump that shows everything but a failure is not cut short: it hides the failure.
    is_stop = bool(facts.terminals) and judged.ending in _STOPPED
    return reach if goes_on or is_stop else None


def _row_evidence(judged: Judged) -> RowEvidence:
    run, facts = judged.run, judged.facts
    blamed = {finding.call_id for finding in judged.findings if finding.severity == "error"}
    leaking = {leak.content.step.scope for leak in judged.match.misplaced} - {MAIN}
    unsound = leaking | {incident.call_id for incident in facts.reused_ids}  # scopes
    blamed.update(c.id for c in facts.calls.values() if c.garbled or c.step.scope in unsound)
    blamed.update(id for id, found in judged.match.shown.announcements.items() if len(found) > 1)
    cut_short: set[str] = set()
    if run.export and not run.dump and judged.ending == "interrupted":
        # After Stop the app drops events, such as the result that says a call was cut short.
        last_step = facts.steps[-1] if facts.steps else None
        last_calls = (call for call in facts.calls.values() if call.step is last_step)
        cut_short.update(call.id for call in last_calls if call.outcome == "error")
    lost = _lost_writes(judged)
    return RowEvidence(judged.match, run.rows, judged.tool_rows, lost, blamed, cut_short)


def _lost_writes(judged: Judged) -> list[LostWrite]:
    run = judged.run
    if not run.executor or run.export or judged.match.misplaced:
        return []
    # Without an exit record the replay assumes exit 0. A CLI that fails exits otherwise, and the
    # app then saves the error by another route.
    is_assumed = not run.reading.exit_of(run.index).recorded and judged.ending != "completed"
    return [
        LostWrite(row_id=w.row_id, fields=list(w.patch), line=w.seq and judged.lines[w.seq])
        for w in run.executor.lost_writes
        if w.seq not in judged.match.shown.terminals
        or not (is_assumed or _is_made_up(judged, w.seq))
    ]


def _is_made_up(judged: Judged, seq: int) -> bool:
    """Losing an error that the wire never reported is no second fault."""
    if judged.ending not in ("completed", "interrupted"):
        return False
    data = judged.match.shown.events[seq]["data"]
    said = {as_text(data.get(key)) for key in ("message", "stderr")}
    return all(retry.detail not in said for retry in judged.facts.retries)
