"""This module works out Claude Code's todo list after each of its todo tools."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from hetero_lab._util.values import Object, as_object, as_text, objects_in
from hetero_lab.wire.facts import MAIN, Call, Todo

TODO_TOOLS = ("TodoWrite", "TaskCreate", "TaskUpdate", "TaskList")
_STATUSES = ("pending", "in_progress", "completed")
_LABELS_KEPT = 8  # of a task that is renamed again and again

# By task number: each state that it took, and the line that set it. None means deleted.
_History = dict[str, list[tuple[int, Todo | None]]]


class _ListAt(Sequence[Todo]):
    """This is a view of the list at one line. A copy per call would take quadratic memory."""

    def __init__(self, history: _History, line: int, length: int) -> None:
        self._history, self._line, self._length = history, line, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __iter__(self) -> Iterator[Todo]:
        for states in self._history.values():
            known = bisect_right(states, self._line, key=itemgetter(0))
            if not known:
                return
            if todo := states[known - 1][1]:
                yield todo


class TodoTracker:
    def __init__(self) -> None:
        self._history: _History = {}
        self._length = 0

    def note(self, call: Call, result: str) -> None:
        """Set `call.todos` from a result that succeeded."""
        given = as_object(call.input)
        if call.name == "TodoWrite" and isinstance(given.get("todos"), list):
            entries = objects_in(given["todos"])
            if all(entry.get("status") in _STATUSES for entry in entries):
                call.todos = [Todo(_labels(entry), entry["status"]) for entry in entries]
        elif call.step.scope == MAIN and (edits := _edits(call.name, given, result)) is not None:
            call.changed_todos = list(filter(None, (self._set(call, *edit) for edit in edits)))
            call.todos = _ListAt(self._history, call.result_line or 0, self._length)
            call.todos_are_whole = False

    def _set(self, call: Call, number: str, labels: tuple[str, ...], status: Any) -> Todo | None:
        known = self._history[number][-1][1] if number in self._history else None
        todo = None
        if known and status == "deleted":
            call.deleted_todos += known.labels
        elif known:
            merged = tuple(dict.fromkeys(labels + known.labels))[:_LABELS_KEPT]
            todo = Todo(merged, status if status in _STATUSES else known.status)
        elif status in _STATUSES:
            todo = Todo(labels, status)
        if todo != known:
            self._history.setdefault(number, []).append((call.result_line or 0, todo))
            self._length += bool(todo) - bool(known)
        return todo


def _edits(
    name: str | None, given: Object, result: str
) -> list[tuple[str, tuple[str, ...], Any]] | None:
    """Give the number, labels and status of each task that a task tool set."""
    if name == "TaskCreate" and (created := re.match(r"Task #(\d+) created", result)):
        return [(created[1], _labels(given), "pending")]
    if name == "TaskUpdate" and (updated := re.match(r"Updated task #(\d+)", result)):
        return [(updated[1], _labels(given), given.get("status"))]
    if name == "TaskList":
        listed = re.findall(r"(?m)^[ \t]*#(\d+) \[(\w+)\] (.+)$", result)
        return [(number, (subject.strip(),), status) for number, status, subject in listed]
    return None


def _labels(entry: Object) -> tuple[str, ...]:
    texts = (as_text(entry.get(key)) for key in ("content", "subject", "activeForm"))
    return tuple(text for text in texts if text)
