"""Unified events, judged by the wire facts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hetero_lab.adapters.contract import Crash
from hetero_lab.checks import ending, steps, text, tools, usage
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding

ADAPTER_CRASHED = Code(
    "adapter-crashed",
    "adapter",
    "error",
    "The user's adapter threw on this line.",
    "Fields are absent, null or of another type more often than expected: t.fields() shows "
    "what each one can be.",
)
DUMP_INCOMPLETE = Code(
    "dump-incomplete",
    "adapter",
    "info",
    "The app's event dump ends before the trace does. Only what it reaches is checked.",
    "The dump stops growing when the user presses Stop. If nobody did, the events stopped "
    "arriving: look at the line after this one.",
)


def check_adapter(evidence: Evidence, crashes: Sequence[Crash]) -> list[Finding]:
    crashed = list(adapter_crashed(crashes))
    if crashes:
        # What is missing from the first throw on is the throw's doing.
        first = min((crash.line for crash in crashes if crash.line), default=None)
        evidence = replace(evidence, horizon=first)
    surplus = steps.surplus_boundaries(evidence.match)
    found = [
        *text.subagent_leak(evidence),
        *text.text_duplicated(evidence),
        *text.text_lost(evidence),
        *steps.step_extra(evidence, surplus),
        *steps.step_missing(evidence),
        *tools.tool_call_lost(evidence),
        *tools.tool_call_repeated(evidence, surplus),
        *tools.tool_call_invented(evidence),
        *tools.tool_result_lost_or_unknown(evidence),
        *tools.tool_result_empty(evidence),
        *tools.tool_outcome_wrong(evidence),
        *tools.todos_stale(evidence),
        *usage.step_usage_wrong(evidence),
        *usage.run_usage_wrong(evidence),
        *ending.ending_wrong(evidence),
    ]
    if crashes:
        found = [finding for finding in found if evidence.covers(finding.line)]
    return crashed + found


def check_adapter_alone(evidence: Evidence, crashes: Sequence[Crash]) -> list[Finding]:
    """The checks that need no wire facts."""
    return [
        *adapter_crashed(crashes),
        *tools.tool_call_repeated(evidence, []),
        *tools.tool_result_lost_or_unknown(evidence),
    ]


def adapter_crashed(crashes: Sequence[Crash]) -> Iterator[Finding]:
    by_stack: dict[str, list[int | None]] = {}
    for line, stack in crashes:
        by_stack.setdefault(stack.strip(), []).append(line)
    for stack, (line, *others) in by_stack.items():
        where = "on this line" if line else "at the end of the input"
        more = f" and on {len(others)} more" if others else ""
        yield ADAPTER_CRASHED.at(line, f"The adapter threw {where}{more}:\n{stack}")


def dump_incomplete(horizon: int) -> Finding:
    reach = f"reaches line {horizon} only" if horizon else "reaches no line of the trace"
    return DUMP_INCOMPLETE.at(horizon or None, f"The dump {reach}; the rest is not checked.")
