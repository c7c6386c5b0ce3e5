"""This pairs the calls and messages of the events with the rows that hold them."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal, TypeVar

from hetero_lab._util.javascript import concatenated
from hetero_lab._util.values import Object, as_object, as_text, objects_in
from hetero_lab.lobehub.exports import Rows, message_id_of
from hetero_lab.shown.chat import Lane, Shown
from hetero_lab.shown.events import Subagent
from hetero_lab.shown.match import take_owner
from hetero_lab.wire.facts import MAIN, Call, Facts

PLACEHOLDER = "..."  # the content of a run's first row, until it gets text
Item = TypeVar("Item")


class ToolRows:
    """This finds each call's own row, and its entry in an assistant's `tools[]`."""

    def __init__(self, rows: Rows, facts: Facts) -> None:
        self._rows = rows
        self.entries: dict[tuple[str | None, str], Object] = {}  # of tools[], by row and call id
        self.row_of: dict[str, Object] = {}  # the newest row of each call
        for row in rows.messages.values():
            if call_id := as_text(row.get("tool_call_id")):
                self.row_of[call_id] = row
            elif "tools" in row:
                for entry in objects_in(row["tools"]):
                    self.entries[row["id"], as_text(entry.get("id")) or ""] = entry
        if "call ids" in rows.lacks:
            self._infer_rows(facts)
        self.call_of = {row["id"]: call_id for call_id, row in self.row_of.items()}
        present = [call for call in facts.calls.values() if call.id in self.row_of]
        self._scopes = {call.step.scope for call in present} or {MAIN}
        self._first_line = min((call.line for call in present), default=0)
        self._last_line = max((call.line for call in present), default=0)

    def should_have(self, call: Call) -> bool:
        """Whether these rows would hold the call's row if it existed."""
        rows = self._rows
        if "subagents" in rows.lacks and call.step.scope not in self._scopes:
            return False
        if not rows.is_page or self._first_line < call.line < self._last_line:
            return True
        # A tool row is made before the next assistant row, so a page with both would have it.
        lister = self.lister_of.get(call.id)
        return lister is not None and lister in self._followed

    @cached_property
    def lister_of(self) -> dict[str, str]:
        """The assistant row that has each call in its tools[]."""
        return {call_id: row_id for row_id, call_id in self.entries if row_id}

    @cached_property
    def _followed(self) -> set[str]:
        """The assistant rows that are not the last of their thread."""
        assistants = [row for row in self._rows.messages.values() if row.get("role") == "assistant"]
        last = {as_text(row.get("threadId")): row["id"] for row in assistants}
        return {row["id"] for row in assistants} - set(last.values())

    def _infer_rows(self, facts: Facts) -> None:
        """From result_msg_id; failing that, from the order of an assistant's children."""
        messages = self._rows.messages
        unlinked: dict[str | None, list[str]] = {}
        for (parent_id, call_id), entry in self.entries.items():
            link = as_text(entry.get("result_msg_id"))
            if link in messages:
                self.row_of[call_id] = messages[link]
            else:
                unlinked.setdefault(parent_id, []).append(call_id)
        claimed = {row["id"] for row in self.row_of.values()}
        listed = {call_id for _, call_id in self.entries}
        unlisted = [call for call in facts.calls.values() if call.id not in listed]
        by_result = _unique((call.result.strip(), call) for call in unlisted)
        for row in messages.values():
            if row.get("role") != "tool" or row["id"] in claimed:
                continue
            content = (as_text(row.get("content")) or "").lstrip()
            if waiting := unlinked.get(as_text(row.get("parentId"))):
                self.row_of[waiting.pop(0)] = row
            # On a page, most rows without a parent belong to calls of the page before.
            elif (
                owner := by_result.pop(content.strip(), None)
                if self._rows.is_page
                else take_owner(unlisted, content)
            ):
                self.row_of[owner.id] = row


@dataclass(slots=True, eq=False)
class Message:
    """The events call for a row that holds this."""

    kind: Literal["message", "prompt", "report"]  # a subagent's first and last rows are special
    scope: str
    seq: int
    text: str = ""
    reasoning: str = ""
    message_id: str | None = None
    calls: list[str] = field(default_factory=list)
    usage_seq: int | None = None
    is_woken: bool = False  # by a background task
    row: Object | None = None

    @property
    def role(self) -> str:
        return "user" if self.kind == "prompt" else "assistant"

    @property
    def is_blank(self) -> bool:
        return not (self.text or self.reasoning or self.calls)


def text_of(row: Object) -> str:
    content = as_text(row.get("content")) or ""
    return "" if content == PLACEHOLDER else content


def messages_of(shown: Shown) -> dict[str, list[Message]]:
    """This lists each scope's messages in order, from the events alone."""
    lanes = {scope: _in_lane(scope, lane) for scope, lane in shown.lanes.items()}
    seqs = {scope: [message.seq for message in lane] for scope, lane in lanes.items()}
    for call_id, announcements in shown.announcements.items():
        for seq, call in announcements:
            at = bisect_left(seqs[call.scope], seq + 1) - 1
            lanes[call.scope][max(at, 0)].calls.append(call_id)
    prompts = {event.scope: event.prompt for _, event in reversed(shown.all(Subagent))}
    for scope, lane in lanes.items():
        if scope != MAIN:
            start = lane[0].seq
            lane.insert(0, Message("prompt", scope, start, prompts.get(scope) or ""))
            closing = next((at for at in shown.results.get(scope, ()) if at.seq > start), None)
            if closing and (report := as_text(closing.event.content)):
                lane.append(Message("report", scope, closing.seq, report))
    return lanes


