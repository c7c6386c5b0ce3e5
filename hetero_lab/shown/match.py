"""One run's wire facts are paired with what the app showed of them."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from hetero_lab.shown.chat import At, Bubble, Chunks, Lane, Shown
from hetero_lab.shown.events import Subagent, ToolCall, ToolResult
from hetero_lab.shown.likeness import carries, input_fault
from hetero_lab.shown.text import TextMatch
from hetero_lab.wire.facts import MAIN, Call, Facts, Incident, Passage, Step, Voice

_VOICES: tuple[Voice, ...] = ("text", "reasoning")
_TELLING_START = 20
_TELLING_LENGTH = 4  # shorter chunks occur in any scope by chance
_CALLS_SEARCHED = 16
_OWNERS_SEARCHED = 64
_LONGEST_ID = 200
_SEPARATOR = re.compile(r"[\W_]")
_SEQ = itemgetter(0)


class Misplaced(NamedTuple):
    """Content of one scope is shown in another."""

    content: Passage | Call
    shown_in: str


class Mark(NamedTuple):
    """This is where wire content is shown. No content means a call that the wire lacks."""

    seq: int
    content: Passage | Call | None


class Joined(NamedTuple):
    """These events show one call of the wire. `id` is the app's id for it."""

    id: str
    announcements: list[At[ToolCall]]
    results: list[At[ToolResult]]


