"""The census of every path."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial

import polars as pl

from hetero_lab.fields.cells import label
from hetero_lab.fields.layout import Layout, parts_of
from hetero_lab.fields.paths import Path, last_key, show
from hetero_lab.fields.tally import MOST_KEYS, Tallies, Tally, tally
from hetero_lab.parallel import BUNDLE_BYTES, map_bundles
from hetero_lab.pipeline.frames import frame_of_rows
from hetero_lab.sources.problems import report_unreadable
from hetero_lab.sources.session import Session
from hetero_lab.values import well_formed

_BUNDLES = 20
_LARGEST_BUNDLE = 10 * BUNDLE_BYTES
_COMMON_VALUES = 5
_SUGGESTIONS = 5
_SCHEMA = {
    "path": pl.String,
    "events": pl.Int64,
    "types": pl.List(pl.String),
    "kinds": pl.List(pl.String),
    "distinct": pl.Int64,
    "values": pl.List(pl.String),
}


@dataclass(frozen=True)
class Census:
    paths: dict[Path, Tally]
    kinds: Counter[str]
    layout: Layout

    @classmethod
    def take(cls, sessions: Sequence[Session]) -> "Census":
        parts = parts_of(sessions)
        maps: frozenset[Path] = frozenset()
        # Each bundle brings a tally of every path, to be sent and merged: so few, and large.
        size = min(max(sum(part.size for part in parts) // _BUNDLES, BUNDLE_BYTES), _LARGEST_BUNDLE)
        while True:
            job = partial(tally, maps)
            bundles: list[Tallies] = map_bundles(job, parts, "Counting fields", bundle_bytes=size)
            paths = _merged(bundles)
            # An object may turn out to be a map only after some of its keys were counted.
            named = Counter(path[:-1] for path in paths if isinstance(path[-1], str) and path[1:])
            found = {path for bundle in bundles for path in bundle.maps if path in named}
            found.update(path for path, keys in named.items() if keys > MOST_KEYS)
            if not found:
                break
            maps |= found
        report_unreadable(sessions, [problem for bundle in bundles for problem in bundle.problems])
        kinds: Counter[str] = Counter()
        for bundle in bundles:
            kinds.update(bundle.kinds)
        layout = Layout(sessions, [extent for bundle in bundles for extent in bundle.extents])
        return cls(dict(sorted(paths.items(), key=lambda item: show(item[0]))), kinds, layout)

    def frame(self) -> pl.DataFrame:
        rows = [
            (
                show(path),
                found.events,
                most_common_first(found.types),
                most_common_first(found.kinds),
                None if found.values is None else len(found.values),
                [
                    label(cell)
                    for cell in most_common_first(found.values or Counter())[:_COMMON_VALUES]
                ],
            )
            for path, found in self.paths.items()
        ]
        firsts = pl.Series([found.first for found in self.paths.values()], dtype=pl.UInt32)
        return frame_of_rows(_SCHEMA, rows).hstack(self.layout.places(firsts))

    def explain_absence(self, path: Path) -> str:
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


def most_common_first(counts: Counter[str]) -> list[str]:
    return [well_formed(key) for key in sorted(counts, key=lambda key: (-counts[key], key))]


def _merged(bundles: list[Tallies]) -> dict[Path, Tally]:
    paths: dict[Path, Tally] = {}
    offset = 0
    for bundle in bundles:
        for path, found in bundle.paths.items():
            if path not in paths:
                paths[path] = Tally(found.first + offset)
            paths[path].merge(found, offset)
        offset += bundle.records
    return paths
