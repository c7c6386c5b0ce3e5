"""Rules: polars expressions or SQL text, whose column names are paths."""

import re
from collections.abc import Sequence
from typing import Any, Literal, get_args

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab.fields.columns import ColumnName, Columns, name_of
from hetero_lab.wire.facts import Ending

At = Literal["event", "ending"]


class Cases:
    """The rows that a rule is tested on."""

    def __init__(self, columns: Columns, at: At) -> None:
        if at not in ("event", "ending"):
            raise TraceError(f"`at` is 'event' or 'ending', not {at!r}.")
        self._columns = columns
        self.at = at
        self._last_records: dict[ColumnName, pl.Series] = {}

    def frame(self, texts: Sequence[str]) -> pl.DataFrame:
        """One column for each path, under the name as it was written."""
        columns, names = self._columns, {text: name_of(text) for text in texts}
        per_record = [name for name in names.values() if self.at == "event" or _source(name)]
        sources = [_source(name) for name in per_record] if self.at == "ending" else []
        found = columns.require(columns.get(per_record, presence=filter(None, sources)))
        if self.at == "event":
            series = [found[name].typed.alias(text) for text, name in names.items()]
            return pl.DataFrame(series, height=columns.layout.records)
        series = []
        for text, name in names.items():
            if isinstance(name, str) and name != "@scope":
                series.append(columns.session_fact(name))
            else:
                series.append(found[name].typed_at(self._last_record(name)).alias(text))
        return pl.DataFrame(series, height=len(columns.sessions))

    def session_index(self) -> pl.Series:
        if self.at == "event":
            return self._columns.layout.session_index
        return pl.int_range(len(self._columns.sessions), dtype=pl.UInt32, eager=True)

    def readable(self) -> pl.Series:
        """A session that was left out is no case."""
        return self.session_index().is_in(self._columns.layout.sessions_read)

    def places(self, rows: pl.Series, texts: Sequence[str]) -> pl.DataFrame:
        """At the ending, a session's line is the last that set one of these paths."""
        columns = self._columns
        if self.at == "event":
            return columns.layout.places(rows)
        names = [name for name in map(name_of, texts) if _source(name)]
        setting = [columns.layout.lines.gather(self._last_record(name)) for name in names]
        endings = [overview.ending_line for overview in columns.corpus.overviews()]
        latest = pl.max_horizontal(*setting, pl.lit(None, pl.Int64))
        line = pl.select(line=pl.coalesce(latest, pl.Series(endings, dtype=pl.Int64))).to_series()
        return pl.DataFrame([columns.layout.names, line])[rows]

    def _last_record(self, name: ColumnName) -> pl.Series:
        """For each session, the index of the last record with the path's top-level key."""
        source = _source(name)
        assert source is not None
        if source not in self._last_records:
            self._last_records[source] = self._columns.layout.last(self._columns.has(source))
        return self._last_records[source]


def _source(name: ColumnName) -> ColumnName | None:
    """What a record must carry to set this value. None for a fact of the whole session."""
    if isinstance(name, str):
        return name if name == "@scope" else None
    return name[:1]


Rule = pl.Expr | str

_STEP = r'\.[\w$]+|\.\*|\[\]|\["(?:[^"\\]|\\.)*"\]'
# A literal or a quoted name, which stay; or a bare path, which SQL would take for a table's column.
_TOKEN = re.compile(
    r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`"""
    rf"|(?<![\w.])(?P<path>@\w+|\.?[A-Za-z_$][\w$]*(?:{_STEP})+|\.[A-Za-z_]\w*)"
)
_DOUBLE_QUOTED_OPERAND = re.compile(r'(?:=|<>)\s*"([^"]*)"')
_ENDING_OPERAND = re.compile(r"""(?i)@ending"?\s*(?:=|<>|!=|(?:not\s+)?in)\s*('[^']*'|\([^)]*\))""")


def expression(rule: Rule) -> pl.Expr:
    if isinstance(rule, pl.Expr):
        return rule
    if not isinstance(rule, str):
        raise TraceError(f"A rule is a polars expression or SQL text, not a {type(rule).__name__}.")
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


def evaluate(cases: Cases, **given: Rule | None) -> list[pl.Series]:
    """Each rule's outcome for each case. Null counts as false, and no rule as true."""
    for rule in given.values():
        _check_endings(rule)
    rules = {role: pl.lit(True) if r is None else expression(r) for role, r in given.items()}
    try:
        frame = cases.frame(paths_in(*rules.values()))
    except TraceError as error:
        sql = " ".join(rule for rule in given.values() if isinstance(rule, str))
        for text in _DOUBLE_QUOTED_OPERAND.findall(sql):
            if text in str(error):
                advice = f"In SQL, double quotes name a path. A value is {sql_value(text)}."
                raise TraceError(f"{error} {advice}") from None
        raise
    readable = cases.readable()
    return [_outcome(frame, role, rule) & readable for role, rule in rules.items()]


def _check_endings(rule: Rule | None) -> None:
    """Other values may just be missing from these traces, but the endings are a fixed list."""
    endings = get_args(Ending)
    for compared in _ENDING_OPERAND.findall(rule) if isinstance(rule, str) else ():
        for value in re.findall(r"'([^']*)'", compared):
            if value not in endings:
                raise TraceError(f"{value!r} is no ending. They are: {', '.join(endings)}.")


def _outcome(frame: pl.DataFrame, role: str, rule: pl.Expr) -> pl.Series:
    dtypes = {name: frame[name].dtype for name in paths_in(rule)}
    types = ", ".join(f"{name} is {dtype}" for name, dtype in dtypes.items())
    try:
        outcome = frame.with_columns(rule.alias("#outcome"))["#outcome"]
    except pl.exceptions.PolarsError as error:
        message = f"`{role}` cannot be evaluated: {_first_line(error)} ({types})."
        if pl.List in dtypes.values():
            message += " Test a list with ARRAY_CONTAINS(path, value), or .list.contains(value)."
        raise TraceError(message) from None
    if outcome.dtype not in (pl.Boolean, pl.Null):
        raise TraceError(
            f"`{role}` gives {outcome.dtype}, not true or false ({types}). "
            "Compare it with a value, or test it with IS NOT NULL."
        )
    return outcome.cast(pl.Boolean).fill_null(False).alias(role)


def sql_name(path: str) -> str:
    return '"' + path.replace('"', '""') + '"'


def sql_value(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(value).upper() if isinstance(value, bool) else repr(value)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
