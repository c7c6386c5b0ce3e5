"""The one exception that users need to catch."""


class TraceError(Exception):
    """A path, file, field or piece of user code that cannot be used, and why."""

    __module__ = "hetero_lab"
