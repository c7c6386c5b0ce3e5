"""How long the user's code may go without progress."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hetero_lab.errors import TraceError

_VARIABLE = "HETERO_LAB_TIMEOUT"
_LONGEST = 1e6


class Stalled(BaseException):
    """Not an Exception, so that the user's own `except Exception` lets it through."""


def patience() -> float:
    """In seconds."""
    text = os.environ.get(_VARIABLE) or "20"
    try:
        seconds = float(text)
    except ValueError:
        raise TraceError(f"{_VARIABLE} must be a number of seconds, not {text!r}") from None
    return seconds if 0 < seconds < _LONGEST else _LONGEST


def hang_report(label: str, where: str) -> str:
    return (
        f"{label} hangs {where}: no progress for {patience():g} s."
        f" If it is only slow, set {_VARIABLE} to more seconds."
    )


@contextmanager
def interrupting_stalls(progress: Callable[[], object]) -> Iterator[None]:
    """Raise Stalled in the block once `progress()` has stopped changing.

    Only a signal can interrupt running Python code, so this does nothing on Windows and in threads.
    """
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return
    tick, recent = patience() / 4, [progress()]

    def check(*_: object) -> None:
        recent[:] = [*recent[-4:], progress()]
        if recent.count(recent[-1]) == 5:
            raise Stalled

    other_handler = signal.signal(signal.SIGALRM, check)
    other_timer = signal.setitimer(signal.ITIMER_REAL, tick, tick)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *other_timer)
        signal.signal(signal.SIGALRM, other_handler or signal.SIG_DFL)
