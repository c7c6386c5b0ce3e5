"""This pairs the events' calls and messages with rows, and says which rows should be there."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Literal, NamedTuple, TypeVar

from hetero_lab._util.javascript import concatenated
from hetero_lab._util.values import Object, as_object, as_text, objects_in
from hetero_lab.checks.finding import Finding
from hetero_lab.lobehub.exports import Part, Rows, message_id_of
from hetero_lab.lobehub.persistence.executor import Executor
from hetero_lab.shown.chat import Lane, Shown
from hetero_lab.shown.events import Subagent
from hetero_lab.shown.match import Match, take_owner
from hetero_lab.wire.facts import MAIN, Call, Ending, Facts
from hetero_lab.wire.outcome import Exit

PLACEHOLDER = "..."  # the content of a run's first row, until it gets text
Item = TypeVar("Item")
_SEQ = attrgetter("seq")


def rows_of(executor: Executor | None, export: Rows | None) -> Rows:
    if export or not executor:
        return export or Rows({})
    return Rows(executor.messages, executor.threads, frozenset(["msg_user"]))


class ToolRows:
    """This finds each call's own row, and its entry in an assistant's `tools[]`."""

    def __init__(self, rows: Rows, facts: Facts) -> None:
        self.rows, self._facts = rows, facts
        self.entries: dict[tuple[str | None, str], Object] = {}  # of tools[], by row and call id
        self.row_of: dict[str, Object] = {}  # the newest row of each call
        for row in rows.messages.values():
            if call_id := as_text(row.get("tool_call_id")):
                self.row_of[call_id] = row
            elif "tools" in row:
                for entry in objects_in(row["tools"]):
                    self.entries[row["id"], as_text(entry.get("id")) or ""] = entry
        if "call ids" in rows.lacks:
            self._infer_rows()

    def should_have(self, call: Call) -> bool:
        """This says whether these rows would include the call's row, if it existed."""
        scopes, lines = self._reach
        if "subagents" in self.rows.lacks and call.step.scope not in scopes:
            return False
        # A tool row is made before the next assistant row, so a page with both would have it.
        is_followed = self.lister_of.get(call.id) in self._followed
        return not self.rows.is_page or call.line in lines or is_followed

    @cached_property
    def _reach(self) -> tuple[set[str], range]:
        """These are the scopes of the calls that have rows, and the lines between those calls."""
        present = [call for call in self._facts.calls.values() if call.id in self.row_of]
        lines = [call.line for call in present] or [0]
        return {call.step.scope for call in present} or {MAIN}, range(min(lines) + 1, max(lines))

    @cached_property
    def lister_of(self) -> dict[str, str]:
        """This gives each call the assistant row that has it in its tools[]."""
        return {call_id: row_id for row_id, call_id in self.entries if row_id}

    @cached_property
    def _followed(self) -> set[str]:
        """These assistant rows are not the last of their thread."""
        assistants = [row for row in self.rows.messages.values() if row.get("role") == "assistant"]
        last = {as_text(row.get("threadId")): row["id"] for row in assistants}
        return {row["id"] for row in assistants} - set(last.values())

    def _infer_rows(self) -> None:
        """Rows without call ids are found by result_msg_id, or else by their order or content."""
        messages = self.rows.messages
        unlinked: dict[str | None, list[str]] = {}
        for (parent_id, call_id), entry in self.entries.items():
            link = as_text(entry.get("result_msg_id"))
            if link in messages:
                self.row_of[call_id] = messages[link]
            else:
                unlinked.setdefault(parent_id, []).append(call_id)
        claimed = {row["id"] for row in self.row_of.values()}
        listed = {call_id for _, call_id in self.entries}
        unlisted = [call for call in self._facts.calls.values() if call.id not in listed]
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
                if self.rows.is_page
                else take_owner(unlisted, content)
            ):
                self.row_of[owner.id] = row


@dataclass(slots=True, eq=False)
class Message:
    """This is one message of the events, which should have a row of its own."""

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
    is_covered: bool = True  # the rows would include its row, if the app had written one
    is_open: bool = False  # it was still being written when the events stopped

    @property
    def role(self) -> str:
        return "user" if self.kind == "prompt" else "assistant"

    @property
    def is_blank(self) -> bool:
        return not (self.text or self.reasoning or self.calls)


def text_of(row: Object) -> str:
    content = as_text(row.get("content")) or ""
    return "" if content == PLACEHOLDER else content


def message_at(lane: list[Message], seq: int) -> Message:
    return lane[bisect_right(lane, seq, lo=1, key=_SEQ) - 1]


