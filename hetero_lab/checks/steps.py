"""Each model message must have an assistant message of its own, with its content in order."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from hetero_lab._util.values import excerpt
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, name_call, name_step
from hetero_lab.shown.match import Match
from hetero_lab.wire.facts import Call, Passage, Step

_HINT = "Open one assistant message for each model message. t.steps says why each one begins."
STEP_EXTRA = Code(
    "step-extra",
    "adapter",
    "error",
    "A new assistant message opens where the wire has no boundary. "
    "A split where text follows a tool call is allowed.",
    _HINT,
)
STEP_MISSING = Code(
    "step-missing",
    "adapter",
    "error",
    "Two model messages share one assistant message. If text that follows a result stays in the "
    "message of its call, this is a warning.",
    _HINT,
)
ORDER_WRONG = Code(
    "order-wrong",
    "adapter",
    "error",
    "Reasoning, text, calls or results are shown in another order than the wire has them.",
    "Emit each part when its line arrives. Do not hold some kinds back.",
    most_listed=1,
)


class Surplus(NamedTuple):
    scope: str
    bubble: int
    step: Step
    before: Passage | Call | None  # None for a bubble that stays empty


def surplus_boundaries(evidence: Evidence) -> list[Surplus]:
    match = evidence.match
    if match.misplaced or not evidence.expresses("steps"):  # leaks bring their boundaries along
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
            yield STEP_EXTRA.at(evidence.lines[seq] or step.first_line, message, cause="empty")
            continue
        yield STEP_EXTRA.at(
            evidence.lines[seq] or before.line,
            f"One model message, {name_step(step)}, is split in two at the {_name(before)}.",
            cause="split",
        )


def step_missing(evidence: Evidence) -> Iterator[Finding]:
    match = evidence.match
    leaking = {leak.content.step.scope for leak in match.misplaced}
    for scope, marks in match.marks.items():
        if scope in leaking or not evidence.expresses("steps"):
            continue
        lane = match.lane(scope)
        bubble, step, answered = -1, None, None
        for seq, content in marks:
            if content is None or not is_firmly_placed(content):
                continue
            now = lane.bubble_at(seq)
            if now != bubble:
                answered = None
            elif step and content.step.number > step.number and not content.step.may_merge:
                answered = None
                yield STEP_MISSING.at(
                    content.step.first_line,
                    f"No boundary opens {name_step(content.step)}, although {content.step.why}: "
                    f"it shares an assistant message with step {step.number}.",
                    cause="merged",
                )
            elif answered and content.step is step and _is_text_after(content, answered):
                yield STEP_MISSING.at(
                    content.line,
                    f"In {name_step(content.step)}, the {_name(content)} follows the result of the "
                    f"{name_call(answered)}, but is shown above that call, in the same message.",
                    severity="warning",
                    cause="text after a result",
                )
                answered = None
            if isinstance(content, Call) and content.result_line:
                answered = answered or content
            bubble, step = now, content.step


def _is_text_after(content: Passage | Call, call: Call) -> bool:
    is_text = isinstance(content, Passage) and content.voice == "text"
    return is_text and content.line > (call.result_line or 0)


def order_wrong(evidence: Evidence) -> Iterator[Finding]:
    match = evidence.match
    if match.misplaced:
        return
    placed_at = match.shown.placed_at
    for marks in match.marks.values():
        if placed_at:
            marks = sorted(marks, key=lambda mark: placed_at.get(mark.seq, mark.seq))
        reached: list[tuple[int, Passage | Call]] = []  # each is later on the wire than the last
        for seq, content in marks:
            if content is None or content.step.state != "complete" or content.step.garbled:
                continue
            if not reached or content.line >= reached[-1][1].line:
                reached.append((placed_at.get(seq, seq), content))
            elif finding := _overtaken(content, reached[-1][1]):
                yield finding
        yield from _late_results(match, reached)


def _overtaken(content: Passage | Call, later: Passage | Call) -> Finding | None:
    """`later` comes after `content` on the wire, and is shown before it."""
    if any(isinstance(part, Call) and part.is_optional for part in (content, later)):
        return None
    if isinstance(content, Passage) and content.lines[-1] >= later.line:
        return None
    # An app may hold a call back until it ends.
    is_held = isinstance(content, Call) and (content.result_line or later.line) >= later.line
    return ORDER_WRONG.at(
        content.line,
        f"The {_name(content)} is shown after the {_name(later)} of line {later.line}.",
        severity="warning" if is_held else None,
        cause="call" if isinstance(content, Call) else content.voice,
    )


def _late_results(match: Match, reached: list[tuple[int, Passage | Call]]) -> Iterator[Finding]:
    """The chat ends up right, but the call spins while the answer to it is already there."""
    seqs = [seq for seq, _ in reached]
    for _, call in reached:
        if not isinstance(call, Call) or not call.result_line or call.is_optional:
            continue
        if results := match.joined[call].results:
            _, before = reached[max(bisect_left(seqs, results[0].seq) - 1, 0)]
            if before.line > call.result_line:
                yield ORDER_WRONG.at(
                    call.result_line,
                    f"The result of the {name_call(call)} is held back until after the "
                    f"{_name(before)} of line {before.line}.",
                    severity="warning",
                    cause="result",
                )


def _name(content: Passage | Call) -> str:
    if isinstance(content, Call):
        return name_call(content)
    return f"{content.voice} {excerpt(content.text)}"


def is_firmly_placed(content: Passage | Call) -> bool:
    floats = isinstance(content, Passage) and content.may_open_step and content.voice != "text"
    return content.step.state == "complete" and not content.step.garbled and not floats
