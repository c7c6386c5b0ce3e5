"""What Claude Code's todo list must hold after each of its todo tools."""

import re
from typing import Any

from hetero_lab._util.values import Object, as_object, as_text, objects_in
from hetero_lab.wire.facts import MAIN, Call, Todo

_STATUSES = ("pending", "in_progress", "completed")


class TodoTracker:
    def __init__(self) -> None:
        self._tasks: dict[str, Todo] = {}
        self._deleted: list[str] = []

    def note(self, call: Call, result: str) -> None:
        """Set `call.todos` from a result that succeeded."""
        given = as_object(call.input)
        if call.name == "TodoWrite" and isinstance(given.get("todos"), list):
            entries = objects_in(given["todos"])
            if all(entry.get("status") in _STATUSES for entry in entries):
                call.todos = [Todo(_labels(entry), entry["status"]) for entry in entries]
        elif call.step.scope == MAIN and self._apply_task_tool(call.name, given, result):
            call.todos = list(self._tasks.values())
            call.todos_are_whole = False
            alive = {label for todo in call.todos for label in todo.labels} if self._deleted else ()
            call.deleted_todos = tuple(label for label in self._deleted if label not in alive)

    def _apply_task_tool(self, name: str | None, given: Object, result: str) -> bool:
        if name == "TaskCreate" and (created := re.match(r"Task #(\d+) created", result)):
            self._set(created[1], _labels(given), "pending")
        elif name == "TaskUpdate" and (updated := re.match(r"Updated task #(\d+)", result)):
            self._set(updated[1], _labels(given), given.get("status"))
        elif name == "TaskList":
            for number, status, subject in re.findall(r"(?m)^\s*#(\d+) \[(\w+)\] (.+)$", result):
                self._set(number, (subject.strip(),), status)
        else:
            return False
        return True

    def _set(self, number: str, labels: tuple[str, ...], status: Any) -> None:
        known = self._tasks.get(number)
        if status == "deleted":
            self._deleted += self._tasks.pop(number).labels if known else ()
        elif known:
            merged = tuple(dict.fromkeys(labels + known.labels))
            self._tasks[number] = Todo(merged, status if status in _STATUSES else known.status)
        elif status in _STATUSES:
            self._tasks[number] = Todo(labels, status)


def _labels(entry: Object) -> tuple[str, ...]:
    texts = (as_text(entry.get(key)) for key in ("content", "subject", "activeForm"))
    return tuple(text for text in texts if text)
