"""Stand-ins for free text that keep equalities, prefixes and deltas that add up."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from hetero_lab.repro.vocabulary import STOCK_PHRASE

WORD = re.compile(r"[A-Za-z]+|[0-9]+|.", re.DOTALL)
_SPACE_KEPT = 2
# For each range of characters, from its first: one that is as long in UTF-8 and in UTF-16.
_FILLERS = (
    (0x10000, "🙂"),
    (0xE000, "字"),
    (0xD800, "\ud83d"),
    (0x800, "字"),
    (0x80, "é"),
    (0, "x"),
)


@dataclass(frozen=True)
class Disclosure:
    """What is let through although it is not on the allow-list."""

    whole: Collection[object] = frozenset()  # segments, keys, ids and numbers
    shapes: Collection[str] = frozenset()  # segments of which only the length and spacing stay
    words: Mapping[str, Collection[int]] = field(default_factory=dict)  # by segment


class Segments:
    """Each text is cut wherever another text that it starts with ends.

    A placeholder is made per segment, so whatever held between the texts holds between
    their placeholders.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        cuts = set(texts)
        for text in list(cuts):
            for phrase in STOCK_PHRASE.finditer(text):
                cuts.update((text[: phrase.start()], text[: phrase.end()]))
        self._prefix: dict[str, str] = {}
        chain = [""]
        for text in sorted(cuts - {""}):
            while not text.startswith(chain[-1]):
                chain.pop()
            self._prefix[text] = chain[-1]
            chain.append(text)

    def of(self, text: str, start: int = 0) -> list[str]:
        """`text[:start]` is one of the texts too."""
        segments = []
        while len(text) > start:
            prefix = self._prefix[text]
            segments.append(text[len(prefix) :])
            text = prefix
        return segments[::-1]


def stand_in(segment: str, number: int, disclosure: Disclosure) -> str:
    if segment in disclosure.whole or STOCK_PHRASE.fullmatch(segment):
        return segment
    token = f"<text{number}>"
    if segment in disclosure.words:
        return "".join(token if run is None else run for run in word_runs(segment, disclosure))
    if segment in disclosure.shapes:
        return "".join(map(_filler, segment)) + token
    if segment.isspace():
        return segment[:_SPACE_KEPT]
    lead, trail = segment[: -len(segment.lstrip())], segment[len(segment.rstrip()) :]
    return lead[:_SPACE_KEPT] + token + trail[-_SPACE_KEPT:]


def word_runs(segment: str, disclosure: Disclosure) -> list[str | None]:
    """The stretches that are let through, with None for each gap."""
    kept = disclosure.words[segment]
    runs = groupby(enumerate(WORD.findall(segment)), lambda word: word[0] in kept)
    return ["".join(word for _, word in run) if is_kept else None for is_kept, run in runs]


def _filler(character: str) -> str:
    if character.isspace():
        return character
    return next(filler for first, filler in _FILLERS if ord(character) >= first)
