"""Boundaries: one assistant bubble for each model message."""

from collections.abc import Iterator
from typing import NamedTuple

from hetero_lab._util.values import excerpt
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, name_call, name_step
from hetero_lab.shown.match import Match
from hetero_lab.wire.facts import Call, Passage, Step

STEP_EXTRA = Code(
    "step-extra",
    "adapter",
    "error",
    "A new assistant message opens where the wire has no boundary. "
    "A split where text follows a tool call is allowed.",
    "Each content block is a line of its own, and a tool result can sit between two blocks of "
    "one message. Open a step only when message.id changes (Codex: at text after tools).",
)
STEP_MISSING = Code(
    "step-missing",
    "adapter",
    "error",
    "Two model messages share one assistant message.",
    "Emit stream_end, then stream_start with newStep: true, before the step's first chunk, and "
    "start its tool list afresh. A subagent needs a new subagentMessageId instead.",
)


class Surplus(NamedTuple):
    scope: str
    bubble: int
    step: Step
    before: Passage | Call | None  # None for a bubble that stays empty


def surplus_boundaries(match: Match) -> list[Surplus]:
    if match.misplaced:  # leaked content brings its boundaries along
        return []
    steps: dict[str, list[Step]] = {}
    for step in match.facts.steps:
        steps.setdefault(step.scope, []).append(step)
    mismatches = (mismatch for text in match.texts.values() for mismatch in text.mismatches)
    # The text that is lost may be what a boundary was opened for.
    excused = {m.passage.step for m in mismatches if m.passage and m.missing}
    found = (surplus for scope in steps for surplus in _surplus_in(match, scope, steps[scope]))
    return [surplus for surplus in found if surplus.step not in excused]


def _surplus_in(match: Match, scope: str, steps: list[Step]) -> Iterator[Surplus]:
    lane = match.lane(scope)
    bubble, step = 0, steps[0]
    has_call = False
    credit = 0  # for an allowed split, which may come just before its text or just after
    previous = None
    for seq, content in match.marks.get(scope, ()):
        if content is None:
            has_call = True
            continue
        now = lane.bubble_at(seq)
        allowed = abs(content.step.number - step.number)
        may_split = (
            isinstance(content, Passage)
            and content is not previous
            and not allowed
            and (has_call or (content.may_open_step and content.voice == "text"))
        )
        credit = credit if content is previous or now > bubble else 0
        spent = now - bubble - allowed
        if spent > credit + may_split and not (step.garbled or content.step.garbled):
            is_empty = now - bubble > 1 or previous is None
            yield Surplus(scope, now, content.step, None if is_empty else content)
        credit = int(spent <= 0 and (may_split or (content is previous and credit > 0)))
        is_call = isinstance(content, Call)
        has_call = is_call or (has_call and now == bubble and not credit)
        bubble, step, previous = now, content.step, content
    trailing = len(lane.bubbles) - 1 - bubble
    if trailing > steps[-1].number - step.number + credit and not step.garbled:
        yield Surplus(scope, len(lane.bubbles) - 1, steps[-1], None)


def step_extra(evidence: Evidence, surplus: list[Surplus]) -> Iterator[Finding]:
    for scope, bubble, step, before in surplus:
        seq = evidence.match.lane(scope).bubbles[bubble].seq
        if before is None:
            message = f"An assistant message opens around {name_step(step)} and stays empty."
            yield STEP_EXTRA.at(evidence.lines[seq] or step.first_line, message)
            continue
        what = name_call(before) if isinstance(before, Call) else f"text {excerpt(before.text)}"
        yield STEP_EXTRA.at(
            evidence.lines[seq] or before.line,
            f"One model message, {name_step(step)}, is split in two at the {what}.",
        )


def step_missing(evidence: Evidence) -> Iterator[Finding]:
    match = evidence.match
    leaking = {leak.content.step.scope for leak in match.misplaced}
    for scope, marks in match.marks.items():
        if scope in leaking:
            continue
        lane = match.lane(scope)
        bubble, step = -1, None
        for seq, content in marks:
            if content is None or not is_firmly_placed(content):
                continue
            now = lane.bubble_at(seq)
            if now == bubble and step and content.step.number > step.number:
                yield STEP_MISSING.at(
                    content.step.first_line,
                    f"No boundary opens {name_step(content.step)}, although {content.step.why}: "
                    f"it shares an assistant message with step {step.number}.",
                )
            bubble, step = now, content.step


def is_firmly_placed(content: Passage | Call) -> bool:
    floats = isinstance(content, Passage) and content.may_open_step and content.voice != "text"
    return content.step.state == "complete" and not content.step.garbled and not floats