class Match:
    def __init__(self, facts: Facts, shown: Shown) -> None:
        self.facts, self.shown = facts, shown
        self.content: defaultdict[str, list[Passage | Call]] = defaultdict(list)
        self.calls: list[Call] = []
        self._passages: defaultdict[tuple[str, Voice], list[Passage]] = defaultdict(list)
        for content in facts.content:
            self.content[content.step.scope].append(content)
            if isinstance(content, Call):
                self.calls.append(content)
            else:
                self._passages[content.step.scope, content.voice].append(content)
        self.reused = {incident.call_id for incident in facts.reused_ids}
        self.joined: dict[Call, Joined] = {}
        self.call_of: dict[str, Call] = {}  # by the app's id; the latest, if turns share an id
        self.item_of: dict[str, Incident] = {}  # other items that the app shows as calls
        self._join_calls()
        self._shown_items = {item.call_id for item in self.item_of.values() if item.call_id}
        self._scope_of = self._pair_scopes()
        self._lanes = {self.scope_of(scope): lane for scope, lane in shown.lanes.items()}
        self.scopes = list(dict.fromkeys([MAIN, *self.content, *self._lanes]))
        self.misplaced = self._misplaced_calls()
        self.texts = {
            (scope, voice): self._match_text(scope, voice, self.lane(scope).chunks[voice])
            for scope in self.scopes
            for voice in _VOICES
        }
        for voice in _VOICES if len(self.scopes) > 1 else ():
            self._find_misplaced_text(voice)

    def announced(self, call: Call) -> At[ToolCall] | None:
        joined = self.joined.get(call)
        return joined.announcements[0] if joined and joined.announcements else None

    def result(self, call: Call) -> At[ToolResult] | None:
        """The last one, which is the one that stays on the screen."""
        joined = self.joined.get(call)
        return joined.results[-1] if joined and joined.results else None

    def scope_of(self, shown_scope: str) -> str:
        """The wire's name for a scope of the app."""
        return self._scope_of.get(shown_scope, shown_scope)

    def lane(self, scope: str) -> Lane:
        return self._lanes.get(scope) or Lane([Bubble(-1)])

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
        shown = [(j.announcements[0], call) for call, j in self.joined.items() if j.announcements]
        for (seq, event), call in shown:
            if call.id not in self.reused and call.step.scope == self.scope_of(event.scope):
                marks[call.step.scope].append(Mark(seq, call))
        for call_id, ((seq, event), *_) in self.shown.announcements.items():
            if call_id not in self.call_of:
                marks[self.scope_of(event.scope)].append(Mark(seq, None))
        # What one event shows at once is in the wire's order.
        return {
            scope: sorted(found, key=lambda m: (m.seq, m.content.line if m.content else 0))
            for scope, found in marks.items()
        }

    def _join_calls(self) -> None:
        announcements, results = self.shown.announcements, self.shown.results
        by_id: dict[str, list[Call]] = {}
        for call in self.calls:
            by_id.setdefault(call.id, []).append(call)
        for call_id, calls in by_id.items():
            announced, answers = announcements.get(call_id, []), results.get(call_id, [])
            if not announced and not answers:
                continue
            self.call_of[call_id] = calls[-1]
            if len(calls) == 1 or call_id in self.reused:
                self.joined[calls[-1]] = Joined(call_id, announced, answers)
                continue
            # After a new prompt the wire may use an id again. Each call takes its own events.
            cuts = [0, *(bisect_left(answers, seq, key=_SEQ) for seq, _ in announced[1:])]
            for at, call in enumerate(calls[: len(announced)]):
                is_last = at + 1 == min(len(calls), len(announced))
                own = answers[cuts[at] : None if is_last else cuts[at + 1]]
                self.joined[call] = Joined(
                    call_id, announced[at : None if is_last else at + 1], own
                )
        unknown = [call_id for call_id in announcements if call_id not in self.call_of]
        for call_id in unknown:
            if item := next(filter(None, map(self.facts.other_items.get, ids_in(call_id))), None):
                self.item_of[call_id] = item
        if len(unknown) > len(self.item_of):
            self._join_renamed_calls([key for key in unknown if key not in self.item_of])

    def _join_renamed_calls(self, own_ids: list[str]) -> None:
        """An app may give calls ids of its own, if it uses them for the results too."""
        renames_all = not self.call_of
        unshown: dict[bool, list[Call]] = {True: [], False: []}  # the main agent's, and all others
        for call in self.calls:
            if call.id not in self.call_of:
                unshown[call.step.scope == MAIN].append(call)
        reached = {True: 0, False: 0}
        for call_id in own_ids:
            announced = self.shown.announcements[call_id]
            results = self.shown.results.get(call_id, [])
            event, nearby = announced[0].event, []
            for is_main in (event.scope == MAIN, event.scope != MAIN):
                calls, at = unshown[is_main], reached[is_main]
                nearby += (
                    calls[at : at + _CALLS_SEARCHED] + calls[max(at - _CALLS_SEARCHED, 0) : at]
                )
            output = results[-1].event.content if results else None
            if found := next(_likest(nearby, event, output, renames_all), None):
                is_main = found.step.scope == MAIN
                at = unshown[is_main].index(found, max(reached[is_main] - _CALLS_SEARCHED, 0))
                del unshown[is_main][at]
                reached[is_main], self.call_of[call_id] = at, found
                self.joined[found] = Joined(call_id, announced, results)

    def _pair_scopes(self) -> dict[str, str]:
        """A thread that is shown in place of its call may have a name of the app's own."""
        pairs = {joined.id: call.id for call, joined in self.joined.items() if joined.id != call.id}
        threads = [thread.scope for _, thread in self.shown.all(Subagent) if thread.stands_for_call]
        unnamed = dict.fromkeys(s for s in threads if s not in self.facts.calls and s not in pairs)
        if not unnamed:
            return pairs
        for call, joined in self.joined.items():
            for _, event in joined.announcements:
                if event.scope in unnamed and call.step.scope != MAIN:
                    pairs.setdefault(event.scope, call.step.scope)
        taken = {*threads, *pairs.values()}
        spawns = (c.id for c in self.calls if c.subagent is not None and c.id not in taken)
        return pairs | dict(zip((s for s in unnamed if s not in pairs), spawns, strict=False))

    def _misplaced_calls(self) -> list[Misplaced]:
        # Where a vocabulary has no scopes, a subagent's call can only be shown in the main one.
        excused = None if "scopes" in self.shown.vocabulary.expresses else MAIN
        return [
            Misplaced(call, self.scope_of(event.scope))
            for call, joined in self.joined.items()
            for events in (joined.announcements, joined.results)
            for _, event in events
            if event.scope
            and event.scope != excused
            and self.scope_of(event.scope) != call.step.scope
            and call.id not in self.reused
        ]

    def _match_text(self, scope: str, voice: Voice, chunks: Chunks) -> TextMatch:
        return TextMatch(chunks, self._shown_items).run(
            self._passages[scope, voice], lambda: list(self._anchors(scope, voice))
        )

    def _anchors(self, scope: str, voice: Voice) -> Iterator[tuple[int, int]]:
        lane = self.lane(scope)
        bubbles = {b.message_id: b.seq for b in reversed(lane.bubbles) if b.message_id}
        with_text = set(lane.chunks[voice].seqs)  # which may be from before the call or after it
        passed, step, reached = 0, None, -2
        for content in self.content[scope]:
            seqs = []
            if content.step is not step and (step := content.step).message_id in bubbles:
                seqs.append(bubbles[step.message_id])
            announced = self.announced(content) if isinstance(content, Call) else None
            is_here = announced and self.scope_of(announced.event.scope) == scope
            if announced and is_here and announced.seq not in with_text:
                seqs.append(announced.seq)
            for seq in seqs:
                if seq > reached:
                    yield passed, (reached := seq)
            passed += isinstance(content, Passage) and content.voice == voice

    def _find_misplaced_text(self, voice: Voice) -> None:
        """Text that one scope has to spare and another should have is one fault, not two."""
        texts = {scope: self.texts[scope, voice] for scope in self.scopes}
        sparing = [scope for scope, text in texts.items() if any(m.extra for m in text.mismatches)]
        if not sparing:
            return
        mismatches = (mismatch for text in texts.values() for mismatch in text.mismatches)
        lacking = {m.passage: None for m in mismatches if m.missing and m.passage}
        passages = [passage for scope in texts for passage in self._passages[scope, voice]]
        homes = {piece: p for p in [*passages, *lacking] for piece in [*p.pieces, p.text]}
        for scope in sparing:
            chunks = self.texts[scope, voice].chunks
            own = Counter(piece for p in self._passages[scope, voice] for piece in p.pieces)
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
                merged = sorted([*zip(stays.seqs, stays.texts, strict=True), *arriving], key=_SEQ)
                chunks = Chunks([chunk for _, chunk in merged], [seq for seq, _ in merged])
                self.texts[target, voice] = self._match_text(target, voice, chunks)


