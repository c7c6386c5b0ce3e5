"""A stream keeps the records of a session as text, and folds runs of deltas into rows."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from hetero_lab._util.values import Object, loads
from hetero_lab.pipeline.reading import Reading
from hetero_lab.sources.framing import Flaw
from hetero_lab.sources.records import Records
from hetero_lab.wire.facts import MAIN
from hetero_lab.wire.protocol import Protocol


class Stream:
    def __init__(self) -> None:
        self.protocol: type[Protocol] = Protocol
        self.texts: list[bytes] = []
        self.lines = array("q")
        self.flaws: dict[int, Flaw] = {}
        self.scopes: dict[int, str] = {}  # of the records inside subagents
        self._fold_starts = array("q")
        self._last: tuple[str | None, str | None] = (None, None)  # a delta's kind and scope
        self._framed: dict[int, Object | None] = {}  # values whose text is not plain JSON

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, reading: Reading, records: Records) -> None:
        reader, first = reading.readers[-1], len(self)
        self.protocol = type(reader)
        self.texts += records.texts
        self.lines.extend(records.lines)
        self.flaws.update((first + index, flaw) for index, flaw in records.flaws.items())
        if not records.plain:
            self._framed.update(enumerate(records.values, first))
        last_kind, last_scope = self._last
        addressed = zip(records.values, reader.addresses(records.values), strict=True)
        for record, (value, (scope, _)) in enumerate(addressed, first):
            is_sound = value is not None and record not in self.flaws
            kind = reader.delta_kind(value, last_kind) if value and is_sound else None
            if kind is None or kind != last_kind or scope != last_scope:
                self._fold_starts.append(record)
            if scope and scope != MAIN:
                self.scopes[record] = scope
            last_kind, last_scope = kind, scope
        self._last = last_kind, last_scope

    def value(self, record: int) -> Object | None:
        return self._framed[record] if record in self._framed else loads(self.texts[record])

    def line_of(self, record: int) -> int:
        return self.lines[record] if 0 <= record < len(self) else 0

    def record_at(self, line: int) -> int:
        """Returns the first record on this line, else the one that reaches over it."""
        record = bisect_left(self.lines, line)
        return record if self.line_of(record) == line else max(record - 1, 0)

    def row_starts(self, folded: bool) -> Sequence[int]:
        return self._fold_starts if folded else range(len(self))

    def row_of(self, record: int, folded: bool) -> int:
        return max(bisect_right(self.row_starts(folded), record) - 1, 0)

    def records_in(self, row: int, folded: bool) -> range:
        starts = self.row_starts(folded)
        if not 0 <= row < len(starts):
            return range(0)
        return range(starts[row], starts[row + 1] if row + 1 < len(starts) else len(self))
