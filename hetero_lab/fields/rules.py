"""A rule is a polars expression or SQL text, whose column names are paths.

Its author may think in TypeScript. What they write gets their meaning, or a message.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, get_args

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import cut
from hetero_lab.fields.columns import Columns, explain_missing, name_of
from hetero_lab.fields.paths import FACTS, label_of
from hetero_lab.wire.facts import Ending

Rule = pl.Expr | str

_STEP = r"""\??\.[\w$]+|\.\*|\[(?:"(?:[^"\\]|\\.)*"|'[^']*'|\d*)\]"""
_TOKEN = re.compile(
    r"""(?P<text>'(?:[^']|'')*')|(?P<quoted>"(?:[^"]|"")*"|`[^`]*`)|(?P<comment>--[^\n]*)"""
    # SQL would take a bare path for a column of a table, and a hyphen for a minus.
    rf"|(?<![\w.])(?P<word>(?:[@$.]?[^\W\d]|\$)[\w$]*(?:{_STEP})*)"
    r"(?P<hyphen>-(?!-)[\d.-]*[^\W\d][\w.-]*)?"
)
_NOTHING = r"(?:null|undefined)\b"
_VALUE = r"(?:[\d.]+|\x01\0\d+\0)"
_REFUSED = {
    r"\bselect\b": "is a query. A rule is one condition.",
    rf"[=!]==\s*{_NOTHING}|\b{_NOTHING}\s*[=!]==": "is strict, and a rule cannot tell null from "
    "absent. Write `== null` or `!= null`, which cover both. `cooccur` counts the two apart.",
    r"[<>]=?\s*[\w.\0]+\s*[<>]": "chains two comparisons. Write `a < x AND x < b`.",
    r"[=<>][^=<>()&|]*[&|][^=<>()&|]*[=<>]": "has a single & or |, which works on bits. "
    "Write && or ||, or put the operation on bits in brackets.",
    rf"(?:\|\||\bor\b)\s*{_VALUE}\s*(?:$|[)|&]|or\b|and\b)": "has a value alone after OR. "
    "Write `x IN ('a', 'b')`, or COALESCE(x, 'a') for a default.",
}
_TYPESCRIPT = [
    (rf"(?i)(?:!=|<>)\s*{_NOTHING}", " IS NOT NULL"),
    (rf"(?i)(?<![<>])==?\s*{_NOTHING}", " IS NULL"),
    (r"!==", " IS DISTINCT FROM "),
    (r"===?", "="),
    (r"&&", " AND "),
    (r"\|\|", " OR "),
    (r"!!", ""),
    (r"!(?![=~])", " TRUE IS DISTINCT FROM "),  # unlike NOT, this is true where the path is absent
]
_TRUE_WHERE_ABSENT = [
    (r"!=", " IS DISTINCT FROM "),
    (r"(?i)([\w\0]+)\s+NOT\s+(?=IN\b|I?LIKE|BETWEEN)", r" TRUE IS DISTINCT FROM \1 "),
    (r"(?i)\bNOT\b(?!\s+(?:NULL|TRUE|FALSE|DISTINCT)\b)", " TRUE IS DISTINCT FROM "),
]
# `path[]` is absent where the array is empty, and the length must be 0 there.
_ARRAY_LENGTH = re.compile(r'(?i)ARRAY_LENGTH\s*\(\s*"([^"\[*]+)\[\]"\s*\)')
_EQUALITY = re.compile(r"==|!=|is_in|sql_eq|list\.contains")
_OPERAND = re.compile(r"""(?i)(?:=|<>|\blike\b|\bin\s*\(|,)\s*["`]?([^"`'(),=<>!&|\s]+)""")
_LIST_ADVICE = " Test an array with ARRAY_CONTAINS(path[], value), or .list.contains(value)."
_NUMBER_ADVICE = " To read a text as a number, write TRY_CAST(path AS DOUBLE)."
_METHOD = re.compile(r"\.(?:includes|startsWith|endsWith|some|every|test|match)\s*\(|\.length\b")


