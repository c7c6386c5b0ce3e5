"""What a stream of unified events would show: bubbles, their text, tool calls and results."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from hetero_lab._util.values import Object, as_list, as_object, as_text, objects_in
from hetero_lab.adapters.contract import Event
from hetero_lab.wire.facts import MAIN, Voice

TERMINAL_TYPES = ("agent_runtime_end", "error")
_SEQ = attrgetter("seq")


def scope_of(data: Object) -> str:
    return as_text(as_object(data.get("subagent")).get("parentToolCallId")) or MAIN


def call_id_of(data: Object) -> str | None:
    """The call that an event is about; for a cumulative list, its newest."""
    listed = as_list(data.get("toolsCalling"))
    payload = as_object(listed[-1] if listed else data.get("toolCalling"))
    return as_text(data.get("toolCallId") or payload.get("id"))


@dataclass(slots=True)
class Bubble:
    """One assistant message."""

    seq: int
    message_id: str | None = None
    usage: tuple[int, Object] | None = None  # the last one wins, as it does in the database
    listed: list[Any] = field(default_factory=list)
    call_ids: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Chunks:
    texts: list[str] = field(default_factory=list)
    seqs: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Lane:
    """One scope."""

    bubbles: list[Bubble]
    chunks: dict[Voice, Chunks] = field(
        default_factory=lambda: {"text": Chunks(), "reasoning": Chunks()}
    )

    def bubble_at(self, seq: int) -> int:
        return bisect_right(self.bubbles, seq, lo=1, key=_SEQ) - 1


class Mention(NamedTuple):
    """An event about one call."""

    seq: int
    scope: str
    data: Object  # the payload of an announcement, or the data of a result


class Shown:
    def __init__(self, events: Sequence[Event]) -> None:
        self.events = events
        self.lanes = {MAIN: Lane([Bubble(-1)])}
        self.announcements: dict[str, list[Mention]] = {}  # once for each bubble that lists it
        self.results: dict[str, list[Mention]] = {}
        self.run_usage: list[int] = []
        self.terminals: list[int] = []
        texts, thoughts = self.lanes[MAIN].chunks.values()
        for seq, event in enumerate(events):
            data = event["data"]
            # Most events are plain deltas.
            if len(data) == 2 and (voice := data.get("chunkType")) in ("text", "reasoning"):
                main, key = (texts, "content") if voice == "text" else (thoughts, "reasoning")
                text = data.get(key)
                if text and isinstance(text, str) and event["type"] == "stream_chunk":
                    main.texts.append(text)
                    main.seqs.append(seq)
            elif (kind := event["type"]) not in ("stream_end", "tool_start", "tool_end"):
                self._add(seq, kind, data)

    def _add(self, seq: int, kind: str, data: Object) -> None:
        scope = scope_of(data) if "subagent" in data else MAIN
        if kind == "stream_chunk":
            self._add_chunk(seq, scope, data)
        elif kind == "tool_result":
            call_id = as_text(data.get("toolCallId")) or ""
            self.results.setdefault(call_id, []).append(Mention(seq, scope, data))
        elif kind == "step_complete":
            usage = data.get("usage")
            if data.get("phase") == "result_usage":
                self.run_usage.append(seq)
            elif isinstance(usage, dict) and scope in self.lanes:
                self.lanes[scope].bubbles[-1].usage = (seq, usage)
        elif kind == "stream_start" and scope == MAIN:
            self._add_start(seq, data)
        elif kind in TERMINAL_TYPES and scope == MAIN:
            self.terminals.append(seq)

    def _add_start(self, seq: int, data: Object) -> None:
        bubbles, message_id = self.lanes[MAIN].bubbles, as_text(data.get("messageId"))
        last = bubbles[-1]
        if not data.get("newStep"):
            last.message_id = last.message_id or message_id
        elif not (message_id and message_id == last.message_id and seq == last.seq + 1):
            bubbles.append(Bubble(seq, message_id))  # but not for the same event, sent twice

    def _add_chunk(self, seq: int, scope: str, data: Object) -> None:
        kind = data.get("chunkType")
        if kind == "text" or kind == "reasoning":
            text = data.get("content" if kind == "text" else "reasoning")
            if text and isinstance(text, str):
                lane = self._enter(seq, scope, data)
                chunks = lane.chunks[kind]
                if data.get("snapshotMode") == "replace":
                    text = _beyond_snapshot(chunks, lane.bubbles[-1], text)
                chunks.texts.append(text)
                chunks.seqs.append(seq)
        elif kind == "tools_calling" and (listed := as_list(data.get("toolsCalling"))):
            bubble = self._enter(seq, scope, data).bubbles[-1]
            known = len(bubble.listed)
            for payload in objects_in(
                listed[known:] if listed[:known] == bubble.listed else listed
            ):
                call_id = as_text(payload.get("id"))
                if call_id and call_id not in bubble.call_ids:
                    bubble.call_ids.add(call_id)
                    self.announcements.setdefault(call_id, []).append(Mention(seq, scope, payload))
            bubble.listed = listed

    def _enter(self, seq: int, scope: str, data: Object) -> Lane:
        """A subagent has no start events: a new message id is its boundary."""
        if scope == MAIN:
            return self.lanes[MAIN]
        message_id = as_text(data["subagent"].get("subagentMessageId")) or None
        lane = self.lanes.get(scope)
        if lane is None:
            lane = self.lanes[scope] = Lane([Bubble(seq, message_id)])
        elif message_id and message_id != lane.bubbles[-1].message_id:
            lane.bubbles.append(Bubble(seq, message_id))
        return lane


def _beyond_snapshot(chunks: Chunks, bubble: Bubble, snapshot: str) -> str:
    first = bisect_right(chunks.seqs, bubble.seq)
    so_far = "".join(chunks.texts[first:])
    if snapshot.startswith(so_far) or so_far.startswith(snapshot):
        return snapshot[len(so_far) :]
    del chunks.texts[first:], chunks.seqs[first:]
    return snapshot
