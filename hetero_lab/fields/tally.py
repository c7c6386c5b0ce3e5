"""This module counts every path of many records. Worker processes run it, so it avoids polars."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, compress, pairwise, repeat
from operator import contains, is_, itemgetter
from typing import Any, NamedTuple

from hetero_lab._util.limits import MIB
from hetero_lab._util.values import dumps
from hetero_lab.fields.paths import FieldPath, Wildcard
from hetero_lab.fields.projection import Part, Pass
from hetero_lab.wire.kinds import kind_of, type_and_subtype

Position = int  # of a record: the number of its part times PART_SPAN, plus its index in that part
PART_SPAN = 1 << 36

_MOST_VALUES = 200  # beyond which a path's values are not counted
_LONGEST_VALUE = 200
_MOST_KEYS = 100  # beyond which an object is a map
_BATCH = 100  # records of one kind: more would leave the processor's cache before they are counted
_MOST_HELD = 16 * MIB
_JSON_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    type(None): "null",
}

_KNOWN_MAPS = ("modelUsage", "agents_states", "agentsStates")
_KEY_START = 200
# A number, an id, a versioned name such as a model's, or a file path.
_DATA = re.compile(
    r"^\d{3,}$|(?=[A-Za-z]*\d)[A-Za-z0-9]{16}|^[a-z][a-z./-]+-[a-z]?\d|^(?:[a-z]+_)?\d{3,}|^/\w+/"
    r"|[0-9a-f]{8}-[0-9a-f]{4}-"
)
# Words with a number among them, which is long enough to pass for an id: `ephemeral5mInputTokens`.
_WORDS = r"(?:[A-Z][a-z]+)*"
_CAMEL_CASE = re.compile(
    rf"(?=.*[A-Z][a-z]{{3}})[A-Za-z][a-z]+{_WORDS}[A-Z]?\d{{1,3}}[a-z]?{_WORDS}[A-Z]{{0,4}}"
)


@lru_cache(maxsize=4096)
def _is_data(key: str) -> bool:
    start = key[:_KEY_START]
    return bool(_DATA.search(start)) and not _CAMEL_CASE.fullmatch(start)


def _is_map(path: FieldPath, named_keys: int) -> bool:
    return named_keys > _MOST_KEYS or path[-1] in _KNOWN_MAPS


def with_stars(path: FieldPath) -> FieldPath:
    """Put `*` in place of each key that is data, such as an id or the name of a model."""
    return path[:1] + tuple(
        Wildcard.KEY if isinstance(key, str) and (above in _KNOWN_MAPS or _is_data(key)) else key
        for above, key in pairwise(path)
    )


class Folds(NamedTuple):
    """These objects have keys that are data, such as ids, and are counted under one `*`."""

    maps: frozenset[FieldPath] = frozenset()  # objects that have only `*`
    mixed: frozenset[FieldPath] = frozenset()  # objects that have `*` and their named keys

    def revised(self, found: "Tallies") -> "Folds | None":
        """Return the folds for another pass, or None if the pass with these folds was right.

        `*` means any key. So once an object has `*`, its named keys are counted under it too.
        """
        named = Counter(path[:-1] for path in found.paths if isinstance(path[-1], str) and path[1:])
        late = {path for path, keys in named.items() if _is_map(path, keys) or path in found.maps}
        mixed = {path for path in named if (*path, Wildcard.KEY) in found.paths} - self.mixed
        late |= {path for path in mixed if Wildcard.KEY in path}  # or paths double at each level
        return Folds(self.maps | late, self.mixed | mixed) if late or mixed else None


@dataclass(slots=True)
class Tally:
    """A tally holds the counts of one path."""

    first: Position  # of the first record that has it
    # Plain dicts, as thousands of Counters take long to make and to merge.
    kinds: dict[str, int]
    types: dict[str, int]
    # By type, as True equals 1. None once there are too many, or one is too long.
    scalars: dict[type, dict[Any, int]] | None

    @property
    def events(self) -> int:
        return sum(self.kinds.values())

    @property
    def values(self) -> Counter[str] | None:
        """The values are counted by their JSON text."""
        if self.scalars is None:
            return None
        return Counter({dumps(v): n for counts in self.scalars.values() for v, n in counts.items()})

    @property
    def filled(self) -> list[str]:
        """These are the values other than null, in order."""
        return sorted(value for value in self.values or () if value != "null")

    def merge(self, other: "Tally") -> None:
        self.first = min(self.first, other.first)
        _add(self.kinds, other.kinds)
        _add(self.types, other.types)
        if other.scalars is None:
            self.scalars = None
        for of_type, counts in (other.scalars or {}).items():
            self.count(of_type, counts)

    def count(self, of_type: type, values: dict[Any, int]) -> None:
        if self.scalars is None:
            return
        counts = self.scalars.setdefault(of_type, {})
        known = len(counts)
        _add(counts, values)
        if len(counts) > known and (
            sum(map(len, self.scalars.values())) > _MOST_VALUES
            or (of_type is str and max(map(len, counts)) > _LONGEST_VALUE)
        ):
            self.scalars = None


def _add(counts: dict[Any, int], more: dict[Any, int]) -> None:
    for key, times in more.items():
        counts[key] = counts.get(key, 0) + times


class _Values(NamedTuple):
    """These are the values at one path, in order, each with the position of its record."""

    values: list[Any]
    owners: list[Position]

    def where(self, mask: Iterable[bool]) -> "_Values":
        mask = list(mask)
        return _Values(list(compress(self.values, mask)), list(compress(self.owners, mask)))

    def of_type(self, wanted: type) -> "_Values":
        return self.where(map(is_, map(type, self.values), repeat(wanted)))

    def elements(self) -> "_Values":
        owners = map(repeat, self.owners, map(len, self.values))
        return _Values(list(chain.from_iterable(self.values)), list(chain.from_iterable(owners)))


@dataclass
class Tallies:
    """Records are counted one path at a time, so that the inner loops run in C."""

    maps: set[FieldPath] = field(default_factory=set)  # as in Folds, and those found since
    mixed: frozenset[FieldPath] = frozenset()
    paths: dict[FieldPath, Tally] = field(default_factory=dict)
    kinds: Counter[str] = field(default_factory=Counter)

    def add(self, records: _Values) -> None:
        """Count some records that are all of one kind."""
        kind = kind_of(records.values[0])
        self.kinds[kind] += len(records.values)
        self._descend(kind, (), records, False)

    def merge(self, other: "Tallies") -> None:
        self.maps |= other.maps
        self.kinds.update(other.kinds)
        for path, tally in other.paths.items():
            if self.paths.setdefault(path, tally) is not tally:
                self.paths[path].merge(tally)

    def _count(self, kind: str, path: FieldPath, column: _Values, plural: bool) -> None:
        """Count the values at a path. Only if it is `plural` can one record have several."""
        values, owners = column
        tally = self.paths.get(path)
        if tally is None:
            tally = self.paths[path] = Tally(owners[0], {}, {}, {})
        elif owners[0] < tally.first:
            tally.first = owners[0]
        events = len(set(owners)) if plural else len(owners)
        tally.kinds[kind] = tally.kinds.get(kind, 0) + events
        types = set(map(type, values))
        for of_type in types:
            group = column.of_type(of_type) if len(types) > 1 else column
            values, name = group.values, _JSON_TYPES[of_type]
            tally.types[name] = tally.types.get(name, 0) + len(values)
            if of_type is dict:
                self._descend(kind, path, group, plural)
            elif of_type is list:
                if any(values):
                    self._count(kind, (*path, Wildcard.ELEMENT), group.elements(), True)
            elif tally.scalars is None or (of_type is str and len(values[-1]) > _LONGEST_VALUE):
                tally.scalars = None
            elif events < len(owners):  # a record counts once for each distinct value
                tally.count(of_type, Counter(map(itemgetter(0), set(zip(*group, strict=True)))))
            elif values[0] == values[-1] and values.count(values[0]) == len(values):
                tally.count(of_type, {values[0]: len(values)})
            else:
                tally.count(of_type, Counter(values))

    def _descend(self, kind: str, path: FieldPath, column: _Values, plural: bool) -> None:
        objects = column.values
        keys: set[str] = set().union(*objects)
        data_keys = set(filter(_is_data, keys)) if path else set()
        if path and keys and _is_map(path, len(keys - data_keys)):
            self.maps.add(path)
        named = set() if path in self.maps else keys - data_keys
        folded = keys if path in self.mixed else keys - named
        if len(keys) > _MOST_KEYS or folded:
            cells: defaultdict[str | Wildcard, list[tuple[Any, Position]]] = defaultdict(list)
            for entries, owner in zip(*column, strict=True):
                for key, value in entries.items():
                    if key in named:
                        cells[key].append((value, owner))
                    if key in folded:
                        cells[Wildcard.KEY].append((value, owner))
            for step, rows in cells.items():
                inner = _Values(*map(list, zip(*rows, strict=True)))
                self._count(kind, (*path, step), inner, plural or step is Wildcard.KEY)
            return
        for key in keys:
            having = column
            try:
                values = list(map(itemgetter(key), objects))
            except KeyError:
                having = column.where(map(contains, objects, repeat(key)))
                values = list(map(itemgetter(key), having.values))
            self._count(kind, (*path, key), _Values(values, having.owners), plural)


def survey(folds: Folds, parts: list[Part]) -> tuple[Pass, Tallies]:
    done, tallies = Pass(), Tallies(set(folds.maps), folds.mixed)
    by_kind: defaultdict[object, _Values] = defaultdict(lambda: _Values([], []))
    held = 0

    def count(least: int) -> None:
        for kind in [kind for kind, records in by_kind.items() if len(records.values) >= least]:
            tallies.add(by_kind.pop(kind))

    for part in parts:
        position = part.number * PART_SPAN
        for records in done.read(part):
            for owner, record in enumerate(records.values, position):
                if record is not None:
                    values, owners = by_kind[type_and_subtype(record)]
                    values.append(record)
                    owners.append(owner)
            position, held = position + len(records), held + records.size
            count(_BATCH if held < _MOST_HELD else 1)
            held %= _MOST_HELD
    count(1)
    return done, tallies
