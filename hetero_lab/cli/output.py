"""This module prints frames and findings, so that text from a trace stays text."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hetero_lab._util.errors import TraceError
from hetero_lab._util.terminal import safe, safe_json, without_commands
from hetero_lab._util.values import cut, dumps

if TYPE_CHECKING:
    import polars as pl

    from hetero_lab.checks.finding import Finding

_WIDEST_CELL = 160
_ROOM_PER_COLUMN = 11  # below this, a table overflows the terminal rather than hide every value
_MOST_ROWS_FITTED = 1000  # Rich takes about a millisecond for each row
_NEVER_CUT = ("path", "rule")  # their ends tell rows apart, and they are pasted into other commands


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    parquet = "parquet"


FormatOption = Annotated[
    Format, typer.Option("--format", "-f", help="A table for people, or data for programs.")
]


@contextmanager
def _writing() -> Iterator[None]:
    """A reader that leaves early, as `head` does, changes neither stderr nor the exit status."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for what is buffered
        if not isinstance(error, BrokenPipeError):
            raise TraceError(f"The output cannot be written: {error.strerror}") from error


@_writing()
def print_text(text: str) -> None:
    print(safe(text))


@_writing()
def print_frame(frame: "pl.DataFrame", format: Format) -> None:
    if format is Format.table:
        _print_table(frame)
    elif format is Format.json:
        print(safe_json(frame.write_json()))
    elif format is Format.csv:
        text = _inert_in_spreadsheets(frame).write_csv()
        print(safe(text) if sys.stdout.isatty() else without_commands(text), end="")
    elif sys.stdout.isatty():
        raise TraceError("Parquet is binary: redirect it to a file.")
    else:
        content = io.BytesIO()  # polars would wrap a failed write in an error of its own
        frame.write_parquet(content)
        sys.stdout.buffer.write(content.getbuffer())


@_writing()
def print_findings(findings: "Iterable[Finding]", path: str) -> None:
    """Print each as `file:line: severity code message`, which editors and CI logs can link."""
    file = path.removeprefix(os.getcwd() + os.sep)
    for finding in findings:
        place = f"{file}:{finding.line}" if finding.line else file
        text = f"{place}: {finding.severity} {finding.code} {finding.message}"
        if finding.severity == "error":
            text += f"\nhint: {finding.hint}"
        print(safe(text).replace("\n", "\n    "))


def _print_table(frame: "pl.DataFrame") -> None:
    columns = [
        [_cell(value, column.name) for value in (column.name, *column.to_list())]
        for column in frame
    ]
    numeric = [dtype.is_numeric() for dtype in frame.dtypes]
    if sys.stdout.isatty() and len(frame) <= _MOST_ROWS_FITTED:
        _print_fitted(columns, numeric)
    else:
        _print_padded(columns, numeric)
    if frame.is_empty():
        print("(no rows)")


def _print_fitted(columns: list[list[str]], numeric: list[bool]) -> None:
    """Rich narrows the widest columns until the table fits the terminal."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(color_system=None)
    console.width = max(console.width, _ROOM_PER_COLUMN * len(columns))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    cells = []
    for (name, *texts), is_number in zip(columns, numeric, strict=True):
        wraps = name in _NEVER_CUT
        table.add_column(
            Text(name, no_wrap=True, overflow="ellipsis"),
            justify="right" if is_number else "left",
            overflow="fold" if wraps or is_number else "ellipsis",
            width=min(max(map(cell_len, (name, *texts))), console.width // 3) if wraps else None,
        )
        cells.append([Text(text, no_wrap=not (wraps or is_number)) for text in texts])
    for row in zip(*cells, strict=True):
        table.add_row(*row)
    with console.capture() as captured:  # Rich would exit by itself on a closed pipe
        console.print(table)
    print(captured.get(), end="")


def _print_padded(columns: list[list[str]], numeric: list[bool]) -> None:
    """Where nothing has to fit, padding is enough, and is many times faster than a Rich table."""
    from rich.cells import cell_len

    for texts, is_number in zip(columns, numeric, strict=True):
        width = min(max(map(cell_len, texts)), _WIDEST_CELL)
        pad = str.rjust if is_number else str.ljust
        texts[:] = [pad(text, width + len(text) - cell_len(text)) for text in texts]
        texts.insert(1, "─" * width)
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())


def _cell(value: Any, column: str) -> str:
    if value is None:
        return "·"
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    text = str(value).lower() if isinstance(value, bool) else str(value)
    text = text if column in _NEVER_CUT else cut(text, _WIDEST_CELL)
    return safe(text).replace("\n", "\\n").replace("\t", "\\t")


def _inert_in_spreadsheets(frame: "pl.DataFrame") -> "pl.DataFrame":
    """A cell that would be a formula gets a leading apostrophe."""
    import polars as pl

    lists = [
        pl.Series(column.name, [dumps(value) for value in column.to_list()], pl.String)
        for column in frame
        if isinstance(column.dtype, pl.List)
    ]
    text = pl.col(pl.String)
    is_formula = text.str.contains(r"^(?:\s*[=+@-]|[\t\r])") & ~text.str.contains(r"^-[\d.]+$")
    quoted = pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text)
    return frame.with_columns(lists).with_columns(quoted)
