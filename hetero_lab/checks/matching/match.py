"""One run's wire facts and unified events, paired."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

from hetero_lab.adapters.contract import Event
from hetero_lab.checks.matching.shown import Bubble, Chunks, Lane, Shown
from hetero_lab.checks.matching.text import TextMatch
from hetero_lab.wire.facts import MAIN, Call, Facts, Passage, Voice

_VOICES: tuple[Voice, ...] = ("text", "reasoning")


class Misplaced(NamedTuple):
    """Content of one scope that is shown in another."""

    content: Passage | Call
    shown_in: str


class Mark(NamedTuple):
    """Where a piece of wire content is shown. No content means a call that the wire lacks."""

    seq: int
    content: Passage | Call | None


class Match:
    def __init__(self, facts: Facts, events: Sequence[Event]) -> None:
        self.facts = facts
        self.shown = Shown(events)
        self.content: defaultdict[str, list[Passage | Call]] = defaultdict(list)
        for content in facts.content:
            self.content[content.step.scope].append(content)
        self.scopes = list(dict.fromkeys([MAIN, *self.content, *self.shown.lanes]))
        self.misplaced = self._misplaced_calls()
        self.texts = {
            (scope, voice): self._match_text(scope, voice, self.lane(scope).chunks[voice])
            for scope in self.scopes
            for voice in _VOICES
        }
        for voice in _VOICES:
            self._find_misplaced_text(voice)

    def lane(self, scope: str) -> Lane:
        return self.shown.lanes.get(scope) or Lane([Bubble(-1)])

    @cached_property
    def marks(self) -> dict[str, list[Mark]]:
        """By scope, in the order shown. A passage has one for its start and one for its end."""
        marks: dict[str, list[Mark]] = {scope: [] for scope in self.scopes}
        for (scope, _), text in self.texts.items():
            for start, end, passage, _ in text.spans:
                marks[scope] += (
                    Mark(text.seq_at(start), passage),
                    Mark(text.seq_at(end - 1), passage),
                )
        reused = {incident.call_id for incident in self.facts.reused_ids}
        for call_id, (first, *_) in self.shown.announcements.items():
            call = self.facts.calls.get(call_id)
            if call_id not in reused and (call is None or call.step.scope == first.scope):
                marks[first.scope].append(Mark(first.seq, call))
        return {scope: sorted(found, key=lambda mark: mark.seq) for scope, found in marks.items()}

    def _misplaced_calls(self) -> list[Misplaced]:
        return [
            Misplaced(call, mention.scope)
            for mentions in (self.shown.announcements, self.shown.results)
            for call_id, found in mentions.items()
            if (call := self.facts.calls.get(call_id))
            for mention in found
            if mention.scope != call.step.scope
        ]

    def _passages(self, scope: str, voice: Voice) -> list[Passage]:
        return [c for c in self.content[scope] if isinstance(c, Passage) and c.voice == voice]

    def _match_text(self, scope: str, voice: Voice, chunks: Chunks) -> TextMatch:
        return TextMatch(chunks, partial(_is_optional, self.shown)).run(
            self._passages(scope, voice), lambda: self._anchors(scope, voice)
        )

    def _anchors(self, scope: str, voice: Voice) -> list[tuple[int, int]]:
        bubbles = {b.message_id: b.seq for b in reversed(self.lane(scope).bubbles) if b.message_id}
        anchors: list[tuple[int, int]] = []
        passed, step = 0, None
        for content in self.content[scope]:
            seqs = []
            if content.step is not step and (step := content.step).message_id in bubbles:
                seqs.append(bubbles[step.message_id])
            if isinstance(content, Call):
                announced = self.shown.announcements.get(content.id, [])
                seqs += [mention.seq for mention in announced[:1] if mention.scope == scope]
            for seq in seqs:
                if not anchors or seq > anchors[-1][1]:
                    anchors.append((passed, seq))
            passed += isinstance(content, Passage) and content.voice == voice
        return anchors

    def _find_misplaced_text(self, voice: Voice) -> None:
        """Text that one scope lacks and another has to spare is one fault, not two."""
        wanted: dict[str, Passage] = {}
        for scope in self.scopes:
            for mismatch in self.texts[scope, voice].mismatches:
                if mismatch.missing and (passage := mismatch.passage):
                    wanted |= dict.fromkeys([*passage.pieces, passage.text], passage)
        for scope in self.scopes if wanted else ():
            text = self.texts[scope, voice]
            if not any(mismatch.extra for mismatch in text.mismatches):
                continue
            own = Counter(piece for p in self._passages(scope, voice) for piece in p.pieces)
            spare = Counter(text.chunks.texts) - own
            moved: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
            for seq, chunk in zip(text.chunks.seqs, text.chunks.texts, strict=True):
                home = wanted.get(chunk)
                if home and home.step.scope != scope and spare[chunk] > 0:
                    spare[chunk] -= 1
                    self.misplaced.append(Misplaced(home, scope))
                    moved[home.step.scope].append((seq, chunk))
                else:
                    moved[scope].append((seq, chunk))
            for target in moved.keys() | {scope}:
                stays = self.texts[target, voice].chunks if target != scope else Chunks()
                merged = sorted([*zip(stays.seqs, stays.texts, strict=True), *moved[target]])
                chunks = Chunks([chunk for _, chunk in merged], [seq for seq, _ in merged])
                self.texts[target, voice] = self._match_text(target, voice, chunks)


def _is_optional(shown: Shown, passage: Passage) -> bool:
    """Reasoning that is shown as a call is reported as an invented call, not as lost."""
    return passage.step.state != "complete" or passage.item_id in shown.announcements
