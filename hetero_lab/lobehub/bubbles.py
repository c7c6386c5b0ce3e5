"""LobeHub's rows become chat bubbles: as its open window shows them, or as they were saved."""

from hetero_lab._util.values import Object, as_object, as_shown, as_text, objects_in
from hetero_lab.lobehub.exports import Rows, message_id_of
from hetero_lab.lobehub.persistence.database import History
from hetero_lab.lobehub.persistence.executor import Executor
from hetero_lab.lobehub.rows import ToolRows

_COMPARED = ("text", "reasoning", "error", "todos", "failed", "tools")
_TODO_STATUSES = {"processing": "in_progress", "completed": "completed"}


class OpenWindow:
    """The window runs ahead of the database. A position is the number of the last event seen."""

    def __init__(self, executor: Executor) -> None:
        self._history = executor.history or History()
        self._by_key = {_key(row): row for row in executor.messages.values()}

    def count(self, at: int) -> int:
        return self._history.row_count_at(at)

    def newest(self, at: int, most: int) -> list[Object]:
        return [self._bubble(row, at) for row in self._history.rows_at(at, most)]

    def bubble(self, id: str, at: int) -> Object | None:
        row = self._history.row_at(id, at)
        return self._bubble(row, at) if row else None

    def value(self, id: str, at: int) -> Object | None:
        return self._history.row_at(id, at)

    def id_of_call(self, call_id: str) -> str | None:
        return as_text(self._by_key.get(("call", call_id), {}).get("id"))

    def twin_of(self, row: Object) -> Object | None:
        """Returns the replay's row for one of the app's, whose own id is another."""
        return self._by_key.get(_key(row))

    def origin(self, row: Object, at: int) -> Object:
        """Says which event made this row of the replay, and in which thread."""
        origin: Object = {"seq": self._history.created_at(row["id"])}
        if thread := self._history.row_at(as_text(row.get("threadId")) or "", at):
            waiting = thread.get("status") == "processing"
            title = as_shown(thread.get("title") or row["threadId"])
            origin["thread"] = {"id": row["threadId"], "title": title, "waiting": waiting}
        return origin

    def _bubble(self, row: Object, at: int) -> Object:
        return _looks(row) | self.origin(row, at)


class SavedRows:
    """These are the rows of an export, or of the replay's database. `end` is the last position."""

    def __init__(self, rows: Rows, window: OpenWindow | None, end: int, *, is_export: bool) -> None:
        self.rows = list(rows.messages.values())
        self.by_id = rows.messages
        self._window, self._end, self._is_export = window, end, is_export
        self._positions = {_key(row): position for position, row in enumerate(self.rows)}

    def position_of(self, bubble: Object) -> int | None:
        """Finds the saved row for a bubble of the open window."""
        if bubble.get("call"):
            return self._positions.get(("call", bubble["call"]))
        return self._positions.get((bubble["role"], bubble.get("message") or bubble["id"]))

    def bubble(self, row: Object, *, compared: bool) -> Object:
        bubble, window = _looks(row), self._window
        if window is None:
            return bubble
        twin = window.twin_of(row) if self._is_export else window.value(row["id"], self._end)
        if twin:
            origin = window.origin(twin, self._end)
            bubble |= origin if "thread" in bubble else {"seq": origin["seq"]}
        return bubble | {"notes": self._differences(row, twin)} if compared else bubble

    def _differences(self, row: Object, twin: Object | None) -> list[str]:
        other = "the replay" if self._is_export else "the open window"
        if twin is None:
            return [f"no such row in {other}"] if message_id_of(row) else []
        ours, theirs = _looks(row), _looks(twin)
        differing = [name for name in _COMPARED if ours.get(name) != theirs.get(name)]
        if ("thread" in ours) != ("thread" in theirs):
            differing.append("thread")
        return [f"differs from {other} in: {', '.join(differing)}"] if differing else []


def is_filled(rows: Rows, tool_rows: ToolRows, call_id: str, result: object) -> bool:
    """Says whether a call's row holds its result, and its assistant's row links to it."""
    row = tool_rows.row_of.get(call_id)
    if row is None or (result and not row.get("content")):
        return False
    entry = tool_rows.entries.get((as_text(row.get("parentId")), call_id), {})
    return entry.get("result_msg_id") == row["id"] or not rows.has_every_row


def _key(row: Object) -> object:
    if call_id := as_text(row.get("tool_call_id")):
        return "call", call_id
    return as_shown(row.get("role")), message_id_of(row) or row["id"]


def _looks(row: Object) -> Object:
    plugin, error = as_object(row.get("plugin")), row.get("error")
    todos = as_object(as_object(row.get("pluginState")).get("todos")).get("items")
    thread = as_text(row.get("threadId"))
    looks = {
        "id": row["id"],
        "role": as_shown(row.get("role")),
        "label": row["id"],
        "message": message_id_of(row),
        "text": as_shown(row.get("content")),
        "reasoning": as_shown(as_object(row.get("reasoning")).get("content")),
        "tokens": as_shown(as_object(row.get("usage")).get("totalOutputTokens")),
        "tools": [
            (entry.get("apiName"), bool(entry.get("result_msg_id")))
            for entry in objects_in(row.get("tools"))
        ],
        "call": as_text(row.get("tool_call_id")),
        "name": as_shown(plugin.get("apiName")),
        "input": plugin.get("arguments"),
        "failed": bool(row.get("pluginError")),
        "todos": [
            (
                as_shown(todo.get("text")),
                _TODO_STATUSES.get(as_shown(todo.get("status")), "pending"),
            )
            for todo in objects_in(todos)
        ],
        "error": error and _error_card(error),
        "thread": thread and {"id": thread, "title": thread},
    }
    return {name: value for name, value in looks.items() if value or name == "role"}


def _error_card(error: object) -> Object:
    fields = as_object(error)
    code = as_object(fields.get("body")).get("code") or fields.get("type") or "error"
    return {"code": as_shown(code), "text": as_shown(fields.get("message", error))}
