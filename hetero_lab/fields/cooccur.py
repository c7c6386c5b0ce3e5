"""How a field's presence goes with the values of others."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import dumps
from hetero_lab.fields import cells
from hetero_lab.fields.columns import Column, Columns, Name, name_of, title_of
from hetero_lab.fields.paths import Path, Wildcard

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
        value, labels = values[title], cells.labels(column.cells, plural=column.plural)
        if value is None:
            chosen &= labels.is_null()
        else:
            text = value if isinstance(value, str) else dumps(value)
            chosen &= labels.list.contains(text) if column.plural else labels == text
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
        counted = counted.with_columns(cells.labels(counted[title], plural=column.plural))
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


def _meanings(text: str, subject: Name) -> list[Name]:
    """A bare name is the field's child, else its sibling, else at the top level."""
    name = name_of(text)
    if isinstance(name, str) or isinstance(subject, str) or text.startswith("."):
        return [name]
    if any(isinstance(step, str) for step in name[1:]):
        return [name]
    parent: Path = subject
    while parent and parent[-1] is Wildcard.ELEMENT:
        parent = parent[:-1]
    return list(dict.fromkeys([(*subject, *name), (*parent[:-1], *name), name]))


def _worth_reading(columns: Columns, subject: Name, choices: list[list[Name]]) -> list[Name]:
    """A child is cheap to read with a rare field; if it seems not to exist, read the rest too."""
    names: list[Name] = []
    for meanings in choices:
        if len(meanings) > 1 and not isinstance(subject, str) and not isinstance(meanings[0], str):
            has_field, has_child = columns.occurs_early([subject, meanings[0]])
            names += meanings if has_field and not has_child else meanings[:1]
        else:
            names += meanings
    return names
