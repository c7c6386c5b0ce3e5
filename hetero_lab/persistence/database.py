"""A model of the app's database, and of the queue in front of it."""

from typing import NamedTuple

from hetero_lab.values import Object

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
    """The new value of each field that an update mentions.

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
