"""Counting every path of many records, a column at a time, so that the loops run in C."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, repeat
from operator import contains, is_, itemgetter
from typing import Any, NamedTuple

from hetero_lab._util.values import Object, dumps
from hetero_lab.fields.folds import MOST_KEYS, is_data, is_map
from hetero_lab.fields.paths import Path, Wildcard
from hetero_lab.wire.kinds import kind_of, type_and_subtype

Position = tuple[int, int]  # the number of a part of the input, and of a record in that part

MOST_VALUES = 200  # beyond which a path's values are not counted
_LONGEST_VALUE = 200
_JSON_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    type(None): "null",
}


@dataclass(slots=True)
class Tally:
    """One path."""

    first: Position  # of the first record that has it
    kinds: Counter[str] = field(default_factory=Counter)
    types: Counter[str] = field(default_factory=Counter)
    # By type, as True equals 1. None once there are too many, or one is too long.
    scalars: dict[type, dict[Any, int]] | None = field(default_factory=dict)

    @property
    def events(self) -> int:
        return self.kinds.total()

    @property
    def values(self) -> Counter[str] | None:
        """By JSON text."""
        if self.scalars is None:
            return None
        return Counter({dumps(v): n for counts in self.scalars.values() for v, n in counts.items()})

    def merge(self, other: "Tally") -> None:
        self.first = min(self.first, other.first)
        self.kinds.update(other.kinds)
        self.types.update(other.types)
        if other.scalars is None:
            self.scalars = None
        for of_type, counts in (other.scalars or {}).items():
            self.count(of_type, counts.items())

    def count(self, of_type: type, values: Iterable[tuple[Any, int]]) -> None:
        if self.scalars is None:
            return
        counts = self.scalars.setdefault(of_type, {})
        known = len(counts)
        for value, times in values:
            counts[value] = counts.get(value, 0) + times
        if len(counts) > known and (
            sum(map(len, self.scalars.values())) > MOST_VALUES
            or (of_type is str and max(map(len, counts)) > _LONGEST_VALUE)
        ):
            self.scalars = None


class _Column(NamedTuple):
    """The values at one path, in order."""

    values: list[Any]
    owners: list[int]  # the record of each, as an index into the batch
    times: list[int]  # how many records each owner stands for

    def where(self, mask: list[bool]) -> "_Column":
        return _Column(*(list(compress(column, mask)) for column in self))


@dataclass
class Tallies:
    maps: set[Path] = field(default_factory=set)  # as in Folds, and those found since
    mixed: frozenset[Path] = frozenset()
    uncounted: set[Path] = field(default_factory=set)  # known beforehand to have too many values
    paths: dict[Path, Tally] = field(default_factory=dict)
    kinds: Counter[str] = field(default_factory=Counter)
    _positions: Sequence[Position] = ()

    def add(
        self, records: Sequence[Object], positions: Sequence[Position], times: Sequence[int]
    ) -> None:
        """Each record stands for `times` records, of which the first is at its position."""
        self._positions = positions
        by_kind: defaultdict[tuple[str | None, str | None], list[int]] = defaultdict(list)
        for index, record in enumerate(records):
            by_kind[type_and_subtype(record)].append(index)
        for owners in by_kind.values():
            owners.sort(key=positions.__getitem__)
            column = _Column([records[i] for i in owners], owners, [times[i] for i in owners])
            kind = kind_of(column.values[0])
            self.kinds[kind] += sum(column.times)
            self._descend(kind, (), column, False)
        self._positions = ()

    def merge(self, other: "Tallies") -> None:
        self.maps |= other.maps
        self.kinds.update(other.kinds)
        for path, tally in other.paths.items():
            if self.paths.setdefault(path, tally) is not tally:
                self.paths[path].merge(tally)

    def _count(self, kind: str, path: Path, column: _Column, plural: bool) -> None:
        """Only if `plural` can a record own several values."""
        values, owners, times = column
        first = self._positions[owners[0]]
        tally = self.paths.get(path)
        if tally is None:
            tally = self.paths[path] = Tally(first, scalars=None if path in self.uncounted else {})
        elif first < tally.first:
            tally.first = first
        total = sum(times)
        events = sum(dict(zip(owners, times, strict=True)).values()) if plural else total
        tally.kinds[kind] += events
        types = list(map(type, values))
        if types.count(types[0]) == len(types):
            groups = {types[0]: column}
        else:
            groups = {t: column.where(list(map(is_, types, repeat(t)))) for t in {*types}}
        for of_type, group in groups.items():
            values, owners, times = group
            count = total if group is column else sum(times)
            tally.types[_JSON_TYPES[of_type]] += count
            if of_type is dict:
                self._descend(kind, path, group, plural)
            elif of_type is list:
                inner = _elements(group if plural else _equal_word_lists_merged(group))
                if inner.values:
                    self._count(kind, (*path, Wildcard.ELEMENT), inner, True)
            elif tally.scalars is None:
                continue
            elif events < total:  # a record counts once for each distinct value
                tally.count(of_type, map(itemgetter(0, 2), set(zip(*group, strict=True))))
            elif values[0] == values[-1] and values.count(values[0]) == len(values):
                tally.count(of_type, [(values[0], count)])
            else:
                tally.count(of_type, zip(values, times, strict=True))

    def _descend(self, kind: str, path: Path, column: _Column, plural: bool) -> None:
        objects = column.values
        keys: set[str] = set().union(*objects)
        data_keys = set(filter(is_data, keys)) if path else set()
        if path and keys and is_map(path, len(keys - data_keys)):
            self.maps.add(path)
        named = set() if path in self.maps else keys - data_keys
        folded = keys if path in self.mixed else keys - named
        if len(keys) > MOST_KEYS or folded:
            cells: defaultdict[str | Wildcard, list[tuple[Any, int, int]]] = defaultdict(list)
            for entries, owner, times in zip(*column, strict=True):
                for key, value in entries.items():
                    if key in named:
                        cells[key].append((value, owner, times))
                    if key in folded:
                        cells[Wildcard.KEY].append((value, owner, times))
            for step, rows in cells.items():
                inner = _Column(*map(list, zip(*rows, strict=True)))
                self._count(kind, (*path, step), inner, plural or step is Wildcard.KEY)
            return
        for key in keys:
            having = column
            try:
                values = list(map(itemgetter(key), objects))
            except KeyError:
                having = column.where(list(map(contains, objects, repeat(key))))
                values = list(map(itemgetter(key), having.values))
            self._count(kind, (*path, key), _Column(values, having.owners, having.times), plural)


def _equal_word_lists_merged(arrays: _Column) -> _Column:
    """Every session starts with the same long lists of tools and commands."""
    if not all(map(isinstance, chain.from_iterable(arrays.values), repeat(str))):
        return arrays
    merged: dict[tuple[str, ...], list[int]] = {}
    for words, owner, times in zip(map(tuple, arrays.values), *arrays[1:], strict=True):
        merged.setdefault(words, [owner, 0])[1] += times
    return _Column(list(merged), *map(list, zip(*merged.values(), strict=True)))


def _elements(arrays: _Column) -> _Column:
    values, owners, times = arrays
    return _Column(
        list(chain.from_iterable(values)), _spread(owners, values), _spread(times, values)
    )


def _spread(facts: list[int], arrays: list[list[Any]]) -> list[int]:
    """What holds for each array, repeated for each of its elements."""
    return list(chain.from_iterable(map(repeat, facts, map(len, arrays))))
