"""From the JSON text of cells to their states, labels and typed values."""

from typing import Any

import polars as pl

from hetero_lab._util.values import dumps, loads, well_formed

STATES = pl.Enum(["absent", "null", "empty", "filled"])

_EMPTY = r'""|\[\s*\]|\{\s*\}'


def states(cells: pl.Series, *, plural: bool) -> pl.Series:
    cell = pl.col("cell")
    if plural:
        is_null = cell.str.contains(r"^\[null(?:,null)*\]$")
        is_empty = cell.str.contains(rf"^\[(?:(?:null|{_EMPTY}),?)+\]$")
    else:
        is_null, is_empty = cell == "null", cell.str.contains(rf"^(?:{_EMPTY})$")
    state = (
        pl.when(cell.is_null())
        .then(pl.lit("absent", STATES))
        .when(is_null)
        .then(pl.lit("null", STATES))
        .when(is_empty)
        .then(pl.lit("empty", STATES))
        .otherwise(pl.lit("filled", STATES))
    )
    return cells.to_frame("cell").select(state=state).to_series()


def label(cell: str) -> str:
    """A value as text: a string as it is, anything else as JSON."""
    if cell.startswith('"') and "\\" not in cell:
        return cell[1:-1]
    return _label_of(loads(cell))


def _label_of(value: Any) -> str:
    return well_formed(value) if isinstance(value, str) else dumps(value)


def labels(cells: pl.Series, *, plural: bool) -> pl.Series:
    """For a plural path, a list of each record's distinct labels."""
    distinct = cells.drop_nulls().unique()
    if not plural:
        return _recoded(cells, distinct, pl.Series(list(map(label, distinct)), dtype=pl.String))
    lists = [list(dict.fromkeys(map(_label_of, loads(cell)))) for cell in distinct]
    return _recoded(cells, distinct, pl.Series(lists, dtype=pl.List(pl.String)))


def typed(cells: pl.Series, *, plural: bool, only: pl.Series | None = None) -> pl.Series:
    """Booleans, integers or floats if all values are; otherwise text. Null and absent are null."""
    distinct = cells.drop_nulls().unique()
    cells = cells if only is None else cells.gather(only)  # all of them settle the dtype
    values = list(map(loads, distinct))
    flat = [value for group in values for value in group] if plural else values
    types = set(map(type, flat)) - {type(None)}
    dtype: Any = pl.String if types else pl.Null
    if types == {bool}:
        dtype = pl.Boolean
    elif types == {int} and all(value is None or -(2**63) <= value < 2**63 for value in flat):
        dtype = pl.Int64
    elif types and types <= {int, float}:
        dtype = pl.Float64

    def convert(value: Any) -> Any:
        if value is None or dtype in (pl.Boolean, pl.Int64):
            return value
        return float(value) if dtype is pl.Float64 else _label_of(value)

    if plural:
        lists = [list(map(convert, group)) for group in values]
        return _recoded(cells, distinct, pl.Series(lists, dtype=pl.List(dtype)))
    return _recoded(cells, distinct, pl.Series(list(map(convert, values)), dtype=dtype))


def _recoded(cells: pl.Series, distinct: pl.Series, meanings: pl.Series) -> pl.Series:
    positions = pl.int_range(len(distinct), dtype=pl.UInt32, eager=True)
    at = cells.replace_strict(distinct, positions, default=None, return_dtype=pl.UInt32)
    return meanings.gather(at).alias(cells.name)
