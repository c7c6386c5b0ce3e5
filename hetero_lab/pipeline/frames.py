"""The public frames. Their dtypes do not depend on the data."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from hetero_lab._util.values import dumps, well_formed

if TYPE_CHECKING:
    from hetero_lab.pipeline.tables import Summary

Schema = dict[str, Any]
_TEXT, _COUNT = pl.String, pl.Int64


def _schema(columns: str, **others: Any) -> Schema:
    """A `#` marks a whole number; any other column is text unless it is named in `others`."""
    return {
        name.removeprefix("#"): others.get(name, _COUNT if name.startswith("#") else _TEXT)
        for name in ["session", *columns.split()]
    }


SCHEMAS = {
    "sessions": _schema(
        "path agent cli_version model started #lines #exit_code signal ending broken_layer verdict "
        "adapter_origin persistence_origin #steps #tool_calls #runs transport cli_session resumed "
        "#input_tokens #output_tokens #own_input_tokens #own_output_tokens",
        started=pl.Datetime("us", "UTC"),
        resumed=pl.Boolean,
    ),
    "raw": _schema("#record #line type subtype scope message_id text"),
    "scopes": _schema("scope"),
    "steps": _schema(
        "scope #step message_id #first_line #last_line state #output_tokens "
        "#echoed_output_tokens why #run"
    ),
    "tool_calls": _schema(
        "call_id name scope #step #call_line #result_line outcome #announced_seq #result_seq "
        "row_id #run"
    ),
    "adapted": _schema(
        "#seq #line type #step_index chunk_type call_id scope data forwarded", forwarded=pl.Boolean
    ),
    "messages": _schema("id role parent_id thread_id tool_call_id content data"),
    "findings": _schema("layer severity code #line message hint call_id"),
}


def frame_of(schema: Schema, columns: Sequence[Sequence[Any]]) -> pl.DataFrame:
    if not columns:
        return pl.DataFrame(schema=schema)
    pairs = zip(schema.items(), columns, strict=True)
    return pl.DataFrame([_series(name, values, dtype) for (name, dtype), values in pairs])


def frame_of_rows(schema: Schema, rows: Sequence[Sequence[Any]]) -> pl.DataFrame:
    return frame_of(schema, list(zip(*rows, strict=True)))


def _series(name: str, values: Sequence[Any], dtype: Any) -> pl.Series:
    if dtype == pl.List(_TEXT):  # polars would make a Series of each list
        return pl.Series(name, map(dumps, values), _TEXT).str.json_decode(dtype)
    try:
        return pl.Series(name, values, dtype)
    except UnicodeEncodeError:
        return pl.Series(name, [value and well_formed(value) for value in values], dtype)


def findings_frame(summaries: Sequence["Summary"]) -> pl.DataFrame:
    rows = [(s.overview.session, *finding[:7]) for s in summaries for finding in s.findings]
    return frame_of_rows(SCHEMAS["findings"], rows)


def sessions_frame(summaries: Sequence["Summary"]) -> pl.DataFrame:
    rows = []
    for overview, verdict, _ in summaries:
        values = overview._asdict() | {
            "broken_layer": verdict.broken_layer,
            "verdict": verdict.status,
            "adapter_origin": verdict.layers[1].origin,
            "persistence_origin": verdict.layers[2].origin,
        }
        rows.append([values[name] for name in SCHEMAS["sessions"]])
    return frame_of_rows(SCHEMAS["sessions"], rows)
