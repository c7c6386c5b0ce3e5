"""Counting every path of many records, a column at a time, so that the loops run in C."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, compress, repeat
from operator import contains, is_, itemgetter
from typing import Any

from hetero_lab.errors import UnreadableError
from hetero_lab.fields.paths import Path, Wildcard
from hetero_lab.fields.projection import Extent, Part
from hetero_lab.sources.records import RecordReader, parse_plain
from hetero_lab.values import Object, dumps
from hetero_lab.wire.kinds import kind_of, type_and_subtype

MOST_VALUES = 200  # beyond which a path's values are not counted
MOST_KEYS = 100  # beyond which an object is a map
_LONGEST_VALUE = 200
_BATCH = 1000  # records: enough for long columns, few enough for the processor's cache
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
    # By type, as True equals 1. None once there are too many, or one is too long.
    scalars: dict[type, Counter[Any]] | None = field(default_factory=dict)

    @property
    def events(self) -> int:
        return self.kinds.total()

    @property
    def values(self) -> Counter[str] | None:
        """By JSON text."""
        if self.scalars is None:
            return None
        return Counter({dumps(v): n for counts in self.scalars.values() for v, n in counts.items()})

    def merge(self, other: "Tally", offset: int) -> None:
        self.first = min(self.first, other.first + offset)
        self.kinds.update(other.kinds)
        self.types.update(other.types)
        if other.scalars is None:
            self.scalars = None
        for of_type, counts in (other.scalars or {}).items():
            self.count(of_type, counts)

    def count(self, of_type: type, values: Iterable[Any]) -> None:
        if self.scalars is None:
            return
        counts = self.scalars.get(of_type) or self.scalars.setdefault(of_type, Counter())
        known = len(counts)
        counts.update(values)
        if len(counts) > known and (
            sum(map(len, self.scalars.values())) > MOST_VALUES
            or (of_type is str and max(map(len, counts)) > _LONGEST_VALUE)
        ):
            self.scalars = None


@dataclass
class Tallies:
    maps: set[Path]  # objects whose keys are data, and stand as one `*`
    paths: dict[Path, Tally] = field(default_factory=dict)
    kinds: Counter[str] = field(default_factory=Counter)
    extents: list[Extent] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    records: int = 0

    def add(self, values: Sequence[Object | None]) -> None:
        by_kind: defaultdict[tuple[str | None, str | None], list[int]] = defaultdict(list)
        for index, value in enumerate(values):
            if value is not None:
                by_kind[type_and_subtype(value)].append(index)
        for indexes in by_kind.values():
            objects: list[Any] = list(map(values.__getitem__, indexes))
            kind = kind_of(objects[0])
            self.kinds[kind] += len(indexes)
            self._descend(kind, (), objects, indexes, False)
        self.records += len(values)

    def _count(
        self, kind: str, path: Path, values: list[Any], owners: list[int], plural: bool
    ) -> None:
        """`owners` are the records of the values, in order. Only if `plural` can they repeat."""
        first = self.records + owners[0]
        tally = self.paths.get(path) or self.paths.setdefault(path, Tally(first))
        if first < tally.first:
            tally.first = first
        events = len(set(owners)) if plural else len(owners)
        tally.kinds[kind] += events
        types = list(map(type, values))
        if types.count(types[0]) == len(types):
            groups = {types[0]: (values, owners)}
        else:
            groups = {
                t: _masked(list(map(is_, types, repeat(t))), values, owners) for t in {*types}
            }
        for of_type, (values, owners) in groups.items():
            tally.types[_JSON_TYPES[of_type]] += len(values)
            if of_type is dict:
                self._descend(kind, path, values, owners, plural)
            elif of_type is list:
                if elements := list(chain.from_iterable(values)):
                    inner = list(chain.from_iterable(map(repeat, owners, map(len, values))))
                    self._count(kind, (*path, Wildcard.ELEMENT), elements, inner, True)
            elif tally.scalars is None:
                continue
            elif events < len(types):  # a record counts once for each distinct value
                tally.count(of_type, map(itemgetter(0), set(zip(values, owners, strict=True))))
            elif values[0] == values[-1] and values.count(values[0]) == len(values):
                tally.count(of_type, {values[0]: len(values)})
            else:
                tally.count(of_type, values)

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
                if len(waiting) >= _BATCH:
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
