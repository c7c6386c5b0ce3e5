"""Rules: polars expressions or SQL text, whose column names are paths."""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from hetero_lab.errors import TraceError

Rule = pl.Expr | str

# A literal or a quoted name, which stay; or a bare path, which SQL would take for a table's column.
_TOKEN = re.compile(
    r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`"""
    r"|(?<![\w.])(?P<path>@\w+|\.?[A-Za-z_$][\w$]*(?:\.[\w$]+|\.\*|\[\])+|\.[A-Za-z_]\w*)"
)


def expression(rule: Rule) -> pl.Expr:
    if isinstance(rule, pl.Expr):
        return rule
    sql = _TOKEN.sub(lambda token: sql_name(token["path"]) if token["path"] else token[0], rule)
    try:
        if re.search(r"(?i)\bselect\b", _TOKEN.sub("", sql)):
            raise TraceError(f"{rule!r} is a query. A rule is one condition.")
        return pl.sql_expr(sql)
    except pl.exceptions.PolarsError as error:
        raise TraceError(
            f"{rule!r} is not a rule: {_first_line(error)}. "
            "An example: rate_limit_info.status = 'rejected' AND @agent = 'claude-code'"
        ) from None


def paths_in(*rules: pl.Expr) -> list[str]:
    return list(dict.fromkeys(name for rule in rules for name in rule.meta.root_names()))


def evaluate(frame: pl.DataFrame, rules: Mapping[str, pl.Expr]) -> dict[str, pl.Series]:
    """Null counts as false."""
    outcomes = {}
    for role, rule in rules.items():
        types = ", ".join(f"{name} is {frame.schema[name]}" for name in paths_in(rule))
        try:
            outcome = frame.with_columns(rule.alias("#outcome"))["#outcome"]
        except pl.exceptions.PolarsError as error:
            message = f"`{role}` cannot be evaluated: {_first_line(error)} ({types})."
            raise TraceError(message) from None
        if outcome.dtype not in (pl.Boolean, pl.Null):
            raise TraceError(
                f"`{role}` gives {outcome.dtype}, not true or false ({types}). "
                "Compare it with a value, or test it with IS NOT NULL."
            )
        outcomes[role] = outcome.cast(pl.Boolean).fill_null(False).alias(role)
    return outcomes


def sql_name(path: str) -> str:
    return '"' + path.replace('"', '""') + '"'


def sql_value(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(value).upper() if isinstance(value, bool) else repr(value)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
