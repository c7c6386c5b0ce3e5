"""Long lists cross to the browser a page at a time."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from hetero_lab._util.values import Object

PAGE = 40  # as in static/pages.js

Item = TypeVar("Item")


def page(items: Sequence[Item], start: int, describe: Callable[[Item], Object]) -> Object:
    return {"count": len(items), "rows": [describe(item) for item in items[start : start + PAGE]]}