def expression(rule: Rule, *, absent_differs: bool = False) -> pl.Expr:
    """With `absent_differs`, a negation is true where the path is absent, as in TypeScript."""
    if isinstance(rule, pl.Expr):
        return rule
    if not isinstance(rule, str):
        raise TraceError(f"A rule is a polars expression or SQL text, not a {type(rule).__name__}.")
    hidden: list[str] = []  # texts and paths, which the rewriting of operators must not touch

    def hide(token: re.Match[str]) -> str:
        word = token["word"]
        if token["hyphen"]:
            raise TraceError(
                f"{token[0]} has a hyphen, so it needs quotes: {sql_value(token[0])} for a value, "
                f"or {sql_name(token[0])} for a path. To subtract, put spaces around the minus."
            )
        if token["quoted"] in ('""', "``"):
            raise TraceError(f"{rule!r} has an empty path.{_quoting_advice('')}")
        if token["comment"] or (word and re.fullmatch(r"(?!user$)\w+", word)):  # SQL has USER
            return word or ""
        hidden.append(sql_name(word.replace("?.", ".")) if word else token[0])
        return "\1" * bool(token["text"]) + f"\0{len(hidden) - 1}\0"  # \1 marks a value

    sql = _TOKEN.sub(hide, rule.replace("\0", ""))
    for pattern, problem in _REFUSED.items():
        if re.search(pattern, sql, re.IGNORECASE):
            raise TraceError(f"{rule!r} {problem}")
    for pattern, meaning in _TYPESCRIPT + _TRUE_WHERE_ABSENT * absent_differs:
        sql = re.sub(pattern, meaning, sql)
    sql = re.sub(r"\x01?\0(\d+)\0", lambda number: hidden[int(number[1])], sql)
    sql = _ARRAY_LENGTH.sub(r'CASE WHEN "\1" IS NOT NULL THEN COALESCE(\g<0>, 0) END', sql)
    try:
        # Without the brackets, SQL takes a word that is left over for a name of the result.
        return pl.sql_expr(f"({sql})")
    except pl.exceptions.PolarsError as error:
        problem = _first_line(error)
        if problem.startswith("unable to parse"):
            problem = "check for a missing AND or OR, bracket or quote"
        advice = advice_on(rule, problem) or (
            " An example: rate_limit_info.status = 'rejected' AND @agent = 'claude-code'"
        )
        raise TraceError(f"{rule!r} is not a rule: {problem}.{advice}") from None


def advice_on(rule: Rule | None, problem: str) -> str:
    """Return a sentence on the habit that may have caused this problem, or nothing."""
    if not isinstance(rule, str):
        return ""
    if _METHOD.search(rule):
        return (
            " JavaScript's methods do not work here: use LIKE '%word%', LENGTH(text), "
            "ARRAY_LENGTH(path[]) or ARRAY_CONTAINS(path[], 'value')."
        )
    for word in _OPERAND.findall(rule):
        if problem.startswith((f"{word} ", f"{word.partition('-')[0]} ")):
            return _quoting_advice(word)
    return ""


def _quoting_advice(word: str) -> str:
    return f" A word in no quotes or in double quotes is a path. A value is {sql_value(word)}."


def paths_in(*rules: pl.Expr) -> list[str]:
    return list(dict.fromkeys(name for rule in rules for name in rule.meta.root_names()))


def outcome(frame: pl.DataFrame, role: str, rule: pl.Expr) -> pl.Series:
    """Evaluate the rule on each row. Null counts as false."""
    dtypes = {name: frame[name].dtype for name in paths_in(rule)}
    types = ", ".join(f"{name} is {dtype}" for name, dtype in dtypes.items())
    advice = " To test that a path has a value, write `path != null`."
    try:
        found = frame.with_columns(rule.alias("#outcome"))["#outcome"]
    except pl.exceptions.PolarsError as error:
        if pl.List in dtypes.values() or "List data type" in str(error):
            advice = _LIST_ADVICE
        elif "compare" in str(error) or "is_in" in str(error):
            advice = " Compare a String with a value in single quotes, and a number with a number."
            advice += _NUMBER_ADVICE * (pl.String in dtypes.values())
        raise TraceError(
            f"`{role}` cannot be evaluated: {_first_line(error)} ({types}).{advice}"
        ) from None
    if found.dtype not in (pl.Boolean, pl.Null):
        raise TraceError(f"`{role}` gives {found.dtype}, not true or false ({types}).{advice}")
    return found.cast(pl.Boolean).fill_null(False).alias(role)