def _in_lane(scope: str, lane: Lane) -> list[Message]:
    messages: list[Message] = []
    for bubble in lane.bubbles:
        # The app takes a second start with the same id for a redelivery.
        if not (messages and bubble.message_id and bubble.message_id == messages[-1].message_id):
            is_woken = bubble.woken_by is not None
            messages.append(
                Message(
                    "message", scope, bubble.seq, message_id=bubble.message_id, is_woken=is_woken
                )
            )
        if bubble.usage:
            messages[-1].usage_seq = bubble.usage.seq
    for voice, chunks in lane.chunks.items():
        if chunks.seqs:
            starts = [bisect_left(chunks.seqs, message.seq) for message in messages]
            for message, (start, end) in zip(messages, pairwise([*starts, None]), strict=True):
                setattr(message, voice, concatenated(chunks.texts[start:end]))
    return messages


class Pairing:
    """This gives each message its row: by its calls, its id, its text, or else its neighbours."""

    def __init__(self, shown: Shown, rows: Rows, tool_rows: ToolRows) -> None:
        self.lanes = messages_of(shown)
        self._rows, self._tool_rows = rows, tool_rows
        # The rows that no message has claimed yet.
        self.spare = {key: row for key, row in rows.messages.items() if row.get("role") != "tool"}
        messages = [message for lane in self.lanes.values() for message in lane]
        for message in messages:
            if message.calls:
                once = (call for call in message.calls if len(shown.announcements[call]) == 1)
                self._claim(message, next(filter(None, map(self._holder, once)), None))
        self._by_key(messages, lambda message: message.message_id, message_id_of)
        self._by_key(messages, lambda message: message.text.strip(), lambda r: text_of(r).strip())
        self.threads = {scope: self._thread_of(scope) for scope in self.lanes}
        if self.spare:
            self._by_neighbours()

    def _claim(self, message: Message, row_id: object) -> None:
        if message.row is None and isinstance(row_id, str) and row_id in self.spare:
            message.row = self.spare.pop(row_id)

    def _holder(self, call_id: str) -> str | None:
        tool_rows = self._tool_rows
        parent = as_text(tool_rows.row_of.get(call_id, {}).get("parentId"))
        if (parent, call_id) in tool_rows.entries:
            return parent
        return tool_rows.lister_of.get(call_id) or parent

    def _by_key(
        self,
        messages: Sequence[Message],
        of_message: Callable[[Message], str | None],
        of_row: Callable[[Object], str | None],
    ) -> None:
        """Only a key that occurs once on each side is to be trusted."""
        waiting = _unique((of_message(m), m) for m in messages if m.row is None)
        for key, row in _unique((of_row(row), row) for row in self.spare.values()).items():
            if key in waiting:
                self._claim(waiting[key], row["id"])

    def _thread_of(self, scope: str) -> str | None:
        if scope == MAIN:
            return None
        lane, row_of = self.lanes[scope], self._tool_rows.row_of
        rows = [m.row for m in lane] + [row_of.get(call) for m in lane for call in m.calls]
        votes = Counter(filter(None, (as_text(row.get("threadId")) for row in rows if row)))
        votes.update(thread["id"] for thread in self.spawned.get(scope, ()))
        return votes.most_common(1)[0][0] if votes else None

    @cached_property
    def spawned(self) -> dict[str | None, list[Object]]:
        """These are the threads, by the call that each says it comes from."""
        spawned: dict[str | None, list[Object]] = {}
        for thread in self._rows.threads.values():
            source = as_text(as_object(thread.get("metadata")).get("sourceToolCallId"))
            spawned.setdefault(source, []).append(thread)
        return spawned

    def _by_neighbours(self) -> None:
        rows = self._rows
        # By thread for its first row, and by row for the next in its thread and for its child.
        after: dict[str | None, str] = {}
        before: dict[str, str | None] = {}
        last: dict[str | None, str] = {}
        for key, row in rows.messages.items():
            if row.get("role") != "tool":
                thread = as_text(row.get("threadId"))
                before[key] = previous = last.get(thread, thread)
                after[previous] = last[thread] = key
        child = {
            (as_text(row.get("parentId")), row.get("role") == "user"): key
            for key, row in reversed(self.spare.items())
        }
        for scope, lane in self.lanes.items():
            thread = self.threads[scope]
            is_left_out = rows.is_page or (not rows.has_every_row and not lane[0].text)
            if not is_left_out and (thread or scope == MAIN):
                self._claim_beside(lane[0], after.get(thread))
            elif scope == MAIN and not any(message.row for message in lane):
                self._claim_beside(lane[0], *(child.get((key, False)) for key in rows.prompts))
            for first, second in pairwise(lane):
                if first.row and not second.row:
                    key = first.row["id"]
                    self._claim_beside(second, child.get((key, False)), after.get(key))
            for second, first in pairwise(reversed(lane)):
                if second.row and not first.row:
                    self._claim_beside(first, second.row.get("parentId"), before[second.row["id"]])

    def _claim_beside(self, message: Message, *row_ids: object) -> None:
        for row_id in row_ids:
            if self.spare.get(as_text(row_id) or "", {}).get("role") == message.role:
                self._claim(message, row_id)


def _unique(pairs: Iterable[tuple[str | None, Item]]) -> dict[str, Item]:
    keyed = [(key, item) for key, item in pairs if key]
    counts = Counter(key for key, _ in keyed)
    return {key: item for key, item in keyed if counts[key] == 1}
