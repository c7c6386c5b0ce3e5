"""Codex: `exec --json`, and the item lifecycle that its app-server shares."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from hetero_lab._util.values import Object, as_count, as_object, as_text, dumps, objects_in
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import (
    MAIN,
    Call,
    Facts,
    Incident,
    Notice,
    Step,
    Terminal,
    Todo,
    TodoUpdate,
    Turn,
    Usage,
    Voice,
)
from hetero_lab.wire.outcome import Exit, cause_of, status_in
from hetero_lab.wire.protocol import Lines, Words
from hetero_lab.wire.reader import NEW_RUN, WireReader, text_and_attachments

_FAILED = ("failed", "error", "cancelled", "declined")
_QUIET_TYPES = ("item.command_execution.output_delta", "session_configured", "session.configured")
# The key that holds the model's arguments, for each kind of call. The rest is Codex's account.
_ARGUMENTS = {
    "command_execution": "command",
    "file_change": "changes",
    "web_search": "query",
    "collab_tool_call": "prompt",
    "todo_list": "items",
    "mcp_tool_call": "arguments",
    "dynamic_tool_call": "arguments",
}
USAGE_KEYS = (
    *("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens"),
    "reasoning_output_tokens",
)
WORDS = Words(
    keys=" ".join(USAGE_KEYS)
    + """
        Err Ok action agents_states aggregated_output arguments changes code command completed
        content data delta diff error exit_code id isError item itemId item_id items kind message
        mimeType model path phase prompt queries query reason receiver_thread_ids result
        sender_thread_id server status structured_content success text thread_id tool type usage
    """,
    data_keys="arguments structured_content",
    code_keys="code exit_code",
    enums={
        "type": " ".join((*_ARGUMENTS, *_QUIET_TYPES))
        + """
            agent_message error image item.agent_message.delta item.completed item.started
            item.updated reasoning search text thread.started turn.completed turn.failed
            turn.started
        """,
        "args": "exec resume",
        "kind": "add delete remove rename update",
        "phase": "commentary final_answer",
        "reason": "interrupted",
        "status": " ".join(_FAILED) + " completed in_progress pending_init running",
        "tool": "close_agent send_input spawn_agent wait",
    },
    phrases=(
        r"\AReconnecting\.\.\.(?: [0-9]{1,2}/[0-9]{1,2}\b)?",
        r"You['’]ve hit your usage limit|out of credits|experiencing high demand",
        r"stream disconnected before completion|exceeded retry limit",
        r"Incomplete response returned|content_filter",
        r"\b(?:401 Unauthorized|429 Too Many Requests|503 Service Unavailable)\b",
    ),
)


@dataclass(slots=True)
class Thread:
    """This is the state of one conversation: the main one, or a subagent's."""

    scope: str
    step: Step | None = None
    boundary: str | None = "first item of the capture"  # why the next item begins a step
    is_marked: bool = False  # the wire has shown that it marks where model messages end
    tool_activity: bool = False
    late_result: bool = False  # of a call from an earlier step, since the last text