def _messages_of(shown: Shown) -> dict[str, list[Message]]:
    """This lists each scope's messages in order, from the events alone."""
    lanes = {scope: _in_lane(scope, lane) for scope, lane in shown.lanes.items()}
    for call_id, announcements in shown.announcements.items():
        for seq, call in announcements:
            message_at(lanes[call.scope], seq).calls.append(call_id)
    prompts = {event.scope: event.prompt for _, event in reversed(shown.all(Subagent))}
    for scope, lane in lanes.items():
        if scope != MAIN:
            start = lane[0].seq
            lane.insert(0, Message("prompt", scope, start, prompts.get(scope) or ""))
            closing = next((at for at in shown.results.get(scope, ()) if at.seq > start), None)
            if closing and (report := as_text(closing.event.content)):
                lane.append(Message("report", scope, closing.seq, report))
        lane[-1].is_open = lane[-1].kind == "message"
    return lanes


def _in_lane(scope: str, lane: Lane) -> list[Message]:
    messages: list[Message] = []
    for bubble in lane.bubbles:
        # The app takes a second start with the same id for a redelivery.
        if not (messages and bubble.message_id and bubble.message_id == messages[-1].message_id):
            messages.append(Message("message", scope, bubble.seq, "", "", bubble.message_id))
            messages[-1].is_woken = bubble.woken_by is not None
        if bubble.usage:
            messages[-1].usage_seq = bubble.usage.seq
    for voice, chunks in lane.chunks.items():
        end = len(chunks.seqs)
        for message in reversed(messages) if end else ():
            if (start := bisect_left(chunks.seqs, message.seq)) < end:
                setattr(message, voice, concatenated(chunks.texts[start:end]))
                end = start
    return messages


class Pairing:
    """This gives each message its row: by its calls, its id, its text, or else its neighbours."""

    def __init__(self, shown: Shown, tool_rows: ToolRows) -> None:
        self.lanes = _messages_of(shown)
        self.rows, self.tool_rows = tool_rows.rows, tool_rows
        # No message has claimed these rows yet.
        self._spare = {k: row for k, row in self.rows.messages.items() if row.get("role") != "tool"}
        self.spawned: dict[str | None, list[Object]] = {}  # threads, by the call that each names
        for thread in self.rows.threads.values():
            source = as_text(as_object(thread.get("metadata")).get("sourceToolCallId"))
            self.spawned.setdefault(source, []).append(thread)
        self.messages = [message for lane in self.lanes.values() for message in lane]
        for message in self.messages:
            for call in message.calls:
                if len(shown.announcements[call]) == 1 and (holder := self._holder(call)):
                    self._claim(message, holder)
                    break
        self._by_key(attrgetter("message_id"), message_id_of)
        self._by_key(lambda message: message.text.strip(), lambda row: text_of(row).strip())
        self.threads = {scope: self._thread_of(scope) for scope in self.lanes}
        if self._spare:
            self._by_neighbours()

    def _claim(self, message: Message, row_id: object) -> None:
        if message.row is None and isinstance(row_id, str) and row_id in self._spare:
            message.row = self._spare.pop(row_id)

    def _holder(self, call_id: str) -> str | None:
        tool_rows = self.tool_rows
        parent = as_text(tool_rows.row_of.get(call_id, {}).get("parentId"))
        if (parent, call_id) in tool_rows.entries:
            return parent
        return tool_rows.lister_of.get(call_id) or parent

    def _by_key(
        self, of_message: Callable[[Message], str | None], of_row: Callable[[Object], str | None]
    ) -> None:
        """Only a key that occurs once on each side can be trusted."""
        if self._spare:
            waiting = _unique((of_message(m), m) for m in self.messages if m.row is None)
            for key, row in _unique((of_row(row), row) for row in self._spare.values()).items():
                if key in waiting:
                    self._claim(waiting[key], row["id"])

    def _thread_of(self, scope: str) -> str | None:
        if scope == MAIN:
            return None
        lane, row_of = self.lanes[scope], self.tool_rows.row_of
        rows = [m.row for m in lane] + [row_of.get(call) for m in lane for call in m.calls]
        votes = Counter(filter(None, (as_text(row.get("threadId")) for row in rows if row)))
        votes.update(thread["id"] for thread in self.spawned.get(scope, ()))
        return votes.most_common(1)[0][0] if votes else None

    def _by_neighbours(self) -> None:
        rows = self.rows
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
            for key, row in reversed(self._spare.items())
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
            if self._spare.get(as_text(row_id) or "", {}).get("role") == message.role:
                self._claim(message, row_id)


def _unique(pairs: Iterable[tuple[str | None, Item]]) -> dict[str, Item]:
    found: dict[str, Item | None] = {}
    for key, item in pairs:
        if key:
            found[key] = None if key in found else item
    return {key: item for key, item in found.items() if item is not None}


class StoredRun(NamedTuple):
    """This is one finished run, with the rows of its export or else of its replay."""

    match: Match
    lines: Sequence[int | None]  # of each event
    executor: Executor | None
    export: Rows | None
    has_dump: bool  # the events are the app's own
    earlier: Sequence[Finding]  # of the raw and adapter layers
    ending: Ending | None
    exit: Exit
    may_be_resumed: bool = True
    events_are_whole: bool = True


