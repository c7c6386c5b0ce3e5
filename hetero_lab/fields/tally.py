"""Counting every path of many records, a column at a time, so that the loops run in C."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, compress, repeat
from operator import contains, itemgetter
from typing import Any

from hetero_lab.errors import UnreadableError
from hetero_lab.fields.paths import Path, Wildcard
from hetero_lab.fields.projection import Extent, Part
from hetero_lab.sources.records import RecordReader, parse_plain
from hetero_lab.values import Object, dumps
from hetero_lab.wire.kinds import kind_of

MOST_VALUES = 200  # beyond which a path's values are not counted
MOST_KEYS = 100  # beyond which an object is a map
_LONGEST_VALUE = 200
_KNOWN_MAPS = ("modelUsage", "agents_states", "agentsStates")
# A number, an id, a versioned name such as a model's, or a file path.
_KEY_THAT_IS_DATA = re.compile(
    r"^\d{3,}$|(?=[A-Za-z]*\d)[A-Za-z0-9]{16}|^[a-z][a-z./-]+-[a-z]?\d|^(?:[a-z]+_)?\d{3,}|^/\w+/"
    r"|[0-9a-f]{8}-[0-9a-f]{4}-"
)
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

    first: int  # the index of the first record that has it
    kinds: Counter[str] = field(default_factory=Counter)
    types: Counter[str] = field(default_factory=Counter)
    values: Counter[str] | None = field(default_factory=Counter)  # by JSON text; None if too many

    @property
    def events(self) -> int:
        return self.kinds.total()

    def merge(self, other: "Tally", offset: int) -> None:
        self.first = min(self.first, other.first + offset)
        self.kinds.update(other.kinds)
        self.types.update(other.types)
        self.add_values(other.values)

    def add_values(self, values: Counter[str] | None) -> None:
        if self.values is not None and values is not None:
            self.values.update(values)
        if values is None or len(self.values or ()) > MOST_VALUES:
            self.values = None


@dataclass
class Tallies:
    maps: set[Path]  # objects whose keys are data, and stand as one `*`
    paths: dict[Path, Tally] = field(default_factory=dict)
    kinds: Counter[str] = field(default_factory=Counter)
    extents: list[Extent] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    records: int = 0

    def add(self, values: Sequence[Object | None]) -> None:
        by_kind: dict[str, list[int]] = {}
        for index, value in enumerate(values):
            if value is not None:
                by_kind.setdefault(kind_of(value), []).append(index)
        for kind, indexes in by_kind.items():
            self.kinds[kind] += len(indexes)
            objects = list(map(values.__getitem__, indexes))
            self._descend(kind, (), objects, indexes, False)  # type: ignore[arg-type]
        self.records += len(values)

    def _count(
        self, kind: str, path: Path, values: list[Any], owners: list[int], plural: bool
    ) -> None:
        """`owners` are the records of the values, in order. Only if `plural` can they repeat."""
        first = self.records + owners[0]
        tally = self.paths.get(path) or self.paths.setdefault(path, Tally(first))
        tally.first = min(tally.first, first)
        events = len(set(owners)) if plural else len(owners)
        tally.kinds[kind] += events
        types = set(map(type, values))
        if len(types) == 1:
            groups = {types.pop(): (values, owners)}
        else:
            masks = {t: [type(value) is t for value in values] for t in types}
            groups = {t: _masked(mask, values, owners) for t, mask in masks.items()}
        for of_type, (values, owners) in groups.items():
            tally.types[_JSON_TYPES[of_type]] += len(values)
            if of_type is dict:
                self._descend(kind, path, values, owners, plural)
            elif of_type is list:
                if elements := list(chain.from_iterable(values)):
                    inner = list(chain.from_iterable(map(repeat, owners, map(len, values))))
                    self._count(kind, (*path, Wildcard.ELEMENT), elements, inner, True)
            elif tally.values is not None:
                once = (
                    map(itemgetter(0), set(zip(values, owners, strict=True))) if plural else values
                )
                tally.add_values(_counted(once))

    def _descend(
        self, kind: str, path: Path, objects: list[Object], owners: list[int], plural: bool
    ) -> None:
        keys: set[str] = set().union(*objects)
        if path and keys and (len(keys) > MOST_KEYS or path[-1] in _KNOWN_MAPS):
            self.maps.add(path)
        data_keys = keys if path in self.maps else set(filter(_is_data, keys)) if path else set()
        if len(keys) > MOST_KEYS or data_keys:
            columns: dict[str | Wildcard, tuple[list[Any], list[int]]] = {}
            for owner, entries in zip(owners, objects, strict=True):
                for key, value in entries.items():
                    step = Wildcard.KEY if key in data_keys else key
                    column = columns.get(step) or columns.setdefault(step, ([], []))
                    column[0].append(value)
                    column[1].append(owner)
            for step, column in columns.items():
                self._count(kind, (*path, step), *column, plural or step is Wildcard.KEY)
            return
        for key in keys:
            try:
                column = list(map(itemgetter(key), objects)), owners
            except KeyError:
                having, their = _masked(list(map(contains, objects, repeat(key))), objects, owners)
                column = list(map(itemgetter(key), having)), their
            self._count(kind, (*path, key), *column, plural)


def tally(maps: frozenset[Path], parts: list[Part]) -> Tallies:
    tallies = Tallies(set(maps))
    waiting: list[Object | None] = []
    for part in parts:
        reader = RecordReader()
        lines = []
        try:
            for records in reader.read_all(part.file, parse_plain):
                lines.append(records.lines)
                waiting += records.values
                if len(waiting) >= 4000:
                    tallies.add(waiting)
                    waiting = []
        except UnreadableError as error:
            tallies.problems.append(str(error))
        tallies.extents.append(Extent(part.session, lines, reader.lines))
    tallies.add(waiting)
    return tallies


@lru_cache(maxsize=4096)
def _is_data(key: str) -> bool:
    return bool(_KEY_THAT_IS_DATA.search(key[:_LONGEST_VALUE]))


def _masked(mask: list[bool], values: list[Any], owners: list[int]) -> tuple[list[Any], list[int]]:
    return list(compress(values, mask)), list(compress(owners, mask))


def _counted(values: Iterable[Any]) -> Counter[str] | None:
    counts = Counter(values)
    if len(counts) > MOST_VALUES or any(type(v) is str and len(v) > _LONGEST_VALUE for v in counts):
        return None
    return Counter({dumps(value): count for value, count in counts.items()})
