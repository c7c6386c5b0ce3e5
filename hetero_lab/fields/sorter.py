"""Giving the lines of one shape the same serial number."""

import io
from collections.abc import Hashable
from itertools import count, islice
from typing import NamedTuple

from hetero_lab._util.values import Object
from hetero_lab.fields.shapes import Shapes, hides_paths
from hetero_lab.fields.tally import Tallies
from hetero_lab.sources.records import parse_lines


class Sorted(NamedTuple):
    lines: list[bytes]
    serials: list[int]  # for each line. A stray's is not that of any shape
    firsts: list[int]  # the indexes of the lines whose shapes are new
    strays: dict[int, Object]  # by index, the lines that have no shape


class Sorter:
    def __init__(self, tallies: Tallies) -> None:
        self._shapes = Shapes(tallies)
        self._serials = count()
        self._serial_of: dict[Hashable, int] = {None: -1}

    def sort(self, block: bytes) -> Sorted | None:
        """None unless every line is one JSON object."""
        lines = io.BytesIO(block).readlines()
        shapes, strays = self._shapes.of(lines)
        known, before = len(self._serial_of), next(self._serials)
        serials = list(map(self._serial_of.setdefault, shapes, self._serials))
        newest = islice(reversed(self._serial_of.values()), len(self._serial_of) - known)
        new = [serial - before - 1 for serial in newest]
        if unfit := {serials[at] for at in new if hides_paths(shapes[at])}:
            strays += [at for at, serial in enumerate(serials) if serial in unfit]
        parsed = parse_lines([lines[at] for at in strays])
        for at in new:
            if parsed is None or serials[at] in unfit:
                del self._serial_of[shapes[at]]
        if parsed is None:
            return None
        firsts = [at for at in new if serials[at] not in unfit]
        return Sorted(lines, serials, firsts, dict(zip(strays, parsed, strict=True)))
