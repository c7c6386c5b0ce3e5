"""Tallying a share of the input, at the cost of one line for each shape."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

from hetero_lab._util.errors import UnreadableError
from hetero_lab._util.limits import MIB
from hetero_lab._util.values import Object, loads
from hetero_lab.fields.folds import Folds
from hetero_lab.fields.paths import Path
from hetero_lab.fields.projection import Extent, Part
from hetero_lab.fields.sorter import Sorted, Sorter
from hetero_lab.fields.tally import MOST_VALUES, Position, Tallies
from hetero_lab.sources.records import RecordReader, Records, parse_lines, parse_plain

_BATCH_BYTES = MIB  # enough for long columns, little enough for the processor's cache
# Rounds are measured in the bytes that have to be tallied.
_FIRST_ROUND = 3 * MIB  # in which ids and texts come to have too many values
_LONGEST_ROUND = 16 * MIB
_GLANCES = MOST_VALUES + 20
_GLANCE_BYTES = MIB // 32
_PREVIEW_STRIDE = 16

Entry = tuple[Object, Position, int]  # the last: how many records it stands for


class Survey(NamedTuple):
    tallies: Tallies
    extents: dict[int, Extent]  # by the number of the part
    problems: list[tuple[int, str]]


def survey(folds: Folds, uncounted: set[Path], parts: Iterable[Part]) -> Survey:
    found = Survey(Tallies(set(folds.maps), folds.mixed, uncounted), {}, [])
    surveyor = _Surveyor(found.tallies)
    for part in parts:
        reader, lines = RecordReader(), []
        surveyor.start_part(part.number)
        try:
            for taken in reader.read_all(part.file, surveyor.take_block):
                lines.append(surveyor.take(taken) if isinstance(taken, Records) else taken)
        except UnreadableError as error:
            found.problems.append((part.number, str(error)))
        found.extents[part.number] = Extent(part.session, lines, reader.lines, reader.torn)
    surveyor.settle()
    return found


def uncounted_at_a_glance(parts: list[Part]) -> set[Path]:
    """Top-level keys that have too many values in the first lines of the parts alone.

    One that changes once a session, such as its id, would otherwise be counted for long.
    """
    texts: defaultdict[str, set[str]] = defaultdict(set)
    stride = len(parts) // _GLANCES
    for part in parts[::stride][:_GLANCES] if stride else ():
        with suppress(UnreadableError):  # reported when the part is read
            lines = part.file.start_of(_GLANCE_BYTES).split(b"\n", 1)[:-1]
            for record in parse_lines(lines) or ():
                for key, value in record.items():
                    if isinstance(value, str):
                        texts[key].add(value)
    return {(key,) for key, values in texts.items() if len(values) > MOST_VALUES}


def mixed_first(parts: list[Part]) -> list[Part]:
    """Neighbouring sessions are alike, so a few from all over teach the most."""
    mixed = random.Random(0).sample(parts, len(parts) // _PREVIEW_STRIDE)
    numbers = {part.number for part in mixed}
    return mixed + [part for part in parts if part.number not in numbers]


class _Repeats:
    """Lines counted by shape, with an example of each shape and the position of its first line."""

    def __init__(self, tallies: Tallies) -> None:
        self.examples: dict[int, tuple[bytes, Position]] = {}  # by serial number
        self.times: Counter[int] = Counter()
        self.bytes = 0
        self._sorter = Sorter(tallies)
        self._part = 0
        self._ahead: set[int] = set()  # shapes seen only in later parts, since reading went back

    @property
    def pays(self) -> bool:
        """Whether at least half of the lines were spared."""
        spared = sum(map(self.times.__getitem__, self.examples)) - len(self.examples)
        return 2 * spared >= self.times.total()

    def add(self, block: bytes, part: int, record: int) -> Sorted | None:
        if (found := self._sorter.sort(block)) is None:
            return None
        lines, serials, firsts, _ = found
        for at in firsts:
            self.examples[serials[at]] = lines[at], (part, record + at)
            self.bytes += len(lines[at])
        self.times.update(serials)
        if part < self._part:
            self._ahead = {serial for serial, (_, at) in self.examples.items() if at[0] > part}
        self._part = part
        for serial in self._ahead.intersection(serials):
            line, position = self.examples[serial]
            self.examples[serial] = line, min(position, (part, record + serials.index(serial)))
            self._ahead.remove(serial)
        return found


class _Batch:
    """Records that wait to be tallied together."""

    def __init__(self, tallies: Tallies) -> None:
        self.bytes_taken = 0
        self._tallies = tallies
        self._waiting: list[Entry] = []
        self._due = _BATCH_BYTES

    def add(self, entries: Iterable[Entry], size: int) -> None:
        self._waiting += entries
        self.bytes_taken += size
        if self.bytes_taken >= self._due:
            self.tally()

    def tally(self) -> None:
        if self._waiting:
            self._tallies.add(*zip(*self._waiting, strict=True))
        self._waiting, self._due = [], self.bytes_taken + _BATCH_BYTES


class _Surveyor:
    """Reads in ever longer rounds. Each goes by the shapes that the earlier ones taught."""

    def __init__(self, tallies: Tallies) -> None:
        self._tallies = tallies
        self._batch = _Batch(tallies)
        self._repeats: _Repeats | None = None
        self._part = self._record = self._failures = 0
        self._round_bytes = self._round_end = _FIRST_ROUND

    def start_part(self, number: int) -> None:
        self._part, self._record = number, 0

    def take_block(self, block: bytes, first_line: int) -> tuple[Records | range, int] | None:
        """Declines any block that is not one object on each line."""
        waiting = self._repeats.bytes if self._repeats else 0
        if self._batch.bytes_taken + waiting >= self._round_end:
            self._next_round()
        if self._repeats is None:
            return parse_plain(block, first_line)
        if (found := self._repeats.add(block, self._part, self._record)) is None:
            return None
        lines, strays = found.lines, found.strays
        self._add(strays.items(), sum(len(lines[at]) for at in strays))
        self._record += len(lines)
        return range(first_line, first_line + len(lines)), len(lines)

    def take(self, records: Records) -> Sequence[int]:
        self._add(enumerate(records.values), records.size)
        self._record += len(records)
        return records.lines

    def settle(self) -> None:
        """Tally all that waits."""
        if repeats := self._repeats:
            # In the order of their text, as a batch costs time for each path of each kind in it.
            for serial, (line, position) in sorted(repeats.examples.items(), key=itemgetter(1)):
                self._batch.add([(loads(line), position, repeats.times[serial])], len(line))
        self._repeats = None
        self._batch.tally()

    def _add(self, records: Iterable[tuple[int, Object | None]], size: int) -> None:
        part, first = self._part, self._record
        entries = [(one, (part, first + at), 1) for at, one in records if one is not None]
        self._batch.add(entries, size)

    def _next_round(self) -> None:
        if self._repeats:
            self._failures = 0 if self._repeats.pays else self._failures + 1
        self.settle()
        if self._failures == 2:  # the first may have taught what the shapes lacked
            self._failures = 1
            self._round_end = 8 * self._batch.bytes_taken
            return
        self._repeats = _Repeats(self._tallies)
        self._round_bytes = min(2 * self._round_bytes, _LONGEST_ROUND)
        self._round_end = self._batch.bytes_taken + self._round_bytes
