"""A window of chat bubbles: as the open window shows them at a line, or as finally saved."""

from functools import cached_property

from hetero_lab._util.values import Object, as_object, as_text, cut, objects_in
from hetero_lab.lobehub.exports import message_id_of
from hetero_lab.widgets.model.events import PlacedRun
from hetero_lab.widgets.model.labels import arguments_gist, as_shown, gist
from hetero_lab.widgets.model.snapshot import Snapshot

_WINDOW = 20
_TEXT_ENDS = 500
_RESULT_LENGTH = 200
_TODOS = 20
_COMPARED = ("text", "reasoning", "error", "todos", "failed", "tools")


class Chat:
    def __init__(self, snapshot: Snapshot, run: PlacedRun) -> None:
        self._snapshot, self._run = snapshot, run
        self._executor = executor = run.judged.run.executor
        self._history = executor.history if executor else None
        self._replayed = executor.messages if executor else {}
        self._saved = run.judged.run.rows
        self._is_export = run.judged.run.export is not None

    def window(self, first_line: int, line: int, saved: bool) -> Object:
        """`touched` are the rows that the lines from `first_line` to `line` changed."""
        seq, before = self._run.seq_after(line), self._run.seq_after(first_line - 1)
        rows: list[Object] = []
        touched: list[Object] = []
        earlier = later = 0
        if history := self._history:
            rows = history.rows_at(seq, _WINDOW)
            earlier = history.row_count_at(seq) - len(rows)
            rows = self._answered_late(rows, line, seq) + rows
            if seq != before:
                touched = [row for row in rows if row != history.row_at(row["id"], before)]
            touched = touched or self._blamed(rows, line)
        due = [] if saved else self._failures_due(line, seq)
        if saved:
            keys = [_key(row) for row in touched or rows[-1:]]
            found = [self._positions[key] for key in keys if key in self._positions]
            anchor = found[-1] if found else min(earlier + len(rows), len(self._saved_rows))
            earlier = max(anchor - _WINDOW // 2, 0)
            rows = self._saved_rows[earlier : earlier + _WINDOW]
            later = len(self._saved_rows) - earlier - len(rows)
            touched = [self._saved_rows[position] for position in found]
        bubbles = {row["id"]: self._bubble(row, None if saved else seq) for row in rows}
        bubbles |= {row["id"]: self._bubble(row, seq) | {"due": True} for row in due}
        return {
            "bubbles": list(bubbles.values()),
            "touched": [row["id"] for row in touched + due],
            "earlier": earlier,
            "later": later,
        }

    def row(self, row_id: str, line: int, saved: bool) -> Object | None:
        history = None if saved else self._history
        shown = history.row_at(row_id, self._run.seq_after(line)) if history else None
        return shown or self._saved.messages.get(row_id)

    def _answered_late(self, rows: list[Object], line: int, seq: int) -> list[Object]:
        """Rows that this line is about, though they have left the window."""
        events = (self._run.events[at] for at in self._run.seqs_between(line, line))
        describe = self._run.judged.run.vocabulary.describe
        keys = {("call", describe(event).call_id) for event in events}
        ids = {self._replayed_by_key[key]["id"] for key in keys if key in self._replayed_by_key}
        missing = sorted(ids - {row["id"] for row in rows})
        found = (self._history.row_at(row_id, seq) for row_id in missing if self._history)
        return list(filter(None, found))

    def _blamed(self, rows: list[Object], line: int) -> list[Object]:
        """The rows that an error on this line is about, for when the line itself changed none."""
        errors = [f for f in self._snapshot.findings.at(line) if f.severity == "error"]
        keys: set[object] = {("call", error.call_id) for error in errors if error.call_id}
        if errors and not keys:
            steps = (s for s in self._snapshot.steps if s.first_line <= line <= s.last_line)
            keys = {("assistant", step.message_id) for step in steps}
        return [row for row in rows if _key(row) in keys]

    def _failures_due(self, line: int, seq: int) -> list[Object]:
        """The executor holds an error back until the run is over. Its card is this line's doing."""
        terminals, end = self._run.judged.match.shown.terminals, len(self._run.events) - 1
        if not (
            self._history and terminals and seq < end and self._run.lines[terminals[-1]] == line
        ):
            return []
        return [row for row in self._history.rows_at(end, _WINDOW) if row.get("error")]

    @cached_property
    def _saved_rows(self) -> list[Object]:
        return list(self._saved.messages.values())

    @cached_property
    def _positions(self) -> dict[object, int]:
        return {_key(row): position for position, row in enumerate(self._saved_rows)}

    @cached_property
    def _replayed_by_key(self) -> dict[object, Object]:
        return {_key(row): row for row in self._replayed.values()}

    def _bubble(self, row: Object, seq: int | None) -> Object:
        bubble = _looks(row)
        twin = self._replayed_by_key.get(_key(row)) if self._is_export and seq is None else row
        if twin and self._executor:
            bubble["line"] = self._run.line_of(self._executor.created_by.get(twin["id"]))
        if thread_id := as_text(row.get("threadId")):
            bubble["thread"] = self._thread(
                thread_id, as_text(as_object(twin).get("threadId")), seq
            )
        if call_id := as_text(row.get("tool_call_id")):
            results = self._run.judged.match.shown.results.get(call_id)
            bubble["waiting"] = seq is not None and not (results and results[0].seq <= seq)
            bubble["faults"] = [f.code for f in self._snapshot.faults.get(call_id, ())]
        if seq is None and self._executor:
            bubble["notes"] = self._notes(row, bubble, twin)
        return bubble

    def _thread(self, thread_id: str, replayed_id: str | None, seq: int | None) -> Object:
        at = len(self._run.events) if seq is None else seq
        thread = as_object(self._history and self._history.row_at(replayed_id or "", at))
        return {
            "id": thread_id,
            "title": cut(as_shown(thread.get("title") or thread_id)),
            "call": as_text(as_object(thread.get("metadata")).get("sourceToolCallId")),
            "waiting": thread.get("status") == "processing",
        }

    def _notes(self, row: Object, bubble: Object, twin: Object | None) -> list[str]:
        """How a saved row differs from the replay's, or from what the open window showed."""
        other = "the replay" if self._is_export else "the open window"
        if not self._is_export and self._history and self._run.judged.run.finished:
            twin = self._history.row_at(row["id"], len(self._run.events))
        if twin is None:
            return [f"no such row in {other}"] if message_id_of(row) else []
        theirs = _looks(twin)
        differing = [name for name in _COMPARED if bubble.get(name) != theirs.get(name)]
        if bool(row.get("threadId")) != bool(twin.get("threadId")):
            differing.append("thread")
        return [f"differs from {other} in: {', '.join(differing)}"] if differing else []


def _key(row: Object) -> object:
    """The same for the app's row and the replay's, whose own ids differ."""
    if call_id := as_text(row.get("tool_call_id")):
        return "call", call_id
    return as_shown(row.get("role")), message_id_of(row) or row["id"]


def _looks(row: Object) -> Object:
    role, text = cut(as_shown(row.get("role"))), as_shown(row.get("content"))
    plugin, error = as_object(row.get("plugin")), row.get("error")
    todos = as_object(as_object(row.get("pluginState")).get("todos")).get("items")
    looks = {
        "id": row["id"],
        "role": role,
        "text": cut(text, _RESULT_LENGTH) if role == "tool" else _both_ends(text),
        "reasoning": _both_ends(as_shown(as_object(row.get("reasoning")).get("content"))),
        "tokens": as_shown(as_object(row.get("usage")).get("totalOutputTokens")),
        "tools": [
            [cut(as_shown(entry.get("apiName"))), bool(entry.get("result_msg_id"))]
            for entry in objects_in(row.get("tools"))[-_TODOS:]
        ],
        "call": as_text(row.get("tool_call_id")),
        "name": cut(as_shown(plugin.get("apiName"))),
        "arguments": arguments_gist(plugin.get("arguments")),
        "failed": bool(row.get("pluginError")),
        "todos": [
            [cut(as_shown(todo.get("status"))), gist(todo)] for todo in objects_in(todos)[:_TODOS]
        ],
        "error": error and _error_card(error),
    }
    return {name: value for name, value in looks.items() if value}


def _error_card(error: object) -> Object:
    fields = as_object(error)
    code = as_object(fields.get("body")).get("code") or fields.get("type") or "error"
    return {"code": cut(as_shown(code)), "text": _both_ends(as_shown(fields.get("message", error)))}


def _both_ends(text: str) -> str:
    if len(text) <= 3 * _TEXT_ENDS:
        return text
    left_out = len(text) - 2 * _TEXT_ENDS
    return f"{text[:_TEXT_ENDS]}\n… {left_out:,} more characters …\n{text[-_TEXT_ENDS:]}"
