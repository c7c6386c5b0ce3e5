"""Shapes: what is left of a line without the values that are no longer counted.

Lines with equal shapes add the same to a tally, so one can stand for all. A shape is a frozen
msgspec struct, of a class that is made from the paths seen so far.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any, Literal, Union

import msgspec
import orjson

from hetero_lab.fields.folds import MOST_KEYS
from hetero_lab.fields.paths import Path, Wildcard
from hetero_lab.fields.projection import DECODABLE_KEY
from hetero_lab.fields.tally import Tallies, Tally
from hetero_lab.wire.kinds import KIND_KEYS

# Every field costs time on every line, so rare keys get none: their lines are misfits.
_RARE = 0.002
_DEEPEST = 8
_MOST_TAGS = 16
_MOST_FIELDS = 1000
_TAG = "type"


class _Spelt(bytes):
    """Any value, compared by its JSON text: Python holds 1, 1.0 and True to be equal."""

    def __new__(cls, value: Any) -> "_Spelt":
        return super().__new__(cls, orjson.dumps(value))


# The decoder calls a field's class on its value, so a field of class `type` keeps only the type.
_BLANK = type


class Shapes:
    def __init__(self, tallies: Tallies) -> None:
        events: defaultdict[str, dict[Path, int]] = defaultdict(dict)
        for path, tally in tallies.paths.items():
            for kind, count in tally.kinds.items() if len(path) <= _DEEPEST else ():
                events[kind][path] = count
        by_kind = {kind: {(): count} | events[kind] for kind, count in tallies.kinds.items()}
        root = _any_of(_Classes(tallies.paths, by_kind).structs(()))
        self._decode = msgspec.json.Decoder(root, dec_hook=operator.call).decode

    def of(self, lines: list[bytes]) -> tuple[list[Hashable], list[int]]:
        """Their shapes, with None where no class fits, and the indexes of those misfits."""
        misfits: list[int] = []
        shapes: list[Hashable] = []
        decoded = map(self._decode, lines)
        while len(shapes) < len(lines):
            try:
                shapes.extend(decoded)
            except (ValueError, RecursionError):
                misfits.append(len(shapes))
                shapes.append(None)
        return shapes, misfits


def hides_paths(shape: Hashable) -> bool:
    """Whether an array or an object stood where only the type is kept."""
    kept: list[Any] = []
    msgspec.json.encode(shape, enc_hook=kept.append)
    return dict in kept or list in kept


class _Classes:
    """The types to decode by, for the records of some kinds."""

    def __init__(self, tallies: dict[Path, Tally], by_kind: dict[str, dict[Path, int]]) -> None:
        self._tallies, self._by_kind = tallies, by_kind
        self._events: Counter[Path] = Counter()
        for events in by_kind.values():
            self._events.update(events)
        self._steps: defaultdict[Path, list[str | Wildcard]] = defaultdict(list)
        for path, count in self._events.most_common(_MOST_FIELDS):
            if path and count >= self._events[()] * _RARE:
                self._steps[path[:-1]].append(path[-1])

    def structs(self, path: Path) -> list[Any]:
        """One for each `type` where that tells the kind, as narrow structs are quicker."""
        tally = self._tallies.get((*path, _TAG))
        tags = _texts(tally) if tally else ()
        by_tag: defaultdict[str, dict[str, dict[Path, int]]] = defaultdict(dict)
        events: Counter[str] = Counter()
        for kind, paths in self._by_kind.items():
            tag = "".join(kind.split("/")[len(path) : len(path) + 1])
            if tag in tags and (*path, _TAG) in paths:
                by_tag[tag][kind] = paths
                events[tag] += paths[path]
        common = dict(events.most_common(_MOST_TAGS))
        if 2 * sum(common.values()) <= self._events[path]:
            return [self._struct(path, None)]
        is_union = len(common) > 1  # only then does the decoder insist on the tag
        return [
            _Classes(self._tallies, by_tag[tag])._struct(path, tag if is_union else None)
            for tag in common
        ]

    def _struct(self, path: Path, tag: str | None) -> Any:
        keys = [
            step
            for step in self._steps[path][:MOST_KEYS]
            if isinstance(step, str)
            and DECODABLE_KEY.fullmatch(step)
            and not (tag and step == _TAG)
        ]
        names = {f"k{number}": key for number, key in enumerate(keys)}
        return msgspec.defstruct(
            "Shape",
            [(name, self._type((*path, key)), msgspec.UNSET) for name, key in names.items()],
            rename=names,
            tag=tag,
            frozen=True,
            gc=False,
            forbid_unknown_fields=True,
        )

    def _type(self, path: Path) -> Any:
        tally, steps = self._tallies[path], self._steps[path]
        containers = tally.types["object"] + tally.types["array"]
        is_uncounted = tally.scalars is None and path[-1] not in KIND_KEYS
        if is_uncounted and 2 * containers < tally.types.total():
            return _BLANK
        seen = set(tally.scalars or ())
        is_folded = (*path, Wildcard.KEY) in self._tallies
        if is_folded or len(path) == _DEEPEST or float in seen or {int, bool} <= seen:
            return _Spelt
        # A literal needs neither a new string nor a new hash, but fits no new value.
        texts = _texts(tally) if path[-1] in KIND_KEYS else ()
        options: list[Any] = [None, Literal[texts] if texts else str, bool if bool in seen else int]
        if tally.types["object"]:
            options += self.structs(path)
        if tally.types["array"]:
            is_filled = Wildcard.ELEMENT in steps
            element = self._type((*path, Wildcard.ELEMENT)) if is_filled else _Spelt
            options.append(tuple[element, ...])  # type: ignore[valid-type]
        return _any_of(options)


def _texts(tally: Tally) -> tuple[str, ...]:
    return tuple(filter(DECODABLE_KEY.fullmatch, (tally.scalars or {}).get(str, ())))


def _any_of(types: list[Any]) -> Any:
    return Union[tuple(types)]  # noqa: UP007