class RowEvidence(Pairing):
    """This adds what the checks must excuse: gaps in an export, and faults of earlier layers."""

    def __init__(self, run: StoredRun, tool_rows: ToolRows) -> None:
        super().__init__(run.match.shown, tool_rows)
        self.run, self.shown, self.facts = run, run.match.shown, run.match.facts
        self.main = self.lanes[MAIN]
        # The app wrote these rows from events of its own adapter, which we do not have.
        self.is_indirect = bool(run.export) and not run.has_dump
        # After Stop the app drops events, such as the result that says a call was cut short.
        self.was_stopped = self.is_indirect and run.ending == "interrupted"
        self.process_error = run.executor.process_error if run.executor else run.exit.failure
        is_unknown = run.export and not run.exit.recorded and run.ending != "completed"
        self.may_have_failed = bool(self.process_error or is_unknown)
        self._note_earlier_faults()
        # The app starts afresh at each prompt. These events end one, with another to follow.
        self.prompt_ends: list[int] = []
        if run.export or self.shown.vocabulary.transport == "codex-app-server":
            ends = zip(self.shown.terminals, self.facts.turns[1:], strict=False)
            self.prompt_ends = [seq for seq, later in ends if later.origin == "prompt"]
        self.absent_prompts: set[int] = set()
        self.shows_a_thread = False  # the share dialog exports the open view, which may be one
        if run.export:
            self._note_what_is_left_out()

    def _note_earlier_faults(self) -> None:
        errors = [finding for finding in self.run.earlier if finding.severity == "error"]
        self.events_mislead = self.is_indirect and any(
            f.layer == "adapter" and f.code.startswith(("text", "step", "adapter")) for f in errors
        )
        leaks = self.run.match.misplaced
        self.unsound = {s for leak in leaks for s in (leak.content.step.scope, leak.shown_in)}
        self.unsound.update(filter(None, (incident.call_id for incident in self.facts.reused_ids)))
        self.unsound.discard(MAIN)
        self.blamed = {finding.call_id for finding in errors} | self.unsound  # calls, by id
        self.blamed.update(
            c.id for c in self.facts.calls.values() if c.garbled or c.step.scope in self.unsound
        )
        announced = self.shown.announcements.items()
        self._repeated = {id for id, found in announced if len(found) > 1} - self.blamed
        self.blamed |= self._repeated

    def _note_what_is_left_out(self) -> None:
        rows = self.rows
        if present := {self.prompt_of(message.seq) for message in self.main if message.row}:
            self.absent_prompts = set(range(len(self.prompt_ends) + 1)) - present
        is_one_view = "subagents" in rows.lacks
        self.shows_a_thread = is_one_view and any(m.row and m.scope != MAIN for m in self.messages)
        for scope, lane in self.lanes.items():
            paired = [at for at, message in enumerate(lane) if message.row]
            is_part = rows.is_page or self.shows_a_thread or (is_one_view and scope != MAIN)
            is_hidden = not (rows.has_every_row or lane[0].text or lane[0].row)
            for at, message in enumerate(lane):
                if is_part:
                    message.is_covered = bool(paired) and paired[0] <= at <= paired[-1]
                else:
                    is_absent = self.prompt_of(message.seq) in self.absent_prompts
                    message.is_covered = at >= is_hidden and not is_absent

    def prompt_of(self, seq: int) -> int:
        return bisect_left(self.prompt_ends, seq)

    def data(self, seq: int | None) -> Object:
        return {} if seq is None or seq < 0 else self.shown.events[seq]["data"]

    def not_compared(self) -> str | None:
        """This is a clause, such as "the export is one page of the topic"."""
        clauses = list(self._left_out()) if self.run.export else []
        if self._repeated:
            clauses.append(f"{len(self._repeated)} call ids are used more than once")
        if self.events_mislead:
            clauses.append("the app's own events are not loaded, and the replay's have errors")
        return "; ".join(clauses) or None

    def _left_out(self) -> Iterator[str]:
        rows = self.rows
        has: dict[Part, object] = {
            "subagents": len(self.lanes) > 1,
            "thread titles": len(self.lanes) > 1 and "subagents" not in rows.lacks,
            "parent links": len(rows.messages) > 1,
            "reasoning": any(message.reasoning for message in self.messages),
            "errors": self.run.ending != "completed",
            "usage": any(message.usage_seq for message in self.main),
            "tool states": self.shown.announcements,
        }
        lacks = rows.lacks if self.main[-1].row or rows.has_every_row else rows.lacks | {"errors"}
        if parts := [part for part, is_there in has.items() if is_there and part in lacks]:
            yield f"the export has no {', '.join(parts)}"
        if rows.is_page and not all(m.row or m.is_blank for m in self.main):
            yield "the export is one page of the topic"
        elif self.absent_prompts:
            yield f"the export lacks {len(self.absent_prompts)} of the run's prompts"
