"""Each turn must end once, as it ended on the wire, and say why. Retries must be shown."""

import re
from collections.abc import Iterator

from hetero_lab._util.values import excerpt
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, Severity
from hetero_lab.checks.metadata import METADATA_LOST, METADATA_WRONG
from hetero_lab.shown.chat import At
from hetero_lab.shown.events import Retry, TurnEnd
from hetero_lab.shown.likeness import quotes
from hetero_lab.shown.turns import agrees, ending_of
from hetero_lab.wire.facts import Ending, Incident, Terminal, Turn

ENDING_WRONG = Code(
    "ending-wrong",
    "adapter",
    "error",
    "A turn never ends in the app, ends too early, or ends in another way than on the wire: a "
    "failure as a success, a stop as a failure, or a failure with the wrong cause. A failure "
    "without its reason or its error code is only a warning, except for a usage limit.",
    "Tell the user how each turn ended, also when the CLI fails or dies.",
)
RETRY_LOST = Code(
    "retry-lost",
    "adapter",
    "warning",
    "The CLI retries and the app does not say so, or the reverse. The chat looks stuck.",
    "Show each retry, so that the user knows why nothing happens.",
)

_NAMES: dict[Ending, str] = {
    "completed": "a run that succeeded",
    "usage_limit": "a usage limit",
    "throttled": "throttling",
    "overloaded": "a server overload",
    "network": "a network drop",
    "auth": "a sign-in failure",
    "max_turns": "the turn limit",
    "refused": "a refusal",
    "too_long": "a context overflow",
    "interrupted": "a stop by the user",
    "resume_failed": "a failed resume",
    "failed": "a failure",
    "cut_off": "a run that was cut off",
    "running": "a run in progress",
}
_SHOWN_AS = {
    "completed": "a success",
    "stopped": "stopped",
    "limited": "cut short by a limit",
    "waiting": "waiting for the user",
}
_CLASSIFIER_HINT = (
    "Check the classifier's condition. A field that is present on failures may be present on "
    "healthy runs too: test the rule with t.audit(..., at='ending')."
)
_RECOVERED_HINT = "An error line can be followed by success. Only the terminal event ends a turn."
_REASON_HINT = "Pass the CLI's own words on to the user."
_BARE_CODE = re.compile(r"\w+_\w+")  # such as error_max_turns, which an app may put in words


def ending_wrong(evidence: Evidence) -> Iterator[Finding]:
    blamed = set()
    for turn, end, is_early in evidence.ends.spare:
        if end.event.outcome == "waiting":  # the next response goes on with the turn
            continue
        if turn not in blamed and (is_early or not agrees(end.event, ending_of(turn))):
            blamed.add(turn)
            yield _spare(evidence, turn, end)
            if agrees(end.event, ending_of(turn)) and turn.end:
                yield from _compared(evidence, turn, turn.end, evidence.ends.of_turn.get(turn, end))
    for turn in evidence.turns:
        truth, paired = turn.end, evidence.ends.of_turn.get(turn)
        if not truth or truth.ending == "running" or turn in blamed:
            continue
        if truth.line in evidence.match.facts.garbled_lines:
            continue
        if paired:
            yield from _compared(evidence, turn, truth, paired)
        elif evidence.covers(truth.line or 1):
            yield from _missing(evidence, turn, truth)


def _spare(evidence: Evidence, turn: Turn, end: At[TurnEnd]) -> Finding:
    """The app ends a turn once more than the wire does."""
    truth = turn.end or Terminal(turn.last_line, "running")
    line = _line_of_error(evidence, end) or evidence.line_near(end.seq)
    severity = ENDING_WRONG.severity
    hint = _RECOVERED_HINT if end.event.outcome == "failed" else "End each turn once, at its end."
    if agrees(end.event, truth.ending):
        severity = "warning" if end.event.outcome == "failed" else severity  # it fails anyway
        fault, cause = f"is shown as ended here, but goes on until line {truth.line}", "early"
    else:
        fault, cause = _shown_as(end.event), end.event.outcome
    return _finding(evidence, turn, truth, end.event, fault, cause, line, hint, severity)


