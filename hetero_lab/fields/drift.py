"""What one set of traces has and another lacks, with the counts behind each difference."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from hetero_lab.fields.cells import label
from hetero_lab.fields.census import Census
from hetero_lab.fields.enums import states_of
from hetero_lab.fields.paths import Path, show
from hetero_lab.pipeline.frames import frame_of_rows

_SCHEMA = dict.fromkeys(("what", "path", "value", "only_in"), pl.String) | {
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
    return frame_of_rows(_SCHEMA, rows)


def _only_in(having: Census, lacking: Census) -> Iterator[Difference]:
    """Each with its events, out of how many comparable ones, and how many the other side has."""
    for kind in having.kinds.keys() - lacking.kinds.keys():
        yield "kind", None, kind, having.kinds[kind], having.kinds.total(), lacking.kinds.total()
    for path, tally in having.paths.items():
        there = lacking.paths.get(path)
        if there is None:
            of, chances = (
                _comparable(census, path, set(tally.kinds)) for census in (having, lacking)
            )
            yield "path", show(path), None, tally.events, of, chances
            continue
        for name in tally.types.keys() - there.types.keys():
            yield (
                "type",
                show(path),
                name,
                tally.types[name],
                tally.types.total(),
                there.types.total(),
            )
        if tally.values is not None and there.values is not None:
            for value in set(states_of(path, tally)) - there.values.keys():
                yield (
                    "value",
                    show(path),
                    label(value),
                    tally.values[value],
                    tally.events,
                    there.events,
                )


def _comparable(census: Census, path: Path, kinds: set[str]) -> int:
    """Events of the same kinds that have the path's parent."""
    if len(path) == 1:
        return sum(census.kinds[kind] for kind in kinds)
    parent = census.paths.get(path[:-1])
    return sum(parent.kinds[kind] for kind in kinds) if parent else 0
