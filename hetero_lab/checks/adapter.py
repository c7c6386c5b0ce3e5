"""An app's events are judged by the wire facts: all must arrive, and nothing else."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hetero_lab.adapters.contract import Crash
from hetero_lab.checks import ending, metadata, steps, text, todos, tools, usage
from hetero_lab.checks.evidence import Circumstances, Evidence
from hetero_lab.checks.finding import Code, Finding, folded, has_general_hint
from hetero_lab.shown.chat import Shown
from hetero_lab.shown.events import MessageStart, TurnEnd
from hetero_lab.shown.lines import align
from hetero_lab.shown.match import Match, facts_from_events
from hetero_lab.shown.turns import ending_of
from hetero_lab.wire.facts import Call, Facts

ADAPTER_CRASHED = Code(
    "adapter-crashed",
    "adapter",
    "error",
    "Your adapter threw an exception on this line.",
    "Fields are absent, null or of another type more often than you expect. t.fields() shows "
    "what each one can be.",
)
DUMP_INCOMPLETE = Code(
    "dump-incomplete",
    "adapter",
    "info",
    "The app's events cover only a part of the trace. The rest is not checked.",
    "A dump stops growing when the user presses Stop. If nobody did, the events stopped "
    "arriving: look at the line after this one.",
)
# The exception's type and the functions on the stack tell crashes apart, and hold no trace text.
_CRASH_SIGNS = re.compile(r"\b\w*(?:Error|Exception)\b|(?<=, in )\w+|(?<=  at )[\w.]+(?= \()")


class Comparison(NamedTuple):
    match: Match
    lines: Sequence[int | None]  # the raw line behind each event
    findings: list[Finding]
    unfolded: list[Finding]  # so that later layers know of every call that is broken already
    uncompared: str | None  # a sentence on what was left out; the layer then earns no tick


def compare(
    facts: Facts,
    shown: Shown,
    lines: Sequence[int | None],
    crashes: Sequence[Crash],
    run: Circumstances,
) -> Comparison:
    """`facts` must be settled. If `lines` are all None, they are worked out from ids and text."""
    if not run.agent.is_understood:
        evidence = Evidence(Match(facts_from_events(shown, lines), shown), lines, run)
        found = [*tools.tool_call_repeated(evidence, []), *tools.tool_result_lost(evidence)]
        reason = "There are no wire facts for this kind of trace to compare the events with."
        return _comparison(evidence, [*adapter_crashed(crashes), *found], reason)
    match = Match(facts, shown)
    if lines and not any(lines):
        aligned = align(match)
        lines = [aligned.get(seq) for seq in range(len(lines))]
    evidence = Evidence(match, lines, run)
    if run.is_dump:
        evidence.start = _start(evidence)
    if run.is_dump or not run.is_finished:
        evidence.horizon = _horizon(evidence)
    gaps = list(_gaps(evidence))
    if crashes:  # what is missing from the first throw on is the throw's doing
        evidence.horizon = min((c.line for c in crashes if c.line), default=evidence.horizon)
    found = [f for f in _check(evidence) if not crashes or evidence.covers(f.line)]
    found = [_unless_stopped(finding, evidence) for finding in found]
    reason = " ".join(gap.message for gap in gaps) or _garbled(facts)
    if not run.is_finished:
        gaps, reason = [], "The run is still in progress."
    return _comparison(evidence, [*adapter_crashed(crashes), *gaps, *found], reason or None)


def _check(evidence: Evidence) -> Iterator[Finding]:
    surplus = steps.surplus_boundaries(evidence)
    yield from text.subagent_leak(evidence)
    texts = list(text.check_text(evidence))
    yield from texts
    yield from steps.step_extra(evidence, surplus)
    yield from steps.step_missing(evidence)
    yield from steps.order_wrong(evidence)
    yield from tools.tool_call_lost(evidence)
    yield from tools.tool_call_repeated(evidence, surplus)
    yield from tools.tool_call_invented(evidence)
    yield from tools.tool_result_lost(evidence)
    wrong = [*tools.tool_call_wrong(evidence), *tools.tool_result_wrong(evidence)]
    blamed = {finding.call_id for finding in wrong if finding.severity == "error"}
    yield from wrong
    yield from (f for f in tools.tool_details_wrong(evidence) if f.call_id not in blamed)
    yield from tools.tool_outcome_wrong(evidence)
    yield from tools.tool_unclosed(evidence)
    yield from todos.todos_stale(evidence)
    yield from usage.check_usage(evidence)
    has_lost_text = any(finding.code == text.TEXT_LOST.name for finding in texts)
    for finding in metadata.check_metadata(evidence):
        if not (has_lost_text and finding.cause == "not open"):  # one explains the other
            yield finding
    yield from ending.ending_wrong(evidence)
    yield from ending.retry_lost(evidence)


def _unless_stopped(finding: Finding, evidence: Evidence) -> Finding:
    """No trace says when the user pressed Stop, and the app may stop listening at once."""
    if finding.code.endswith("-lost") and evidence.may_follow_stop(finding.line):
        message = f"{finding.message} That is fair only if the user had pressed Stop by then."
        return finding._replace(severity="warning", message=message)
    return finding


def _garbled(facts: Facts) -> str:
    step = next((step for step in facts.steps if step.garbled), None)
    return f"The step at line {step.first_line} is damaged or misleading." if step else ""


def _comparison(evidence: Evidence, findings: list[Finding], uncompared: str | None) -> Comparison:
    hinted = list(_with_hints(folded(findings), evidence)) if findings else []
    return Comparison(evidence.match, evidence.lines, hinted, findings, uncompared)


def _with_hints(findings: Iterable[Finding], evidence: Evidence) -> Iterator[Finding]:
    """A hint for one cause stands alone.

    The general one gives way to how this protocol misleads, and to what this app must emit.
    """
    sources = (evidence.match.facts.hints, evidence.match.shown.vocabulary.hints)
    for finding in findings:
        hint = " ".join(hints[finding.code] for hints in sources if finding.code in hints)
        yield finding._replace(hint=hint) if hint and has_general_hint(finding) else finding


def _start(evidence: Evidence) -> int:
    """A dump may hold only the later responses of a process that served several prompts."""
    match, start = evidence.match, 0
    marks = (mark for marks in match.marks.values() for mark in marks)
    shown = {content.step.turn for _, content in marks if content}
    spoken = {c.step.turn for c in match.facts.content if c.step.state == "complete"}
    for turn in evidence.turns[:-1] if shown else ():
        if turn in shown or turn in evidence.ends.of_turn or turn not in spoken:
            break
        start = turn.last_line
    return start


def _horizon(evidence: Evidence) -> int | None:
    """The last raw line that the events reach, if they may fairly stop before the wire does."""
    run, ends = evidence.run, evidence.ends.of_turn
    reach = max(run.dump_reach, max(filter(None, evidence.lines), default=0))
    if not run.is_finished:
        return reach
    last, final = evidence.turns[-1], evidence.match.shown.all(TurnEnd)[-1:]
    # The response that follows the user's answer may not have been saved.
    is_paused = any(e.outcome == "waiting" and not _goes_on(evidence, seq) for seq, e in final)
    if is_paused and _lacks_content_after(evidence, reach):
        return reach + 1
    if last in ends or run.dump_reach >= last.last_line:
        return None
    terminals = evidence.match.shown.terminals
    prompts = [t for t in evidence.turns if t.origin == "prompt" and t.last_line > evidence.start]
    for turn, end in ends.items():
        if end.seq == terminals[-1] and reach <= evidence.turns[turn.number].first_line:
            # It stops between two turns, so later responses may not have been saved.
            is_short = len(terminals) < len(prompts) and not _goes_on(evidence, end.seq)
            return turn.last_line + 1 if is_short else None
    if not evidence.expresses("open_dumps"):
        return None
    # A dump that shows everything but the end is not cut short: the app never ends the run.
    is_short = ending_of(last) == "interrupted" or _lacks_content_after(evidence, reach)
    return reach if is_short else None


def _lacks_content_after(evidence: Evidence, reach: int) -> bool:
    return any(
        line and line > reach and evidence.owes_content(part, line)
        for part in evidence.match.facts.content
        if part.step.state == "complete"
        for line in ((part.line, part.result_line) if isinstance(part, Call) else part.lines)
    )


def _goes_on(evidence: Evidence, seq: int) -> bool:
    return any(start.seq > seq for start in evidence.match.shown.all(MessageStart))


def _gaps(evidence: Evidence) -> Iterator[Finding]:
    if start := evidence.start:
        message = f"The app's events begin after line {start}, so earlier turns are not checked."
        yield DUMP_INCOMPLETE.at(
            start, message, cause="start", hint="Save the earlier responses too."
        )
    if (horizon := evidence.horizon) is not None:
        reach = f"reaches line {horizon} only" if horizon else "reaches no line of the trace"
        yield DUMP_INCOMPLETE.at(
            horizon, f"The dump {reach}; the rest is not checked.", cause="end"
        )


def adapter_crashed(crashes: Sequence[Crash]) -> Iterator[Finding]:
    by_stack: dict[str, list[int | None]] = {}
    for line, stack in crashes:
        by_stack.setdefault(stack.strip(), []).append(line)
    for stack, (line, *others) in by_stack.items():
        where = "on this line" if line else "at the end of the input"
        more = f" and on {len(others)} more" if others else ""
        message = f"The adapter threw {where}{more}:\n{stack}"
        yield ADAPTER_CRASHED.at(line, message, cause=" ".join(_CRASH_SIGNS.findall(stack)[:4]))
