"""This module keeps the columns that were read, so that a second question needs no reading."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab._util.limits import room_for_nesting
from hetero_lab._util.parallel import map_bundles
from hetero_lab._util.terminal import safe
from hetero_lab._util.values import cut, dumps, loads
from hetero_lab.fields.layout import Layout, Parts
from hetero_lab.fields.paths import (
    FACTS,
    FieldPath,
    Paired,
    Wildcard,
    is_plural,
    label,
    label_of,
    parse,
    show,
)
from hetero_lab.fields.projection import ELIDED, Projected, Wanted, cell_of, project
from hetero_lab.pipeline.corpus import Corpus

if TYPE_CHECKING:
    from hetero_lab.fields.census import Census

ColumnName = FieldPath | Paired | str  # a text is one of FACTS

STATES = pl.Enum(["absent", "null", "empty", "filled"])

_EMPTY = r'""|\[\s*\]|\{\s*\}'
_OWN_COLUMNS = ("session", "line")
_LONGEST_IF_ONLY_PRESENT = 40
_LONGEST_IF_SPARE = 2000
_SAMPLED_PARTS = 3
_SAMPLED_BYTES = 1 << 16
_VALUES_LISTED = 8


class FieldWarning(UserWarning):
    """An answer is empty, or may not mean what the user thinks."""


def warn(message: str) -> None:
    # `warnings.warn` would stay silent when the user asks the same question again.
    warnings.warn_explicit(safe(message), FieldWarning, "hetero-lab", 0)


def name_of(text: str) -> FieldPath | str:
    if text in FACTS:
        return text
    if text.startswith("@"):
        raise TraceError(
            f"{text} is not a known fact. The facts are {', '.join(FACTS)}. "
            f'For a key of that name, write ["{text}"].'
        )
    return parse(text)


def title_of(name: FieldPath | str) -> str:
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
        cell = pl.col("cell")
        if self.plural:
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
        return self.cells.to_frame("cell").select(state=state).to_series()

    @cached_property
    def _distinct(self) -> pl.Series:
        return self.cells.drop_nulls().unique()

    def labels(self) -> pl.Series:
        """Return the values as text. A plural path gives a list of each record's distinct ones."""
        if not self.plural:
            return self._recoded(list(map(label, self._distinct)), pl.String)
        lists = [list(dict.fromkeys(map(label_of, loads(cell)))) for cell in self._distinct]
        return self._recoded(lists, pl.List(pl.String))

    @cached_property
    def typed(self) -> pl.Series:
        return self.typed_at(None)

    def typed_at(self, records: pl.Series | None) -> pl.Series:
        """Return typed values, with null for absent. All records decide the type."""
        values = list(map(loads, self._distinct))
        dtype = _dtype_of([v for group in values for v in group] if self.plural else values)

        def convert(value: Any) -> Any:
            if value is None or dtype in (pl.Boolean, pl.Int64):
                return value
            return float(value) if dtype is pl.Float64 else label_of(value)

        if self.plural:
            return self._recoded([list(map(convert, v)) for v in values], pl.List(dtype), records)
        return self._recoded(list(map(convert, values)), dtype, records)

    def below(self, target: FieldPath | Paired, depth: int) -> "Column":
        """Derive the column of a longer path from this one, which has its first `depth` steps."""
        with room_for_nesting():
            cells = [cell_of(loads(cell), target, depth) or None for cell in self._distinct]
        return Column(self._recoded(cells, pl.String), _has_lists(target))

    def _recoded(self, meanings: list[Any], dtype: Any, only: pl.Series | None = None) -> pl.Series:
        cells = self.cells if only is None else self.cells.gather(only)
        positions = pl.int_range(len(meanings), dtype=pl.UInt32, eager=True)
        at = cells.replace_strict(self._distinct, positions, default=None, return_dtype=pl.UInt32)
        return pl.Series(cells.name, meanings, dtype).gather(at)


def _has_lists(target: FieldPath | Paired) -> bool:
    return isinstance(target, Paired) or is_plural(target)


