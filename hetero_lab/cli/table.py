"""A frame as a table for people."""

import shutil
import sys
from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from hetero_lab._util.terminal import safe
from hetero_lab._util.values import cut

if TYPE_CHECKING:
    import polars as pl

_WIDEST_CELL = 160
_WIDEST_COLUMN = 500
_NARROWEST_CELL = 12
_GAP = "  "
_NEVER_CUT = ("path", "rule")  # their ends tell rows apart, and they are pasted into other commands
_SHARES_IF_NEVER_CUT = 3


def print_table(frame: "pl.DataFrame") -> None:
    from rich.cells import cell_len, set_cell_size

    whole = [name in _NEVER_CUT for name in frame.columns]
    rows = [list(map(_cell, row, whole)) for row in [frame.columns, *frame.iter_rows()]]
    lengths = [
        min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)
    ]
    widths = _fitted(lengths, [_SHARES_IF_NEVER_CUT if is_whole else 1 for is_whole in whole])
    to_the_right = [dtype.is_numeric() for dtype in frame.dtypes]

    def wrapped(text: str, width: int, is_whole: bool) -> list[str]:
        return _wrap(text, width) if is_whole and cell_len(text) > width else [text]

    def pad(text: str, width: int, right: bool) -> str:
        if right:
            return text.rjust(width)
        fits = cell_len(text) <= width
        return set_cell_size(text, width) if fits else set_cell_size(text, width - 1) + "…"

    for row in [rows[0], ["─" * width for width in widths], *rows[1:]]:
        for line in zip_longest(*map(wrapped, row, widths, whole), fillvalue=""):
            print(_GAP.join(map(pad, line, widths, to_the_right)).rstrip())
    if frame.is_empty():
        print("(no rows)")


def _wrap(text: str, width: int) -> list[str]:
    """Most tables wrap nothing, and need not wait for these imports."""
    from rich import get_console
    from rich.text import Text

    return [line.plain for line in Text(text).wrap(get_console(), width)]


def _cell(value: Any, is_whole: bool) -> str:
    if value is None:
        return "·"
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    text = str(value).lower() if isinstance(value, bool) else str(value)
    text = text if is_whole else cut(text, _WIDEST_CELL)
    return safe(text).replace("\n", "\\n").replace("\t", "\\t")


def _fitted(widths: Sequence[int], shares: Sequence[int]) -> list[int]:
    """On a terminal, the widest columns give way until the table fits."""
    fitted = list(widths)
    room = shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1)
    for cap in range(max(widths), _NARROWEST_CELL - 1, -1) if sys.stdout.isatty() else ():
        fitted = [min(width, cap * share) for width, share in zip(widths, shares, strict=True)]
        if sum(fitted) <= room:
            break
    return fitted
