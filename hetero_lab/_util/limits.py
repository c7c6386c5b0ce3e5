"""Input past these limits is refused. Real traces are far below them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

MIB = 1 << 20

LINE_BYTES = 128 * MIB
UNPACKED_BYTES = 1024 * MIB  # of one zip, tar, gzip file or pipe; plain files have no limit
NESTING = 1024  # orjson's own limit


@contextmanager
def room_for_nesting() -> Iterator[None]:
    """Raise Python's recursion limit, which by default is below our limit on nesting."""
    depth = sys.getrecursionlimit()
    sys.setrecursionlimit(max(depth, 6 * NESTING))
    try:
        yield
    finally:
        sys.setrecursionlimit(depth)
