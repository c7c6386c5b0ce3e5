"""This module tells which vocabulary an app speaks. A new vocabulary is one more entry here."""

import runpy
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, get_args

import msgspec

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import Object, cut, dumps
from hetero_lab.adapters.javascript import existing_file
from hetero_lab.lobehub.vocabulary import LobeHub
from hetero_lab.shown.events import ShownEvent
from hetero_lab.shown.vocabularies.acp import Acp
from hetero_lab.shown.vocabularies.ag_ui import AgUi
from hetero_lab.shown.vocabularies.ai_sdk import AiSdk
from hetero_lab.shown.vocabulary import Feature, Vocabulary

VOCABULARIES: tuple[type[Vocabulary], ...] = (LobeHub, Acp, AiSdk, AgUi)
_ENOUGH_TO_RECOGNISE = 200


def recognise(events: Iterable[Object]) -> type[Vocabulary] | None:
    """The vocabulary that most of the first events belong to, if any does."""
    first = list(islice(events, _ENOUGH_TO_RECOGNISE))
    votes = {vocabulary: sum(map(vocabulary.speaks, first)) for vocabulary in VOCABULARIES}
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] else None


def chosen(vocabulary: str | Callable[..., Any]) -> type[Vocabulary]:
    """`vocabulary` is a name, the user's own function or class, or `file.py:name` for one."""
    by_name = {known.name: known for known in VOCABULARIES}
    if isinstance(vocabulary, str) and vocabulary in by_name:
        return by_name[vocabulary]
    own = _from_file(vocabulary) if isinstance(vocabulary, str) else vocabulary
    if not callable(own):
        raise TraceError(
            f"{vocabulary!r} is not a known vocabulary. Give {', '.join(by_name)}, a function that "
            "translates one of your events, or file.py:function."
        )
    return _checked(own)


def _from_file(text: str) -> Any:
    path, _, name = text.rpartition(":") if not text.endswith(".py") else (text, "", "translate")
    if not path.endswith(".py"):
        return None
    try:
        return runpy.run_path(str(existing_file(path)))[name]
    except TraceError:
        raise
    except Exception as error:
        problem = f"has no function {name}" if error.args == (name,) else f"failed: {error!r}"
        raise TraceError(f"{path} {problem}") from None


def _checked(own: Any) -> type[Vocabulary]:
    """A class is made anew for each run, so it can keep state. Its instances are called."""
    features: frozenset[Any] = frozenset(getattr(own, "expresses", ("reasoning", "scopes")))
    if unknown := features - set(get_args(Feature)):
        known = ", ".join(get_args(Feature))
        raise TraceError(f"A vocabulary cannot express {min(unknown)!r}. It can express: {known}.")

    class Own(Vocabulary):
        name = getattr(own, "__name__", "your vocabulary")
        expresses = features

        def __init__(self, agent: str = "", transport: str | None = None) -> None:
            super().__init__(agent, transport)
            self._translate = own() if isinstance(own, type) else own

        def translate(self, event: Object) -> list[ShownEvent]:
            try:
                given = self._translate(event) or ()
                return list(map(_valid, [given] if isinstance(given, ShownEvent) else given))
            except Exception as error:
                message = f"{self.name} failed on the event {cut(dumps(event), 120)}: {error!r}"
                raise TraceError(message) from None

    return Own


def _valid(event: object) -> ShownEvent:
    if not isinstance(event, ShownEvent):
        raise TypeError(f"it must give events of hetero_lab.shown, not {type(event).__name__}")
    return msgspec.convert(msgspec.structs.asdict(event), type(event))
