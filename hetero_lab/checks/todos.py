"""Each update of the todo list must be shown."""

from collections.abc import Iterator, Sequence
from itertools import islice

from hetero_lab._util.values import excerpt
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, name_call
from hetero_lab.shown.events import Todos
from hetero_lab.wire.facts import MAIN, Call, Todo

TODOS_STALE = Code(
    "todos-stale",
    "adapter",
    "error",
    "An update of the todo list is not shown, or is shown with other items.",
    "Show the whole list again at each update.",
)

_UPDATES_SEARCHED = 8
_LONG_LIST = 50  # of a longer one that calls build up, only the changes and the length are compared


def todos_stale(evidence: Evidence) -> Iterator[Finding]:
    match = evidence.match
    lists = [todos for _, todos in match.shown.all(Todos)]
    if not lists and not evidence.expresses("todos"):
        return
    by_call = {todos.call_id: todos for todos in lists}
    updates: list[tuple[int, Sequence[Todo], Call | None]] = [
        (update.line, update.todos, None) for update in match.facts.todo_updates
    ]
    is_garbled = False  # a list that is built up from calls lacks what the adapter could not read
    deleted: set[str] = set()
    for call in match.calls:
        if call.todos is None or call.outcome != "ok" or not call.result_line:
            continue
        is_garbled |= call.garbled
        deleted.update(call.deleted_todos)
        deleted.difference_update(label for todo in call.changed_todos for label in todo.labels)
        if call.garbled or (is_garbled and not call.todos_are_whole) or not call.firm_outcome:
            continue
        if not evidence.expresses("todo_calls"):
            is_shown_as_call = not lists and match.announced(call)
            if call.step.scope == MAIN and not is_shown_as_call:
                updates.append((call.result_line, call.todos, call))
        elif match.result(call):
            shown = by_call.get(match.joined[call].id)
            if fault := _fault(shown, call.todos, call) or _kept(shown, deleted):
                yield _finding(call.result_line, call.todos, call, shown, fault)
    at = 0
    for line, wanted, source in sorted(updates, key=lambda update: update[0]):
        nearby = lists[at : at + _UPDATES_SEARCHED]
        found = (ahead for ahead, shown in enumerate(nearby) if not _fault(shown, wanted, source))
        if (ahead := next(found, None)) is not None:
            at += ahead
        elif evidence.covers(line) and line not in match.facts.garbled_lines:
            shown = nearby[min(1, len(nearby) - 1)] if nearby else None
            yield _finding(line, wanted, source, shown, _fault(shown, wanted, source))


def _finding(
    line: int, wanted: Sequence[Todo], call: Call | None, shown: Todos | None, fault: str | None
) -> Finding:
    what = f"After the {name_call(call)}" if call else "After this update"
    return TODOS_STALE.at(
        line,
        f"{what}, the app {fault}.",
        call_id=call.id if call else None,
        cause="wrong" if shown else "absent",
        expected=[["".join(todo.labels[:1]), todo.status] for todo in islice(wanted, _LONG_LIST)],
        found=shown and [list(item) for item in shown.items[:_LONG_LIST]],
    )


def _kept(shown: Todos | None, deleted: set[str]) -> str | None:
    kept = (text for text, _ in (shown.items if shown and deleted else ()) if text in deleted)
    return next((f"still shows {excerpt(text)}, which was deleted" for text in kept), None)


def _fault(shown: Todos | None, wanted: Sequence[Todo], call: Call | None) -> str | None:
    if shown is None:
        return "shows no todo list"
    items = {(text.strip(), status) for text, status in shown.items}
    is_long = call and not call.todos_are_whole and len(wanted) > _LONG_LIST
    for todo in call.changed_todos if call and is_long else wanted:
        statuses = ("pending", "in_progress") if todo.status == "open" else (todo.status,)
        pairs = ((label.strip(), status) for label in todo.labels for status in statuses)
        if todo.labels and items.isdisjoint(pairs):
            return f"does not show {excerpt(todo.labels[0])} as {todo.status.replace('_', ' ')}"
    if call and not call.todos_are_whole and len(shown.items) >= len(wanted):
        return None  # earlier runs may have added the others
    if len(shown.items) != len(wanted):
        return f"shows {len(shown.items)} todos where the wire has {len(wanted)}"
    for (text, _), todo in zip(shown.items, wanted, strict=True):
        if todo.labels and text.strip() not in map(str.strip, todo.labels):
            return f"shows {excerpt(text)} in another place than the wire has it"
    return None
