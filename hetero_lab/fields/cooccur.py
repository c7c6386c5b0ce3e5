"""This module counts how a field goes with the values of other fields, and with endings."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import loads
from hetero_lab.fields.columns import STATES, Columns, explain_missing, name_of, title_of, warn
from hetero_lab.fields.paths import (
    FieldPath,
    Paired,
    is_bare,
    label_of,
    outside_arrays,
    parse,
    show,
)

if TYPE_CHECKING:
    import pandas as pd

By = str | Sequence[str] | None
Field = FieldPath | str  # a text is an `@` fact

_STATES_COUNTED = {
    "events": ["absent", "null", "empty", "filled"],
    "present": ["empty", "filled"],
    "null": ["null"],
    "absent": ["absent"],
    "empty": ["empty"],
}
COUNTS = (*_STATES_COUNTED, "sessions")
ABSENT_LABEL = "(absent)"

_SMALL_SHARE = 0.02  # of the input: a top-level key that holds less is cheap to keep whole
_USUAL_FIELDS = (
    *("status", "overageStatus", "usage", "rateLimitType", "stop_reason", "parent_tool_use_id"),
    *("subtype", "is_error", "stopReason", "reason", "isError", "error", "errorMessage"),
)
_PRESENCE = {"filled": "(present)", "empty": "(empty)", "null": "null"}
_TRAPS: dict[str, Any] = {
    "path": pl.String,
    "value": pl.String,
    "benign": pl.Int64,
    "failing": pl.Int64,
    "trap": pl.Boolean,
    "endings": pl.List(pl.String),
    "events": pl.Int64,
    "agent": pl.String,
}


def cooccur(columns: Columns, field: str, by: By) -> pl.DataFrame:
    subject, groups = _resolve(columns, field, by)
    counted = _count(columns, groups, subject, columns.layout.session_index)
    aggregates = [
        pl.col("#count").filter(pl.col("#state").is_in(states)).sum().cast(pl.Int64).alias(name)
        for name, states in _STATES_COUNTED.items()
    ]
    aggregates.append(pl.col("#owner").n_unique().cast(pl.Int64).alias("sessions"))
    for title, name in groups.items():
        if not (column := columns[name]).plural:
            is_text = column.cells.str.starts_with('"')
            texts, others = column.labels.filter(is_text), column.labels.filter(~is_text)
            for both in texts.filter(texts.is_in(others.implode())).unique().head(1):
                warn(f'{title} has both {both} and the text "{both}". They are counted as one.')
    if not groups:
        return counted.select(aggregates)
    table = counted.group_by(*groups).agg(aggregates)
    order = [-pl.col("present"), -pl.col("events"), *groups]
    return table.sort(order, nulls_last=True)


def lines_behind(
    columns: Columns, field: str, by: By, values: Mapping[str, Any], count: str
) -> pl.DataFrame:
    """Return `session` and `line` of the records in one cell of the table."""
    if count not in COUNTS:
        raise TraceError(f"`count` is one of {', '.join(COUNTS)}, not {count!r}.")
    subject, groups = _resolve(columns, field, by)
    if groups.keys() != values.keys() - set(COUNTS):
        raise TraceError(f"Give a value for each of: {', '.join(groups)}, and for no other path.")
    records = pl.int_range(columns.layout.records, dtype=pl.UInt32, eager=True)
    rows = _count(columns, groups, subject, records)
    chosen = rows["#state"].is_in(_STATES_COUNTED.get(count, _STATES_COUNTED["events"]))
    for title in groups:
        value = values[title]
        has_it = rows[title].is_null() if value is None else rows[title] == label_of(value)
        if value is not None and not has_it.any():
            warn(explain_missing(value, title, rows[title]))
        chosen &= has_it
    return columns.layout.places(rows["#owner"].filter(chosen).sort())


def crosstab(columns: Columns, a: str, b: str) -> "pd.DataFrame":
    """The margins count records, so they are less than the sums where a path is plural."""
    sides = {"a": name_of(a), "b": name_of(b)}
    columns.require(columns.get(sides.values()))

    def counts(*keys: str, beside: str = "") -> "pd.Series[int]":
        import pandas as pd

        counted = _count(columns, {key: sides[key] for key in keys}, sides.get(beside))
        totals = counted.fill_null(ABSENT_LABEL).group_by(keys).agg(pl.col("#count").sum())
        frame = pd.DataFrame(totals.to_dict(as_series=False)).set_index(list(keys))
        return frame["#count"].sort_index()

    table = counts("a", "b").unstack(fill_value=0)
    margin = "All" if "All" not in (*table.index, *table.columns) else "(all)"
    table[margin] = counts("a", beside="b")
    table.loc[margin] = [*counts("b", beside="a")[table.columns[:-1]], columns.layout.records]
    return table.rename_axis(index=title_of(sides["a"]), columns=title_of(sides["b"]))


def _count(
    columns: Columns,
    groups: Mapping[str, Field],
    subject: Field | None,
    owners: pl.Series | None = None,
) -> pl.DataFrame:
    """Return the `#count` of records by the labels of `groups`, `#state` and `#owner`."""
    paired = Paired.among(name for name in (subject, *groups.values()) if isinstance(name, tuple))
    together = paired.paths if paired else ()
    alone = {title: columns[name] for title, name in groups.items() if name not in together}
    keys = [column.indexes.alias(title) for title, column in alone.items()]
    if subject and subject not in together:
        keys.append(columns.get([], presence=[subject])[subject].states.alias("#state"))
    if paired:
        keys.append(columns[paired].indexes.alias("#elements"))
    if owners is not None:
        keys.append(owners.alias("#owner"))
    counted = pl.DataFrame(keys).group_by(pl.all()).len("#count")
    for title, column in alone.items():
        counted = counted.with_columns(column.labels.gather(counted[title]).alias(title))
        counted = counted.explode(title, keep_nulls=True) if column.plural else counted
    if paired:
        meanings = _by_element(columns[paired].cells, paired, groups, subject)
        counted = counted.join(meanings, on="#elements").drop("#elements")
    return counted


def _by_element(
    cells: pl.Series, paired: Paired, groups: Mapping[str, Field], subject: Field | None
) -> pl.DataFrame:
    """Return the combinations of labels in each cell, with the subject's fullest state there."""
    places: dict[Field | None, int] = {path: index for index, path in enumerate(paired.paths)}
    titles = {title: places[name] for title, name in groups.items() if name in places}
    states, rows = _STATES_COUNTED["events"], []
    for index, cell in enumerate(cells):
        fullest: dict[tuple[str | None, ...], int] = {}
        for element in loads(cell) if cell else [[[]] * len(places)]:
            labels = tuple(label_of(*element[i]) if element[i] else None for i in titles.values())
            found = element[places.get(subject, 0)]
            state = 0 if not found else 1 if found[0] is None else 3 - (found[0] in ("", [], {}))
            fullest[labels] = max(state, fullest.get(labels, 0))
        rows += [(index, *labels, states[state]) for labels, state in fullest.items()]
    schema: dict[str, Any] = {"#elements": pl.UInt32, **dict.fromkeys(titles, pl.String)}
    frame = pl.DataFrame(rows, schema | {"#state": STATES}, orient="row")
    return frame if subject in places else frame.drop("#state")


