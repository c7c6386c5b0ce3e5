"""This module keeps the columns that were read, so that a second question needs no reading."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab._util.limits import room_for_nesting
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
from hetero_lab.fields.projection import ELIDED, Wanted, cell_of, project
from hetero_lab.pipeline.corpus import Corpus

if TYPE_CHECKING:
    from hetero_lab.fields.census import Census

ColumnName = FieldPath | Paired | str  # a text is one of FACTS

STATES = pl.Enum(["absent", "null", "empty", "filled"])

_EMPTY = r'""|\[\s*\]|\{\s*\}'
_OWN_COLUMNS = ("session", "line")
_LONGEST_IF_ONLY_PRESENT = 25  # bytes: enough for a status, and too few for an id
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
    """Records share their cells, so that each distinct value is worked on only once."""

    cells: pl.Series  # JSON text, which is empty where the path is absent
    indexes: pl.Series  # of each record's cell
    plural: bool = False

    @classmethod
    def of(cls, cells: pl.Series, plural: bool = False) -> "Column":
        distinct = cells.unique()
        return cls(distinct, cells.cast(pl.Enum(distinct)).to_physical(), plural)

    @property
    def occurs(self) -> bool:
        return (self.cells != "").any()

    @cached_property
    def is_whole(self) -> bool:
        """If long values were left out, only the states can be used."""
        return ELIDED.decode() not in self.cells

    @cached_property
    def states(self) -> pl.Series:
        null, empty = "null", _EMPTY
        if self.plural:
            null, empty = r"\[null(?:,null)*\]", rf"\[(?:(?:null|{_EMPTY}),?)+\]"
        state = pl.lit("filled", STATES)
        for name, pattern in (("empty", empty), ("null", null), ("absent", "")):
            is_it = pl.first().str.contains(f"^(?:{pattern})$")
            state = pl.when(is_it).then(pl.lit(name, STATES)).otherwise(state)
        return self.cells.to_frame().select(state).to_series().gather(self.indexes)

    @cached_property
    def labels(self) -> pl.Series:
        """This has each cell as text. For a plural path, it has a list of the distinct texts."""
        if not self.plural:
            return pl.Series([label(c) if c else None for c in self.cells], dtype=pl.String)
        lists = [found and list(dict.fromkeys(map(label_of, found))) for found in self._values()]
        return pl.Series(lists, dtype=pl.List(pl.String))

    @cached_property
    def typed(self) -> pl.Series:
        return self.typed_at(None)

    def typed_at(self, records: pl.Series | None) -> pl.Series:
        """Return typed values, with null for absent. All records decide the type."""
        values = self._values()
        dtype = _dtype_of([v for group in values for v in group or ()] if self.plural else values)

        def convert(value: Any) -> Any:
            if value is None or dtype in (pl.Boolean, pl.Int64):
                return value
            return float(value) if dtype is pl.Float64 else label_of(value)

        typed = [v and list(map(convert, v)) if self.plural else convert(v) for v in values]
        indexes = self.indexes if records is None else self.indexes.gather(records)
        return pl.Series(typed, dtype=pl.List(dtype) if self.plural else dtype).gather(indexes)

    def derived(self, change: Callable[[Any], str], plural: bool) -> "Column":
        """Return a column with the cells that `change` makes of this one's values."""
        with room_for_nesting():
            cells = [cell and change(loads(cell)) for cell in self.cells]
        return Column(pl.Series(cells, dtype=pl.String), self.indexes, plural)

    def _values(self) -> list[Any]:
        return [loads(cell) if cell else None for cell in self.cells]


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
                self._columns[name] = self._fact(name)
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
                below = partial(cell_of, target=name, depth=depth)
                self._columns[name] = above.derived(below, _has_lists(name))
                return True
        return False

    def has(self, name: ColumnName) -> pl.Series:
        """Tell for each record whether the name occurs in it, even as null."""
        return self.get([], presence=[name])[name].states != "absent"

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """Forget the columns that are read inside this block, as a search reads hundreds."""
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
        texts = project(tuple(map(Wanted, paths)), sample)[1]
        size = sum(part.size for part in sample) or 1
        return {p: (len(t) - t.count(b"\n")) / size for p, t in zip(paths, texts, strict=True)}

    def session_fact(self, name: str) -> pl.Series:
        """Return one value for each session."""
        if name == "@session":
            return pl.Series(name, [session.name for session in self.sessions], pl.String)
        values = [getattr(overview, name[1:]) for overview in self.corpus.overviews()]
        return pl.Series(name, [value and label_of(value) for value in values], pl.String)

    def _fact(self, name: str) -> Column:
        if name == "@scope":
            scopes = Column.of(self.corpus.scopes().fill_null(""))
            values, indexes = scopes.cells, scopes.indexes
        else:
            values, indexes = self.session_fact(name), self.layout.session_index
        return Column(pl.Series([dumps(v) if v else "" for v in values], dtype=pl.String), indexes)

    def _read(self, wanted: list[Wanted]) -> None:
        layout, bundles = self.parts.read(partial(project, tuple(wanted)), "Reading")
        self._layout = self._layout or layout
        if layout.records != self._layout.records:
            raise TraceError("The traces have changed since they were loaded: call reload().")
        for index, (target, _) in enumerate(wanted):
            text = b"".join([bundle[index] for bundle in bundles])
            cells = pl.read_lines(text).to_series() if text else pl.Series(dtype=pl.String)
            self._columns[target] = Column.of(cells, _has_lists(target))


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
            column = found[paired].derived(partial(_with_gaps, paired.paths.index(name)), True)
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


def _with_gaps(index: int, rows: list[Any]) -> str:
    return dumps([row[index][0] if row[index] else None for row in rows])
