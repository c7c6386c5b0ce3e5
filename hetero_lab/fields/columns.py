"""The columns that have been read so far, so that a second question costs no reading."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab._util.parallel import map_bundles
from hetero_lab._util.values import dumps
from hetero_lab.fields import cells
from hetero_lab.fields.census import Census
from hetero_lab.fields.input import Input
from hetero_lab.fields.layout import Layout
from hetero_lab.fields.paths import FACTS, Path, is_plural, parse, show
from hetero_lab.fields.projection import ELIDED, Projected, project
from hetero_lab.sources.session import Session

if TYPE_CHECKING:
    from hetero_lab.pipeline.tables import Overview

Name = Path | str  # a path, or one of FACTS

_PROBE_BYTES = 1 << 19


def name_of(text: str) -> Name:
    if text in FACTS:
        return text
    if text.startswith("@"):
        raise TraceError(f'{text} is no fact. They are: {", ".join(FACTS)}. A key is ["{text}"].')
    return parse(text)


def title_of(name: Name) -> str:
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
        return cells.states(self.cells, plural=self.plural)

    @cached_property
    def typed(self) -> pl.Series:
        return cells.typed(self.cells, plural=self.plural)

    def typed_at(self, records: pl.Series) -> pl.Series:
        return cells.typed(self.cells, plural=self.plural, only=records)


class Facts(NamedTuple):
    """How to get what the wire readers derive."""

    overviews: Callable[[], Sequence["Overview"]]
    scopes: Callable[[], pl.Series]


class Columns:
    def __init__(self, sessions: Sequence[Session], facts: Facts) -> None:
        self.sessions = sessions
        self.facts = facts
        self._columns: dict[Name, Column] = {}
        self._layout: Layout | None = None

    @cached_property
    def input(self) -> Input:
        return Input(self.sessions)

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            self._read([], set())
        assert self._layout is not None
        return self._layout

    @cached_property
    def census(self) -> Census:
        return Census.take(self.input)

    def get(self, names: Iterable[Name], presence: Iterable[Name] = ()) -> dict[Name, Column]:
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

    def has(self, name: Name) -> pl.Series:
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

    def require(self, columns: dict[Name, Column]) -> dict[Name, Column]:
        for name, column in columns.items():
            if not isinstance(name, str) and not column.occurs:
                raise TraceError(self.census.explain_absence(name))
        return columns

    def check_unchanged(self, records_read: int) -> None:
        if records_read != self.layout.records:
            raise TraceError("The traces have changed since they were loaded: call reload().")

    def occurs_early(self, paths: Sequence[Path]) -> list[bool]:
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
        values = [getattr(overview, name[1:]) for overview in self.facts.overviews()]
        return pl.Series(name, [value and cells.label(dumps(value)) for value in values], pl.String)

    def _fact_cells(self, name: str) -> pl.Series:
        values = self.facts.scopes() if name == "@scope" else self.session_fact(name)
        distinct = values.drop_nulls().unique()
        texts = pl.Series([dumps(value) for value in distinct], dtype=pl.String)
        encoded = values.replace_strict(distinct, texts, default=None, return_dtype=pl.String)
        return encoded if name == "@scope" else encoded.gather(self.layout.session_index)

    def _read(self, paths: list[Path], valued: set[Name]) -> None:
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
