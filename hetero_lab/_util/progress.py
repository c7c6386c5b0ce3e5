"""A progress bar for long work, in the terminal or the notebook."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_QUIET_SECONDS = 1


class _Bar:
    """tqdm is imported only once there is something to show: it would slow a quick answer."""

    def __init__(self, **settings: Any) -> None:
        self._settings = settings
        self._due = time.monotonic() + _QUIET_SECONDS
        self._done = 0
        self.shown: Any = None

    def advance(self, amount: int) -> None:
        self._done += amount
        if self.shown is not None:
            self.shown.update(amount)
        elif time.monotonic() > self._due:
            from tqdm.auto import tqdm

            pause = 0.1 if sys.stderr.isatty() else 1  # a log keeps every redraw
            self.shown = tqdm(initial=self._done, mininterval=pause, leave=False, **self._settings)


_bar: ContextVar[_Bar | None] = ContextVar("bar", default=None)


@contextmanager
def progress(label: str, total: int | None, unit: str = "B") -> Iterator[None]:
    """Show a bar once the block has run for a second, and remove it afterwards."""
    bar = _Bar(desc=label, total=total, unit=unit, unit_scale=True)
    # tqdm's notebook bar ignores this variable.
    token = _bar.set(None if os.environ.get("TQDM_DISABLE") else bar)
    try:
        yield
    finally:
        _bar.reset(token)
        if bar.shown is not None:
            bar.shown.close()


def advance(amount: int) -> None:
    """Move the innermost bar, if there is one."""
    if bar := _bar.get():
        bar.advance(amount)
