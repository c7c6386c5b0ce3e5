"""The cases of a search as few rows as can be, read from the records' stand-ins."""

import polars as pl

from hetero_lab.fields.columns import Columns
from hetero_lab.fields.paths import Path, show
from hetero_lab.fields.select import At
from hetero_lab.fields.stand_ins import stand_ins

_CELLS_AT_ONCE = 10_000_000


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