class ItemReader(WireReader):
    """Items have no message ids. Unless the wire marks steps, text after a call begins one."""

    hints: ClassVar[Mapping[str, str]] = {
        "step-extra": "Codex prints no message ids. Open a step at text that follows a tool call.",
        "tool-call-invented": "Reasoning and error items are not tools. List the item types that "
        "are, instead of those that are not.",
        "tool-outcome-wrong": "Read both the item's status and its exit code.",
        "ending-wrong": "Only the turn's last event says how it ended.",
    }

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._facts.usage_is_cumulative = True
        self._thread = Thread(MAIN)  # of the line being read

    def _begin_step(self, line: int, why: str) -> Step:
        thread, turns = self._thread, self._facts.turns
        if thread.scope == MAIN and thread.step and turns[-1].terminal:
            return thread.step  # a late item opens no turn
        step = thread.step = self._new_step(thread.scope, None, line, why)
        step.is_inferred = thread.boundary is None or not thread.is_marked
        thread.boundary, thread.tool_activity = None, False
        return step

    def _current(self, line: int) -> Step:
        thread = self._thread
        if thread.boundary or thread.step is None:
            last, step = thread.step, self._begin_step(line, thread.boundary or "")
            step.may_merge |= last is not None and last is not step and last.turn is step.turn
            return step
        thread.step.last_line = line
        return thread.step

    def _say(self, item_id: str | None, voice: Voice, line: int, text: str, *, whole: bool) -> None:
        thread, passage = self._thread, self._open_passages.get((item_id, voice))
        if passage:
            step = passage.step
            step.last_line = line
        elif voice == "text" and thread.tool_activity and (thread.boundary or not thread.is_marked):
            step = self._begin_step(line, "an agent message follows tool activity")
        else:
            step = self._current(line)
        passage = (self._block if whole else self._delta)(item_id, voice, step, line, text)
        if voice == "text":
            passage.may_open_step |= thread.late_result or thread.tool_activity
            thread.late_result = False
        else:
            passage.may_open_step, passage.item_id = True, item_id

    def _start_call(self, call_id: str, name: str, line: int, item: Object) -> Call:
        call = self._facts.calls.get(call_id)
        key = _ARGUMENTS.get(name, "")
        given = item.get(key)
        given = given if key == "arguments" else {key: given} if given else None
        if call and call.result_line is None:
            if given and not call.input:  # a web search starts without its query
                call.input, call.input_line = given, line
        else:
            if call and call.step.turn is self._facts.turns[-1]:
                self._reused(call, line)
            call = self._new_call(call_id, name, self._current(line), line, given)
            call.is_optional = name == "todo_list" or name not in _ARGUMENTS
            self._thread.tool_activity |= name in _ARGUMENTS
            if item.get("tool") in ("spawn_agent", "spawnAgent"):
                call.subagent = ""
        call.details.append(item)
        return call

    def _finish_call(self, call: Call, line: int, item: Object, output: Any) -> None:
        exit_code, error = item.get("exit_code", item.get("exitCode")), item.get("error")
        result = as_object(item.get("result"))
        body = as_object(result.get("Ok") or result.get("ok") or result)
        failed = (
            item.get("status") in _FAILED
            or exit_code not in (0, None)
            or item.get("success") is False
            or bool(error)
            or "Err" in result
            or body.get("isError") is True
        )
        said = output or body.get("content") or as_object(error).get("message") or result.get("Err")
        text, call.attachments = text_and_attachments(said)
        self._answer(call, line, failed=failed, content=text or _reports(item))
        if call.name == "command_execution" and not failed:
            call.firm_outcome = "status" in item and exit_code is not None
            if exit_code is None and ("exit_code" in item or "exitCode" in item):
                text = f"The command {call.id} has no exit code, so it may not have finished."
                self._facts.notices.append(Notice("undone", line, text, call.id, "no-exit-code"))
        if item.get("status") == "declined":
            self._note_denial(line, call.id, call.name)
        thread = self._thread
        if thread.step and not thread.boundary:
            thread.step.last_line = line
        if call.step is thread.step and not call.is_optional:
            thread.tool_activity |= call.name in _ARGUMENTS
        else:
            thread.late_result = True

    def _end_turn(self, terminal: Terminal) -> None:
        super()._end_turn(terminal)
        turn, content = self._facts.turns[-1], self._facts.content
        if (step := self._thread.step) and step.turn is turn:
            step.last_line = terminal.line
        is_silent = not content or content[-1].line < turn.first_line
        if is_silent and terminal.ending == "completed" and not self._ran_without_model(turn):
            self._note_silence(terminal.line)

    def _ran_without_model(self, turn: Turn) -> bool:
        return False


