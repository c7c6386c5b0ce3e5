"""For the fields that classifiers lean on: the benign and failing runs in which each occurs."""

from collections.abc import Sequence

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab.fields.columns import Columns
from hetero_lab.fields.cooccur import count_by
from hetero_lab.fields.enums import states_of
from hetero_lab.fields.paths import Path, parse, show
from hetero_lab.pipeline.frames import Schema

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
_SCHEMA: Schema = {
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
    tables = [pl.DataFrame(schema=_SCHEMA)]
    for path in paths:
        if path in valued:
            counted = count_by({"value": found[path]}, sessions)
        else:
            names = {"filled": _ANY_VALUE, "empty": "(empty)", "null": "null"}
            state = pl.col("#state").cast(pl.String).replace_strict(names, default=None)
            counted = count_by({}, sessions, found[path].states).with_columns(value=state)
        counted = counted.drop_nulls("value")
        counted = counted.with_columns(ending=endings.gather(counted["#session"]))
        tables.append(_by_value(counted).with_columns(path=pl.lit(show(path))).select(*_SCHEMA))
    return pl.concat(tables)


def _places(columns: Columns, field: str) -> list[Path]:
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
