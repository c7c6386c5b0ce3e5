"""A few records stand in for all in a search, as most records differ only in ids and text."""

from array import array
from collections.abc import Collection
from functools import partial
from typing import Any

import polars as pl

from hetero_lab._util.parallel import map_bundles
from hetero_lab._util.values import dumps
from hetero_lab.fields.columns import Columns
from hetero_lab.fields.paths import Path, Wildcard, show
from hetero_lab.fields.projection import Part
from hetero_lab.fields.select import At
from hetero_lab.sources.files import File
from hetero_lab.sources.records import read_records
from hetero_lab.sources.session import Session

_CELLS_AT_ONCE = 10_000_000


class _Kept(dict[str | Wildcard, "_Kept"]):
    """This tree tells, for each place in a record, whether the value there is kept."""

    def __init__(self, paths: Collection[Path]) -> None:
        self.is_kept = () in paths
        self._paths = [path for path in paths if path]

    def __missing__(self, step: str | Wildcard) -> "_Kept":
        steps = (step, Wildcard.KEY) if isinstance(step, str) else (step,)
        return self.setdefault(step, _Kept([path[1:] for path in self._paths if path[0] in steps]))


def _outline(value: Any, kept: _Kept) -> Any:
    if type(value) is dict:
        return {key: _outline(inner, kept[key]) for key, inner in value.items()}
    if type(value) is list:
        return [_outline(inner, kept[Wildcard.ELEMENT]) for inner in value]
    return value if kept.is_kept or value is None else 0


def outlines(valued: list[Path], parts: list[Part]) -> tuple[list[str], "array[int]"]:
    """Return the distinct records, with 0 for values outside `valued`, and each record's index."""
    kept, indexes = _Kept(valued), array("I")
    distinct: dict[str, int] = {}
    for part in parts:
        for records in read_records(part.file):
            texts = [dumps(_outline(value or {}, kept)) for value in records.values]
            indexes.extend([distinct.setdefault(text, len(distinct)) for text in texts])
    return list(distinct), indexes


def stand_ins(columns: Columns, valued: set[Path]) -> tuple[Columns, pl.Series]:
    distinct: dict[str, int] = {}
    indexes = [pl.Series(dtype=pl.UInt32)]
    job = partial(outlines, list(valued))
    for texts, local in map_bundles(job, columns.input.parts, "Sorting events"):
        shared = [distinct.setdefault(text, len(distinct)) for text in texts]
        indexes.append(pl.Series(shared, dtype=pl.UInt32).gather(list(local)))
    text = "".join(f"{line}\n" for line in distinct).encode()
    session = Session("stand-ins", File("stand-ins", len(text), content=text))
    return Columns([session], columns.facts), pl.concat(indexes)


class WeightedCases:
    """`true` has a row for each case that is `counted`. Only the values at `valued` are exact."""

    def __init__(
        self, columns: Columns, valued: set[Path], at: At, true: pl.Series, counted: pl.Series
    ) -> None:
        self._few, self._of_record = stand_ins(columns, valued)
        self._layout, self._at, self._counted = columns.layout, at, counted
        self._endings: dict[Path, pl.Series] = {}
        if at == "event":  # the heaviest last, so that the weights' high digits are short
            alike = pl.DataFrame({"true": true, "stand_in": self._of_record.filter(counted)})
            self._rows = alike.group_by(pl.all()).len("weight").sort("weight")
        else:
            self._rows = pl.DataFrame({"true": true, "weight": 1})
        self.truth, self.weights = self._rows["true"], self._rows["weight"]
        height = max(self._few.layout.records, len(self._rows))
        self.paths_at_once = max(_CELLS_AT_ONCE // height, 1)

    def frame(self, paths: list[Path]) -> pl.DataFrame:
        with self._few.briefly():
            found = self._few.get(paths, presence=[path[:1] for path in paths])
            return pl.DataFrame(
                [
                    found[path].typed_at(self._stand_ins(path[:1])).alias(show(path))
                    for path in paths
                ]
            )

    def _stand_ins(self, top_key: Path) -> pl.Series:
        if self._at == "event":
            return self._rows["stand_in"]
        if top_key not in self._endings:
            records = self._layout.last(self._few.has(top_key).gather(self._of_record))
            self._endings[top_key] = self._of_record.gather(records).filter(self._counted)
        return self._endings[top_key]
