"""The records of a session, kept as text, and the rows that they fold into."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import chain

from hetero_lab._util.values import Object, loads
from hetero_lab.pipeline.reading import Reading
from hetero_lab.sources.framing import Flaw
from hetero_lab.sources.records import Records
from hetero_lab.widgets.model.labels import delta_kind

_SEARCH_BATCH = 500


class Stream:
    def __init__(self) -> None:
        self.texts: list[bytes] = []
        self.lines = array("q")
        self.flaws: dict[int, Flaw] = {}
        self._fold_starts = array("q")
        self._last_delta: object = None
        self._framed: dict[int, Object | None] = {}  # values whose text is not plain JSON

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, _: Reading, records: Records) -> None:
        first, last = len(self), self._last_delta
        self.texts += records.texts
        self.lines.extend(records.lines)
        self.flaws.update((first + index, flaw) for index, flaw in records.flaws.items())
        if not records.plain:
            self._framed.update(enumerate(records.values, first))
        for record, value in enumerate(records.values, first):
            kind = delta_kind(value) if value and record not in self.flaws else None
            if last == "thinking_delta" and value and value.get("subtype") == "thinking_tokens":
                continue  # a count follows each delta, and would break up the run
            if kind is None or kind != last:
                self._fold_starts.append(record)
            last = kind
        self._last_delta = last

    def value(self, record: int) -> Object | None:
        return self._framed[record] if record in self._framed else loads(self.texts[record])

    def line_of(self, record: int) -> int:
        return self.lines[record] if 0 <= record < len(self) else 0

    def record_at(self, line: int) -> int:
        """The first record on this line, else the one that reaches over it."""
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

    def search(self, text: str, start: int, backwards: bool) -> int | None:
        """The next record that holds `text`, in either ASCII case, going round the end."""
        needle = text.encode(errors="replace").lower()
        before, after = range(min(start, len(self))), range(start + 1, len(self))
        here = range(start, min(start + 1, len(self)))
        spans = (before[::-1], after[::-1], here) if backwards else (after, before, here)
        batches = (
            (span[at : at + _SEARCH_BATCH] for at in range(0, len(span), _SEARCH_BATCH))
            for span in spans
        )
        for batch in chain.from_iterable(batches):
            texts = self.texts[min(batch[0], batch[-1]) : max(batch[0], batch[-1]) + 1]
            if needle in b"\n".join(texts).lower():
                return next((at for at in batch if needle in self.texts[at].lower()), None)
        return None
