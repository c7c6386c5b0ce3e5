"""The command line: a thin shell over the library."""

import io
import signal
import sys
import warnings

from hetero_lab._util.errors import TraceError
from hetero_lab._util.terminal import safe


class _Terminated(BaseException):
    """Not SystemExit, which counts as a fault of the user's adapter if it is raised in there."""


def _unwind(*_: object) -> None:
    """Temporary files are removed on the way out. A second signal ends the process at once."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise _Terminated


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.formatwarning = lambda message, *_: f"hetero-lab: {safe(str(message))}\n"
    signal.signal(signal.SIGTERM, _unwind)
    try:
        from hetero_lab.cli.app import app, with_default_command

        app(with_default_command(sys.argv[1:]), prog_name="hetero-lab")
    except TraceError as error:
        print(f"hetero-lab: {safe(str(error))}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:  # while importing; later, Typer does the same
        sys.exit(130)
    except _Terminated:
        signal.raise_signal(signal.SIGTERM)
