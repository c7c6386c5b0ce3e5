"""The columns that have been read so far, so that a second question costs no reading."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab._util.parallel import map_bundles
from hetero_lab._util.values import dumps, loads
from hetero_lab.fields.census import Census
from hetero_lab.fields.layout import Layout, Parts
from hetero_lab.fields.paths import FACTS, FieldPath, is_plural, label, label_of, parse, show
from hetero_lab.fields.projection import ELIDED, Projected, project
from hetero_lab.pipeline.corpus import Corpus

ColumnName = FieldPath | str  # a path, or one of FACTS

_PROBE_BYTES = 1 << 19


def name_of(text: str) -> ColumnName:
    if text in FACTS:
        return text
    if text.startswith("@"):
        raise TraceError(f'{text} is no fact. They are: {", ".join(FACTS)}. A key is ["{text}"].')
    return parse(text)


def title_of(name: ColumnName) -> str:
    return name if isinstance(name, str) else show(name)


@dataclass
class Column:
    cells: pl.Series  # JSON text; null where absent
    plural: bool = False
    is_whole: bool = True  # else long values are elided, and only the states can be used

    @property
    def occurs(self) -> bool:
        return self.cells.null_count() < len(self.cells)

    @cached_property
    def states(self) -> pl.Series:
        return states(self.cells, plural=self.plural)

    @cached_property
    def typed(self) -> pl.Series:
        return typed(self.cells, plural=self.plural)

    def typed_at(self, records: pl.Series) -> pl.Series:
        return typed(self.cells, plural=self.plural, only=records)


class Columns:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus, self.sessions = corpus, corpus.sessions
        self._columns: dict[ColumnName, Column] = {}
        self._layout: Layout | None = None

    @cached_property
    def input(self) -> Parts:
        return Parts(self.sessions)

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            self._read([], set())
        assert self._layout is not None
        return self._layout

    @cached_property
    def census(self) -> Census:
        return Census.take(self.input)

    def get(
        self, names: Iterable[ColumnName], presence: Iterable[ColumnName] = ()
    ) -> dict[ColumnName, Column]:
        """Of the names in `presence`, only the states are needed. One pass reads all."""
        valued = list(names)
        wanted = list(dict.fromkeys([*valued, *presence]))
        unread = [
            name
            for name in wanted
            if name not in self._columns or (name in valued and not self._columns[name].is_whole)
        ]
        if paths := [name for name in unread if not isinstance(name, str)]:
            self._read(paths, set(valued))
        for name in unread:
            if isinstance(name, str):
                self._columns[name] = Column(self._fact_cells(name))
        return {name: self._columns[name] for name in wanted}

    def has(self, name: ColumnName) -> pl.Series:
        """For each record, whether the name occurs in it, even as null."""
        return self.get([], presence=[name])[name].cells.is_not_null()

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """What is read within is not kept: a search reads hundreds of columns."""
        before = dict(self._columns)
        try:
            yield
        finally:
            self._columns = before

    def require(self, columns: dict[ColumnName, Column]) -> dict[ColumnName, Column]:
        for name, column in columns.items():
            if not isinstance(name, str) and not column.occurs:
                raise TraceError(self.census.explain_absence(name))
        return columns

    def check_unchanged(self, records_read: int) -> None:
        if records_read != self.layout.records:
            raise TraceError("The traces have changed since they were loaded: call reload().")

    def occurs_early(self, paths: Sequence[FieldPath]) -> list[bool]:
        """A cheap look at what is known, or at the start of the input, to plan a read by."""
        if all(path in self._columns for path in paths):
            return [self._columns[path].occurs for path in paths]
        start = [p._replace(file=p.file.clipped(_PROBE_BYTES)) for p in self.input.parts[:4]]
        return [
            bool(column.strip())
            for column in project(tuple(paths), frozenset(paths), start).columns
        ]

    def session_fact(self, name: str) -> pl.Series:
        """One value for each session."""
        if name == "@session":
            return pl.Series(name, [session.name for session in self.sessions], pl.String)
        values = [getattr(overview, name[1:]) for overview in self.corpus.overviews()]
        return pl.Series(name, [value and label(dumps(value)) for value in values], pl.String)

    def _fact_cells(self, name: str) -> pl.Series:
        values = self.corpus.scopes() if name == "@scope" else self.session_fact(name)
        distinct = values.drop_nulls().unique()
        texts = pl.Series([dumps(value) for value in distinct], dtype=pl.String)
        encoded = values.replace_strict(distinct, texts, default=None, return_dtype=pl.String)
        return encoded if name == "@scope" else encoded.gather(self.layout.session_index)

    def _read(self, paths: list[FieldPath], valued: set[ColumnName]) -> None:
        brief = frozenset(path for path in paths if path not in valued)
        job = partial(project, tuple(paths), brief)
        bundles: list[Projected] = self.input.read(lambda parts: map_bundles(job, parts, "Reading"))
        layout = self.input.layout([extent for bundle in bundles for extent in bundle.extents])
        if self._layout is None:
            self._layout = layout
        self.check_unchanged(layout.records)
        for index, path in enumerate(paths):
            text = b"".join([bundle.columns[index] for bundle in bundles])
            is_whole = path not in brief or ELIDED not in text
            self._columns[path] = Column(_cells_of(text), is_plural(path), is_whole)


def _cells_of(text: bytes) -> pl.Series:
    if not text:
        return pl.Series(dtype=pl.String)
    line = pl.first()
    return pl.scan_lines(text).select(pl.when(line != "").then(line)).collect().to_series()


_OWN_COLUMNS = ("session", "line")


def select(columns: Columns, texts: Sequence[str], *, states: bool = False) -> pl.DataFrame:
    names = {text: name_of(text) for text in texts}
    found = columns.require(columns.get(names.values()))
    series = []
    for text, name in names.items():
        title = f".{text}" if text in _OWN_COLUMNS else text
        series.append(found[name].typed.alias(title))
        if states:
            series.append(found[name].states.alias(f"{title}:state"))
    return columns.layout.places().hstack(series)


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


def labels(cells: pl.Series, *, plural: bool) -> pl.Series:
    """For a plural path, a list of each record's distinct labels."""
    distinct = cells.drop_nulls().unique()
    if not plural:
        return _recoded(cells, distinct, pl.Series(list(map(label, distinct)), dtype=pl.String))
    lists = [list(dict.fromkeys(map(label_of, loads(cell)))) for cell in distinct]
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
        return float(value) if dtype is pl.Float64 else label_of(value)

    if plural:
        lists = [list(map(convert, group)) for group in values]
        return _recoded(cells, distinct, pl.Series(lists, dtype=pl.List(dtype)))
    return _recoded(cells, distinct, pl.Series(list(map(convert, values)), dtype=dtype))


def _recoded(cells: pl.Series, distinct: pl.Series, meanings: pl.Series) -> pl.Series:
    positions = pl.int_range(len(distinct), dtype=pl.UInt32, eager=True)
    at = cells.replace_strict(distinct, positions, default=None, return_dtype=pl.UInt32)
    return meanings.gather(at).alias(cells.name)
