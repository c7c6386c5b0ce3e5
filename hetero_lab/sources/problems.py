"""Telling the user of sessions and lines that could not be read."""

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
        _warn(f"Left out: {first}", len(others))


def report_torn(places: Sequence[tuple[str, int]]) -> None:
    if places:
        session, line = places[0]
        _warn(f"Broken JSON has no fields: {session}:{line}", len(places) - 1)


def _warn(first: str, others: int) -> None:
    more = f" (and {others} more; see the findings)" if others else ""
    warnings.warn(safe(first + more), stacklevel=3)
