"""Delta debugging: the least of something that still works."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def least(items: Sequence[Item], works: Callable[[list[Item]], bool]) -> list[Item]:
    """Drop ever smaller chunks, until no single item can go. All of `items` must work."""
    kept, size = list(items), len(items)
    while kept:
        before, start = len(kept), 0
        while start < len(kept):
            rest = kept[:start] + kept[start + size :]
            if works(rest):
                kept = rest
            else:
                start += size
        if size == 1 and len(kept) == before:
            break
        size = (min(size, len(kept)) + 1) // 2
    return kept