def missing_values(columns: Columns, rule: pl.Expr) -> Iterator[str]:
    """Yield a note on each value that the rule looks for and that the traces never have.

    Raise if a comparison is wrong on any traces.
    """
    waiting = [rule]
    for node in waiting:
        waiting += (sides := node.meta.pop())
        if len(sides) == 1 and sides[0].meta.is_column() and ".str.len_" in str(node):
            path = sides[0].meta.output_name()
            if columns[name_of(path)].cells.str.starts_with("[").any():
                raise TraceError(f"{path} holds arrays. Write ARRAY_LENGTH({path.rstrip('[]')}[]).")
        if len(sides) == 2:
            operator = str(node).replace(str(sides[0]), "").replace(str(sides[1]), "")
            for side, other in (sides, sides[::-1]):
                if not _EQUALITY.search(operator) or not side.meta.is_column():
                    yield from _check_test(columns, node, side, other, operator)
                    continue
                path = side.meta.output_name()
                if str(node).startswith(f"{side}.sql_is_in") and columns[name_of(path)].plural:
                    raise TraceError(f"{path} is a list, which IN cannot test.{_LIST_ADVICE}")
                yield from _check_equality(columns, path, other)


def _check_equality(columns: Columns, path: str, other: pl.Expr) -> Iterator[str]:
    values = _values_at(columns, path)
    values = values.explode() if isinstance(values.dtype, pl.List) else values
    if other.meta.is_literal():
        given = pl.select(other).to_series().to_list()[0]
        for value in given if isinstance(given, list) else [given]:
            value = float(value) if isinstance(value, Decimal) else value
            if note := _check_value(path, value, values):
                yield note
    elif other.meta.is_column() and (word := other.meta.output_name()) in values.cast(pl.String):
        raise TraceError(
            f"{word} is both a path and a value of {path}.{_quoting_advice(word)} "
            f"For the path, write .{word}"
        )


def _check_test(
    columns: Columns, test: pl.Expr, side: pl.Expr, other: pl.Expr, operator: str
) -> Iterator[str]:
    """Look at any other test of one path against a literal, such as LIKE or `>`."""
    if not other.meta.is_literal():
        return
    with suppress(pl.exceptions.PolarsError):  # `outcome` explains it
        value = pl.select(other).to_series().to_list()[0]
        if side.meta.is_literal() and isinstance(value, str) and _is_boolean(pl.select(test)):
            raise TraceError(f"{test} compares two values. A path has no quotes, or double quotes.")
        if re.search("[<>]", operator) and re.fullmatch(r"'-?[\d.]+'", repr(value)):
            yield f"{value!r} is compared as text, where '9' is above '10'.{_NUMBER_ADVICE}"
        if len(paths := paths_in(side)) == 1 and not isinstance(value, bool):
            found = _values_at(columns, paths[0]).to_frame(paths[0]).select(test)
            if _is_boolean(found) and not found.to_series().any():
                yield f"No value of {paths[0]} passes the test with {cut(str(value), 60)}."


def _is_boolean(frame: pl.DataFrame) -> bool:
    return frame.dtypes == [pl.Boolean]


def _check_value(path: str, value: Any, values: pl.Series) -> str | None:
    if value is None:
        raise TraceError(f"Nothing equals null in SQL. Write {path} IS NULL, or IS NOT NULL.")
    if path == "@ending" and value not in (endings := get_args(Ending)):
        raise TraceError(f"{value!r} is no ending. They are: {', '.join(endings)}.")
    found = values.drop_nulls().unique().to_list()
    if isinstance(value, bool) and found and {"true", "false"}.isdisjoint(map(label_of, found)):
        raise TraceError(
            f"{path} is {values.dtype}, not true or false. Compare it with a value or with null."
        )
    if value in found or label_of(value) in map(label_of, found):
        return None
    return explain_missing(value, path, values)


def _values_at(columns: Columns, path: str) -> pl.Series:
    if path in FACTS and path != "@scope":
        return columns.session_fact(path)
    return columns[name_of(path)].typed


def sql_name(path: str) -> str:
    return '"' + path.replace('"', '""') + '"'


def sql_value(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(value).upper() if isinstance(value, bool) else repr(value)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