def _dtype_of(values: list[Any]) -> Any:
    """Mixed values become text, and so do integers that no number type holds exactly."""
    types = set(map(type, values)) - {type(None)}
    integers = [value for value in values if type(value) is int]
    if types == {int} and min(integers) >= -(2**63) and max(integers) < 2**63:
        return pl.Int64
    if float in types and types <= {int, float} and all(abs(n) <= 2**53 for n in integers):
        return pl.Float64
    return pl.Boolean if types == {bool} else pl.String if types else pl.Null


class Columns:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus, self.sessions = corpus, corpus.sessions
        self._columns: dict[ColumnName, Column] = {}
        self._layout: Layout | None = None

    @cached_property
    def parts(self) -> Parts:
        return Parts(self.sessions)

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            self._read([])
        assert self._layout is not None
        return self._layout

    @cached_property
    def census(self) -> "Census":
        from hetero_lab.fields.census import Census  # it needs the protocols, and `cooccur` not

        return Census.take(self.parts)

    def get(
        self,
        names: Iterable[ColumnName],
        presence: Iterable[ColumnName] = (),
        spare: Iterable[FieldPath] = (),
    ) -> dict[ColumnName, Column]:
        """Read all that is missing in one pass.

        presence: of these, only the states are needed.
        spare: these are read too if a pass is made, as later questions may need them.
        """
        longest: dict[ColumnName, int | None] = dict.fromkeys(names)
        longest |= {name: _LONGEST_IF_ONLY_PRESENT for name in presence if name not in longest}
        unread = {
            name: None if _has_lists(name) else limit
            for name, limit in longest.items()
            if not isinstance(name, str) and not self.holds(name, whole=limit is None)
        }
        if unread:
            unread |= {p: _LONGEST_IF_SPARE for p in spare if longest.get(p, 0) is not None}
            self._read([Wanted(*wanted) for wanted in unread.items()])
        for name in longest:
            if isinstance(name, str) and name not in self._columns:
                self._columns[name] = Column(self._fact_cells(name))
        return {name: self._columns[name] for name in longest}

    def report_problems(self) -> None:
        """Warn again of what could not be read."""
        self.parts.report(self._layout or self.census.layout)

    def __getitem__(self, name: ColumnName) -> Column:
        return self.get([name])[name]

    def holds(self, name: FieldPath | Paired, *, whole: bool = True) -> bool:
        """Tell whether the column was read, or derive it from a shorter path that was."""
        if name in self._columns and (self._columns[name].is_whole or not whole):
            return True
        path = name.shared if isinstance(name, Paired) else name
        for depth in range(len(path), 0, -1):
            above = self._columns.get(path[:depth])
            if above and above.is_whole and not above.plural:
                self._columns[name] = above.below(name, depth)
                return True
        return False

    def has(self, name: ColumnName) -> pl.Series:
        """Tell for each record whether the name occurs in it, even as null."""
        return self.get([], presence=[name])[name].cells.is_not_null()

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """Forget what is read within: a search reads hundreds of columns."""
        before = dict(self._columns)
        try:
            yield
        finally:
            self._columns = before

    def require(self, columns: dict[ColumnName, Column]) -> dict[ColumnName, Column]:
        for name, column in columns.items():
            if isinstance(name, tuple) and not column.occurs:
                raise TraceError(self.census.explain_absence(name))
        return columns

    def shares(self, paths: Sequence[FieldPath]) -> dict[FieldPath, float]:
        """Estimate from a small sample which share of the input each path holds."""
        parts = self.parts.all[:: len(self.parts.all) // _SAMPLED_PARTS + 1]
        sample = [part._replace(file=part.file.clipped(_SAMPLED_BYTES)) for part in parts]
        texts = project(tuple(map(Wanted, paths)), sample).columns
        size = sum(part.size for part in sample) or 1
        return {p: (len(t) - t.count(b"\n")) / size for p, t in zip(paths, texts, strict=True)}

    def session_fact(self, name: str) -> pl.Series:
        """Return one value for each session."""
        if name == "@session":
            return pl.Series(name, [session.name for session in self.sessions], pl.String)
        values = [getattr(overview, name[1:]) for overview in self.corpus.overviews()]
        return pl.Series(name, [value and label_of(value) for value in values], pl.String)

    def _fact_cells(self, name: str) -> pl.Series:
        values = self.corpus.scopes() if name == "@scope" else self.session_fact(name)
        distinct = values.drop_nulls().unique()
        texts = pl.Series([dumps(value) for value in distinct], dtype=pl.String)
        encoded = values.replace_strict(distinct, texts, default=None, return_dtype=pl.String)
        return encoded if name == "@scope" else encoded.gather(self.layout.session_index)

    def _read(self, wanted: list[Wanted]) -> None:
        job = partial(project, tuple(wanted))
        bundles: list[Projected] = self.parts.read(partial(map_bundles, job, label="Reading"))
        layout = self.parts.layout([extent for bundle in bundles for extent in bundle.extents])
        self._layout = self._layout or layout
        if layout.records != self._layout.records:
            raise TraceError("The traces have changed since they were loaded: call reload().")
        for index, (target, longest) in enumerate(wanted):
            text = b"".join([bundle.columns[index] for bundle in bundles])
            is_whole = longest is None or ELIDED not in text
            self._columns[target] = Column(_cells_of(text), _has_lists(target), is_whole)


def _cells_of(text: bytes) -> pl.Series:
    if not text:
        return pl.Series(dtype=pl.String)
    line = pl.first()
    return pl.scan_lines(text).select(pl.when(line != "").then(line)).collect().to_series()


def explain_missing(value: Any, title: str, values: pl.Series) -> str:
    """Say that `value` is not among the `values` of a path, and list the nearest and commonest."""
    counts = values.alias("value").drop_nulls().value_counts()
    found = counts.sort("count", "value", descending=[True, False])["value"].to_list()
    common = {cut(label_of(other), 60): other for other in found[:1000]}
    near = get_close_matches(cut(label_of(value), 60), common, 2)
    listed = list(dict.fromkeys([*near, *common]))[:_VALUES_LISTED]
    written = [repr(text) if isinstance(common[text], str) else text for text in listed]
    more = f" and {len(found) - len(listed):,} more" if len(found) > len(listed) else ""
    others = f"Its values are {', '.join(written)}{more}." if found else "It is always null."
    missing = repr(value) if isinstance(value, str) else dumps(value)
    return f"{missing} never occurs at {title}. {others}"


def select(columns: Columns, texts: Sequence[str], *, states: bool = False) -> pl.DataFrame:
    names = {text: name_of(text) for text in texts}
    pairs = _side_by_side(name for name in names.values() if not isinstance(name, str))
    found = columns.get([*names.values(), *pairs.values()])
    columns.require(found)
    series = []
    for text, name in names.items():
        title, column = f".{text}" if text in _OWN_COLUMNS else text, found[name]
        if not isinstance(name, str) and (paired := pairs.get(name)):
            column = _with_gaps(found[paired], paired.paths.index(name))
        series.append(column.typed.alias(title))
        if states:
            series.append(found[name].states.alias(f"{title}:state"))
    return columns.layout.places().hstack(series)


def _side_by_side(paths: Iterable[FieldPath]) -> dict[FieldPath, Paired]:
    """Find the paths that end in the same elements, whose lists must therefore line up."""
    by_element: dict[FieldPath, list[FieldPath]] = {}
    for path in filter(is_plural, paths):
        last = max(depth for depth, step in enumerate(path) if isinstance(step, Wildcard))
        by_element.setdefault(path[: last + 1], []).append(path)
    pairs = filter(None, map(Paired.among, by_element.values()))
    return {path: paired for paired in pairs for path in paired.paths}


def _with_gaps(paired: Column, index: int) -> Column:
    cells = [
        dumps([row[index][0] if row[index] else None for row in loads(cell)])
        for cell in paired._distinct
    ]
    return Column(paired._recoded(cells, pl.String), plural=True)