def _resolve(columns: Columns, field: str, by: By) -> tuple[Field, dict[str, Field]]:
    subject = name_of(field)
    texts = [".type"] if by is None else [by] if isinstance(by, str) else list(by)
    choices = [_meanings(text, subject) for text in texts]
    if isinstance(subject, tuple) and not columns.holds(subject, whole=False):
        _read_ahead(columns, subject, choices)
    columns.require(columns.get([], presence=[subject]))
    groups: dict[str, Field] = {}
    for meanings in choices:
        for index, name in enumerate(meanings):
            if isinstance(name, tuple) and not columns.holds(name):
                columns.get(meanings[index:])
            if columns[name].occurs:
                break
        if by is not None:
            columns.require({name: columns[name]})
        title = title_of(name)
        groups[f".{title}" if title in COUNTS else title] = name
    return subject, groups


def _meanings(text: str, subject: Field) -> list[Field]:
    """List the places of a `by` name: inside the field, beside it, and at the top level."""
    name = name_of(text)
    if isinstance(name, str) or isinstance(subject, str) or text[0] == "." or not is_bare(name):
        return [name]
    return list(dict.fromkeys([(*subject, *name), (*outside_arrays(subject)[:-1], *name), name]))


def _read_ahead(columns: Columns, subject: FieldPath, choices: list[list[Field]]) -> None:
    """Read in one pass what this question will need, and what is cheap to keep for the next."""
    children = [meanings[0] for meanings in choices if len(meanings) > 1]
    shares = columns.shares([subject[:1], *(path for path in children if isinstance(path, tuple))])
    seen: set[Field] = {path for path, share in shares.items() if share}
    names = [name for m in choices for name in (m[:1] if m[0] in seen else m)]
    is_small = shares[subject[:1]] < _SMALL_SHARE and isinstance(subject[0], str)
    columns.get(names, presence=[subject], spare=[subject[:1]] * is_small)


