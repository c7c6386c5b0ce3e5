"""Tool calls: each announced once, and answered with what the wire says."""

from collections.abc import Iterator

from hetero_lab._util.values import Object, as_text, dumps, excerpt
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, name_call
from hetero_lab.checks.steps import Surplus
from hetero_lab.shown.chat import At
from hetero_lab.shown.events import Todos, ToolCall, ToolResult
from hetero_lab.shown.match import take_owner
from hetero_lab.wire.facts import Call, Todo

TOOL_CALL_LOST = Code(
    "tool-call-lost",
    "adapter",
    "error",
    "A call on the wire is never announced.",
    "Only a tools_calling chunk creates a tool row; tool_start does not. Check that the adapter "
    "lists this id, unchanged.",
)
TOOL_CALL_REPEATED = Code(
    "tool-call-repeated",
    "adapter",
    "error",
    "One call is announced in two steps.",
    "toolsCalling is cumulative for one step only. Clear the list at every boundary, also at a "
    "split within one message id.",
)
TOOL_CALL_INVENTED = Code(
    "tool-call-invented",
    "adapter",
    "warning",
    "An announced call is no tool call on the wire. This also covers a boundary that only this "
    "call causes, and reasoning shown as this call.",
    "Codex's reasoning and error items are not tools. List the item types that are, "
    "instead of those that are not.",
)
TOOL_RESULT_LOST = Code(
    "tool-result-lost",
    "adapter",
    "error",
    "A result on the wire never becomes a tool_result.",
    "Only tool_result fills a row; tool_end does not. Claude Code sends results as blocks of "
    "user lines, out of call order.",
)
TOOL_RESULT_UNKNOWN = Code(
    "tool-result-unknown",
    "adapter",
    "error",
    "A tool_result has an id that has not been announced.",
    "toolCallId must equal the id in an earlier tools_calling chunk, or the executor drops the "
    "result without a word.",
)
TOOL_RESULT_EMPTY = Code(
    "tool-result-empty",
    "adapter",
    "error",
    "A result has content on the wire, and none in its tool_result.",
    "Content can be a list of blocks, and not all have text: handle image and tool_reference.",
)
TOOL_OUTCOME_WRONG = Code(
    "tool-outcome-wrong",
    "adapter",
    "error",
    "A failed call is shown as a success, or the reverse.",
    "Claude Code's is_error may be absent, false or true. For Codex, read both status and "
    "exit_code.",
)
TODOS_STALE = Code(
    "todos-stale",
    "adapter",
    "error",
    "The result of a todo tool has no up-to-date todo state.",
    "The card is drawn from pluginState.todos on the tool_result. Remember the call's input by "
    "id, and build the state when its result arrives.",
)

NO_CONTENT = ("", '""', "[]", "{}", "null", "undefined", "[object Object]")
SHOWN_AS = {
    "pending": ("todo",),
    "in_progress": ("processing",),
    "completed": ("completed",),
    "open": ("todo", "processing"),
}


def tool_call_lost(evidence: Evidence) -> Iterator[Finding]:
    for call in _calls(evidence):
        if call.id not in evidence.match.shown.announcements and evidence.covers(call.line):
            message = f"The {name_call(call)} is never announced, so it gets no row."
            yield TOOL_CALL_LOST.at(call.line, message, call_id=call.id)


def tool_call_repeated(evidence: Evidence, surplus: list[Surplus]) -> Iterator[Finding]:
    match = evidence.match
    wrongly_opened = {(found.scope, found.bubble) for found in surplus}
    for call in _calls(evidence):
        mentions = match.shown.announcements.get(call.id, [])
        if len(mentions) < 2 or any(mention.event.scope != call.step.scope for mention in mentions):
            continue
        again = next((m for m in mentions[1:] if not _is_call_of_its_own(evidence, call, m)), None)
        if again and (
            again.event.scope,
            match.lane(again.event.scope).bubble_at(again.seq),
        ) not in (wrongly_opened):
            yield TOOL_CALL_REPEATED.at(
                evidence.lines[again.seq] or call.line,
                f"The {name_call(call)} is announced in {len(mentions)} steps. It gets a second "
                "row, and one of the two stays empty.",
                call_id=call.id,
            )


def _is_call_of_its_own(evidence: Evidence, call: Call, mention: At[ToolCall]) -> bool:
    """After a new prompt, the wire may use an id again."""
    earlier = (c for c in evidence.match.content[mention.event.scope] if isinstance(c, Call))
    return any(other.id == call.id and other is not call for other in earlier)


def tool_call_invented(evidence: Evidence) -> Iterator[Finding]:
    facts = evidence.match.facts
    by_name: dict[str, list[tuple[str, At[ToolCall]]]] = {}
    for call_id, (first, *_) in evidence.match.shown.announcements.items():
        if call_id not in facts.calls:
            name = first.event.name or "unnamed"
            by_name.setdefault(name, []).append((call_id, first))
    for name, ((call_id, first), *others) in by_name.items():
        item = facts.other_items.get(call_id)
        truth = f"is {_a(item.detail)} item" if item else "is not on the wire"
        more = f" So are {len(others)} more." if others else ""
        yield TOOL_CALL_INVENTED.at(
            item.line if item else evidence.lines[first.seq],
            f"{call_id} {truth}, but is announced as {_a(name)} tool call.{more}",
            call_id=call_id,
        )