def ids_in(own_id: str) -> list[str]:
    """An app may put words of its own before or after an id of the wire. The longest is first."""
    cuts = [found.start() for found in _SEPARATOR.finditer(own_id[:_LONGEST_ID])]
    parts = [own_id, *(own_id[at + 1 :] for at in cuts), *(own_id[:at] for at in cuts)]
    return sorted(parts, key=len, reverse=True)


def _likest(calls: list[Call], event: ToolCall, output: object, may_guess: bool) -> Iterator[Call]:
    """The calls that an event with an id of the app's may show, the likeliest first."""
    yield from sorted((c for c in calls if c.id in event.id), key=lambda call: -len(call.id))
    yield from (call for call in calls if call.input and call.input == event.input)
    calls = sorted(calls, key=lambda call: call.name != event.name)
    yield from (call for call in calls if call.input and not input_fault(call.input, event.input))
    if may_guess and not event.is_notice:
        yield from (call for call in calls if call.result.strip() and carries(output, call.result))
        yield from (call for call in calls if call.name == event.name or not call.input)


def facts_from_events(shown: Shown, lines: Sequence[int | None]) -> Facts:
    """For a protocol without facts, these check that the events agree with each other."""
    facts = Facts()
    for call_id, ((seq, event), *_) in shown.announcements.items():
        line = lines[seq] or 0
        step = Step(event.scope, 0, None, line, line, "")
        facts.calls[call_id] = Call(call_id, event.name, step, line, firm_outcome=False)
    facts.content += facts.calls.values()
    return facts


def take_owner(calls: list[Call], content: str) -> Call | None:
    """Remove and return the call that a result without a usable id most likely answers."""
    nearby = calls[:_OWNERS_SEARCHED]
    # Adapters word for themselves what is not text on the wire.
    reworded = [call for call in nearby if call.result_summary[:1] in ("", "[")]
    for length in (None, _TELLING_START):
        starts = ((call, call.result_summary[:length]) for call in nearby)
        if owner := next((c for c, start in starts if start and content.startswith(start)), None):
            break
    if owner := owner or next(iter(reworded), None):
        calls.remove(owner)
    return owner
