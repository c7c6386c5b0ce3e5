"""The command line: a thin shell over the library."""

import io
import signal
import sys
import warnings

from hetero_lab.errors import TraceError
from hetero_lab.terminal import safe


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.formatwarning = lambda message, *_: f"hetero-lab: {safe(str(message))}\n"
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so as to clean up
    try:
        from hetero_lab.cli.app import app, with_default_command

        app(with_default_command(sys.argv[1:]), prog_name="hetero-lab")
    except TraceError as error:
        print(f"hetero-lab: {safe(str(error))}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:  # while importing; later, Typer does the same
        sys.exit(130)
