"""The ids, titles and marks around the content must be those of the wire."""

import re
from collections.abc import Iterator

from hetero_lab._util.values import as_object, dumps, excerpt
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, name_call, name_step
from hetero_lab.shown.chat import Bubble
from hetero_lab.shown.events import Flaw, Request, Session, Subagent
from hetero_lab.shown.likeness import carries
from hetero_lab.wire.facts import MAIN, Step

METADATA_WRONG = Code(
    "metadata-wrong",
    "adapter",
    "error",
    "The app has another session id, model, message id or subagent title than the wire, or marks "
    "a step as woken by a background task when it was not. Another counter or status on a retry is "
    "only a warning.",
    "Take each of these from the line that states it, and not from an earlier one.",
    most_listed=1,
)
METADATA_LOST = Code(
    "metadata-lost",
    "adapter",
    "warning",
    "The app lacks the session id, the model, a message id, a subagent's title, a retry's counter "
    "or status, or the mark of a step that a background task woke. If it never shows a request "
    "that the CLI waits on, this is an error.",
    "Pass it on as soon as the wire has it.",
)

EVENT_FLAWED = Code(
    "event-flawed",
    "adapter",
    "warning",
    "An event breaks a rule of the app's own vocabulary, or disagrees with another of its events.",
    "Find the event at this line in t.adapted.",
)


def check_metadata(evidence: Evidence) -> Iterator[Finding]:
    for seq, flaw in evidence.match.shown.all(Flaw):
        yield EVENT_FLAWED.at(evidence.line_near(seq), flaw.message, cause=flaw.cause)
    yield from _session(evidence)
    yield from _messages(evidence)
    yield from _subagents(evidence)
    yield from _requests(evidence)


def _session(evidence: Evidence) -> Iterator[Finding]:
    facts, shown = evidence.match.facts, evidence.match.shown.all(Session)
    opening = facts.openings[0] if facts.openings else evidence.turns[0].first_line
    models = dict.fromkeys(filter(None, (facts.model, *(step.model for step in facts.steps))))
    for name, right, given in (
        ("session id", [facts.cli_session], {s.id: seq for seq, s in reversed(shown) if s.id}),
        ("model", list(models), {s.model: seq for seq, s in reversed(shown) if s.model}),
    ):
        if not any(right):
            continue
        for value, seq in given.items():
            if value not in right and not (name == "model" and _is_model(value, list(models))):
                message = f"The {name} is {dumps(right[0])}, but the app has {excerpt(value)}."
                line = evidence.lines[seq] or opening
                yield METADATA_WRONG.at(line, message, cause=name, expected=right[0], found=value)
        is_owed = evidence.expresses("ids") and facts.steps and evidence.covers(opening)
        if not given and is_owed:
            message = f"The {name} {dumps(right[0])} never reaches the app."
            yield METADATA_LOST.at(opening, message, cause=name, expected=right[0])


def _is_model(shown: str, models: list[str]) -> bool:
    """An app may leave off a prefix or a date, or write the name for people."""
    short, *known = (re.sub(r"[\W_]", "", name.lower()) for name in (shown, *models))
    return shown.startswith("<") or any(short in name or name in short for name in known)


def _messages(evidence: Evidence) -> Iterator[Finding]:
    match = evidence.match
    if match.misplaced or not evidence.expresses("steps"):
        return
    wire_ids = {step.message_id for step in match.facts.steps}
    for scope, marks in match.marks.items():
        lane = match.lane(scope)
        first: dict[int, Step] = {}  # of each bubble
        for seq, content in marks:
            if content:
                first.setdefault(lane.bubble_at(seq), content.step)
        for step, at in {step: at for at, step in reversed(first.items())}.items():
            if step.state == "complete" and not step.garbled:
                # An empty message before it is reported as a boundary too many.
                if at == 0 or at - 1 in first:
                    yield from _message_id(evidence, step, lane.bubbles[at], wire_ids)
                if at and scope == MAIN:
                    yield from _wake_up(evidence, step, lane.bubbles[at])


def _message_id(
    evidence: Evidence, step: Step, bubble: Bubble, wire_ids: set[str | None]
) -> Iterator[Finding]:
    right, given = step.message_id, bubble.message_id
    if not right or right in (given or "") or not evidence.expresses("ids"):
        return
    if given or bubble.seq >= 0:  # the first message may open before its id is known
        is_other = given is not None and given in wire_ids
        has = f"the id {given}" if given else "no id"
        yield (METADATA_WRONG if is_other else METADATA_LOST).at(
            step.first_line,
            f"The app's message for {name_step(step)} has {has}.",
            cause="message id",
            expected=right,
            found=given,
        )


def _wake_up(evidence: Evidence, step: Step, bubble: Bubble) -> Iterator[Finding]:
    right, given = step.woken_by, bubble.woken_by
    if given is not None and right is None:
        yield METADATA_WRONG.at(
            step.first_line,
            f"The app marks {name_step(step)} as woken by the background task of {given}, but it "
            "is an ordinary step. Its answer is folded away under that call.",
            cause="wake-up",
            found=given,
        )
    elif right and given != right and evidence.expresses("wake_ups"):
        yield METADATA_LOST.at(
            step.first_line,
            f"The background task of {right} woke {name_step(step)}, but the app shows it as "
            + (f"woken by {given}." if given is not None else "an ordinary step."),
            cause="wake-up",
            expected=right,
            found=given,
        )


def _subagents(evidence: Evidence) -> Iterator[Finding]:
    match = evidence.match
    for _, thread in match.shown.all(Subagent):
        call = match.facts.calls.get(match.scope_of(thread.scope))
        if not call or not call.subagent or call.garbled or match.misplaced:
            continue
        wire = [call.subagent, call.input, call.details]
        is_on_wire = {"title": True, "prompt": "prompt" in as_object(call.input)}
        for name, given in (("title", thread.description), ("prompt", thread.prompt)):
            if given and not carries(wire, given.rstrip(".…")) and not thread.stands_for_call:
                message = f"The {name} {excerpt(given)} is not that of the {name_call(call)}."
                yield METADATA_WRONG.at(call.line, message, cause=f"subagent {name}", found=given)
            elif not given and is_on_wire[name] and evidence.expresses("subagents"):
                message = f"The thread of the {name_call(call)} is shown without its {name}."
                expected = call.subagent if name == "title" else None
                yield METADATA_LOST.at(
                    call.line, message, cause=f"subagent {name}", expected=expected
                )
                break


def _requests(evidence: Evidence) -> Iterator[Finding]:
    """An app may answer a request itself. If nobody answers it, the user must have been asked."""
    if not evidence.expresses("requests"):
        return
    match = evidence.match
    asked = {request.call_id for _, request in match.shown.all(Request)}
    asked |= {call.id for own_id, call in match.call_of.items() if own_id in asked}
    for request in match.facts.requests:
        is_open = request.answer == "unanswered" and request.kind != "other"
        is_asked = request.call_id in asked or None in asked or (asked and not request.call_id)
        if is_open and not is_asked and evidence.covers(request.line):
            yield METADATA_LOST.at(
                request.line,
                f"The CLI waits for an answer to request {request.id}, but the app never asks.",
                severity=None if request.closed_line else "error",
                hint="Ask the user, or answer the request yourself.",
                cause="request",
                expected=request.call_id,
            )
