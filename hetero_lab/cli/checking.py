"""`check`, `show` and `diff`."""

from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from hetero_lab._util.errors import TraceError
from hetero_lab.cli import options
from hetero_lab.cli.output import Format, FormatOption, print_findings, print_frame, print_text

if TYPE_CHECKING:
    from hetero_lab.pipeline.setup import LoadOptions

_BROKEN_LISTED = 20
# A table for people has room for no more.
_SESSION_COLUMNS = "session,agent,cli_version,lines,steps,tool_calls,exit_code,ending,broken_layer"


class Frame(StrEnum):
    sessions = "sessions"
    raw = "raw"
    turns = "turns"
    requests = "requests"
    steps = "steps"
    tool_calls = "tool_calls"
    adapted = "adapted"
    messages = "messages"
    findings = "findings"


@options.loading()
def check(
    load: "LoadOptions",
    errors_only: Annotated[
        bool, typer.Option("--errors-only", help="Leave out warnings and notes.")
    ] = False,
    format: FormatOption = Format.table,
) -> None:
    """Name the leftmost broken layer, and list the findings. Exits 1 on an error."""
    from hetero_lab.pipeline.corpus import Corpus
    from hetero_lab.pipeline.verdict import report

    corpus = Corpus.open(load)
    summaries = corpus.summaries()
    if format is Format.table:
        listed = {
            overview.path: shown
            for overview, _, findings in summaries
            if (shown := [f for f in findings if f.severity == "error" or not errors_only])
        }
        print_text(report(summaries, _BROKEN_LISTED) + ("\n" if listed else ""))
        for path, findings in listed.items():
            print_findings(findings, path)
    else:
        frame = corpus.frame("findings")
        print_frame(frame.filter(severity="error") if errors_only else frame, format)
    if any(summary.verdict.broken_layer for summary in summaries):
        raise typer.Exit(1)
    if (load.adapter or load.adapter_cmd) and all(
        s.verdict.layers[1].origin != "your code" for s in summaries
    ):
        raise TraceError("Your adapter serves none of these sessions, so it was not checked.")


@options.loading()
def show(
    frame: Annotated[Frame, typer.Argument(help="Which frame.")],
    load: "LoadOptions",
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="Only these columns; `all` for every one.")
    ] = None,
    format: FormatOption = Format.table,
) -> None:
    """Print a frame."""
    from hetero_lab.pipeline.corpus import Corpus

    corpus = Corpus.open(load)
    table = corpus.frame(frame.value)
    if format is Format.table and not columns:
        if frame is Frame.sessions:
            columns = _SESSION_COLUMNS
        elif len(corpus.sessions) == 1:
            table = table.drop("session")
    if columns and columns != "all":
        names = list(dict.fromkeys(name.strip() for name in columns.split(",")))
        if unknown := [name for name in names if name not in table.columns]:
            raise TraceError(f"No column {unknown[0]}. There are: {', '.join(table.columns)}.")
        table = table.select(names)
    print_frame(table, format)


@options.loading(without=("adapted", "rows"))
def diff(
    load: "LoadOptions",
    against: Annotated[
        str | None,
        typer.Option(metavar="MODULE", help="The baseline adapter. By default, the built-in."),
    ] = None,
    format: FormatOption = Format.table,
) -> None:
    """Show what a change to an adapter does to events and findings."""
    from hetero_lab.pipeline.corpus import Corpus
    from hetero_lab.pipeline.diff import diff as compare

    if not (load.adapter or load.adapter_cmd or load.reducer):
        raise TraceError("Give the changed code with --adapter, --adapter-cmd or --reducer.")
    # The traces are opened once: a pipe cannot be read again, and a live trace grows.
    changed = Corpus.open(load)
    baseline = replace(load, adapter=against, adapter_cmd=None, reducer=None).setup()
    result = compare(changed.sessions, changed.setup, changed.sessions, baseline)
    if format is Format.table:
        print_text(result.describe())
    else:
        print_frame(result.changes, format)
