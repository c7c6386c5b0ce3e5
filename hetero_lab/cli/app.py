"""The commands, in the order in which help lists them."""

import os
from collections.abc import Callable
from difflib import get_close_matches

import typer

from hetero_lab._util.errors import TraceError
from hetero_lab.cli import capture, checking, field_lab, fixture, identity, lab

COMMANDS: dict[str, Callable[..., None]] = {
    "open": lab.open_lab,
    "check": checking.check,
    "show": checking.show,
    "diff": checking.diff,
    "cooccur": field_lab.cooccur,
    "fields": field_lab.fields,
    "audit": field_lab.audit,
    "gates": field_lab.gates,
    "traps": field_lab.traps,
    "drift": field_lab.drift,
    "reads": field_lab.reads,
    "fixture": fixture.fixture,
    "record": capture.record,
    "replay": capture.replay,
    "identity": identity.identity,
}

app = typer.Typer(
    help="Debug the event streams of Claude Code and Codex.\n\n"
    "`hetero-lab [PATH]` opens the workbench. Exit status: 0; 1 if a check finds an error; "
    "2 for bad input.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name, command in COMMANDS.items():
    app.command(name)(command)


@app.callback(invoke_without_command=True)
def _version(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        from importlib.metadata import version as installed

        print(installed("hetero-lab"))


def with_default_command(arguments: list[str]) -> list[str]:
    """`hetero-lab PATH` is `hetero-lab open PATH`."""
    first = arguments[0] if arguments else ""
    if first in (*COMMANDS, "-h", "--help", "--version"):
        return arguments
    if not os.path.exists(first) and (near := get_close_matches(first, COMMANDS, 1, 0.7)):
        raise TraceError(f"{first}: no such path or command. Did you mean `{near[0]}`?")
    return ["open", *arguments]
