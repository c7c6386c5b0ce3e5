"""The one exception that users need to catch."""


class TraceError(Exception):
    """A path, file, field or piece of user code that cannot be used, and why."""

    __module__ = "hetero_lab"


class UnreadableError(TraceError):
    """One file is at fault. Among many sessions this becomes a finding."""
