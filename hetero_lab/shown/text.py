"""Finding each passage of the wire in the text that was shown, however it was cut into chunks."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

from hetero_lab.shown.chat import Chunks
from hetero_lab.wire.facts import Passage

_SPACE = re.compile(r"\s*")
_LOOKAHEAD = 4


class Span(NamedTuple):
    """Shown text from `start` to `end` is the passage's text from `offset` on."""

    start: int
    end: int
    passage: Passage
    offset: int


class Mismatch(NamedTuple):
    passage: Passage | None  # None if the wire has no text near the extra
    offset: int  # in the passage
    missing: str
    extra: str
    seq: int | None  # of the first extra chunk


@dataclass
class TextMatch:
    """This compares the text, or the reasoning, of one agent. Space between passages is ignored."""

    chunks: Chunks
    shown_as_calls: Container[str]  # the ids of items
    spans: list[Span] = field(default_factory=list)
    mismatches: list[Mismatch] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.text = "".join(self.chunks.texts)
        self.ends = list(accumulate(map(len, self.chunks.texts)))

    def run(
        self, passages: Sequence[Passage], anchors: Callable[[], list[tuple[int, int]]]
    ) -> "TextMatch":
        """An anchor pairs an index into `passages` with the event at which that point is shown.

        They are needed only when something is wrong: sessions repeat their sentences, so text
        alone would blame the wrong passage.
        """
        if passages or self.text:
            self._walk(passages, 0, len(self.text), give_up=True)
        if self.mismatches:
            self.spans, self.mismatches = [], []
            cuts = [(index, self._offset_of(seq)) for index, seq in anchors()]
            cuts = [(0, 0), *cuts, (len(passages), len(self.text))]
            for (first, start), (last, end) in pairwise(cuts):
                self._walk(passages[first:last], start, end, give_up=False)
        return self

    def is_optional(self, passage: Passage) -> bool:
        """Reasoning that is shown as a call is reported as an invented call, not as lost."""
        return passage.step.state != "complete" or passage.item_id in self.shown_as_calls

    def seq_at(self, offset: int) -> int:
        return self.chunks.seqs[bisect_right(self.ends, offset)]

    def _offset_of(self, seq: int) -> int:
        before = bisect_left(self.chunks.seqs, seq)
        return self.ends[before - 1] if before else 0

    def _walk(self, passages: Sequence[Passage], at: int, end: int, *, give_up: bool) -> None:
        cores = [passage.text.strip() for passage in passages]
        previous = None
        for index, (passage, core) in enumerate(zip(passages, cores, strict=True)):
            if not core:
                continue
            at = self._past_space(at, end)
            later = [core for core in cores[index + 1 : index + 1 + _LOOKAHEAD] if core]
            is_here = self.text.startswith(core, at, end)
            if is_here and self.is_optional(passage):
                # A retry begins with the words of the attempt that was abandoned.
                after = self._past_space(at + len(core), end)
                is_here = self._any_at(later, after, end) or not self._any_at(later, at, end)
            if is_here:
                self._agree(passage, at, len(core), 0)
                at += len(core)
            elif self._any_at(later, at, end):
                self._compare(passage, core, at, at)
            elif (found := self.text.find(core, at, end)) >= 0 and not passage.step.garbled:
                self._extra(at, found, previous, passage)
                self._agree(passage, found, len(core), 0)
                at = found + len(core)
            else:
                starts = (self.text.find(core, at, end) for core in later)
                until = min((start for start in starts if start >= 0), default=end)
                self._compare(passage, core, at, until)
                at = until
            previous = passage
            if give_up and self.mismatches:
                return
        self._extra(at, end, previous, None)

    def _past_space(self, at: int, end: int) -> int:
        space = _SPACE.match(self.text, at, end)
        return space.end() if space else at

    def _any_at(self, cores: list[str], at: int, end: int) -> bool:
        return self.text.startswith(tuple(cores), at, end)

    def _agree(self, passage: Passage, start: int, length: int, offset: int) -> None:
        if length:
            if passage.pieces[0][0].isspace():
                offset += len(passage.text) - len(passage.text.lstrip())
            self.spans.append(Span(start, start + length, passage, offset))

    def _compare(self, passage: Passage, core: str, start: int, end: int) -> None:
        got = self.text[start:end].rstrip()
        head = shared_start(core, got)
        tail = shared_start(core[head:][::-1], got[head:][::-1])
        self._agree(passage, start, head, 0)
        self._agree(passage, start + len(got) - tail, tail, len(core) - tail)
        missing, extra = core[head : len(core) - tail], got[head : len(got) - tail]
        if missing and extra:  # several places differ: tell losses from repeats
            if _is_subsequence(got, core):
                extra = ""
            elif _is_subsequence(core, got):
                missing = ""
        if self.is_optional(passage):
            missing = ""
        if (missing or extra) and not _is_garbled(passage):
            seq = self.seq_at(start + head) if extra else None
            self.mismatches.append(Mismatch(passage, head, missing, extra, seq))

    def _extra(self, start: int, end: int, before: Passage | None, after: Passage | None) -> None:
        extra = self.text[start:end].strip()
        if not extra or _is_garbled(before) or _is_garbled(after):
            return
        seq = self.seq_at(self._past_space(start, end))
        if before is None and not (after and extra in after.text):
            # A repeat can come after a call, or in the next step.
            shown = (span.passage for span in reversed(self.spans[-_LOOKAHEAD:]))
            before = next((passage for passage in shown if extra in passage.text), None)
        if before and (after is None or extra in before.text):
            self.mismatches.append(Mismatch(before, len(before.text) - 1, "", extra, seq))
        else:
            self.mismatches.append(Mismatch(after, 0, "", extra, seq))


def line_at(passage: Passage, offset: int) -> int:
    ends = list(accumulate(map(len, passage.pieces)))
    return passage.lines[min(bisect_right(ends, offset), len(ends) - 1)]


def _is_garbled(passage: Passage | None) -> bool:
    return passage is not None and (passage.garbled or passage.step.garbled)


def shared_start(a: str, b: str) -> int:
    differences = (at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))


def _is_subsequence(short: str, long: str) -> bool:
    remaining = iter(long)
    return all(character in remaining for character in short)
