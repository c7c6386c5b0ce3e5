"""The command line: a thin shell over the library."""

import io
import sys
import warnings

from hetero_lab.errors import TraceError
from hetero_lab.terminal import safe


def main() -> None:
    from hetero_lab.cli.app import app, with_default_command

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.formatwarning = lambda message, *_: f"hetero-lab: {message}\n"
    try:
        app(with_default_command(sys.argv[1:]), prog_name="hetero-lab")
    except TraceError as error:
        print(f"hetero-lab: {safe(str(error))}", file=sys.stderr)
        sys.exit(2)