def _compared(
    evidence: Evidence, turn: Turn, truth: Terminal, end: At[TurnEnd]
) -> Iterator[Finding]:
    shown, ending = end.event, truth.ending
    if shown.outcome == "waiting" and not evidence.covers(truth.line):
        return
    waits_in_vain = (shown.outcome, ending) == ("waiting", "completed")
    if not agrees(shown, ending) or (waits_in_vain and not evidence.may_wait_for_user):
        yield _other_outcome(evidence, turn, truth, end)
    elif shown.outcome == "failed":
        for fault, cause, hint, severity in _failure_faults(evidence, truth, shown):
            yield _finding(evidence, turn, truth, shown, fault, cause, None, hint, severity)


def _other_outcome(evidence: Evidence, turn: Turn, truth: Terminal, end: At[TurnEnd]) -> Finding:
    shown, process = end.event, evidence.run.process
    line, hint, severity = None, None, ENDING_WRONG.severity
    if (truth.ending, shown.outcome) == ("completed", "failed"):
        line, hint = _line_of_error(evidence, end), _RECOVERED_HINT
    elif (truth.ending, shown.outcome) == ("cut_off", "completed"):
        hint = "A turn without a terminal event has not succeeded."
        is_caught = process.failure or not (process.recorded or truth.text)
        if is_caught and evidence.expresses("host_ends"):
            severity = "warning"  # the host has the last word, by the exit record
    fault = _shown_as(shown)
    return _finding(evidence, turn, truth, shown, fault, shown.outcome, line, hint, severity)


def _failure_faults(
    evidence: Evidence, truth: Terminal, shown: TurnEnd
) -> Iterator[tuple[str, str, str, Severity]]:
    """Both sides have a failure. Each fault comes with its cause, its hint and its severity."""
    ending, guides = truth.ending, evidence.match.shown.vocabulary.guides
    if not (shown.message or shown.causes):
        yield "is shown without a word on its reason", "no reason", _REASON_HINT, "warning"
    if ending == "cut_off":  # the wire has no reason to compare with
        return
    if shown.causes and ending not in shown.causes:
        fault = f"is shown as {_NAMES[shown.causes[0]]} (code {shown.code})"
        yield fault, "other cause", _CLASSIFIER_HINT, "error"
        return
    has_words = truth.text and not _BARE_CODE.fullmatch(truth.text)
    if has_words and shown.message and not quotes(shown.message, truth.text):
        fault = f"is shown without its reason: the app says {excerpt(shown.message)}"
        yield fault, "no reason", _REASON_HINT, "warning"
    guide = next((code for code, endings in guides.items() if ending in endings), None)
    if guide and not shown.causes:
        fault = f"is shown as a generic error, without the {guide} guide"
        hint = f"Give this failure the code {guide}."
        yield fault, "no guide", hint, "error" if ending == "usage_limit" else "warning"
    elif truth.resets_at not in (None, shown.resets_at) and (guide or shown.resets_at):
        given = f"the reset time {shown.resets_at}" if shown.resets_at else "no reset time"
        fault = f"is shown with {given}, but it resets at {truth.resets_at}"
        yield (
            fault,
            "reset time",
            "Pass on when the limit resets, in seconds since 1970.",
            "warning",
        )


def _missing(evidence: Evidence, turn: Turn, truth: Terminal) -> Iterator[Finding]:
    run, is_success = evidence.run, truth.ending in ("completed", "interrupted")
    is_last = turn is evidence.turns[-1]
    # Nobody waits for a turn that a task woke, unless the app keeps one run open for all turns.
    if turn.origin == "task" and not (
        evidence.expresses("host_ends") and (is_last or not is_success)
    ):
        return
    if truth.ending == "completed" and _is_taken_over(evidence, turn):
        return
    if is_success and not is_last and evidence.expresses("one_end"):
        return
    if not turn.terminal and not is_last:
        return
    # Without a terminal event the adapter gets no cue, and a host may act on the exit instead.
    if not turn.terminal and evidence.expresses("host_ends"):
        is_silent_exit = run.process.recorded and not run.process.failure
        if is_success or truth.ending == "cut_off" or not is_silent_exit:
            return
    if truth.ending == "cut_off" and not run.process.recorded:
        return  # the trace itself may be cut short
    if is_success or not evidence.expresses("host_ends"):
        fault = "never ends in the app, so the chat keeps waiting"
    else:
        fault = "gives no error event, so it looks like a success"
    hint = evidence.match.shown.vocabulary.hints.get(ENDING_WRONG.name)
    yield _finding(evidence, turn, truth, None, fault, "no end", hint=hint or "End every turn.")


