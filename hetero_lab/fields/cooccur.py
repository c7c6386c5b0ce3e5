"""How a field's presence goes with the values of others."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import dumps
from hetero_lab.fields.census import states_of
from hetero_lab.fields.columns import Column, ColumnName, Columns, labels, name_of, title_of
from hetero_lab.fields.paths import FieldPath, Wildcard, parse, show
from hetero_lab.pipeline.frames import Schema

if TYPE_CHECKING:
    import pandas as pd

By = str | Sequence[str] | None

_STATES_COUNTED = {
    "events": ["absent", "null", "empty", "filled"],
    "present": ["empty", "filled"],
    "null": ["null"],
    "absent": ["absent"],
    "empty": ["empty"],
}
COUNTS = (*_STATES_COUNTED, "sessions")
ABSENT_LABEL = "(absent)"


def cooccur(columns: Columns, field: str, by: By) -> pl.DataFrame:
    subject, groups = _resolve(columns, field, by)
    counted = count_by(groups, columns.layout.session_index, subject.states)
    aggregates = [
        pl.col("#count").filter(pl.col("#state").is_in(states)).sum().cast(pl.Int64).alias(name)
        for name, states in _STATES_COUNTED.items()
    ]
    aggregates.append(pl.col("#session").n_unique().cast(pl.Int64).alias("sessions"))
    if not groups:
        return counted.select(aggregates)
    table = counted.group_by(*groups).agg(aggregates)
    order = [-pl.col("present"), -pl.col("events"), *groups]
    return table.sort(order, nulls_last=True)


def lines_behind(
    columns: Columns, field: str, by: By, values: Mapping[str, str | None], count: str
) -> pl.DataFrame:
    """`session` and `line` of the records in one cell of the table."""
    if count not in COUNTS:
        raise TraceError(f"`count` is one of {', '.join(COUNTS)}, not {count!r}.")
    subject, groups = _resolve(columns, field, by)
    chosen = subject.states.is_in(_STATES_COUNTED.get(count, _STATES_COUNTED["events"]))
    for title, column in groups.items():
        if title not in values:
            raise TraceError(f"Give a value for each of: {', '.join(groups)}.")
        value, found = values[title], labels(column.cells, plural=column.plural)
        if value is None:
            chosen &= found.is_null()
        else:
            text = value if isinstance(value, str) else dumps(value)
            chosen &= found.list.contains(text) if column.plural else found == text
    return columns.layout.places(chosen.arg_true())


def crosstab(columns: Columns, a: str, b: str) -> "pd.DataFrame":
    """The margins count records, so they are less than the sums where a path is plural."""
    names = [name_of(a), name_of(b)]
    found = columns.require(columns.get(names))
    sides = {"a": found[names[0]], "b": found[names[1]]}

    def counts(*keys: str) -> "pd.Series[int]":
        import pandas as pd

        counted = count_by({key: sides[key] for key in keys}).fill_null(ABSENT_LABEL)
        totals = counted.group_by(keys).agg(pl.col("#count").sum())
        frame = pd.DataFrame(totals.to_dict(as_series=False)).set_index(list(keys))
        return frame["#count"].sort_index()

    table = counts("a", "b").unstack(fill_value=0)
    margin = "All" if "All" not in (*table.index, *table.columns) else "(all)"
    table[margin] = counts("a")
    table.loc[margin] = [*counts("b")[table.columns[:-1]], columns.layout.records]
    return table.rename_axis(index=title_of(names[0]), columns=title_of(names[1]))


def count_by(
    groups: Mapping[str, Column], sessions: pl.Series | None = None, states: pl.Series | None = None
) -> pl.DataFrame:
    """`#count` of records by the labels of `groups`, and by `#session` and `#state` if given."""
    keys = [column.cells.alias(title) for title, column in groups.items()]
    keys += [s.alias(n) for n, s in (("#session", sessions), ("#state", states)) if s is not None]
    counted = pl.DataFrame(keys).group_by(pl.all()).len("#count")
    for title, column in groups.items():
        counted = counted.with_columns(labels(counted[title], plural=column.plural))
        counted = counted.explode(title, keep_nulls=True) if column.plural else counted
    return counted


def _resolve(columns: Columns, field: str, by: By) -> tuple[Column, dict[str, Column]]:
    subject = name_of(field)
    texts = [".type"] if by is None else [by] if isinstance(by, str) else list(by)
    choices = [_meanings(text, subject) for text in texts]
    found = columns.get(_worth_reading(columns, subject, choices), presence=[subject])
    columns.require({subject: found[subject]})
    groups: dict[str, Column] = {}
    for meanings in choices:
        if meanings[0] not in found or not found[meanings[0]].occurs:
            found |= columns.get(meanings)
        name = next((name for name in meanings if found[name].occurs), meanings[-1])
        if by is not None:
            columns.require({name: found[name]})
        title = title_of(name)
        groups[f".{title}" if title in COUNTS else title] = found[name]
    return found[subject], groups


def _meanings(text: str, subject: ColumnName) -> list[ColumnName]:
    """A bare name is the field's child, else its sibling, else at the top level."""
    name = name_of(text)
    if isinstance(name, str) or isinstance(subject, str) or text.startswith("."):
        return [name]
    if any(isinstance(step, str) for step in name[1:]):
        return [name]
    parent: FieldPath = subject
    while parent and parent[-1] is Wildcard.ELEMENT:
        parent = parent[:-1]
    return list(dict.fromkeys([(*subject, *name), (*parent[:-1], *name), name]))