def traps(columns: Columns, fields: Sequence[str]) -> pl.DataFrame:
    """Count each agent's benign and failing sessions for each value of these fields."""
    from hetero_lab.fields.census import states_of

    census = columns.census
    for field in fields:
        if not _places(columns, field):
            raise TraceError(census.explain_absence(parse(field)))
    paths = list(dict.fromkeys(p for f in fields or _USUAL_FIELDS for p in _places(columns, f)))
    if not paths:
        warn(f"These traces have none of {', '.join(_USUAL_FIELDS)}. Name a field of theirs.")
    valued = [path for path in paths if states_of(path, census.paths[path])]
    columns.get(valued, presence=paths)
    sessions, tables = _outcomes(columns), [pl.DataFrame(schema=_TRAPS)]
    if not (sessions["benign"].any() or sessions["failing"].any()):
        warn("No session has a known ending, so none counts as benign or as failing.")
    for path in paths:
        groups = {"value": path} if path in valued else {}
        counted = _count(columns, groups, None if groups else path, columns.layout.session_index)
        if groups:  # one agent may have an object where another has a word
            value = pl.col("value").str.replace(r"^\{.*\}$", _PRESENCE["filled"])
        else:
            value = pl.col("#state").cast(pl.String).replace_strict(_PRESENCE, default=None)
        counted = counted.with_columns(value=value).drop_nulls("value").join(sessions, on="#owner")
        tables.append(_by_value(counted).with_columns(path=pl.lit(show(path))).select(*_TRAPS))
    return pl.concat(tables).sort("agent", nulls_last=True, maintain_order=True)


def _places(columns: Columns, field: str) -> list[FieldPath]:
    """A bare key stands for every place where it occurs."""
    wanted = parse(field)
    start = -1 if len(wanted) == 1 and not field.startswith(".") else 0
    return [path for path in columns.census.paths if path[start:] == wanted]


def _outcomes(columns: Columns) -> pl.DataFrame:
    facts = {name: columns.session_fact(f"@{name}") for name in ("agent", "ending")}
    benign = pl.col("ending") == "completed"
    failing = ~benign & (pl.col("ending") != "running")
    has_both = (benign.any() & failing.any()).over("agent")
    sessions = pl.DataFrame(facts).with_row_index("#owner")
    return sessions.with_columns(benign=benign, failing=failing, has_both=has_both)


def _by_value(counted: pl.DataFrame) -> pl.DataFrame:
    sides = [
        pl.col("#owner").filter(pl.col(side)).n_unique().cast(pl.Int64).alias(side)
        for side in ("benign", "failing")
    ]
    is_trap = (pl.col("benign") > 0) & (pl.col("failing") > 0)
    return (
        counted.group_by("value", "agent", "has_both")
        .agg(
            *sides,
            endings=pl.col("ending").drop_nulls().unique().sort(),
            events=pl.col("#count").sum().cast(pl.Int64),
        )
        .with_columns(trap=pl.when("has_both").then(is_trap))
        .sort("value")
    )
