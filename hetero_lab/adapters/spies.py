"""Stand-ins for parsed lines note what a Python adapter reads from them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hetero_lab.adapters.contract import Adapter, Event

KeyPath = tuple[str | None, ...]  # None stands for any element of an array

_DEEPEST = 100
_ABSENT = object()


@dataclass
class Reads:
    """Reads are counted by the kind of line and the path."""

    found: Counter[tuple[str, KeyPath]] = field(default_factory=Counter)  # lines; the key was there
    missed: Counter[tuple[str, KeyPath]] = field(default_factory=Counter)  # lines; it was not
    whole: set[tuple[str, KeyPath]] = field(
        default_factory=set
    )  # serialised, enumerated or emitted

    def update(self, other: "Reads") -> None:
        self.found.update(other.found)
        self.missed.update(other.missed)
        self.whole |= other.whole


@dataclass
class ReadLog:
    """While reads are recorded, a value's `line` is its index in `kinds`."""

    kinds: Sequence[str]
    reads: Reads = field(default_factory=Reads)

    def watched(self, value: Any, line: int | None) -> Any:
        return value if line is None else _spy(value, _Line(self.kinds[line], self.reads), ())


class SpiedAdapter:
    """This notes the parts of lines that end up in events."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def adapt(self, raw: Any) -> list[Event]:
        return _note_emitted(self._adapter.adapt(raw))

    def flush(self) -> list[Event]:
        return _note_emitted(self._adapter.flush())


def _note_emitted(events: list[Event]) -> list[Event]:
    pending: list[Any] = [events]
    visited = set()  # a user's event can contain itself
    for value in pending:
        if isinstance(value, _Spy):
            value.note_whole()
        elif isinstance(value, (dict, list, tuple)) and id(value) not in visited:
            visited.add(id(value))
            pending += value.values() if isinstance(value, dict) else value
    return events


class _Line:
    def __init__(self, kind: str, reads: Reads) -> None:
        self.kind, self.reads = kind, reads
        self._counted: set[tuple[KeyPath, bool]] = set()

    def note(self, path: KeyPath, found: bool) -> None:
        if (path, found) not in self._counted:
            self._counted.add((path, found))
            (self.reads.found if found else self.reads.missed)[self.kind, path] += 1


class _Spy:
    line: _Line
    path: KeyPath

    def note_whole(self) -> None:
        self.line.reads.whole.add((self.line.kind, self.path))


def _spy(value: Any, line: _Line, path: KeyPath) -> Any:
    spy: _SpyDict | _SpyList
    if type(value) is dict:
        spy = _SpyDict(value)
    elif type(value) is list and len(path) < _DEEPEST:
        spy = _SpyList(_spy(element, line, (*path, None)) for element in value)
    else:
        return value
    spy.line, spy.path = line, path
    return spy


def _taking_whole(name: str) -> Any:
    def method(self: "_SpyDict", *arguments: Any) -> Any:
        self.note_whole()
        return getattr(dict(dict.items(self)), name)(*arguments)

    return method


class _SpyDict(_Spy, dict[str, Any]):
    __iter__, keys, values, items = map(_taking_whole, ("__iter__", "keys", "values", "items"))
    copy, __or__, __repr__ = map(_taking_whole, ("copy", "__or__", "__repr__"))

    def __contains__(self, key: object) -> bool:
        found = dict.__contains__(self, key)
        if isinstance(key, str):
            self.line.note((*self.path, key), found)
        return found

    def __getitem__(self, key: str) -> Any:
        if (child := self.get(key, _ABSENT)) is _ABSENT:
            raise KeyError(key)
        return child

    def get(self, key: str, default: Any = None) -> Any:
        child, path = dict.get(self, key, _ABSENT), (*self.path, key)
        if isinstance(key, str):
            self.line.note(path, child is not _ABSENT)
        if type(child) in (dict, list):
            child = self[key] = _spy(child, self.line, path)
        return default if child is _ABSENT else child

    def pop(self, key: str, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (self.copy(),)


class _SpyList(_Spy, list[Any]):
    def __iter__(self) -> Iterator[Any]:
        self._note_elements()
        return super().__iter__()

    def __getitem__(self, index: Any) -> Any:
        self._note_elements()
        return super().__getitem__(index)

    def _note_elements(self) -> None:
        if self:
            self.line.note((*self.path, None), True)

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.note_whole()
        return list, (list(self),)
