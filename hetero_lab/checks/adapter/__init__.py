"""Unified events, judged by the wire facts."""

from collections.abc import Sequence
from dataclasses import replace

from hetero_lab.adapters.contract import Crash
from hetero_lab.checks.adapter import ending, source, steps, text, tools, usage
from hetero_lab.checks.adapter.evidence import Evidence
from hetero_lab.checks.finding import Finding


def check_adapter(evidence: Evidence, crashes: Sequence[Crash]) -> list[Finding]:
    crashed = list(source.adapter_crashed(crashes))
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
        *source.adapter_crashed(crashes),
        *tools.tool_call_repeated(evidence, []),
        *tools.tool_result_lost_or_unknown(evidence),
    ]
