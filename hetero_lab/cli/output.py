"""Frames and findings on standard output, where trace text stays text."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from hetero_lab._util.errors import TraceError
from hetero_lab._util.terminal import safe, safe_json, without_commands
from hetero_lab._util.values import dumps
from hetero_lab.checks.finding import Finding
from hetero_lab.cli.table import print_table

if TYPE_CHECKING:
    import polars as pl


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    parquet = "parquet"


FormatOption = Annotated[
    Format, typer.Option("--format", "-f", help="A table, or data for programs.")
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
        print_table(frame)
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
def print_findings(findings: Iterable[Finding], path: str) -> None:
    """As `file:line: severity code message`, which editors and CI logs can link."""
    file = path.removeprefix(os.getcwd() + os.sep)
    for finding in findings:
        place = f"{file}:{finding.line}" if finding.line else file
        text = f"{place}: {finding.severity} {finding.code} {finding.message}"
        if finding.severity == "error":
            text += f"\nhint: {finding.hint}"
        print(safe(text).replace("\n", "\n    "))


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
