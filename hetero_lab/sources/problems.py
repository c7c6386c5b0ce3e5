"""Telling the user of sessions that could not be read."""

import warnings
from collections.abc import Sequence

from hetero_lab.errors import TraceError
from hetero_lab.sources.session import Session
from hetero_lab.terminal import safe


def report_unreadable(sessions: Sequence[Session], problems: Sequence[str]) -> None:
    """One session alone is refused. Among many, it is left out with a warning."""
    unopened = (session.problem for session in sessions if session.problem)
    first, *others = dict.fromkeys([*problems, *unopened]) or [None]
    if first and len(sessions) == 1:
        raise TraceError(first)
    if first:
        more = f" (and {len(others)} more; see the findings)" if others else ""
        warnings.warn(safe(f"Left out: {first}{more}"), stacklevel=2)
