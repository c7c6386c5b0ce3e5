"""This module splits the sessions into parts, and knows the session and line of each record."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import polars as pl

from hetero_lab._util.parallel import BUNDLE_BYTES, map_bundles
from hetero_lab.fields.projection import Extent, Part, Pass
from hetero_lab.sources.session import Session, report_torn, report_unreadable

Found = TypeVar("Found")


class Layout:
    def __init__(self, sessions: Sequence[Session], extents: list[Extent]) -> None:
        self.names = pl.Series("session", [session.name for session in sessions], pl.String)
        self._extents = extents
        self._counts = [sum(map(len, extent.lines)) for extent in extents]
        self.records = sum(self._counts)

    @cached_property
    def session_index(self) -> pl.Series:
        runs = pl.DataFrame(
            {"session": [extent.session for extent in self._extents], "count": self._counts},
            {"session": pl.UInt32, "count": pl.UInt32},
        )
        repeated = pl.col("session").repeat_by("count")
        return runs.filter(pl.col("count") > 0).select(repeated.explode()).to_series()

    @cached_property
    def sessions_read(self) -> list[int]:
        """These sessions were not left out. Even an empty one has an extent."""
        return list({extent.session for extent in self._extents})

    @cached_property
    def _lines_before(self) -> list[int]:
        """For each extent, this is the number of its session's lines that come before it."""
        before = [0] * len(self._extents)
        for index, (last, extent) in enumerate(pairwise(self._extents), 1):
            if last.session == extent.session:
                before[index] = before[index - 1] + last.line_count
        return before

    @cached_property
    def lines(self) -> pl.Series:
        runs: list[tuple[int, int]] = []
        for extent, before in zip(self._extents, self._lines_before, strict=True):
            for lines in extent.lines:
                is_range = isinstance(lines, range)
                spans = [(lines[0], len(lines))] if is_range else [(n, 1) for n in lines]
                runs += [(before + first, before + first + count) for first, count in spans]
        frame = pl.DataFrame(runs, {"first": pl.Int64, "end": pl.Int64}, orient="row")
        return frame.select(line=pl.int_ranges("first", "end").explode()).to_series()

    def torn(self) -> list[tuple[str, int]]:
        """Return the session and line of each record that is broken JSON."""
        placed = zip(self._extents, self._lines_before, strict=True)
        return [(self.names[e.session], before + line) for e, before in placed for line in e.torn]

    def last(self, chosen: pl.Series) -> pl.Series:
        """Return the index of each session's last chosen record, or null."""
        records = chosen.arg_true()
        owners = pl.DataFrame({"session": self.session_index.gather(records), "record": records})
        last = owners.group_by("session").agg(pl.col("record").max())
        found = pl.Series([None] * len(self.names), dtype=pl.UInt32)
        return found.scatter(last["session"], last["record"]) if len(last) else found

    def place(self, number: int, record: int) -> tuple[str, int]:
        """Return the session and line of a record, given its extent and its index in that."""
        extent = self._extents[number]
        for lines in extent.lines:
            if record < len(lines):
                break
            record -= len(lines)
        return self.names[extent.session], self._lines_before[number] + lines[record]

    def places(self, records: pl.Series | None = None) -> pl.DataFrame:
        """Return `session` and `line` of the records with these indexes, or of all."""
        index, lines = self.session_index, self.lines
        if records is not None:
            index, lines = index.gather(records), lines.gather(records)
        return pl.DataFrame([self.names.gather(index), lines])


class Parts:
    """Workers read these parts. A session with an unreadable part is left out whole."""

    def __init__(self, sessions: Sequence[Session]) -> None:
        self.sessions = sessions
        self._problems = {at: one.problem for at, one in enumerate(sessions) if one.problem}
        self.all = self._parts()
        self._is_reported = False

    def read(
        self, job: Callable[[list[Part]], tuple[Pass, Found]], label: str, bundle_bytes: int = 0
    ) -> tuple[Layout, list[Found]]:
        """Run `job` on all parts. If it meets unreadable sessions, run it again without them."""
        results = map_bundles(job, self.all, label, bundle_bytes=bundle_bytes)
        if problems := sorted(problem for done, _ in results for problem in done.problems):
            for number, problem in problems:
                self._problems.setdefault(self.all[number].session, problem)
            self.all = self._parts()
            return self.read(job, label, bundle_bytes)
        layout = Layout(self.sessions, [extent for done, _ in results for extent in done.extents])
        if not self._is_reported:
            self.report(layout)
            self._is_reported = True
        return layout, [found for _, found in results]

    def report(self, layout: Layout) -> None:
        report_unreadable(self.sessions, list(self._problems.values()))
        report_torn(layout.torn())

    def _parts(self) -> list[Part]:
        files = [
            (index, file)
            for index, session in enumerate(self.sessions)
            if index not in self._problems
            for file in session.stdout.split(BUNDLE_BYTES // 2)
        ]
        return [Part(number, session, file) for number, (session, file) in enumerate(files)]
