"""Each update of the todo list must be shown."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice

from hetero_lab._util.values import excerpt
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, name_call
from hetero_lab.shown.chat import At
from hetero_lab.shown.events import Todos
from hetero_lab.wire.facts import MAIN, Call, Todo

TODOS_STALE = Code(
    "todos-stale",
    "adapter",
    "error",
    "An update of the todo list is not shown, or is shown with other items.",
    "Show the whole list again at each update.",
)

Update = tuple[int, Sequence[Todo], Call | None]

_UPDATES_SEARCHED = 8
_LONG_LIST = 50  # of a longer one that calls build up, only the changes and the length are compared


def todos_stale(evidence: Evidence) -> Iterator[Finding]:
    match = evidence.match
    # A list on a call that was never shown has no place on the screen.
    placed = {None, *match.shown.announcements}
    lists = [at for at in match.shown.all(Todos) if at.event.call_id in placed]
    if not lists and not evidence.expresses("todos"):
        return
    by_call = {todos.call_id: todos for _, todos in lists}
    updates: list[Update] = [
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
        elif match.result(call) and match.announced(call):
            shown = by_call.get(match.joined[call].id)
            if fault := _fault(shown, call.todos, call) or _kept(shown, deleted):
                yield _finding(call.result_line, call.todos, call, shown, fault)
    updates.sort(key=lambda update: update[0])
    yield from list(_missed(evidence, lists, updates)) or _invented(evidence, updates)


def _missed(evidence: Evidence, lists: list[At[Todos]], updates: list[Update]) -> Iterator[Finding]:
    at, marks = 0, evidence.match.marks[MAIN] if updates else []
    for line, wanted, source in updates:
        nearby = [shown for _, shown in lists[at : at + _UPDATES_SEARCHED]]
        found = (ahead for ahead, shown in enumerate(nearby) if not _fault(shown, wanted, source))
        if (ahead := next(found, None)) is not None:
            at += ahead
            passed = bisect_left(marks, lists[at].seq, key=lambda mark: mark.seq)
            before = marks[passed - 1].content if passed else None
            if before and before.line > line:
                late = f"shows the new list only after line {before.line}"
                finding = _finding(line, wanted, source, None, late)
                yield finding._replace(severity="warning", cause="late")
        elif evidence.covers(line) and line not in evidence.match.facts.garbled_lines:
            shown = nearby[min(1, len(nearby) - 1)] if nearby else None
            yield _finding(line, wanted, source, shown, _fault(shown, wanted, source))


def _invented(evidence: Evidence, updates: list[Update]) -> Iterator[Finding]:
    """Each list that is shown must be a state that the wire's list has had."""
    match, at = evidence.match, 0
    lists = match.shown.all(Todos)
    is_blind = not lists or all(call.todos is None for call in match.calls)
    for seq, shown in lists if not match.facts.garbled_lines else ():
        call = match.call_of.get(shown.call_id or "")
        if call and not call.is_optional:
            if call.todos is None and shown.items and not is_blind and call.outcome == "ok":
                yield _finding(call.line, (), call, shown, "shows a todo list that it does not set")
            continue
        if call and call.todos is not None and not _fault(shown, call.todos, call):
            continue
        nearby = updates[at : at + _UPDATES_SEARCHED]
        found = (ahead for ahead, (_, t, c) in enumerate(nearby) if not _fault(shown, t, c))
        if (ahead := next(found, None)) is not None:
            at += ahead
        # When the turn ends, an app may settle the list for itself.
        elif nearby and not (seq == lists[-1].seq and call and not call.firm_outcome):
            line, wanted, source = nearby[0]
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
    is_long = call and not call.todos_are_whole and len(wanted) > _LONG_LIST
    # New items are at the end, so a long list is read backwards, and only as far as needed.
    unread = reversed(shown.items)
    items: set[tuple[str, str | None]] = set()
    for todo in call.changed_todos if call and is_long else wanted:
        statuses = ("pending", "in_progress") if todo.status == "open" else (todo.status,)
        pairs = {(label.strip(), status) for label in todo.labels for status in statuses}
        while pairs and pairs.isdisjoint(items):
            if (item := next(unread, None)) is None:
                return f"does not show {excerpt(todo.labels[0])} as {todo.status.replace('_', ' ')}"
            items.add((item[0].strip(), item[1]))
    if call and not call.todos_are_whole and len(shown.items) >= len(wanted):
        # Earlier runs may have added the others.
        gone = set(call.deleted_todos)
        return _kept(shown, gone and gone - {label for todo in wanted for label in todo.labels})
    if len(shown.items) != len(wanted):
        return f"shows {len(shown.items)} todos where the wire has {len(wanted)}"
    for (text, _), todo in zip(shown.items, wanted, strict=True):
        if todo.labels and text.strip() not in map(str.strip, todo.labels):
            return f"shows {excerpt(text)} in another place than the wire has it"
    return None
