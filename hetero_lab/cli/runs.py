"""These commands are about how a CLI is started: `record`, `tap`, `replay` and `identity`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from hetero_lab._util.errors import TraceError
from hetero_lab._util.terminal import safe
from hetero_lab.cli.output import Format, FormatOption, print_findings, print_frame


def record(
    agent: Annotated[str, typer.Argument(help="claude-code, codex, opencode, pi or gemini-cli.")],
    prompt: Annotated[str, typer.Argument(help="The prompt, or - to read it from stdin.")],
    cli_args: Annotated[
        list[str] | None, typer.Argument(help="After --, more arguments for the CLI.")
    ] = None,
    command: Annotated[
        str | None, typer.Option(help="The CLI's executable, if it is not on PATH.")
    ] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="ID", help="The CLI's session or thread to continue.")
    ] = None,
    cwd: Annotated[Path, typer.Option(help="Where the agent works.")] = Path(),
    root: Annotated[
        Path | None,
        typer.Option(help="Where traces go. By default, .heerogeneous-tracing in --cwd."),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Set a variable. Only its name is recorded."),
    ] = None,
) -> None:
    """Record one run of an agent's CLI.

    It runs the CLI on the prompt, saves the trace and prints the trace's folder.
    """
    from hetero_lab.capture.folder import signal_name
    from hetero_lab.capture.record import prepare

    if cli_args and not cli_args[0].startswith("-"):
        raise TraceError("Put the prompt in quotes, and options for the CLI after it and a --.")
    recording = prepare(
        agent,
        os.fsdecode(sys.stdin.buffer.read()) if prompt == "-" else prompt,
        extra_args=cli_args or (),
        command=command,
        resume=resume,
        cwd=cwd,
        root=root,
        env=dict(map(_assignment, env or ())),
    )
    typer.echo(os.fsencode(recording.folder))
    typer.echo(f"Recording {safe(recording.argv[0])}. Ctrl-C stops it.", err=True)
    code = recording.run()
    how = f"was ended by {signal_name(-code)}" if code < 0 else f"exited with code {code}"
    advice = "" if code == 0 else " Its own messages are in stderr.log."
    typer.echo(f"The CLI {how}.{advice} Run `hetero-lab check` on the folder.", err=True)


def tap(
    cli: Annotated[str, typer.Argument(help="The real CLI: a name on PATH, or a path.")],
    root: Annotated[
        Path | None, typer.Option(help="Where traces go. By default, ./.heerogeneous-tracing.")
    ] = None,
) -> None:
    """Record each run of a CLI that your app starts.

    It prints the path of a stand-in program. Give that path to your app in place of the CLI's.
    The stand-in runs the real CLI, and saves its input and output.
    """
    from hetero_lab.capture.tap import install

    stand_in, root = install(cli, root)
    typer.echo(os.fsencode(stand_in))
    advice = f"Give this path to your app as the CLI. Each run will be saved under {root}."
    typer.echo(safe(advice), err=True)


def replay(
    session: Annotated[
        Path | None, typer.Argument(help="One session. By default, the latest live trace.")
    ] = None,
    cwd: Annotated[
        Path | None, typer.Option(help="A working directory in place of the recorded one.")
    ] = None,
) -> None:
    """Print the shell command that repeats a recorded run.

    The command is only printed. Read it before you run it.
    """
    from hetero_lab.capture.replay import replay_snippet
    from hetero_lab.sources.discovery import find_sessions
    from hetero_lab.wire.registry import is_event

    found, *others = find_sessions(session, is_event)
    if others:
        raise TraceError(
            f"That is {len(others) + 1} sessions. Name one to replay, such as {found.path}."
        )
    typer.echo(replay_snippet(found, cwd), nl=False)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise TraceError("--env takes NAME=VALUE.")
    return name, value


def identity(
    trace: Annotated[
        Path | None,
        typer.Argument(help="Traces to check instead of snapshots. They hold only variable names."),
    ] = None,
    parent: Annotated[Path | None, typer.Option(help="The launcher's environment.")] = None,
    dispatch: Annotated[Path | None, typer.Option(help="The dispatch request.")] = None,
    child: Annotated[Path | None, typer.Option(help="The dispatched run's environment.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Check which LobeHub agent a run acts as.

    It finds LOBEHUB_* variables that are leaked, missing or wrong. Save each environment with
    `env -0 > FILE`.
    """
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
    from hetero_lab.lobehub.identity import check_env_keys, findings_frame
    from hetero_lab.sources.discovery import find_sessions
    from hetero_lab.wire.registry import is_event

    sessions = find_sessions(path, is_event)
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