def _a(word: str) -> str:
    return f"an {word}" if word[:1].lower() in "aeiou" else f"a {word}"


def tool_result_lost_or_unknown(evidence: Evidence) -> Iterator[Finding]:
    """A result under a wrong id is both; it is reported once, as unknown."""
    facts, shown = evidence.match.facts, evidence.match.shown
    lost = [
        call
        for call in _calls(evidence)
        if evidence.covers(call.result_line)
        and call.id in shown.announcements
        and call.id not in shown.results
        and call.firm_outcome
    ]
    lost.sort(key=lambda call: call.result_line or 0)
    explained = {incident.call_id for incident in facts.stray_results} | facts.calls.keys()
    for call_id, results in shown.results.items():
        announced = shown.announcements.get(call_id)
        line = evidence.lines[results[-1].seq]
        if announced and results[-1].seq < announced[0].seq:
            message = f"The result of {call_id} comes before the call is announced."
            line = line or evidence.line_near(results[-1].seq)
            yield TOOL_RESULT_UNKNOWN.at(line, message, call_id=call_id)
        elif not announced and call_id not in explained and call_id not in facts.other_items:
            message = f"A tool_result has the id {dumps(call_id)}, which was never announced."
            meant = take_owner(lost, (as_text(results[0].event.content) or "").lstrip())
            meant = meant or (lost.pop() if len(lost) == 1 else None)
            if meant:
                message += f" The {name_call(meant)} is left without a result."
                if not line or meant.is_optional:  # which may be held back
                    line = meant.result_line
            line = line or evidence.line_near(results[-1].seq)
            yield TOOL_RESULT_UNKNOWN.at(line, message, call_id=meant.id if meant else call_id)
    for call in lost:
        yield TOOL_RESULT_LOST.at(
            call.result_line,
            f"The result of the {name_call(call)} never becomes a tool_result, so its row "
            "stays empty.",
            call_id=call.id,
        )


def tool_result_empty(evidence: Evidence) -> Iterator[Finding]:
    for call, result in _answered(evidence):
        content = (as_text(result.content) or "").strip()
        if content in NO_CONTENT and call.result_summary.strip() not in (content, ""):
            given = result.content
            not_text = ", which is not a string" * isinstance(given, list | dict)
            yield TOOL_RESULT_EMPTY.at(
                call.result_line,
                f"The {name_call(call)} returned {excerpt(call.result_summary)}, but its "
                f"tool_result has the content {dumps(given)[:60]}{not_text}.",
                call_id=call.id,
            )


def tool_outcome_wrong(evidence: Evidence) -> Iterator[Finding]:
    for call, result in _answered(evidence):
        failed = call.outcome == "error"
        if bool(result.failed) != failed:
            truth, shown = ("failed", "a success") if failed else ("succeeded", "a failure")
            message = f"The {name_call(call)} {truth}, but is shown as {shown}."
            yield TOOL_OUTCOME_WRONG.at(call.result_line, message, call_id=call.id)


def todos_stale(evidence: Evidence) -> Iterator[Finding]:
    states = {todos.call_id: todos.items for _, todos in evidence.match.shown.all(Todos)}
    for call, _ in _answered(evidence):
        if call.todos is None or call.outcome != "ok":
            continue
        if not call.todos_are_whole and _follows_a_garbled_todo(evidence, call):
            continue
        state = states.get(call.id)
        names = {"pending": "todo", "in_progress": "processing", "completed": "completed"}
        items: list[Object] = [{"text": t, "status": names.get(s or "")} for t, s in state or ()]
        if state is None:
            fault = "has no pluginState.todos"
        elif absent := next((todo for todo in call.todos if not _shows(items, todo)), None):
            fault = f"does not show {excerpt(''.join(absent.labels[:1]))} as {absent.status}"
        elif kept := next((i["text"] for i in items if i.get("text") in call.deleted_todos), None):
            fault = f"still shows {excerpt(kept)}, which was deleted"
        elif call.todos_are_whole and len(items) != len(call.todos):
            fault = f"shows {len(items)} todos where the wire has {len(call.todos)}"
        else:
            continue
        message = f"The result of the {name_call(call)} {fault}."
        yield TODOS_STALE.at(call.result_line, message, call_id=call.id)


def _follows_a_garbled_todo(evidence: Evidence, call: Call) -> bool:
    """A list that is built up from calls lacks what the adapter could not read."""
    facts = evidence.match.facts
    return bool(facts.garbled_lines) and any(
        other.garbled and other.todos is not None and other.line < call.line
        for other in facts.calls.values()
    )


def _shows(items: list[Object], todo: Todo) -> bool:
    return any(
        item.get("status") in SHOWN_AS[todo.status]
        and (not todo.labels or item.get("text") in todo.labels)
        for item in items
    )


def _calls(evidence: Evidence) -> Iterator[Call]:
    """Those that an adapter can be blamed for."""
    facts = evidence.match.facts
    reused = {incident.call_id for incident in facts.reused_ids}
    return (call for call in facts.calls.values() if not call.garbled and call.id not in reused)


def _answered(evidence: Evidence) -> Iterator[tuple[Call, ToolResult]]:
    results = evidence.match.shown.results
    for call in _calls(evidence):
        if call.result_line and call.firm_outcome and call.id in results:
            yield call, results[call.id][-1].event
