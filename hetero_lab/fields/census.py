"""This module gives the field statistics of a set of traces, and compares two sets."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any

import polars as pl

from hetero_lab._util.limits import MIB
from hetero_lab._util.values import well_formed
from hetero_lab.fields.layout import Layout, Parts
from hetero_lab.fields.paths import FieldPath, label, last_key, show
from hetero_lab.fields.tally import PART_SPAN, Folds, Tallies, Tally, survey
from hetero_lab.pipeline.frames import frame_of_rows

_BUNDLES = 24
_LARGEST_BUNDLE = 16 * MIB
_COMMON_VALUES = 5
_SUGGESTIONS = 5
_SCHEMA = {
    "path": pl.String,
    "events": pl.Int64,
    "types": pl.List(pl.String),
    "kinds": pl.List(pl.String),
    "distinct": pl.Int64,
    "values": pl.List(pl.String),
    "session": pl.String,
    "line": pl.Int64,
}


@dataclass(frozen=True)
class Census:
    paths: dict[FieldPath, Tally]
    kinds: Counter[str]
    layout: Layout

    @classmethod
    def take(cls, parts: Parts) -> "Census":
        folds: Folds | None = Folds()
        # Each bundle sets up all paths again, so there are only enough bundles to share the work.
        size = min(sum(part.size for part in parts.all) // _BUNDLES, _LARGEST_BUNDLE)
        while folds is not None:
            layout, surveys = parts.read(partial(survey, folds), "Counting fields", size)
            tallies = Tallies()
            for found in surveys:
                tallies.merge(found)
            folds = folds.revised(tallies)
        paths = dict(sorted(tallies.paths.items(), key=lambda item: show(item[0])))
        return cls(paths, tallies.kinds, layout)

    def frame(self) -> pl.DataFrame:
        rows = [
            (
                show(path),
                found.events,
                most_common_first(found.types),
                most_common_first(found.kinds),
                None if (values := found.values) is None else len(values),
                [label(cell) for cell in most_common_first(values or {})[:_COMMON_VALUES]],
                *self.layout.place(*divmod(found.first, PART_SPAN)),
            )
            for path, found in self.paths.items()
        ]
        return frame_of_rows(_SCHEMA, rows)

    def explain_absence(self, path: FieldPath) -> str:
        name, key = show(path), last_key(path)
        common = sorted(self.paths, key=lambda other: -self.paths[other].events)
        elsewhere = [
            show(other)
            for other in common
            if other[-1] == key or ".".join(map(str, other)) == name  # a key with a dot in it
        ]
        near = get_close_matches(name, [show(other) for other in common], _SUGGESTIONS, 0.7)
        keys = get_close_matches(key, {last_key(other) for other in common}, 2, 0.8)
        near += [show(other) for other in common if other[-1] in keys]
        near = [other for other in dict.fromkeys(near) if other not in elsewhere]
        message = f"{name} occurs in none of the {self.layout.records:,} records."
        if elsewhere:
            message += f" That key does occur at: {', '.join(elsewhere[:_SUGGESTIONS])}."
        if near:
            message += f" Near matches: {', '.join(near[:_SUGGESTIONS])}."
        return message


def most_common_first(counts: dict[str, int]) -> list[str]:
    return [well_formed(key) for key in sorted(counts, key=lambda key: (-counts[key], key))]


_MOST_STATES = 24
_MOST_CODES = 100  # several agents can share a key such as `type`
_ID_OR_TIME_KEY = re.compile(
    r"(?:^|_)(?:ids?|uuids?|timestamp|ts|time|at|date|signature)$|[a-z](?:Ids?|ID|At|AtMs|Time)$"
)
_ID_OR_TIME_VALUE = re.compile(
    r'"?(?:[0-9a-f]{8}-[0-9a-f]{4}|\d{4}-\d\d-\d\d|1\d{9}|\w*?(?=[A-Za-z]*\d)[A-Za-z0-9]{16})'
)
_CODE_KEY = re.compile(r"(?i)(?:status|code|level|state|kind|type|reason|method|update)$")
_WORD = re.compile(r'"[\w<>.:/\[\]-]{0,40}"')


def is_id_or_time(path: FieldPath, tally: Tally) -> bool:
    by_value = bool(values := tally.filled) and all(map(_ID_OR_TIME_VALUE.match, values))
    return by_value or bool(_ID_OR_TIME_KEY.search(last_key(path)))


def names_a_code(path: FieldPath) -> bool:
    return bool(_CODE_KEY.search(last_key(path)))


def states_of(path: FieldPath, tally: Tally) -> list[str]:
    """Return the values of a path that holds an enum, as JSON text. Other paths give none."""
    values, is_code = tally.filled, names_a_code(path)
    if len(values) > (_MOST_CODES if is_code else _MOST_STATES) or is_id_or_time(path, tally):
        return []
    is_state = (
        value in ("true", "false")
        or (_WORD.fullmatch(value) and (is_code or "/" not in value))
        or (is_code and value[0] != '"')
        for value in values
    )
    return values if all(is_state) else []


_DRIFT = dict.fromkeys(("what", "path", "value", "only_in"), pl.String) | {
    "events": pl.Int64,
    "of": pl.Int64,
    "chances": pl.Int64,
    "evidence": pl.String,
}
_ORDER = ("kind", "path", "type", "value")
_TELLING = 5  # events that the other side would have had at the same rate

Difference = tuple[str, str | None, str | None, int, int, int]


def drift(this: Census, other: Census) -> pl.DataFrame:
    rows: list[tuple[Any, ...]] = []
    for side, having, lacking in (("this", this, other), ("other", other, this)):
        for what, path, value, events, of, chances in _only_in(having, lacking):
            is_telling = events >= _TELLING and events * chances >= _TELLING * of
            evidence = "strong" if is_telling else "weak" if chances else "none"
            rows.append((what, path, value, side, events, of, chances, evidence))
    rank = {"strong": 0, "weak": 1, "none": 2}
    rows.sort(key=lambda row: (rank[row[-1]], _ORDER.index(row[0]), row[1] or "", row[2] or ""))
    return frame_of_rows(_DRIFT, rows)


def _only_in(having: Census, lacking: Census) -> Iterator[Difference]:
    """Yield each difference with its events, and the comparable events on both sides."""
    for kind in having.kinds.keys() - lacking.kinds.keys():
        yield "kind", None, kind, having.kinds[kind], having.kinds.total(), lacking.kinds.total()
    for path, tally in having.paths.items():
        there, name = lacking.paths.get(path), show(path)
        if there is None:
            of, chances = (_comparable(side, path, set(tally.kinds)) for side in (having, lacking))
            yield "path", name, None, tally.events, of, chances
            continue
        of, chances = sum(tally.types.values()), sum(there.types.values())
        for of_type in tally.types.keys() - there.types.keys():
            yield "type", name, of_type, tally.types[of_type], of, chances
        if tally.values is not None and there.values is not None:
            for value in set(states_of(path, tally)) - there.values.keys():
                yield "value", name, label(value), tally.values[value], tally.events, there.events


def _comparable(census: Census, path: FieldPath, kinds: set[str]) -> int:
    """Count the events of the same kinds that have the path's parent."""
    if len(path) == 1:
        return sum(census.kinds[kind] for kind in kinds)
    parent = census.paths.get(path[:-1])
    return sum(parent.kinds.get(kind, 0) for kind in kinds) if parent else 0
