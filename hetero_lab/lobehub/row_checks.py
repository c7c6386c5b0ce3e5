"""These checks judge message rows by the events that they were written from."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from os.path import commonprefix
from typing import Any, NamedTuple

from hetero_lab._util.limits import room_for_nesting
from hetero_lab._util.values import Object, as_object, as_text, cut, dumps, excerpt, objects_in
from hetero_lab.checks.finding import Code, Finding, Severity, also_at
from hetero_lab.lobehub.exports import Part, Rows
from hetero_lab.lobehub.persistence.executor import Executor
from hetero_lab.lobehub.row_contents import Contents, Difference
from hetero_lab.lobehub.rows import Message, Pairing, ToolRows, text_of
from hetero_lab.shown.events import TurnEnd
from hetero_lab.shown.match import Match
from hetero_lab.wire.facts import MAIN, Ending
from hetero_lab.wire.outcome import Exit

TOOL_ROW_MISSING = Code(
    "tool-row-missing",
    "persistence",
    "error",
    "An announced call has no tool row.",
    "Phase 2 of the tool batch creates a row for each new entry. Check that the reducer marks "
    "this one isNew, and that the create is awaited.",
)
TOOL_ROW_ORPHAN = Code(
    "tool-row-orphan",
    "persistence",
    "error",
    "A tool row's parent does not list its call in `tools[]`.",
    "Write the assistant's tools[] before creating the row, keep the list cumulative, and give "
    "the row that assistant as parentId.",
)
TOOL_ROW_UNFILLED = Code(
    "tool-row-unfilled",
    "persistence",
    "error",
    "A tool row is empty although its tool_result had content.",
    "The result is dropped if the call-id map lacks the id. That map is global: never clear it "
    "at a step boundary, and fill it before results are reduced.",
)
RESULT_LINK_MISSING = Code(
    "result-link-missing",
    "persistence",
    "error",
    "An entry of `tools[]` does not name its row in `result_msg_id`.",
    "Phase 3 of the tool batch writes tools[] again with the row ids. Check that no later write "
    "restores the list of phase 1.",
)
SUBAGENT_ROW_IN_MAIN = Code(
    "subagent-row-in-main",
    "persistence",
    "error",
    "A row of a subagent has no thread.",
    "Every write of a subagent intent must carry its threadId, tool rows included.",
)
WRITE_LOST = Code(
    "write-lost",
    "persistence",
    "error",
    "An update found no row. Only a replay can show this.",
    "Main-scope writes wait in a queue, while setError and subagent writes go straight to the "
    "database. Empty the queue first.",
)
ROW_MISSING = Code(
    "row-missing",
    "persistence",
    "error",
    "A message of the events has no row.",
    "Each stream_start with newStep needs a createAssistant. A subagent needs a createMessage for "
    "its prompt, for each of its messages and for its report.",
)
ROW_EXTRA = Code(
    "row-extra",
    "persistence",
    "error",
    "A row holds a message or a call that the events do not have, or holds it a second time.",
    "Create each row once: a tool only when it is new, and an assistant only for a new step.",
)
ROW_WRONG = Code(
    "row-wrong",
    "persistence",
    "error",
    "A row's text, reasoning, call, result, state, error, usage or model is not that of its "
    "events. Missing usage and a wrong model are warnings.",
    "Look at the intents for this line. Text and reasoning are saved with a tool batch, before a "
    "new step and at the end, and are then cleared.",
)
CHAIN_BROKEN = Code(
    "chain-broken",
    "persistence",
    "error",
    "A row's parent is not the message before it, so the chat forks or ends there.",
    "An ordinary step's parent is the previous assistant. A step that a background task woke "
    "hangs off the latest tool row, and joins the chain only if it calls a tool.",
)
THREAD_WRONG = Code(
    "thread-wrong",
    "persistence",
    "error",
    "A subagent does not have exactly one finished thread, with its title and all of its rows.",
    "Create the thread with the subagent's first chunk, name the call in sourceToolCallId, and "
    "finalize the thread at the call's result or at the end of the run.",
)

_PART_OF = {"content": "text"}
_NEEDS_EVENTS = "the app's own events are not loaded, and the replay's have errors"


@dataclass(frozen=True)
class StoredRun:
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


class RowReport(NamedTuple):
    findings: list[Finding]
    not_compared: str | None  # a clause, such as "the export is one page of the topic"


def rows_of(executor: Executor | None, export: Rows | None) -> Rows:
    if export or not executor:
        return export or Rows({})
    return Rows(executor.messages, executor.threads, frozenset(["msg_user"]))


def check_rows(evidence: StoredRun, tool_rows: ToolRows) -> RowReport:
    judge = _Judge(evidence, tool_rows)
    with room_for_nesting():
        faults = list(judge.faults())
    return RowReport(judge.folded(faults), judge.not_compared())


class _Fault(NamedTuple):
    code: Code
    cause: str
    seq: int
    message: str
    expected: Any = None
    found: Any = None
    call_id: str | None = None
    severity: Severity | None = None
    line: int | None = None  # if the wire gives a better one than the event


class _Judge:
    def __init__(self, evidence: StoredRun, tool_rows: ToolRows) -> None:
        self.evidence, self.tool_rows = evidence, tool_rows
        self.shown, self.facts = shown, facts = evidence.match.shown, evidence.match.facts
        self.rows = rows = rows_of(evidence.executor, evidence.export)
        self.pairing = Pairing(shown, rows, tool_rows)
        self.main = self.pairing.lanes[MAIN]
        self.main_seqs = [message.seq for message in self.main]
        # The app wrote these rows from events of its own adapter, which we do not have.
        self.is_indirect = bool(evidence.export) and not evidence.has_dump
        # After Stop the app drops events, such as the result that says a call was cut short.
        self.was_stopped = self.is_indirect and evidence.ending == "interrupted"
        self.contents = Contents(shown, facts, rows, self.is_indirect, evidence.may_be_resumed)
        errors = [finding for finding in evidence.earlier if finding.severity == "error"]
        executor = evidence.executor
        self.process_error = executor.process_error if executor else evidence.exit.failure
        self.events_mislead = self.is_indirect and any(
            f.layer == "adapter" and f.code.startswith(("text", "step", "adapter")) for f in errors
        )
        self.unsound = {leak.content.step.scope for leak in evidence.match.misplaced} - {MAIN}
        self.unsound |= {leak.shown_in for leak in evidence.match.misplaced} - {MAIN}
        self.unsound.update(filter(None, (incident.call_id for incident in facts.reused_ids)))
        self.blamed = {finding.call_id for finding in errors} | self.unsound
        self.blamed.update(
            c.id for c in facts.calls.values() if c.garbled or c.step.scope in self.unsound
        )
        self.repeated = {id for id, found in shown.announcements.items() if len(found) > 1}
        self.repeated -= self.blamed
        self.blamed |= self.repeated
        # The share dialog exports the open view, which may be a thread.
        self.shows_a_thread = "subagents" in rows.lacks and any(
            m.row for scope, lane in self.pairing.lanes.items() if scope != MAIN for m in lane
        )
        self.prompt_ends = self._prompt_ends()
        self.absent_prompts = self._absent_prompts()
        self.lost_writes = executor.lost_writes if executor and not evidence.export else []

    def faults(self) -> Iterator[_Fault]:
        lanes = self.pairing.lanes
        for scope, lane in lanes.items():
            if scope in self.unsound:
                continue
            covered = self._covered(lane)
            if scope != MAIN and covered and not any(message.row for message in lane):
                said = f"Subagent {scope} has no rows, so its thread is missing or empty."
                yield _Fault(THREAD_WRONG, "no-rows", lane[0].seq, said, call_id=scope)
                continue
            for message in lane:
                yield from self._calls(message, is_covered=message in covered)
            if not self.events_mislead:
                yield from self._messages(lane, covered)
                yield from self._chain(lane, covered)
            if scope != MAIN and covered and "subagents" not in self.rows.lacks:
                yield from self._thread(lane)
        if not self.events_mislead:
            yield from self._errors()
            if self.evidence.events_are_whole and not self.unsound:
                yield from self._extras()
        yield from self._lost_writes()

    # What these rows are able to show.

    def _prompt_ends(self) -> list[int]:
        """The app starts afresh at each prompt. These events end one, with another to follow."""
        if not (self.evidence.export or self.shown.vocabulary.transport == "codex-app-server"):
            return []
        ends, later = self.shown.terminals, self.facts.turns[1:]
        return [seq for seq, turn in zip(ends, later, strict=False) if turn.origin == "prompt"]

    def _prompt_of(self, seq: int) -> int:
        return bisect_left(self.prompt_ends, seq)

    def _absent_prompts(self) -> set[int]:
        present = {self._prompt_of(message.seq) for message in self.main if message.row}
        return (
            set(range(len(self.prompt_ends) + 1)) - present
            if present and self.evidence.export
            else set()
        )

    def _covered(self, lane: list[Message]) -> set[Message]:
        """These messages would have a row here, if the app had written one."""
        rows, scope = self.rows, lane[0].scope
        paired = [at for at, message in enumerate(lane) if message.row]
        if rows.is_page or self.shows_a_thread or (scope != MAIN and "subagents" in rows.lacks):
            return set(lane[paired[0] : paired[-1] + 1]) if paired else set()
        is_hidden = not rows.has_every_row and not lane[0].text and not lane[0].row
        if not self.absent_prompts:
            return set(lane[is_hidden:])
        return {m for m in lane[is_hidden:] if self._prompt_of(m.seq) not in self.absent_prompts}

    def not_compared(self) -> str | None:
        rows, shown, lanes = self.rows, self.shown, self.pairing.lanes.values()
        has: dict[Part, object] = {
            "subagents": len(lanes) > 1,
            "thread titles": len(lanes) > 1 and "subagents" not in rows.lacks,
            "parent links": len(rows.messages) > 1,
            "reasoning": any(lane.chunks["reasoning"].texts for lane in shown.lanes.values()),
            "errors": self.evidence.ending != "completed",
            "usage": any(message.usage_seq for message in self.main),
            "tool states": shown.announcements,
        }
        lacks = rows.lacks if self.main[-1].row or rows.has_every_row else rows.lacks | {"errors"}
        parts = [part for part, is_there in has.items() if is_there and part in lacks]
        clauses = [f"the export has no {', '.join(parts)}"] if parts else []
        if rows.is_page and not all(m.row or m.is_blank for m in self.main):
            clauses.append("the export is one page of the topic")
        elif self.absent_prompts:
            clauses.append(f"the export lacks {len(self.absent_prompts)} of the run's prompts")
        if self.repeated:
            clauses.append(f"{len(self.repeated)} call ids are used more than once")
        if self.events_mislead:
            clauses.append(_NEEDS_EVENTS)
        return "; ".join(clauses) or None

    def _is_open(self, message: Message) -> bool:
        """Whether the message was still being written when the events stopped."""
        lane = self.pairing.lanes[message.scope]
        return message is lane[-1] and message.kind == "message"

    # Messages.

    def _messages(self, lane: list[Message], covered: set[Message]) -> Iterator[_Fault]:
        evidence = self.evidence
        for message in lane:
            row, is_open = message.row, self._is_open(message)
            if row is None:
                is_needed = not message.is_blank or message.kind == "prompt"
                if is_needed and message in covered and not (is_open and self.was_stopped):
                    said = message.text or message.reasoning
                    holds = f", which says {excerpt(said)}," if said else ""
                    text = f"{_name(message)}{holds} has no row."
                    yield _Fault(ROW_MISSING, message.kind, message.seq, text, expected=said)
                continue
            if is_open and not evidence.events_are_whole:
                continue
            for difference in self.contents.of_message(message, row):
                if is_open and difference.is_loss and self.was_stopped:
                    continue
                fault = self._wrong(row, difference, message.seq)
                if is_open and difference.is_loss and self._is_unsaved(message, difference):
                    why = " The app does not save it when the CLI's process fails."
                    fault = fault._replace(
                        cause="unsaved-at-failure", message=fault.message + why, severity="warning"
                    )
                yield fault

    def _is_unsaved(self, message: Message, difference: Difference) -> bool:
        is_dropped = difference.part == "reasoning" or message.scope != MAIN
        return difference.part in ("text", "reasoning") and is_dropped and self._may_have_failed()

    def _may_have_failed(self) -> bool:
        evidence = self.evidence
        is_unknown = evidence.export and not evidence.exit.recorded
        return bool(self.process_error or (is_unknown and evidence.ending != "completed"))

    def _wrong(
        self, row: Object, difference: Difference, seq: int, call_id: str | None = None
    ) -> _Fault:
        part, expected, found, severity = difference[:4]
        where = f"Row {row['id']}" + (f" of the {self._name_call(call_id)}" if call_id else "")
        if expected is None:
            how, said = "invented", f"has the {part} {_quoted(found)}, which the events do not"
        elif found is None:
            how, said = "lost", f"lacks the {part} {_quoted(expected)} that the events have"
        else:
            start = _first_difference(expected, found)
            ours, theirs = _quoted(found, start), _quoted(expected, start)
            how, said = "changed", f"has the {part} {ours}, but the events have {theirs}"
        cause, text = f"{part.replace(' ', '-')}-{how}", f"{where} {said}."
        seq = difference.seq or seq
        return _Fault(ROW_WRONG, cause, seq, text, expected, found, call_id, severity)

    def _errors(self) -> Iterator[_Fault]:
        """Only the last terminal event of a prompt is saved, on the message that is open then."""
        evidence = self.evidence
        if "errors" in self.rows.lacks or not evidence.events_are_whole:
            return
        ends = self.shown.all(TurnEnd)
        saved = {*self.prompt_ends, *(end.seq for end in ends[-1:])}
        failures = {
            self.main[-1] if end is ends[-1] else self._main_at(end.seq): end.seq
            for end in ends
            if end.event.outcome == "failed"
        }
        # Losing an error that the wire never reported is no second fault.
        is_excused = evidence.export and evidence.ending in ("completed", "interrupted")
        for message in chain(*self.pairing.lanes.values()):
            seq, row, is_last = failures.get(message), message.row, message is self.main[-1]
            if row is None:
                is_due = seq in saved or (is_last and self.process_error)
                if (
                    is_due
                    and not is_excused
                    and message.is_blank
                    and message in self._covered(self.main)
                ):
                    said = "The assistant message that shows the error has no row."
                    yield _Fault(ROW_MISSING, "message", seq or message.seq, said)
                continue
            found = row.get("error") or None
            if seq in saved and seq is not None:
                difference = self.contents.of_error(seq, found)
            elif is_last and found and self._may_have_failed():
                difference = self.contents.of_error(None, found)
            elif is_last and self.process_error:
                difference = Difference("error", self.process_error, None)
            elif found and seq is None:
                difference = Difference("error", None, found)
            else:
                continue
            if difference and (found or not is_excused):
                at = seq or (len(evidence.lines) - 1 if is_last else message.seq)
                yield self._wrong(row, difference, at)

    def _main_at(self, seq: int) -> Message:
        return self.main[bisect_left(self.main_seqs, seq + 1) - 1]

    def _chain(self, lane: list[Message], covered: set[Message]) -> Iterator[_Fault]:
        rows, row_of = self.rows, self.tool_rows.row_of
        if "parent links" in rows.lacks:
            return
        # None stands for a parent that these rows do not show.
        spine: Message | None = None
        last_tool: Object | None = None
        has_called, prompt = False, -1
        for message in lane:
            row, parents = message.row, None
            found = as_text(row and row.get("parentId"))
            is_first = message.scope == MAIN and prompt != (prompt := self._prompt_of(message.seq))
            if message.kind == "prompt":
                parents = None if found in rows.messages else self._sources(message)
            elif is_first and (found in rows.prompts or not (rows.prompts and rows.has_every_row)):
                pass
            elif is_first and not prompt:
                parents = ["the user's prompt"]
            elif message.is_woken and has_called:
                parents = [last_tool["id"]] if last_tool else None
            elif spine and spine.row:
                parents = [spine.row["id"]]
                if found != parents[0]:  # older topics chain through tools
                    parents += [row_of[call]["id"] for call in spine.calls if call in row_of]
            is_seen = row and (not message.is_blank or message is not lane[-1] or row.get("error"))
            if row and is_seen and parents and found not in parents:
                is_known = found in rows.messages
                has = f"the parent {found}" if found else "no parent"
                has += ", which does not exist" if found and not is_known else ""
                said = f"Row {row['id']} has {has}. It should follow {parents[0]}."
                cause = "wrong-parent" if is_known else "no-parent"
                yield _Fault(CHAIN_BROKEN, cause, message.seq, said, parents[0], found)
            if message.calls:
                has_called, last_tool = True, row_of.get(message.calls[-1])
            # A blank message needs no row.
            is_skipped = not row and message.is_blank and message in covered
            if (message.calls or not message.is_woken) and not is_skipped:
                spine = message

    def _sources(self, prompt: Message) -> list[str] | None:
        """A thread hangs off the main message that was open when it began, or off its call."""
        row, tool_rows = self._main_at(prompt.seq).row, self.tool_rows
        call = (
            tool_rows.lister_of.get(prompt.scope),
            tool_rows.row_of.get(prompt.scope, {}).get("id"),
        )
        return [row["id"], *filter(None, call)] if row else None

    # Calls.

    def _name_call(self, call_id: str) -> str:
        announced = self.shown.announcements.get(call_id)
        call = self.facts.calls.get(call_id) or (announced[0].event if announced else None)
        return f"{(call and call.name) or 'tool'} call {call_id}"

    def _calls(self, message: Message, *, is_covered: bool) -> Iterator[_Fault]:
        tool_rows, holder = self.tool_rows, message.row
        if is_covered and not holder and not self.events_mislead:
            return  # the message itself is missing
        for call_id in message.calls:
            if call_id not in self.blamed:
                call = self.facts.calls.get(call_id)
                for fault in self._call(call_id, message, is_covered=is_covered):
                    is_result = fault.seq != self.shown.announcements[call_id][0].seq
                    line = ((is_result and call.result_line) or call.line) if call else None
                    yield fault._replace(call_id=call_id, line=line)
        if holder and (message.calls or holder.get("tools")) and not self.events_mislead:
            found = [as_text(entry.get("id")) for entry in objects_in(holder.get("tools"))]
            if found != message.calls and self.blamed.isdisjoint([*found, *message.calls]):
                # A call that is not listed has been reported above.
                listed = [c for c in message.calls if (holder["id"], c) in tool_rows.entries]
                is_cut = self._is_open(message) and not self.evidence.events_are_whole
                if found != listed and len(listed) == len(message.calls) and not is_cut:
                    yield self._wrong(
                        holder, Difference("list of calls", listed or None, found), message.seq
                    )

    def _call(self, call_id: str, message: Message, *, is_covered: bool) -> Iterator[_Fault]:
        tool_rows, call = self.tool_rows, self.facts.calls.get(call_id)
        seq, row = self.shown.announcements[call_id][0].seq, tool_rows.row_of.get(call_id)
        was_dropped = self.was_stopped and self._is_open(message)
        was_dropped = was_dropped and (call is None or call.outcome != "ok")
        if row is None:
            if self.rows.is_page:
                is_due = bool(call and tool_rows.should_have(call))
            else:  # the share dialog hides a first message without text, but not its calls
                is_first = message is self.main[0] and 0 not in self.absent_prompts
                is_due = is_covered or (is_first and not self.shows_a_thread)
            if is_due and not was_dropped:
                said = f"The {self._name_call(call_id)} is announced, but has no tool row."
                yield _Fault(TOOL_ROW_MISSING, "", seq, said)
            return
        entry = tool_rows.entries.get((as_text(row.get("parentId")), call_id))
        if "parent links" in self.rows.lacks:
            entry = tool_rows.entries.get((tool_rows.lister_of.get(call_id), call_id))
        elif entry is None or entry.get("result_msg_id") != row["id"]:
            yield from self._link(call_id, seq, row, entry)
        differences = self.contents.of_call(call_id, entry, row)
        if not was_dropped and (self.evidence.events_are_whole or call_id in self.shown.results):
            differences += self.contents.of_result(call_id, row)
        for difference in differences[:1]:  # the rest may follow from the first
            fault = self._wrong(row, difference, seq, call_id)
            if fault.cause == "result-lost":
                said = (
                    f"Row {row['id']} of the {self._name_call(call_id)} is empty, although its "
                    f"tool_result says {excerpt(difference.expected)}."
                )
                fault = fault._replace(code=TOOL_ROW_UNFILLED, message=said)
            yield fault

    def _link(self, call_id: str, seq: int, row: Object, entry: Object | None) -> Iterator[_Fault]:
        rows, parent, name = self.rows, as_text(row.get("parentId")), self._name_call(call_id)
        if entry is not None:
            link = entry.get("result_msg_id")
            state = f"points to {link}" if link else "has no result_msg_id"
            said = f"In tools[] of {parent}, the {name} {state}; its row is {row['id']}."
            cause = "wrong-link" if link else "no-link"
            yield _Fault(RESULT_LINK_MISSING, cause, seq, said, row["id"], link)
            return
        lister = self.tool_rows.lister_of.get(call_id)
        if parent is None:
            cause, fault = "no-parent", "it has no parentId"
        elif parent in rows.messages:
            cause, fault = "not-listed", f"its parent {parent} does not list it in tools[]"
        elif lister:
            cause, fault = "wrong-parent", f"its parent is {parent}, not {lister}, which lists it"
        elif rows.has_every_row:
            cause, fault = "no-parent", f"its parent {parent} does not exist"
        else:
            return
        said = f"Row {row['id']} holds the {name}, but {fault}."
        yield _Fault(TOOL_ROW_ORPHAN, cause, seq, said, lister, parent)

    # Threads, and what is left over.

    def _thread(self, lane: list[Message]) -> Iterator[_Fault]:
        scope, seq = lane[0].scope, lane[0].seq
        key = self.pairing.threads[scope]
        if stray := next(self._strays(lane, key), None):
            yield stray
        if "thread titles" in self.rows.lacks or key is None:
            return
        thread, spawned = self.rows.threads.get(key), self.pairing.spawned.get(scope, [])
        if spawned != [thread]:
            ids = [other["id"] for other in spawned]
            said = f"Subagent {scope} has its rows in thread {key}, but the threads that name its "
            said += f"call in sourceToolCallId are: {', '.join(ids) or 'none'}."
            yield _Fault(THREAD_WRONG, "not-one-thread", seq, said, [key], ids, scope)
            return
        thread = as_object(spawned[0].get("metadata")) | spawned[0]
        expected = self.contents.of_thread(seq) | {"status": "active"}
        sources = self._sources(lane[0])
        if sources and thread.get("sourceMessageId") not in sources:
            expected["sourceMessageId"] = sources[0]
        is_cut = self._may_have_failed() or self.was_stopped or not self.evidence.events_are_whole
        if is_cut and lane[-1].kind != "report":
            del expected["status"]
        for column, value in expected.items():
            if (found := thread.get(column)) != value:
                said = f"Thread {key} has the {column} {_quoted(found)}, not {_quoted(value)}."
                yield _Fault(THREAD_WRONG, column, seq, said, value, found, scope)

    def _strays(self, lane: list[Message], thread: str | None) -> Iterator[_Fault]:
        """These rows of a scope are not in its thread."""
        scope, row_of = lane[0].scope, self.tool_rows.row_of
        for message in lane:
            calls = ((row_of.get(c), c) for c in message.calls if c not in self.blamed)
            for row, call_id in chain([(message.row, None)], calls):
                found = row and (row.get("threadId") or None)
                if not row or (found == thread and (found or scope == MAIN)):
                    continue
                owner = "the main conversation" if scope == MAIN else f"subagent {scope}"
                said = f"The {row.get('role')} row {row['id']} belongs to {owner}, but "
                if found:
                    code, said = THREAD_WRONG, said + f"is in thread {found}."
                else:
                    code = SUBAGENT_ROW_IN_MAIN
                    said += "has no threadId, so it shows in the main conversation."
                seq = self.shown.announcements[call_id][0].seq if call_id else message.seq
                yield _Fault(code, "row-misplaced", seq, said, thread, found, call_id)

    def _extras(self) -> Iterator[_Fault]:
        rows, tool_rows, pairing = self.rows, self.tool_rows, self.pairing
        yield from self._strays(self.main, None)
        announced, last = self.shown.announcements, len(self.evidence.lines) - 1
        # An announced call that lost its row still names it.
        own = {
            as_text(entry.get("result_msg_id"))
            for (_, call_id), entry in tool_rows.entries.items()
            if call_id in announced and call_id not in tool_rows.row_of
        }
        own.update(row["id"] for call_id, row in tool_rows.row_of.items() if call_id in announced)
        seqs = {m.row["id"]: m.seq for lane in pairing.lanes.values() for m in lane if m.row}
        for key, row in rows.messages.items():
            if key in seqs or key in own:
                continue
            role, call_id = row.get("role"), as_text(row.get("tool_call_id"))
            if role == "tool":
                is_unknown = not call_id and (rows.is_page or not rows.has_every_row)
                if is_unknown or (call_id and call_id in self.blamed):
                    continue
            elif not (text_of(row) or any(map(row.get, ("reasoning", "tools", "error")))):
                continue  # it shows nothing
            holds = f"the {self._name_call(call_id)}" if call_id else excerpt(text_of(row))
            said = f"The {role} row {key} holds {holds}, but the events call for no such row."
            seq = seqs.get(as_text(row.get("parentId")) or "", last)
            cause = "tool-row" if role == "tool" else "message"
            yield _Fault(ROW_EXTRA, cause, seq, said, found=text_of(row))
        for source, threads in pairing.spawned.items():
            for thread in threads if source not in pairing.lanes else ():
                is_ours = thread.get("type") == "isolation"  # users make threads of other types
                if is_ours and thread["id"] not in pairing.threads.values():
                    said = f"Thread {thread['id']} belongs to no subagent of the events."
                    yield _Fault(THREAD_WRONG, "no-subagent", last, said, found=source)

    def _lost_writes(self) -> Iterator[_Fault]:
        evidence, terminals = self.evidence, self.shown.terminals
        if evidence.match.misplaced:
            return
        # Without an exit record, or for a CLI that stays open, the replay assumes exit 0. A CLI
        # that fails may exit otherwise, and the app then saves the error by another route.
        is_unknown = not evidence.exit.recorded or self.facts.stays_open
        is_assumed = is_unknown and evidence.ending != "completed"
        for write in {write.row_id: write for write in self.lost_writes}.values():
            seq, fields = write.seq or 0, list(write.patch)
            if seq in terminals and "error" in fields and (is_assumed or self._is_made_up(seq)):
                continue
            said = (
                f"The update of {', '.join(fields)} on {write.row_id} runs before that row "
                "exists, so it is lost from the database."
            )
            cause = "error" if "error" in fields else "update"
            yield _Fault(WRITE_LOST, cause, seq, said, expected=fields)

    def _is_made_up(self, seq: int) -> bool:
        """Losing an error that the wire never reported is no second fault."""
        if self.evidence.ending not in ("completed", "interrupted"):
            return False
        data = self.shown.events[seq]["data"]
        said = {as_text(data.get(key)) for key in ("message", "stderr")}
        return all(retry.detail not in said for retry in self.facts.retries)

    def folded(self, faults: list[_Fault]) -> list[Finding]:
        """Faults of one cause become one finding, at the first of them."""
        lost = {_PART_OF.get(key, key) for write in self.lost_writes for key in write.patch}
        groups: dict[tuple[object, ...], list[_Fault]] = {}
        for fault in sorted(faults, key=lambda fault: fault.seq):
            if fault.code is not ROW_WRONG or fault.cause.rpartition("-")[0] not in lost:
                groups.setdefault((fault.code, fault.cause, fault.severity), []).append(fault)
        findings = []
        for first, *others in groups.values():
            message, hint = first.message, first.code.hint
            if others:
                lines = dict.fromkeys(filter(None, map(self._line, [first, *others])))
                message += also_at(list(lines)) or f" Likewise {len(others)} more."
            if self.is_indirect and first.code in (ROW_WRONG, ROW_MISSING, ROW_EXTRA):
                hint += " The app's adapter may differ from the replay: load its dump to be sure."
            findings.append(
                first.code.at(
                    self._line(first),
                    message,
                    call_id=first.call_id,
                    severity=first.severity,
                    hint=hint,
                    cause=first.cause,
                    expected=first.expected,
                    found=first.found,
                )
            )
        return findings

    def _line(self, fault: _Fault) -> int | None:
        """An event that no line explains takes the next line that explains one, or the last."""
        placed = self._placed
        at = min(bisect_left(placed, fault.seq), len(placed) - 1)
        return fault.line or (self.evidence.lines[placed[at]] if placed else None)

    @cached_property
    def _placed(self) -> list[int]:
        return [seq for seq, line in enumerate(self.evidence.lines) if line]


def _name(message: Message) -> str:
    if message.scope == MAIN:
        return "An assistant message"
    return (
        f"{'A' if message.kind == 'message' else 'The'} {message.kind} of subagent {message.scope}"
    )


def _first_difference(expected: Any, found: Any) -> int:
    """Two long values are quoted from a little before where they part."""
    texts = [value if isinstance(value, str) else dumps(value) for value in (expected, found)]
    return max(0, len(commonprefix(texts)) - 20)  # noqa: RUF071


def _quoted(value: Any, start: int = 0) -> str:
    text = value if isinstance(value, str) else dumps(value)
    text = "…" + text[start:] if start else text
    return excerpt(text) if isinstance(value, str) else cut(text, 80)
