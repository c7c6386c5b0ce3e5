"""What the adapter's checks are given."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from hetero_lab.shown.match import Match
from hetero_lab.wire.facts import Ending


@dataclass(frozen=True)
class Evidence:
    match: Match
    lines: Sequence[int | None]  # of each event
    agent: str
    ending: Ending
    may_be_resumed: bool
    horizon: int | None = None  # if the events stop early: the last raw line that they reach

    def line_near(self, seq: int) -> int | None:
        """For an event that no raw line explains: that of the closest one before it, or after."""
        around = chain(range(seq, -1, -1), range(seq, len(self.lines)))
        return next(filter(None, (self.lines[at] for at in around)), None)

    def covers(self, line: int | None) -> bool:
        """Whether the events should show what this raw line said."""
        return line is not None and (self.horizon is None or line < self.horizon)
