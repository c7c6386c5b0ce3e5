"""The command line is a thin shell over the library."""

import atexit
import gc
import io
import os
import re
import signal
import sys
import warnings
from typing import TYPE_CHECKING

from hetero_lab._util.errors import TraceError
from hetero_lab._util.terminal import safe

if TYPE_CHECKING:
    import typer


class _Terminated(BaseException):
    """SystemExit would count as a fault of the user's adapter if it were raised in there."""


def main() -> None:
    # Looking for garbage among the imported modules, early on and at exit, takes 0.1 s.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.formatwarning = lambda message, *_: f"hetero-lab: {safe(str(message))}\n"
    signal.signal(signal.SIGTERM, _unwind)
    try:
        app = application()
        names = [str(command.name) for command in app.registered_commands]
        app(_with_default_command(sys.argv[1:], names), prog_name="hetero-lab")
    except TraceError as error:
        print(f"hetero-lab: {safe(str(error))}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:  # while importing; later, Typer does the same
        sys.exit(130)
    except _Terminated:
        signal.raise_signal(signal.SIGTERM)


def application() -> "typer.Typer":
    """Import the commands, and list them in the order in which help shows them."""
    import typer

    from hetero_lab.cli import checking, field_lab, fixture, lab, runs

    app = typer.Typer(
        help="Debug the event streams of coding-agent CLIs, and what your app makes of them.\n\n"
        "`hetero-lab [PATH]` opens the workbench. The exit status is 0 on success, "
        "1 if a check finds an error, and 2 for bad input.",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.command("open")(lab.open_lab)
    for command in (
        *(checking.check, checking.show, checking.diff),
        *(field_lab.cooccur, field_lab.fields, field_lab.audit, field_lab.gates),
        *(field_lab.traps, field_lab.drift, field_lab.reads),
        fixture.fixture,
        *(runs.record, runs.tap, runs.replay, runs.identity),
    ):
        app.command(command.__name__)(command)

    @app.callback(invoke_without_command=True)
    def _(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
        if version:
            from importlib.metadata import version as installed

            print(installed("hetero-lab"))

    return app


def _with_default_command(arguments: list[str], commands: list[str]) -> list[str]:
    """`hetero-lab PATH` means `hetero-lab open PATH`."""
    first = arguments[0] if arguments else ""
    if first in (*commands, "-h", "--help", "--version"):
        return arguments
    if re.fullmatch(r"\w[\w-]*", first) and not os.path.exists(first):
        raise TraceError(
            f"{first}: no such command, and no such file or folder in {os.getcwd()}. "
            + _advice(first, commands)
        )
    return ["open", *arguments]


def _advice(word: str, commands: list[str]) -> str:
    from difflib import get_close_matches

    from hetero_lab.traces import Traces

    if callable(vars(Traces).get(word)):
        return f"In Python, call `hl.load(PATH).{word}(...)`."
    if near := get_close_matches(word, commands, 1, 0.7):
        return f"Did you mean `{near[0]}`?"
    return f"The commands are {', '.join(commands)}."


def _unwind(*_: object) -> None:
    """Temporary files are removed on the way out. A second signal ends the process at once."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise _Terminated
