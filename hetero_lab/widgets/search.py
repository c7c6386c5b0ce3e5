"""Search finds text as the user reads it: decoded, in any case, and joined across deltas."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

from hetero_lab._util.values import Object, as_shown, dumps
from hetero_lab.widgets.index import PlacedRun, SessionIndex
from hetero_lab.widgets.labels import event_label
from hetero_lab.wire.facts import Passage
from hetero_lab.wire.kinds import gist

_BATCH = 200
_CONTEXT = 30


class Search:
    """A row counts as one match, however often it holds the text."""

    def __init__(self, index: SessionIndex, text: str) -> None:
        self.text, self.last_line = text, index.last_line
        self._index, self._stream = index, index.stream
        # On screen, a line break or a run of spaces may look like one space.
        self._pattern = re.compile(r"\s+".join(map(re.escape, text.split())), re.IGNORECASE)
        # These parts are spelt in the file as they are read, so most lines need no decoding.
        self._words = [word.encode() for word in re.findall(r"\w+", text.lower(), re.ASCII)]
        caseless = (c for c in set(text) if not c.isascii() and c.isalpha() and c == c.swapcase())
        self._letters = [letter.encode() for letter in caseless]
        self._found: dict[int, tuple[int, str]] = {}  # by row: a record, and the text around it
        if text.strip():
            self._look()
        self._rows = sorted(self._found)

    def next_from(self, record: int, backwards: bool) -> Object | None:
        """Returns the next match, going round the end."""
        if not self._rows:
            return None
        row = self._stream.row_of(record, True)
        at = bisect_left(self._rows, row) - 1 if backwards else bisect_right(self._rows, row)
        at %= len(self._rows)
        found, excerpt = self._found[self._rows[at]]
        return {"record": found, "number": at + 1, "count": len(self._rows), "excerpt": excerpt}

    def _look(self) -> None:
        stream, streamed = self._stream, set[int]()
        for placed in self._index.runs:
            for turn in placed.facts.turns:
                self._look_across([placed.prompt_of(turn) or ""], [turn.first_line])
            for passage in placed.facts.content:
                if isinstance(passage, Passage):
                    self._look_across(passage.pieces, passage.lines)
                    streamed.update(passage.lines)
        for first, end in pairwise([*stream.row_starts(True), len(stream)]):
            if end - first > 1 and stream.lines[first] not in streamed:
                pieces = [gist(stream.value(record)) for record in range(first, end)]
                self._look_across(pieces, stream.lines[first:end])
        for record in self._candidates(len(stream), lambda a, b: b"".join(stream.texts[a:b])):
            self._look_at(record, self._readings_of_record(record))
        for placed in self._index.runs:
            self._look_at_events(placed)

    def _readings_of_record(self, record: int) -> Iterator[str]:
        yield self._stream.texts[record].decode()
        if (value := self._stream.value(record)) is not None:
            yield f"{self._stream.protocol.label(value)} {gist(value)}"
            yield from _entries(value)

    def _look_at_events(self, placed: PlacedRun) -> None:
        events = placed.events

        def readings(event: Object) -> Iterator[str]:
            yield " ".join(event_label(placed.run.vocabulary.describe(event)))
            yield from _entries(event)

        for seq in self._candidates(len(placed.lines), lambda a, b: dumps(events[a:b]).encode()):
            self._look_at(self._stream.record_at(placed.lines[seq]), readings(events[seq]))

    def _candidates(self, count: int, spelling: Callable[[int, int], bytes]) -> Iterator[int]:
        for first in range(0, count, _BATCH):
            if self._may_hold(spelling(first, first + _BATCH)):
                batch = range(first, min(first + _BATCH, count))
                yield from (at for at in batch if self._may_hold(spelling(at, at + 1)))

    def _may_hold(self, spelt: bytes) -> bool:
        has_letters = all(letter in spelt for letter in self._letters) or b"\\u" in spelt
        return has_letters and all(map(spelt.lower().__contains__, self._words))

    def _look_at(self, record: int, readings: Iterator[str]) -> None:
        is_new = self._stream.row_of(record, True) not in self._found
        if is_new and (found := next(filter(None, map(self._pattern.search, readings)), None)):
            self._keep(record, found)

    def _look_across(self, pieces: Sequence[str], lines: Sequence[int]) -> None:
        """A match belongs to the piece that completes it."""
        ends: list[int] = []
        for found in self._pattern.finditer("".join(pieces)):
            ends = ends or list(accumulate(map(len, pieces)))
            self._keep(self._stream.record_at(lines[bisect_left(ends, found.end())]), found)

    def _keep(self, record: int, found: re.Match[str]) -> None:
        around = found.string[max(found.start() - _CONTEXT, 0) : found.end() + _CONTEXT]
        self._found.setdefault(self._stream.row_of(record, True), (record, around))


def _entries(value: Any) -> Iterator[str]:
    """Yields each key and its value, as the inspector's tree shows them."""
    waiting = [("", value)]
    for key, inner in waiting:
        if isinstance(inner, dict | list):
            waiting += inner.items() if isinstance(inner, dict) else (("", e) for e in inner)
            yield f"{key}:"
        elif isinstance(inner, str):
            yield from (f"{key}: {inner}", f'{key}: "{inner}"')
        else:
            yield f"{key}: {as_shown(inner) or 'null'}"