def _worth_reading(
    columns: Columns, subject: ColumnName, choices: list[list[ColumnName]]
) -> list[ColumnName]:
    """A child is cheap to read with a rare field; if it seems not to exist, read the rest too."""
    names: list[ColumnName] = []
    for meanings in choices:
        if len(meanings) > 1 and not isinstance(subject, str) and not isinstance(meanings[0], str):
            has_field, has_child = columns.occurs_early([subject, meanings[0]])
            names += meanings if has_field and not has_child else meanings[:1]
        else:
            names += meanings
    return names


USUAL_FIELDS = (
    "status",
    "overageStatus",
    "usage",
    "rateLimitType",
    "stop_reason",
    "parent_tool_use_id",
    "subtype",
    "is_error",
)
_ANY_VALUE = "(present)"
_TRAPS: Schema = {
    "path": pl.String,
    "value": pl.String,
    "benign": pl.Int64,
    "failing": pl.Int64,
    "trap": pl.Boolean,
    "endings": pl.List(pl.String),
    "events": pl.Int64,
}


def traps(columns: Columns, fields: Sequence[str]) -> pl.DataFrame:
    census = columns.census
    paths = list(dict.fromkeys(p for f in fields or USUAL_FIELDS for p in _places(columns, f)))
    for field in fields:
        if not _places(columns, field):
            raise TraceError(census.explain_absence(parse(field)))
    valued = [path for path in paths if states_of(path, census.paths[path])]
    found = columns.get(valued, presence=paths)
    endings, sessions = columns.session_fact("@ending"), columns.layout.session_index
    tables = [pl.DataFrame(schema=_TRAPS)]
    for path in paths:
        if path in valued:
            counted = count_by({"value": found[path]}, sessions)
        else:
            names = {"filled": _ANY_VALUE, "empty": "(empty)", "null": "null"}
            state = pl.col("#state").cast(pl.String).replace_strict(names, default=None)
            counted = count_by({}, sessions, found[path].states).with_columns(value=state)
        counted = counted.drop_nulls("value")
        counted = counted.with_columns(ending=endings.gather(counted["#session"]))
        tables.append(_by_value(counted).with_columns(path=pl.lit(show(path))).select(*_TRAPS))
    return pl.concat(tables)


def _places(columns: Columns, field: str) -> list[FieldPath]:
    """A bare key stands for every place where it occurs."""
    wanted = parse(field)
    is_bare = len(wanted) == 1 and not field.startswith(".")
    return [path for path in columns.census.paths if (path[-1:] if is_bare else path) == wanted]


def _by_value(counted: pl.DataFrame) -> pl.DataFrame:
    ending, session = pl.col("ending"), pl.col("#session")
    failed = ~ending.is_in(["completed", "running"])
    return (
        counted.group_by("value")
        .agg(
            benign=session.filter(ending == "completed").n_unique().cast(pl.Int64),
            failing=session.filter(failed).n_unique().cast(pl.Int64),
            endings=ending.drop_nulls().unique().sort(),
            events=pl.col("#count").sum().cast(pl.Int64),
        )
        .with_columns(trap=(pl.col("benign") > 0) & (pl.col("failing") > 0))
        .sort("value")
    )
