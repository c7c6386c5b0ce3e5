"""Scrubbing by allow-list: whatever the vocabulary does not name is replaced."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

from hetero_lab.pipeline.reading import Reading
from hetero_lab.repro import vocabulary
from hetero_lab.repro.placeholders import Disclosure, Segments, stand_in
from hetero_lab.repro.specimen import STDERR, Entry, Specimen
from hetero_lab.repro.structure import input_deltas
from hetero_lab.values import dumps, loads
from hetero_lab.wire.facts import Passage

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_FIXED_TIME = "2026-01-01T00:00:00.000Z"
_FAR_FUTURE = 4_000_000_000  # a limit that had not been reset has still not been


class Secret(NamedTuple):
    """A key or value that is not on the allow-list."""

    kind: Literal["key", "id", "text", "time", "deadline", "number"]
    value: Any


Rewrite = Callable[[Secret], Any]


class Scrubber:
    def __init__(self, specimen: Specimen) -> None:
        self._specimen = specimen
        self._inputs = list(_streamed_inputs(specimen))
        self._deltas = dict(_deltas(specimen))
        found: list[Secret] = []

        def note(secret: Secret) -> Any:
            found.append(secret)
            return secret.value

        self._rewritten(lambda _: note)
        self._ids = _numbered(value for kind, value in found if kind == "id")
        self._keys = _numbered(value for kind, value in found if kind == "key")
        # In order of size, so that a count that was the larger still is.
        self._ranks = _numbered(sorted(abs(value) for kind, value in found if kind == "number"))
        texts = [value for kind, value in found if kind == "text" and value not in self._ids]
        self._segments = Segments([*texts, *(so_far for _, so_far in self._deltas.values())])
        spoken = [(text, 0) for text in texts]
        spoken += [(so_far, len(so_far) - len(piece)) for piece, so_far in self._deltas.values()]
        segments = list(dict.fromkeys(s for text in spoken for s in self._segments.of(*text)))
        self.stock_phrases = list(filter(vocabulary.STOCK_PHRASE.fullmatch, segments))
        self.segments = [segment for segment in segments if segment not in self.stock_phrases]
        self._cores = _numbered(segment.strip() for segment in self.segments + self.stock_phrases)
        others = [value for kind, value in found if kind != "text"]
        self.secrets: list[object] = list(dict.fromkeys([*self.segments, *others]))

    def scrubbed(self, disclosure: Disclosure) -> Specimen:
        return self._rewritten(lambda entry: lambda s: self._stand_in(s, entry, disclosure))

    def _stand_in(self, secret: Secret, entry: Entry | None, disclosure: Disclosure) -> Any:
        kind, value = secret
        piece, so_far = self._deltas.get(entry.number if entry else 0, (None, ""))
        if kind == "text" and (value == piece or value not in self._ids):
            text = so_far if value == piece else value
            return "".join(
                stand_in(segment, self._cores[segment.strip()], disclosure)
                for segment in self._segments.of(text, len(text) - len(value))
            )
        if value in disclosure.whole:
            return value
        if kind == "number":
            size = 10 * self._ranks[abs(value)] + (0.5 if isinstance(value, float) else 0)
            return size if value > 0 else -size
        if kind in ("time", "deadline"):
            return _FIXED_TIME if kind == "time" else _FAR_FUTURE
        return _id(value, self._ids[value]) if value in self._ids else f"key{self._keys[value]}"

    def _rewritten(self, rewrite_in: Callable[[Entry | None], Rewrite]) -> Specimen:
        elsewhere = rewrite_in(None)
        spelt: dict[int, str] = {}
        for group, given in self._inputs:
            text = dumps(_walk(given, "input", elsewhere, is_data=True))
            cuts = (len(text) * index // len(group) for index in range(len(group) + 1))
            spelt |= {e.number: text[a:b] for e, (a, b) in zip(group, pairwise(cuts), strict=True)}
        entries = []
        for entry in self._specimen.entries:
            value = _walk(entry.value, "", rewrite_in(entry), is_data=False)
            if entry.number in spelt:
                value["event"]["delta"]["partial_json"] = spelt[entry.number]
            entries.append(entry._replace(value=value))
        side = {
            name: _walk(content, "", elsewhere, is_data=False)
            for name, content in self._specimen.side.items()
        }
        if STDERR in side and not side[STDERR].endswith("\n"):
            side[STDERR] += "\n"
        return replace(self._specimen, entries=entries, side=side)


def _walk(value: Any, key: str, rewrite: Rewrite, *, is_data: bool) -> Any:
    if isinstance(value, list):
        return [_walk(child, key, rewrite, is_data=is_data) for child in value]
    if isinstance(value, dict):
        known = vocabulary.TOOL_KEYS if is_data else vocabulary.KEYS
        copy = {}
        for name, child in value.items():
            if name in known:
                holds_data = is_data or name in vocabulary.DATA_KEYS
                copy[name] = _walk(child, name, rewrite, is_data=holds_data)
            else:
                copy[rewrite(Secret("key", name))] = _walk(child, "", rewrite, is_data=True)
        return copy
    secret = _secret(value, key)
    return rewrite(secret) if secret else value


def _secret(value: Any, key: str) -> Secret | None:
    if not value or value is True:
        return None
    if not isinstance(value, str):
        is_small = isinstance(value, int) and abs(value) <= vocabulary.LARGEST_CODE
        if is_small and key in vocabulary.CODE_KEYS:
            return None
        return Secret("deadline" if key == "resetsAt" else "number", value)
    form = vocabulary.FORMS.get(key)
    if value in vocabulary.ENUMS.get(key, ()) or (form and form.fullmatch(value)):
        return None
    if key in ("timestamp", "createdAt"):
        return Secret("time", value)
    return Secret("id" if vocabulary.ID_KEY.search(key) else "text", value)


def _id(original: str, number: int) -> str:
    if _UUID.fullmatch(original):
        return f"00000000-0000-4000-8000-{number:012}"
    prefix = vocabulary.ID_PREFIX.match(original)
    return f"{prefix[0] if prefix else 'id_'}{number}"


def _numbered(values: Iterator[Any] | list[Any]) -> dict[Any, int]:
    return {value: number for number, value in enumerate(dict.fromkeys(values), 1)}


def _deltas(specimen: Specimen) -> Iterator[tuple[int, tuple[str, str]]]:
    """By entry: the piece of a block that it streams, and the block up to and with that piece."""
    for reader in Reading.whole(specimen.session()).readers:
        for passage in reader.facts().content:
            if isinstance(passage, Passage):
                sums = accumulate(passage.pieces)
                for line, piece, so_far in zip(passage.lines, passage.pieces, sums, strict=True):
                    if line != passage.block_line:
                        yield specimen.entries[line - 1].number, (piece, so_far)


def _streamed_inputs(specimen: Specimen) -> Iterator[tuple[list[Entry], Any]]:
    """Deltas that spell JSON go on spelling it. Any others are text."""
    for group in input_deltas(specimen.entries):
        pieces = (entry.value["event"]["delta"]["partial_json"] for entry in group if entry.value)
        try:
            yield group, loads("".join(pieces))
        except ValueError:
            continue
