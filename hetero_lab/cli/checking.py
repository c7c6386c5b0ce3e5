"""These are the commands `check`, `show` and `diff`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from difflib import get_close_matches
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from hetero_lab._util.errors import TraceError
from hetero_lab._util.terminal import safe
from hetero_lab.cli import options
from hetero_lab.cli.output import Format, FormatOption, print_findings, print_frame, print_text

if TYPE_CHECKING:
    from hetero_lab.pipeline.setup import LoadOptions
    from hetero_lab.pipeline.verdict import Summary
    from hetero_lab.sources.session import Session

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
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="CODE", help="Hide the findings with this code. You can repeat it."),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="Fail only on errors that are not in FILE.")
    ] = None,
    update_baseline: Annotated[
        bool, typer.Option("--update-baseline", help="Write today's errors to the baseline.")
    ] = False,
    format: FormatOption = Format.table,
) -> None:
    """Name the leftmost broken layer, and list the findings.

    The exit status is 1 if there is an error. To check your own app, give --adapted or --adapter.
    """
    from hetero_lab.pipeline.corpus import Corpus
    from hetero_lab.pipeline.verdict import DECLINED, declined

    if update_baseline and not baseline:
        raise TraceError("Name the file to update, with --baseline FILE.")
    ignored, known = _codes(ignore) if ignore else set(), None
    if baseline:
        from hetero_lab.pipeline.baseline import Baseline

        known = Baseline(baseline, may_be_new=update_baseline)
    corpus = Corpus.open(load)
    summaries, notes = corpus.summaries(), []
    if ignored:
        hidden = sum(f.code in ignored for summary in summaries for f in summary.findings)
        summaries = [s.keeping([f for f in s.findings if f.code not in ignored]) for s in summaries]
        notes.append(f"Findings hidden by --ignore: {hidden:,}.")
    if known:
        summaries, said = known.apply(corpus.sessions, summaries, ignored, update=update_baseline)
        notes += said
    is_unchecked = (load.adapter or load.adapter_cmd) and not any(
        summary.verdict.origin_of("adapter") == "your code" for summary in summaries
    )
    if not is_unchecked and (note := declined(summaries)):
        notes.append(note)
    _print_check(corpus.sessions, summaries, notes, errors_only, format)
    if any(summary.verdict.broken_layer for summary in summaries):
        raise typer.Exit(1)
    if is_unchecked and all(summary.verdict.layers[1].gap == DECLINED for summary in summaries):
        raise TraceError("Your adapter serves none of these sessions, so it was not checked.")
    if is_unchecked:
        raise TraceError("Your adapter was not checked on any session, for the reason above.")


def _codes(given: list[str]) -> set[str]:
    from hetero_lab.pipeline.catalog import CODES

    codes = {code.strip() for text in given for code in text.split(",")}
    for code in sorted(codes - CODES.keys()):
        near = "".join(f" Did you mean {name}?" for name in get_close_matches(code, CODES, 1))
        raise TraceError(f"{code!r} is not the code of a finding.{near}")
    return codes


def _print_check(
    sessions: "Sequence[Session]",
    summaries: "list[Summary]",
    notes: list[str],
    errors_only: bool,
    format: Format,
) -> None:
    """The notes come last, where a reader of a CI log looks first."""
    from hetero_lab.pipeline.verdict import report

    if format is not Format.table:
        from hetero_lab.pipeline.frames import findings_frame

        frame = findings_frame(summaries)
        print_frame(frame.filter(severity="error") if errors_only else frame, format)
        # No rows must not be taken for no faults.
        if unchecked := [s for s in summaries if s.verdict.status == "not checked"]:
            share = f"{len(unchecked):,} of {len(summaries):,} sessions"
            notes = [f"Not fully checked: {share}. {unchecked[0].verdict.reason}", *notes]
        for note in notes:
            typer.echo(safe(note), err=True)
        return
    listed = [
        (session, finding)
        for session, summary in zip(sessions, summaries, strict=True)
        for finding in summary.findings
        if finding.severity == "error" or not errors_only
    ]
    text = report(summaries, _BROKEN_LISTED)
    print_text(text + ("\n" if listed else ""))
    for session, finding in listed:
        path, line = session.place_of(finding.line or 0)
        print_findings([finding._replace(line=line)], path)
    if listed or len(notes) > 1 or (notes and notes[0] not in text):
        for note in [""] * bool(notes) + notes:
            print_text(note)


@options.loading()
def show(
    frame: Annotated[Frame, typer.Argument(help="The table to print.")],
    load: "LoadOptions",
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="Only these columns; `all` for every one.")
    ] = None,
    format: FormatOption = Format.table,
) -> None:
    """Print a table, such as the sessions or the tool calls."""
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
        typer.Option(
            metavar="MODULE",
            help="The adapter to compare with, or git:REV for your own code at that revision. "
            "By default, the built-in one.",
        ),
    ] = None,
    against_cmd: Annotated[
        str | None, typer.Option(metavar="CMD", help="The adapter to compare with, as a program.")
    ] = None,
    format: FormatOption = Format.table,
) -> None:
    """Compare two versions of your adapter or reducer.

    It shows which events, rows and findings differ.
    """
    from hetero_lab.adapters.revision import Revision
    from hetero_lab.pipeline.corpus import Corpus
    from hetero_lab.pipeline.diff import diff as compare

    if not (load.adapter or load.adapter_cmd or load.reducer):
        raise TraceError("Give the changed code with --adapter, --adapter-cmd or --reducer.")
    if against and against_cmd:
        raise TraceError("Give --against or --against-cmd, not both.")
    # The traces are opened once: a pipe cannot be read again, and a live trace grows.
    changed = Corpus.open(load)
    with ExitStack() as stack:
        if against and against.startswith("git:"):
            then = stack.enter_context(Revision(against.removeprefix("git:")))
            earlier = replace(
                load,
                adapter=load.adapter and then.module(load.adapter),
                adapter_cmd=load.adapter_cmd and then.command(load.adapter_cmd),
                reducer=load.reducer and then.module(load.reducer),
            )
        else:
            earlier = replace(load, adapter=against, adapter_cmd=against_cmd, reducer=None)
        if not (earlier.adapter or earlier.adapter_cmd):
            earlier = replace(earlier, vocabulary=None, agent=None)
        setup = replace(earlier.setup(), agent_type=load.agent)
        stack.callback(setup.close)
        result = compare(changed, Corpus(changed.sessions, setup))
    if format is Format.table:
        print_text(result.describe())
    else:
        print_frame(result.changes, format)
    if not result.sessions:
        raise TraceError("No session was compared, as one of the adapters serves none of them.")