class CodexReader(ItemReader):
    agent_types = ("codex",)
    opening_kinds = ("thread.started",)
    terminal_start = r'"type": ?"turn\.[cf]'
    words = WORDS

    @classmethod
    def fits(cls, value: Object) -> bool:
        return (as_text(value.get("type")) or "").startswith(("thread.", "turn.", "item."))

    @classmethod
    def delta_kind(cls, value: Object, previous: str | None = None) -> str | None:
        kind = as_text(value.get("type"))
        return kind if kind and kind.endswith("delta") else None

    @classmethod
    def needs(cls, lines: Lines) -> Iterator[tuple[int | None, int]]:
        return ((None, line) for line, value in lines if value.get("type") == "thread.started")

    @classmethod
    def calls_named(cls, value: Object) -> list[str]:
        item_id = as_text(as_object(value.get("item")).get("id") or value.get("item_id"))
        return [item_id] if item_id else []

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._is_first_run = earlier is None
        self._begun = False
        self._last_error: Incident | None = None  # until another event follows it
        self._todo_lists: list[Call] = []
        self._error_lines: dict[str, int] = {}

    def facts(self) -> Facts:
        facts = super().facts()
        end = facts.turns[-1].terminal if facts.turns else None
        if end and end.line in facts.garbled_lines:
            for call in facts.calls.values():  # an adapter settles the plan by that line
                call.firm_outcome &= call.name != "todo_list"
        return facts

    def prompt_of(self, turn: Turn) -> str | None:
        is_first = self._is_first_run and turn.number == 1
        return (self.session.side_text("stdin.txt") or None) if is_first else None

    def _infer_end(self, process: Exit, stderr: Callable[[], str], line: int) -> Terminal:
        """Older versions end a failed turn with a bare `error` line."""
        if error := self._last_error:
            return _failure(error.line, error.detail)
        return super()._infer_end(process, stderr, line)

    def _on_event(self, line: int, value: Object) -> bool | None:
        kind, facts = value.get("type"), self._facts
        if kind == "thread.started" and self._begun:
            return NEW_RUN
        self._last_error = None
        if kind in ("item.completed", "item.started", "item.updated"):
            self._on_item(line, value, done=kind == "item.completed")
        elif kind == "item.agent_message.delta":
            if text := as_text(value.get("delta")):
                item_id = as_text(value.get("item_id") or value.get("itemId"))
                self._say(item_id, "text", line, text, whole=False)
        elif kind == "thread.started":
            facts.cli_session = as_text(value.get("thread_id"))
        elif kind == "turn.started":
            if facts.openings or facts.terminals:  # else an item may have opened the first turn
                self._begin_turn(line)
            facts.openings = facts.openings or [line]
            self._begin_step(line, "turn.started")
        elif kind == "turn.completed":
            self._on_turn_completed(line, value)
        elif kind == "turn.failed":
            text = _error_text(value)
            self._end_turn(_failure(line, text, self._error_lines.get(text)))
        elif kind == "error":
            error = Incident(line, _error_text(value))
            self._error_lines.setdefault(error.detail, line)
            if error.detail.startswith("Reconnecting") or "; retrying " in error.detail:
                facts.retries.append(error)
            else:
                facts.errors.append(error)
                facts.remarks.append(error)
                self._last_error = error
        else:
            if kind not in _QUIET_TYPES:
                self._unknown(line, value)
            return None
        self._begun = True
        return None

    def _on_item(self, line: int, value: Object, *, done: bool) -> None:
        item, facts = as_object(value.get("item")), self._facts
        kind, item_id = as_text(item.get("type")), as_text(item.get("id"))
        text = as_text(item.get("text"))
        if kind == "agent_message":
            if done and text:
                self._say(item_id, "text", line, text, whole=True)
        elif not kind or not item_id:
            self._unknown(line, value)
        elif kind in ("reasoning", "error"):
            facts.other_items.setdefault(item_id, Incident(line, kind, item_id))
            if done and text and kind == "reasoning":
                self._say(item_id, "reasoning", line, text, whole=True)
            elif done and (message := as_text(item.get("message"))):
                facts.remarks.append(Incident(line, message, item_id))
        else:
            if kind not in _ARGUMENTS:
                self._unknown(line, value)
            self._on_call_item(line, item, kind, item_id, value["type"])

    def _on_call_item(self, line: int, item: Object, kind: str, call_id: str, event: str) -> None:
        if event == "item.updated" and (known := self._facts.calls.get(call_id)):
            call = known
            call.details.append(item)
            self._current(line)
        else:
            call = self._start_call(call_id, kind, line, item)
        if event == "item.completed":
            self._finish_call(call, line, item, item.get("aggregated_output"))
        if kind != "todo_list":
            return
        todos = [
            Todo((label.strip(),), "completed" if entry.get("completed") else "open")
            for entry in objects_in(item.get("items"))
            if (label := as_text(entry.get("text")) or "").strip()
        ]
        if event == "item.completed":  # Codex completes its plan whatever becomes of the turn
            call.todos, call.firm_outcome = todos, False
            self._todo_lists.append(call)
        else:
            self._facts.todo_updates.append(TodoUpdate(line, todos, call_id))

    def _on_turn_completed(self, line: int, value: Object) -> None:
        stopped = value.get("reason") == "interrupted"
        counts = as_object(value.get("usage"))
        usage = Usage(line, *(as_count(counts.get(key)) for key in USAGE_KEYS)) if counts else None
        self._end_turn(Terminal(line, "interrupted" if stopped else "completed", usage=usage))
        while self._todo_lists:
            self._todo_lists.pop().firm_outcome = not stopped


def _reports(item: Object) -> str:
    """Return what the subagents said, for a call that waited for them."""
    states = item.get("agents_states") or item.get("agentsStates")
    waited = as_object(states).values() if item.get("tool") == "wait" else ()
    return "\n".join(filter(None, (as_text(as_object(state).get("message")) for state in waited)))


def _error_text(value: Object) -> str:
    error = value.get("error")
    said = value.get("message") or as_object(error).get("message") or error or ""
    return said if isinstance(said, str) else dumps(said)


def _failure(line: int, text: str, first_said: int | None = None) -> Terminal:
    status = status_in(text)
    return Terminal(line, cause_of(text, status), text, first_said=first_said, status=status)
