"""`identity`."""

from pathlib import Path
from typing import Annotated

import typer

from hetero_lab._util.errors import TraceError
from hetero_lab.cli.output import Format, FormatOption, print_findings, print_frame


def identity(
    trace: Annotated[
        Path | None,
        typer.Argument(help="In place of snapshots: traces, which hold only variable names."),
    ] = None,
    parent: Annotated[Path | None, typer.Option(help="The launcher's environment.")] = None,
    dispatch: Annotated[Path | None, typer.Option(help="The dispatch request.")] = None,
    child: Annotated[Path | None, typer.Option(help="The dispatched run's environment.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Find leaked, missing and wrong LOBEHUB_* values, and who would author a task comment."""
    if not (parent or dispatch or child):
        _check_traces(trace, format)
    elif trace:
        raise TraceError("Give either a trace or snapshots, not both.")
    else:
        _check_snapshots(parent, dispatch, child, format)


def _check_snapshots(
    parent: Path | None, dispatch: Path | None, child: Path | None, format: Format
) -> None:
    from hetero_lab.lobehub.identity import identity

    result = identity(parent, dispatch, child)
    if format is Format.table:
        typer.echo(repr(result))
    else:
        print_frame(result.findings, format)
    if not result.ok:
        raise typer.Exit(1)


def _check_traces(path: Path | None, format: Format) -> None:
    from hetero_lab.lobehub.identity import findings_frame
    from hetero_lab.lobehub.identity_checks import check_env_keys
    from hetero_lab.sources.discovery import find_sessions

    sessions = find_sessions(path)
    found = [(session, finding) for session in sessions for finding in check_env_keys(session.meta)]
    if format is not Format.table:
        names = [session.name for session, _ in found]
        print_frame(findings_frame([finding for _, finding in found], session=names), format)
        return
    for session, finding in found:
        print_findings([finding], session.path)
    with_names = sum("envKeys" in session.meta for session in sessions)
    typer.echo(
        f"Sessions with envKeys: {with_names} of {len(sessions)}. Warnings: {len(found)}.\n"
        "envKeys has no values and nothing inherited, so it cannot rule out a leak. "
        "For that, give --parent, --dispatch and --child."
    )
