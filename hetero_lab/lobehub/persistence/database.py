"""This models the app's database, the queue in front of it, and what the open window shows."""

from bisect import bisect_right
from typing import Any, NamedTuple

from hetero_lab._util.javascript import concatenated
from hetero_lab._util.values import Object

_QUEUE_LENGTH = 50


class Write(NamedTuple):
    operation: str  # createMessage, updateMessage, updateToolMessage, createThread, updateThread
    row_id: str
    patch: Object
    seq: int | None  # the event that caused it


# A `Write`'s fields. Plain tuples are several times cheaper to make.
Pending = tuple[str, str, Object, int | None]


class Database:
    def __init__(self, *, keep_writes: bool) -> None:
        self.messages: dict[str, Object] = {}
        self.threads: dict[str, Object] = {}
        self.created_by: dict[str, int | None] = {}
        self.writes: list[Write] = []
        self.lost_writes: list[Write] = []
        self._keep_writes = keep_writes
        self._queue: list[Pending] = []

    def enqueue(self, write: Pending) -> None:
        self._queue.append(write)
        if len(self._queue) >= _QUEUE_LENGTH:
            self.drain()

    def drain(self) -> None:
        for write in self._queue:
            self.apply(write)
        self._queue.clear()

    def apply(self, write: Pending) -> None:
        operation, row_id, patch, seq = write
        if self._keep_writes:
            self.writes.append(Write(*write))
        table = self.threads if operation in THREAD_OPERATIONS else self.messages
        if operation in CREATING_OPERATIONS:
            table[row_id] = patch.copy()
            self.created_by[row_id] = seq
        elif row := table.get(row_id):
            row |= changes(row, patch) if "metadata" in patch or "pluginState" in patch else patch
        else:
            self.lost_writes.append(Write(*write))


THREAD_OPERATIONS = frozenset(("createThread", "updateThread"))
CREATING_OPERATIONS = frozenset(("createMessage", "createThread"))


def changes(row: Object, patch: Object) -> Object:
    """Return the new value of each field that an update mentions.

    Metadata is merged. So is a tool's state, unless it is a snapshot, which comes with metadata.
    """
    key = "metadata" if "metadata" in patch else "pluginState"
    old, new = row.get(key), patch.get(key)
    if isinstance(old, dict) and isinstance(new, dict):
        return patch | {key: _merged(old, new)}
    return patch


def _merged(old: Object, new: Object) -> Object:
    """Objects are merged at any depth; all else is replaced. Neither argument is changed."""
    merged = dict(old)
    pending = [(merged, new)]
    for target, source in pending:
        for key, value in source.items():
            if isinstance(value, dict) and isinstance(target.get(key), dict):
                target[key] = dict(target[key])
                pending.append((target[key], value))
            else:
                target[key] = value
    return merged


class _Streamed(NamedTuple):
    """The first pieces of a list that all versions of a text share."""

    pieces: list[str]
    length: int


class _Timeline:
    """Every value that each field of one row has had."""

    def __init__(self, created: int) -> None:
        self.created = created
        self.latest: Object = {}
        self.streams: dict[str, list[str]] = {}
        self._fields: dict[str, tuple[list[int], list[Any]]] = {}

    def change(self, seq: int, fields: Object) -> None:
        self.latest |= fields
        for name, value in fields.items():
            seqs, values = self._fields.setdefault(name, ([], []))
            if seqs and seqs[-1] == seq:
                values[-1] = value
            else:
                seqs.append(seq)
                values.append(value)

    def at(self, seq: int) -> Object:
        row = {}
        for name, (seqs, values) in self._fields.items():
            if count := bisect_right(seqs, seq):
                value = values[count - 1]
                if isinstance(value, _Streamed):
                    text = concatenated(value.pieces[: value.length])
                    value = {"content": text} if name == "reasoning" else text
                row[name] = value
        return row


class History:
    """`seq` -1 is before the first event. What the end of the run does shows at the last one."""

    def __init__(self) -> None:
        self._messages: dict[str, _Timeline] = {}
        self._threads: dict[str, _Timeline] = {}
        self._in_order: list[_Timeline] = []

    def rows_at(self, seq: int, last: int = 40) -> list[Object]:
        """Return the newest rows of all scopes, oldest first."""
        end = self.row_count_at(seq)
        return [timeline.at(seq) for timeline in self._in_order[max(0, end - last) : end]]

    def row_count_at(self, seq: int) -> int:
        return bisect_right(self._in_order, seq, key=lambda timeline: timeline.created)

    def created_at(self, message_id: str) -> int | None:
        timeline = self._messages.get(message_id)
        return timeline.created if timeline else None

    def row_at(self, row_id: str, seq: int) -> Object | None:
        """Return a message or a thread, or None if it does not exist yet."""
        timeline = self._messages.get(row_id) or self._threads.get(row_id)
        return timeline.at(seq) if timeline and timeline.created <= seq else None

    def record_write(self, seq: int, operation: str, row_id: str, patch: Object) -> None:
        table = self._threads if operation in THREAD_OPERATIONS else self._messages
        if operation in CREATING_OPERATIONS and row_id not in table:
            table[row_id] = _Timeline(seq)
            if table is self._messages:
                self._in_order.append(table[row_id])
        if timeline := table.get(row_id):
            timeline.change(seq, changes(timeline.latest, patch))

    def record_text(self, seq: int, row_id: str, field: str, piece: str, replace: bool) -> None:
        if timeline := self._messages.get(row_id):
            if replace or field not in timeline.streams:
                timeline.streams[field] = []
            pieces = timeline.streams[field]
            pieces.append(piece)
            timeline.change(seq, {field: _Streamed(pieces, len(pieces))})
