"""Long work shows a progress bar in a terminal or a notebook, and none in a pipe."""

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
        if self._settings["total"] is not None:  # some bytes are read twice
            amount = min(amount, self._settings["total"] - self._done)
        self._done += amount
        if self.shown is not None:
            self.shown.update(amount)
        elif time.monotonic() > self._due:
            from tqdm.auto import tqdm

            self.shown = tqdm(initial=self._done, leave=False, **self._settings)


_bar: ContextVar[_Bar | None] = ContextVar("bar", default=None)


@contextmanager
def progress(label: str, total: int | None, unit: str = "B") -> Iterator[None]:
    """Show a bar once the block has run for a second, and remove it afterwards."""
    bar = _Bar(desc=label, total=total, unit=unit, unit_scale=True)
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    # tqdm's notebook bar ignores this variable.
    token = _bar.set(bar if is_watched and not os.environ.get("TQDM_DISABLE") else None)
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
