"""The todo list, as TodoWrite states it and as the task tools build it up."""

from typing import Any

from hetero_lab.adapters.javascript import (
    ABSENT,
    as_key,
    defined,
    either,
    or_default,
    picked,
    regex,
    to_string,
    trim,
    truthy,
)
from hetero_lab.values import Object, as_object, objects_in

TASK_TOOLS = ("TaskCreate", "TaskUpdate", "TaskList")
_LISTED_TASK = r"#(\d+) \[(pending|in_progress|completed)\] ([^\r\u2028\u2029]+)"


def written_todos(call_input: Any) -> list[Object]:
    return [_item(todo, "content") for todo in objects_in(as_object(call_input).get("todos"))]


def _item(todo: Object, text_key: str) -> Object:
    status, text = todo.get("status"), todo.get(text_key, ABSENT)
    if status == "in_progress":
        return defined(status="processing", text=either(todo.get("activeForm"), text))
    return defined(status="todo" if status == "pending" else "completed", text=text)


class TaskBoard:
    def __init__(self) -> None:
        self._tasks: dict[Any, Object] = {}
        self._items: dict[Any, Object] = {}  # kept ready, as every result repeats the whole list
        self._is_sorted = True

    def items_after(self, tool: str, call_input: Any, result: str) -> list[Object] | None:
        """The list after one of the task tools has succeeded, if it shows one."""
        if tool == "TaskList":
            self._reconcile(result)
        elif not truthy(call_input):
            return None
        elif tool == "TaskCreate":
            if created := regex(r"Task #(\d+) created successfully", 0).match(result):
                task = picked(as_object(call_input), "subject", "activeForm")
                self._put(created[1], task | {"status": "pending"})
        elif regex(r"Updated task #\d", 0).match(result):
            self._update(as_object(call_input))
        else:
            return None
        if not self._is_sorted:
            self._items = {key: self._items[key] for key in sorted(self._items, key=_rank)}
            self._is_sorted = True
        return list(self._items.values())

    def _put(self, task_id: Any, task: Object) -> None:
        items = self._items
        if items and task_id not in items and _rank(task_id) < _rank(next(reversed(items))):
            self._is_sorted = False
        self._tasks[task_id] = task
        items[task_id] = defined(id=task_id) | _item(task, "subject")

    def _update(self, change: Object) -> None:
        task_id, status = as_key(change.get("taskId", ABSENT)), change.get("status")
        if status == "deleted":
            self._tasks.pop(task_id, None)
            self._items.pop(task_id, None)
            return
        subject = or_default(change.get("subject"), f"Task #{to_string(task_id)}")
        task = self._tasks.get(task_id, {"status": "pending", "subject": subject})
        changed = picked(change, "subject", "activeForm")
        self._put(task_id, task | changed | {"status": either(status, task["status"])})

    def _reconcile(self, listing: str) -> None:
        for line in listing.split("\n"):
            if listed := regex(_LISTED_TASK, 0).fullmatch(trim(line)):
                task_id, status, subject = listed.groups()
                self._put(
                    task_id, self._tasks.get(task_id, {}) | {"status": status, "subject": subject}
                )


def _rank(task_id: Any) -> float:
    text = to_string(task_id)
    return float(text) if text.isdecimal() else float("inf")
