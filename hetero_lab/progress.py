"""A progress bar for long work, in the terminal or the notebook."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_advance: ContextVar[Callable[[int], object] | None] = ContextVar("advance", default=None)


@contextmanager
def progress(label: str, total: int | None, unit: str = "B") -> Iterator[None]:
    """Show a bar once the block has run for a second, and remove it afterwards."""
    from tqdm.auto import tqdm

    pause = 0.1 if sys.stderr.isatty() else 1  # a log keeps every redraw
    with tqdm(
        desc=label,
        total=total,
        unit=unit,
        unit_scale=True,
        delay=1,
        mininterval=pause,
        leave=False,
        disable=bool(os.environ.get("TQDM_DISABLE")),  # the notebook's bar does not look itself
    ) as bar:
        token = _advance.set(bar.update)
        try:
            yield
        finally:
            _advance.reset(token)


def advance(amount: int) -> None:
    """Move the innermost bar, if there is one."""
    if update := _advance.get():
        update(amount)