def _is_taken_over(evidence: Evidence, turn: Turn) -> bool:
    """Whether one of the turns that its background tasks wake ends it, or is still open."""
    for at in range(turn.number, len(evidence.turns)):
        later = evidence.turns[at]
        if later.origin != "task":
            break
        is_open = not later.terminal and evidence.expresses("late_events")
        if is_open or later in evidence.ends.of_turn:
            return True
    return False


def _shown_as(end: TurnEnd) -> str:
    if end.outcome == "failed":
        return f"is shown as failed, with {excerpt(end.message or end.code or '')}"
    return f"is shown as {_SHOWN_AS[end.outcome]}"


def _line_of_error(evidence: Evidence, end: At[TurnEnd]) -> int | None:
    """The line that the event comes of, else that of the CLI's error which it quotes."""
    nearby, said = evidence.incidents_near(evidence.line_near(end.seq)), end.event.message or ""
    return evidence.lines[end.seq] or next((one.line for one in nearby if one.detail in said), None)


def _finding(
    evidence: Evidence,
    turn: Turn,
    truth: Terminal,
    shown: TurnEnd | None,
    fault: str,
    cause: str,
    line: int | None = None,
    hint: str | None = None,
    severity: Severity | None = None,
) -> Finding:
    name = _NAMES[truth.ending]
    subject = f"In turn {turn.number}, {name}" if len(evidence.turns) > 1 else name
    is_quoted = truth.text and truth.ending != "completed"
    wire = f" The wire says {excerpt(truth.text, 90)}." if is_quoted else ""
    return ENDING_WRONG.at(
        line or truth.line,
        f"{subject[0].upper()}{subject[1:]} {fault}.{wire}",
        severity=severity,
        hint=hint,
        cause=f"{truth.ending}: {cause}",
        expected=truth.ending,
        found=shown and (shown.code or shown.outcome),
    )


def retry_lost(evidence: Evidence) -> Iterator[Finding]:
    facts, shown = evidence.match.facts, evidence.match.shown.all(Retry)
    if len(shown) > len(facts.retries) + len(facts.errors):
        message = f"The app shows {len(shown)} retries, but the wire has {len(facts.retries)}."
        yield RETRY_LOST.at(evidence.line_near(shown[-1].seq), message, cause="invented")
    retries = [retry for retry in facts.retries if evidence.covers(retry.line)]
    if len(shown) == len(retries):
        for retry, (_, said) in zip(retries, shown, strict=True):
            yield from _retry_differs(evidence, retry, said)
    elif len(shown) < len(retries) and evidence.expresses("retries"):
        told = {evidence.lines[seq] for seq, _ in shown}
        first = next((retry for retry in retries if retry.line not in told), retries[0])
        # A retry that is shown as a failure is reported as a wrong ending.
        ends = (end for end in evidence.match.shown.all(TurnEnd) if end.event.outcome == "failed")
        if ending_of(evidence.turns[-1]) == "completed" and any(
            _line_of_error(evidence, end) == first.line for end in ends
        ):
            return
        yield RETRY_LOST.at(
            first.line,
            f"The CLI retries after {excerpt(first.detail)}, but the app shows {len(shown)} of its "
            f"{len(retries)} retries.",
            cause="lost",
            expected=len(retries),
            found=len(shown),
        )


def _retry_differs(evidence: Evidence, retry: Incident, shown: Retry) -> Iterator[Finding]:
    right, given = (retry.attempt, retry.status), (shown.attempt, shown.status)
    is_wrong = any(a and b and a != b for a, b in zip(right, given, strict=True))
    is_lost = retry.attempt and any(a and not b for a, b in zip(right, given, strict=True))
    if is_wrong or (is_lost and evidence.expresses("retries")):
        yield (METADATA_WRONG if is_wrong else METADATA_LOST).at(
            retry.line,
            f"This retry has {_name_retry(*right)}, but is shown with {_name_retry(*given)}.",
            severity="warning",
            hint="Pass on the attempt, the greatest number of attempts and the HTTP status.",
            cause="retry",
            expected=right,
            found=given,
        )


def _name_retry(attempt: int | None, status: int | None) -> str:
    counter = f"the counter at {attempt}" if attempt else "no counter"
    return f"{counter} and " + (f"the status {status}" if status else "no status")
