"""One run's wire facts and unified events, paired."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

from hetero_lab.shown.chat import Bubble, Chunks, Lane, Shown
from hetero_lab.shown.text import TextMatch
from hetero_lab.wire.facts import MAIN, Call, Facts, Passage, Step, Voice

_VOICES: tuple[Voice, ...] = ("text", "reasoning")
_TELLING_START = 20
_TELLING_LENGTH = 4  # shorter chunks occur in any scope by chance


class Misplaced(NamedTuple):
    """Content of one scope that is shown in another."""

    content: Passage | Call
    shown_in: str


class Mark(NamedTuple):
    """Where a piece of wire content is shown. No content means a call that the wire lacks."""

    seq: int
    content: Passage | Call | None


class Match:
    def __init__(self, facts: Facts, shown: Shown) -> None:
        self.facts = facts
        self.shown = shown
        self.content: defaultdict[str, list[Passage | Call]] = defaultdict(list)
        for content in facts.content:
            self.content[content.step.scope].append(content)
        self.scopes = list(dict.fromkeys([MAIN, *self.content, *self.shown.lanes]))
        self._reused = {incident.call_id for incident in facts.reused_ids}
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
        for call_id, (first, *_) in self.shown.announcements.items():
            call = self.facts.calls.get(call_id)
            if call_id not in self._reused and (
                call is None or call.step.scope == first.event.scope
            ):
                marks[first.event.scope].append(Mark(first.seq, call))
        return {scope: sorted(found, key=lambda mark: mark.seq) for scope, found in marks.items()}

    def _misplaced_calls(self) -> list[Misplaced]:
        shown = self.shown
        return [
            Misplaced(call, event.scope)
            for call_id, call in self.facts.calls.items()
            if call_id not in self._reused
            for mentions in (shown.announcements.get(call_id), shown.results.get(call_id))
            for _, event in mentions or ()
            if event.scope and event.scope != call.step.scope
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
                seqs += [mention.seq for mention in announced[:1] if mention.event.scope == scope]
            for seq in seqs:
                if not anchors or seq > anchors[-1][1]:
                    anchors.append((passed, seq))
            passed += isinstance(content, Passage) and content.voice == voice
        return anchors

    def _find_misplaced_text(self, voice: Voice) -> None:
        """Text that one scope has to spare and another should have is one fault, not two."""
        texts = {scope: self.texts[scope, voice] for scope in self.scopes}
        sparing = [scope for scope, text in texts.items() if any(m.extra for m in text.mismatches)]
        if not sparing or len(texts) == 1:
            return
        mismatches = (mismatch for text in texts.values() for mismatch in text.mismatches)
        lacking = {m.passage: None for m in mismatches if m.missing and m.passage}
        passages = [passage for scope in texts for passage in self._passages(scope, voice)]
        homes = {piece: p for p in [*passages, *lacking] for piece in [*p.pieces, p.text]}
        for scope in sparing:
            chunks = self.texts[scope, voice].chunks
            own = Counter(piece for p in self._passages(scope, voice) for piece in p.pieces)
            spare = Counter(chunks.texts) - own
            moved: dict[str, list[tuple[int, str]]] = {scope: []}
            for seq, chunk in zip(chunks.seqs, chunks.texts, strict=True):
                home = homes.get(chunk) if spare[chunk] > 0 else None
                is_foreign = home in lacking or (not own[chunk] and len(chunk) >= _TELLING_LENGTH)
                if home is None or home.step.scope == scope or not is_foreign:
                    moved[scope].append((seq, chunk))
                    continue
                spare[chunk] -= 1
                self.misplaced.append(Misplaced(home, scope))
                if home in lacking:
                    moved.setdefault(home.step.scope, []).append((seq, chunk))
            for target, arriving in moved.items():
                stays = self.texts[target, voice].chunks if target != scope else Chunks()
                merged = sorted([*zip(stays.seqs, stays.texts, strict=True), *arriving])
                chunks = Chunks([chunk for _, chunk in merged], [seq for seq, _ in merged])
                self.texts[target, voice] = self._match_text(target, voice, chunks)


def _is_optional(shown: Shown, passage: Passage) -> bool:
    """Reasoning that is shown as a call is reported as an invented call, not as lost."""
    return passage.step.state != "complete" or passage.item_id in shown.announcements


def facts_from_events(shown: Shown, lines: Sequence[int | None]) -> Facts:
    """Enough to check that the events agree with each other and with the rows, and no more."""
    facts = Facts()
    for call_id, (first, *_) in shown.announcements.items():
        line = lines[first.seq] or 0
        step = Step(first.event.scope, 0, None, line, line, "")
        name = first.event.name
        facts.calls[call_id] = Call(call_id, name, step, line, firm_outcome=False)
    return facts


def take_owner(calls: list[Call], content: str) -> Call | None:
    """Remove and return the call that a result without a usable id most likely answers."""
    # Adapters word for themselves what is not text on the wire.
    reworded = [call for call in calls if call.result_summary[:1] in ("", "[")]
    for length in (None, _TELLING_START):
        starts = ((call, call.result_summary[:length]) for call in calls)
        if owner := next((c for c, start in starts if start and content.startswith(start)), None):
            break
    if owner := owner or next(iter(reworded), None):
        calls.remove(owner)
    return owner
