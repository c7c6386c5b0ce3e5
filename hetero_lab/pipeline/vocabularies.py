"""This module tells which vocabulary an app speaks. A new vocabulary is one more entry here."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import Object
from hetero_lab.lobehub.vocabulary import LobeHub
from hetero_lab.shown.vocabulary import Vocabulary

VOCABULARIES: tuple[type[Vocabulary], ...] = (LobeHub,)
_ENOUGH_TO_RECOGNISE = 200


def recognise(events: Iterable[Object]) -> type[Vocabulary] | None:
    """The vocabulary that most of the first events belong to, if any does."""
    first = list(islice(events, _ENOUGH_TO_RECOGNISE))
    votes = {vocabulary: sum(map(vocabulary.speaks, first)) for vocabulary in VOCABULARIES}
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] else None


def chosen(vocabulary: str | Callable[..., Any]) -> type[Vocabulary]:
    """`vocabulary` is a name, the user's own translator, or `file.py:function`."""
    by_name = {known.name: known for known in VOCABULARIES}
    if isinstance(vocabulary, str) and vocabulary in by_name:
        return by_name[vocabulary]
    raise TraceError(f"{vocabulary!r} is no vocabulary. There are: {', '.join(by_name)}.")
