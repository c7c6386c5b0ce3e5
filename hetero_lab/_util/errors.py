"""Users need to catch only one exception, `TraceError`."""

import os

from hetero_lab._util.terminal import safe


class TraceError(Exception):
    """A path, file, field or piece of user code cannot be used. The message says why."""

    __module__ = "hetero_lab"

    def _render_traceback_(self) -> list[str]:
        """A notebook shows this instead of a traceback through our code. `%debug` still works."""
        return [f"TraceError: {safe(str(self))}"]


class UnreadableError(TraceError):
    """One file is at fault. Among many sessions this becomes a finding."""


def looked_in(path: str | os.PathLike[str]) -> str:
    """End a message about a missing path with the folder in which a relative path was sought."""
    return "" if os.path.isabs(os.path.expanduser(path)) else f" (looked in {os.getcwd()})"
