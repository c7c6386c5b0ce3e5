"""Which lines of a run belong together, so that any cut of it is still a run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from hetero_lab.repro.specimen import Entry, Specimen, Trial
from hetero_lab.sources.framing import Flaw
from hetero_lab.values import Object, as_object, as_text
from hetero_lab.wire.facts import MAIN, Call, Passage, Step
from hetero_lab.wire.kinds import kind_of, unwrapped


class Structure:
    """One run of an uncut trace, where a line is the number of its entry."""

    def __init__(self, whole: Trial, line: int | None) -> None:
        self.specimen = whole.specimen
        judged, self.lines = whole.run_at(line)
        self.facts = facts = judged.facts
        self._entries = self.specimen.entries[self.lines.start - 1 : self.lines.stop - 1]
        self._passages = [content for content in facts.content if isinstance(content, Passage)]
        self._calls = [content for content in facts.content if isinstance(content, Call)]
        # The opening and the ending, which every cut keeps.
        self.frame = {*self._of_kind("thread.started")[:1], *facts.openings[:1]}
        self.frame.update(terminal.line for terminal in facts.terminals[-1:])
        self._needs: defaultdict[int, set[int]] = defaultdict(set)
        self._needed_by: defaultdict[int, set[int]] = defaultdict(set)
        for dependent, needed in self._dependencies():
            if dependent and needed and dependent not in self.frame:
                self._needs[dependent].add(needed)
                self._needed_by[needed].add(dependent)

    def with_needs(self, lines: Iterable[int]) -> set[int]:
        """These lines, the frame, and all that they need."""
        return _reachable({*lines, *self.frame}, self._needs)

    def without_orphans(self, lines: Iterable[int]) -> set[int]:
        """These lines and the frame, less any that need a line which is gone."""
        kept = {*lines, *self.frame}
        gone = {needed for line in kept for needed in self._needs.get(line, ())} - kept
        return kept - _reachable(gone, self._needed_by)

    def cut(self, lines: set[int]) -> Specimen:
        """Where only some deltas of a block stay, the block says only what they say."""
        shortened = {}
        for passage in self._passages:
            if passage.block_line in lines and not passage.garbled:
                pairs = zip(passage.pieces, passage.lines, strict=True)
                left = [(piece, line) for piece, line in pairs if line in lines]
                if len(left) < len(passage.pieces) and left and left[0][1] != passage.block_line:
                    shortened[passage.block_line] = passage.text, "".join(p for p, _ in left)
        entries = [self.specimen.entries[line - 1] for line in sorted(lines)]
        entries = [
            e._replace(value=_swapped(e.value, *shortened[e.number]))
            if e.number in shortened
            else e
            for e in entries
        ]
        return replace(self.specimen, entries=entries)

    def groupings(self) -> list[dict[int, object]]:
        """From coarse to fine: runs, steps, calls and blocks, runs of deltas, lines."""
        by_step: dict[int, object] = {}
        for step in self.facts.steps:
            if step.scope == MAIN:
                by_step |= dict.fromkeys(span_of(step), step)
        by_content: dict[int, object] = {}
        by_deltas: dict[int, object] = {}
        for passage in self._passages:
            by_content |= dict.fromkeys(lines_of(passage), passage)
            by_deltas |= dict.fromkeys(set(passage.lines) - {passage.block_line or 0}, passage)
        for call in self._calls:
            by_content |= dict.fromkeys(lines_of(call), call)
            by_step |= dict.fromkeys(lines_of(call), by_step.get(call.line, call.step))
        by_kind: dict[int, object] = {e.number: kind_of(e.value or {}) for e in self._entries}
        by_run: dict[int, object] = dict.fromkeys(self.lines, "this run")
        by_line: dict[int, object] = {entry.number: entry.number for entry in self.specimen.entries}
        return [by_run, by_kind | by_step, by_kind | by_content, by_line | by_deltas, by_line]

    def around(self, line: int, *, steps_before: int) -> set[int]:
        """The step that this line belongs to or follows, and the state that the run ends in."""
        owner = next((c.step for c in self._calls if line in lines_of(c)), None)
        begun = [step for step in self.facts.steps if step.first_line <= line]
        owner = owner or next((step for step in reversed(begun) if line <= step.last_line), None)
        owner = owner or (begun[-1] if begun else None)
        peers = [s for s in begun if owner and s.scope == owner.scope and s.number <= owner.number]
        steps = peers[-1 - steps_before :]
        return {line, *(line for step in steps for line in span_of(step))} | self.last_state()

    def last_state(self) -> set[int]:
        """An adapter may judge the ending by a line that came long before it."""
        return set(self._of_kind("rate_limit_event")[-1:])

    def _of_kind(self, kind: str) -> list[int]:
        return [entry.number for entry in self._entries if kind_of(entry.value or {}) == kind]

    def _dependencies(self) -> Iterator[tuple[int | None, int | None]]:
        for call in self._calls:
            yield call.line, call.result_line
            yield call.result_line, call.line
        for passage in self._passages:
            yield from ((line, passage.block_line) for line in passage.lines)
        for entry in self._entries:
            value = entry.value or {}
            owners = (value.get("parent_tool_use_id"), value.get("tool_use_id"), _item_id(value))
            for owner in filter(None, map(as_text, owners)):
                if (call_ := self.facts.calls.get(owner)) and call_.line < entry.number:
                    yield entry.number, call_.line
            if entry.flaw is Flaw.INTRUDER:
                yield entry.number, entry.number - 1
                yield entry.number - 1, entry.number
        yield from _within_streams(self._entries)
        for group in input_deltas(self._entries):
            for first, second in pairwise(entry.number for entry in group):
                yield first, second
                yield second, first


def span_of(step: Step) -> range:
    return range(step.first_line, step.last_line + 1)


def lines_of(content: Passage | Call) -> list[int]:
    if isinstance(content, Call):
        return list(filter(None, (content.line, content.result_line)))
    return list(filter(None, (*content.lines, content.block_line)))


def input_deltas(entries: Sequence[Entry]) -> list[list[Entry]]:
    """The lines that together spell the input of one call."""
    groups: list[list[Entry]] = []
    growing: dict[str, list[Entry]] = {}
    for entry in entries:
        event = as_object((entry.value or {}).get("event"))
        block = repr(event.get("index"))
        if event.get("type") == "message_start":
            growing.clear()
        elif event.get("type") in ("content_block_start", "content_block_stop"):
            growing.pop(block, None)
        elif isinstance(as_object(event.get("delta")).get("partial_json"), str):
            if block not in growing:
                groups.append(growing.setdefault(block, []))
            growing[block].append(entry)
    return groups


def _within_streams(entries: Sequence[Entry]) -> Iterator[tuple[int | None, int | None]]:
    """A streamed message needs its start, and its start needs the line that completes it."""
    start = None
    for entry in entries:
        kind = kind_of(entry.value or {})
        if kind == "stream_event/message_start":
            start = entry.number
        elif kind.startswith("stream_event/"):
            yield entry.number, start
            if kind == "stream_event/message_delta":
                yield start, entry.number


def _item_id(value: Object) -> Any:
    params = as_object(unwrapped(value).get("params"))
    return as_object(value.get("item")).get("id") or value.get("item_id") or params.get("itemId")


def _reachable(start: set[int], edges: dict[int, set[int]]) -> set[int]:
    reached, pending = set(start), list(start)
    while pending:
        fresh = edges.get(pending.pop(), set()) - reached
        reached |= fresh
        pending += fresh
    return reached


def _swapped(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {key: _swapped(child, old, new) for key, child in value.items()}
    if isinstance(value, list):
        return [_swapped(child, old, new) for child in value]
    return new if value == old else value
