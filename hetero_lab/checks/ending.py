"""The ending: success, stop or failure, and the guide that goes with a failure."""

from collections.abc import Iterator

from hetero_lab._util.values import excerpt
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding
from hetero_lab.shown.events import TurnEnd
from hetero_lab.wire.facts import Ending

ENDING_WRONG = Code(
    "ending-wrong",
    "adapter",
    "error",
    "A failure is shown as a success or the reverse, a stop as a failure, or a failure with the "
    "wrong guide. A generic error where a guide exists is only a warning, except for a usage "
    "limit.",
    "Check the classifier's gate. A field that is present on failures may be present on healthy "
    "runs too: test the rule with t.audit(..., at='ending').",
)

_NAMES: dict[Ending, str] = {
    "completed": "a run that succeeded",
    "usage_limit": "a usage limit",
    "throttled": "throttling",
    "overloaded": "a server overload",
    "network": "a network drop",
    "auth": "a sign-in failure",
    "max_turns": "the turn limit",
    "interrupted": "a stop by the user",
    "resume_failed": "a failed resume",
    "failed": "a failure",
}
# Error codes that have a guide card of their own, and the endings that each is right for.
GUIDES: dict[str, tuple[str, tuple[Ending, ...]]] = {
    "rate_limit": ("a usage limit", ("usage_limit",)),
    "auth_required": ("a sign-in failure", ("auth",)),
    "overloaded": ("a passing overload", ("overloaded", "throttled", "network")),
}
_RECOVERED_HINT = (
    "An error line can be followed by success (Reconnecting...). Only the terminal event "
    "ends a run; show the others as stream_retry."
)
_STOP_HINT = (
    "A stop has is_error: true too. Tell it by terminal_reason (aborted_streaming, "
    "aborted_tools), and emit agent_runtime_end with reason: 'interrupted'."
)
_SILENT_HINT = (
    "Emit an error event for turn.failed, and for a result with is_error: true, whose subtype "
    "can still be 'success'."
)


def ending_wrong(evidence: Evidence) -> Iterator[Finding]:
    facts, shown = evidence.match.facts, evidence.match.shown
    if not facts.terminals or evidence.ending == "running":
        return
    terminal, truth = facts.terminals[-1], evidence.ending
    if terminal.line in facts.garbled_lines or not evidence.covers(terminal.line):
        return
    line, hint, severity = terminal.line, None, ENDING_WRONG.severity
    # The executor holds terminal events back and uses only the last.
    last = shown.all(TurnEnd)[-1].event if shown.terminals else None
    if last and last.outcome == "failed":
        code = last.code or ""
        said = last.message or ""
        if truth == "completed":
            line, hint = evidence.lines[shown.terminals[-1]] or line, _RECOVERED_HINT
            fault = f"is shown as failed, with {excerpt(said)}"
        elif truth == "interrupted":
            fault, hint = f"is shown as failed, with {excerpt(said)}", _STOP_HINT
        elif code in GUIDES:
            if truth in GUIDES[code][1]:
                return
            fault = f"is shown as {GUIDES[code][0]} (code {code})"
        elif guide := guide_for(truth):
            fault = f"is shown as a generic error, without the {guide} guide"
            severity = "error" if truth == "usage_limit" else "warning"
        else:
            return
    elif truth in ("completed", "interrupted"):
        shown_as = _how_it_ends(last)
        if shown_as == truth:
            return
        fault = f"is shown as {shown_as}" if shown_as else "gets no terminal event"
        severity, hint = "error" if shown_as == "interrupted" else "warning", _STOP_HINT
    else:
        fault, hint = "gives no error event, so it looks like a success", _SILENT_HINT
    wire = f" The wire says {excerpt(terminal.text, 90)}." if terminal.text else ""
    name = _NAMES[truth]
    message = f"{name[0].upper()}{name[1:]} {fault}.{wire}"
    yield ENDING_WRONG.at(line, message, severity=severity, hint=hint)


def guide_for(ending: Ending) -> str | None:
    return next((code for code, (_, endings) in GUIDES.items() if ending in endings), None)


def _how_it_ends(data: TurnEnd | None) -> Ending | None:
    if data is None:
        return None
    return "interrupted" if data.outcome == "stopped" else "completed"
