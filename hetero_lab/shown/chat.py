"""The chat that an app's events would show: its messages, their text, calls and results."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from hetero_lab._util.values import Object
from hetero_lab.shown.events import (
    MessageStart,
    ShownEvent,
    Text,
    ToolCall,
    ToolResult,
    ToolUpdate,
    TurnEnd,
    Usage,
    Withdrawal,
)
from hetero_lab.shown.vocabulary import Vocabulary
from hetero_lab.wire.facts import MAIN, Voice

Said = TypeVar("Said", bound=ShownEvent)
_SEQ = attrgetter("seq")


class At(NamedTuple, Generic[Said]):
    """`seq` is the position of the app's event that this one was translated from."""

    seq: int
    event: Said


@dataclass(slots=True)
class Bubble:
    """One assistant message."""

    seq: int
    message_id: str | None = None
    woken_by: str | None = None
    usage: At[Usage] | None = None  # the last one wins
    call_ids: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Chunks:
    texts: list[str] = field(default_factory=list)
    seqs: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Lane:
    """The messages of one scope."""

    bubbles: list[Bubble]
    chunks: dict[Voice, Chunks] = field(
        default_factory=lambda: {"text": Chunks(), "reasoning": Chunks()}
    )

    def bubble_at(self, seq: int) -> int:
        return bisect_right(self.bubbles, seq, lo=1, key=_SEQ) - 1


class Shown:
    """`events` are the app's own. The list may grow; `catch_up` then reads the new ones."""

    def __init__(self, events: Sequence[Object], vocabulary: Vocabulary) -> None:
        self.events, self.vocabulary = events, vocabulary
        self.lanes = {MAIN: Lane([Bubble(-1)])}
        # Once for each message that shows the call, with its latest name and input.
        self.announcements: dict[str, list[At[ToolCall]]] = {}
        self.results: dict[str, list[At[ToolResult]]] = {}
        self.silent: list[int] = []  # the events that show nothing
        self.notices: set[int | None] = set()  # the texts that may be the app's own
        self.placed_at: dict[int, int] = {}  # for text that joins a part: where that part began
        self._parts: dict[Hashable, tuple[Chunks, list[int]]] = {}  # the indexes of its pieces
        self._others: defaultdict[type, list[At[Any]]] = defaultdict(list)
        self._read = 0
        self.catch_up()

    def all(self, kind: type[Said]) -> list[At[Said]]:
        """The events of any kind but text, calls and results, in order."""
        return self._others[kind]

    @property
    def terminals(self) -> list[int]:
        return [end.seq for end in self.all(TurnEnd)]

    def catch_up(self) -> None:
        translate, main = self.vocabulary.translate, self.lanes[MAIN].chunks
        for seq in range(self._read, len(self.events)):
            said = None
            for said in translate(self.events[seq]):
                # Most events are plain deltas.
                if (
                    type(said) is Text
                    and said.scope == MAIN
                    and said.part is None
                    and not (said.message_id or said.replaces or said.is_notice)
                ):
                    chunks = main[said.voice]
                    chunks.texts.append(said.text)
                    chunks.seqs.append(seq)
                else:
                    self._add(seq, said)
            if said is None:
                self.silent.append(seq)
        self._read = len(self.events)

    def _add(self, seq: int, said: ShownEvent) -> None:
        if type(said) is Text:
            self._say(seq, said)
        elif type(said) is ToolCall:
            bubble = self._enter(seq, said.scope, said.message_id).bubbles[-1]
            if said.id in bubble.call_ids:
                self._update(said)
            else:
                bubble.call_ids.add(said.id)
                self.announcements.setdefault(said.id, []).append(At(seq, said))
        elif type(said) is ToolResult:
            self.results.setdefault(said.id, []).append(At(seq, said))
        else:
            at: At[Any] = At(seq, said)
            self._others[type(said)].append(at)
            if type(said) is MessageStart:
                self._start(seq, said)
            elif type(said) is ToolUpdate:
                self._update(said)
            elif type(said) is Usage and said.of == "message" and said.scope in self.lanes:
                self.lanes[said.scope].bubbles[-1].usage = at
            elif type(said) is TurnEnd:  # the next turn may use the same ids
                self.lanes[MAIN].bubbles[-1].call_ids = set()
            elif type(said) is Withdrawal and (own := self.lanes.get(said.scope)):
                self._parts.clear()
                for chunks in own.chunks.values():
                    first = bisect_right(chunks.seqs, own.bubbles[-1].seq - 1)
                    del chunks.texts[first:], chunks.seqs[first:]

    def _say(self, seq: int, said: Text) -> None:
        part = None if said.part is None else self._parts.get((said.part, said.voice))
        if part and said.replaces:
            chunks, (first, *others) = part
            chunks.texts[first] = said.text
            for index in others:
                chunks.texts[index] = ""
            return
        lane = self._enter(seq, said.scope, said.message_id)
        chunks, text = lane.chunks[said.voice], said.text
        if said.is_notice:
            self.notices.add(seq)
        if said.part is None:
            text = _beyond(chunks, lane.bubbles[-1], text) if said.replaces else text
        elif part and part[0] is chunks:
            self.placed_at[seq] = chunks.seqs[part[1][0]]
            part[1].append(len(chunks.texts))
        else:
            self._parts[said.part, said.voice] = chunks, [len(chunks.texts)]
        chunks.texts.append(text)
        chunks.seqs.append(seq)

    def _update(self, update: ToolCall | ToolUpdate) -> None:
        is_news = not (update.name is update.input is update.title is None)
        if is_news and (found := self.announcements.get(update.id)):
            given = {"name": update.name, "input": update.input, "title": update.title}
            changes = {key: value for key, value in given.items() if value is not None}
            found[-1] = At(found[-1].seq, replace(found[-1].event, **changes))

    def _start(self, seq: int, start: MessageStart) -> None:
        if start.scope not in self.lanes:
            self._enter(seq, start.scope, start.id)
            return
        bubbles = self.lanes[start.scope].bubbles
        last = bubbles[-1]
        if not start.opens:
            last.message_id = last.message_id or start.id
        elif not start.id or start.id != last.message_id:  # else it is sent again
            bubbles.append(Bubble(seq, start.id, start.woken_by))

    def _enter(self, seq: int, scope: str, message_id: str | None) -> Lane:
        lane = self.lanes.get(scope)
        if lane is None:
            lane = self.lanes[scope] = Lane([Bubble(seq, message_id)])
        elif message_id and message_id != lane.bubbles[-1].message_id:
            lane.bubbles.append(Bubble(seq, message_id))
        return lane


def _beyond(chunks: Chunks, bubble: Bubble, snapshot: str) -> str:
    """What a snapshot adds to the text of its message."""
    first = bisect_right(chunks.seqs, bubble.seq - 1)
    so_far = "".join(chunks.texts[first:])
    if snapshot.startswith(so_far) or so_far.startswith(snapshot):
        return snapshot[len(so_far) :]
    del chunks.texts[first:], chunks.seqs[first:]
    return snapshot
