"""The unified events of one run, placed beside the raw lines behind them."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from hetero_lab.pipeline.judging import Judged


class PlacedRun:
    """An event with no known line stands with the one before it, or at the end of the run."""

    def __init__(self, judged: Judged, first_line: int, last_line: int, first_seq: int) -> None:
        self.judged, self.first_line, self.first_seq = judged, first_line, first_seq
        self.events = judged.run.output.events
        known = len(judged.lines)
        while known and judged.lines[known - 1] is None:
            known -= 1
        self.lines: list[int] = []
        previous = first_line
        for line in judged.lines[:known]:
            previous = line or previous
            self.lines.append(previous)
        self.lines += [last_line] * (len(judged.lines) - known)
        self._sorted_lines = sorted(self.lines)
        self._by_line: Sequence[int] = range(len(self.lines))
        self._reached: Sequence[int] = self._by_line
        if self._sorted_lines != self.lines:
            self._by_line = sorted(self._by_line, key=self.lines.__getitem__)
            self._reached = list(accumulate(self._by_line, max))

    def seqs_between(self, first: int, last: int) -> Sequence[int]:
        lines = self._sorted_lines
        return self._by_line[bisect_left(lines, first) : bisect_right(lines, last)]

    def seq_after(self, line: int) -> int:
        """The last event that the app has seen once it has read this line; -1 if none."""
        count = bisect_right(self._sorted_lines, line)
        return self._reached[count - 1] if count else -1

    def line_of(self, seq: int | None) -> int:
        return self.first_line if seq is None or seq < 0 else self.lines[seq]
