"""The census of every path."""

from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial

import polars as pl

from hetero_lab._util.parallel import map_bundles
from hetero_lab._util.values import well_formed
from hetero_lab.fields.cells import label
from hetero_lab.fields.input import Input
from hetero_lab.fields.layout import Layout
from hetero_lab.fields.paths import Path, last_key, show
from hetero_lab.fields.tally import Folds, Tallies, Tally, survey
from hetero_lab.pipeline.frames import frame_of_rows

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
    paths: dict[Path, Tally]
    kinds: Counter[str]
    layout: Layout

    @classmethod
    def take(cls, input: Input) -> "Census":
        folds: Folds | None = Folds()
        while folds is not None:
            job = partial(survey, folds)
            surveys = input.read(partial(map_bundles, job, label="Counting fields"))
            tallies = Tallies()
            for found in surveys:
                tallies.merge(found.tallies)
            folds = folds.revised(tallies)
        layout = input.layout([extent for found in surveys for extent in found.extents])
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
                [label(cell) for cell in most_common_first(values or Counter())[:_COMMON_VALUES]],
                *self.layout.place(*found.first),
            )
            for path, found in self.paths.items()
        ]
        return frame_of_rows(_SCHEMA, rows)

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
