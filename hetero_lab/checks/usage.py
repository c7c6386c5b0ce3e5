"""Token counts, against the figures that the wire vouches for."""

from collections.abc import Iterator

from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, name_step
from hetero_lab.shown import events
from hetero_lab.wire.facts import MAIN, Step, Usage

USAGE_WRONG = Code(
    "usage-wrong",
    "adapter",
    "error",
    "A token count differs from the authoritative figure, where the wire has one.",
    "usage on assistant lines is a placeholder from the start of the message. The truth is on "
    "message_delta, and for the whole run on the terminal event.",
)


def step_usage_wrong(evidence: Evidence) -> Iterator[Finding]:
    match = evidence.match
    lane = match.lane(MAIN)
    if match.misplaced or not any(bubble.usage for bubble in lane.bubbles):
        return
    first_bubble: dict[Step, int] = {}
    last_bubble: dict[Step, int] = {}
    for seq, content in match.marks[MAIN]:
        if content:
            last_bubble[content.step] = lane.bubble_at(seq)
            first_bubble.setdefault(content.step, last_bubble[content.step])
    steps = [
        step
        for step in match.facts.steps
        if step.scope == MAIN and (step.state != "synthetic" or step in first_bubble)
    ]
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        truth = step.usage
        if not truth or step not in first_bubble or not evidence.covers(truth.line):
            continue
        # Without a clear boundary after it, the last usage in its bubble may be another step's.
        until = first_bubble.get(following) if following else len(lane.bubbles)
        if until is None or until <= last_bubble[step] or step.garbled:
            continue
        shown = [
            bubble.usage for bubble in lane.bubbles[first_bubble[step] : until] if bubble.usage
        ]
        fault = _difference(shown[-1][1], truth) if shown else None
        if fault and not (following and following.garbled):
            is_echo = shown[-1][1].output_tokens == step.echoed_output_tokens
            echo = " That is the placeholder on its assistant lines." if is_echo else ""
            yield USAGE_WRONG.at(truth.line, f"For {name_step(step)}, {fault}.{echo}")


def run_usage_wrong(evidence: Evidence) -> Iterator[Finding]:
    facts, shown = evidence.match.facts, evidence.match.shown
    truths = [t.usage for t in facts.terminals if t.usage and any(t.usage[1:3])]
    if facts.usage_is_cumulative:
        reports = [bubble.usage[1] for bubble in shown.lanes[MAIN].bubbles if bubble.usage]
    else:
        reports = [usage for _, usage in shown.all(events.Usage) if usage.of == "turn"]
    # The app subtracts the earlier runs of a thread, from a figure that no trace file holds.
    may_be_less = facts.usage_is_cumulative and evidence.may_be_resumed
    if len(reports) == len(truths):
        for report, truth in zip(reports, truths, strict=True):
            if fault := _difference(report, truth, may_be_less=may_be_less):
                yield USAGE_WRONG.at(truth.line, f"For the whole turn, {fault}.")


def _difference(shown: events.Usage, truth: Usage, *, may_be_less: bool = False) -> str | None:
    for side, count, true in (
        ("output", shown.output_tokens, truth.output_tokens),
        ("input", shown.input_tokens, truth.input_tokens),
    ):
        if count is None or true is None or (may_be_less and count < true):
            continue
        if count != true:
            return f"{count} {side} tokens are reported where the wire says {true}"
    return None
