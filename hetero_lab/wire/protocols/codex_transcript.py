"""This reads the transcripts (`rollout-*.jsonl`) that Codex keeps in its `sessions` folder."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from hetero_lab._util.values import (
    Object,
    as_count,
    as_object,
    as_text,
    dumps,
    objects_in,
    parsed_or_text,
)
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import MAIN, Call, Incident, Passage, Step, Terminal, Usage
from hetero_lab.wire.protocol import Lines
from hetero_lab.wire.protocols.bases import TranscriptReader, todos_of
from hetero_lab.wire.protocols.codex import USAGE_KEYS, WORDS
from hetero_lab.wire.protocols.codex_app_server import failure_of
from hetero_lab.wire.reader import NEW_RUN, WireReader, text_and_attachments

_TYPES = (
    *("session_meta", "response_item", "event_msg", "token_usage_record", "compacted"),
    *("turn_context", "world_state", "inter_agent_communication_metadata"),
)
_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
_SERVER_CALLS = ("web_search_call", "image_generation_call")  # these have no output item
_OUTPUTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_OTHER_ITEMS = ("message", "agent_message", "additional_tools", "ghost_snapshot", "compaction")
# An output has no error flag. Codex's own words stand at its start, before the tool's.
_FAILURE = (
    r"\A(?:(?:Chunk ID|Wall time)\b.*\n){0,2}"
    r"(?:(?:Process exited with code|Exit code:) -?[1-9][0-9]{0,2}|aborted(?: by user|\Z)"
    r"|unsupported (?:custom tool )?call:|failed to parse function arguments|Script failed"
    r"|(?:apply_patch verification|exec_command|write_stdin) failed"
    r"|(?:exec command|patch) rejected)"
)
_WORDS = WORDS._replace(
    keys=WORDS.keys
    + """
        agent_thread_id call_id cli_version codex_error_info http_connection_failed http_status_code
        info input last_agent_message last_token_usage name output parent_thread_id payload
        response_id role root_turn_id session_id summary timestamp total_token_usage total_tokens
        turn_id
    """,
    code_keys=WORDS.code_keys + " http_status_code",
    enums={
        **WORDS.enums,
        "type": " ".join((*_TYPES, *_CALLS, *_SERVER_CALLS, *_OUTPUTS, *_OTHER_ITEMS))
        + """
            AgentMessage CommandExecution FileChange Reasoning SubAgentActivity Text UserMessage
            agent_reasoning error input_image input_text item_completed output_text reasoning
            summary_text task_complete task_started text token_count turn_aborted user_message
        """,
        "codex_error_info": """
            context_window_exceeded cyber_policy internal_server_error other rate_limit_exceeded
            server_overloaded unauthorized usage_limit_exceeded
        """,
        "kind": "completed started",
        "name": """
            apply_patch exec exec_command shell shell_command spawn_agent update_plan wait_agent
        """,
        "role": "assistant developer user",
    },
    forms={"cli_version": r"[0-9]{1,2}\.[0-9]{1,3}\.[0-9]{1,3}"},
    phrases=(
        *WORDS.phrases,
        r"(?m:^(?:Chunk ID:|Wall time:|(?:Process exited with code|Exit code:) -?[0-9]{1,3}$))",
        r"\Aunsupported call:|\Aapply_patch verification failed|aborted by user",
    ),
)


@dataclass(slots=True)
class _Thread:
    scope: str
    step: Step | None = None
    boundary: str | None = "first message of the thread"  # why the next item begins a step
    has_calls: bool = False  # in its latest step
    is_speaking: bool = False  # from an `agent_message` to the `token_count` of its response
    total: object = None  # its running token counts
    marks_turns: bool = False
    is_inherited: bool = False  # a forked thread begins with a copy of its parent's lines


class CodexTranscriptReader(TranscriptReader):
    """A step is one model response, which the file marks although stdout does not."""

    agent_types = ("codex-transcript",)
    words = _WORDS
    terminal_start = r'"type": ?"(?:task_complete|turn_aborted)"'
    hints: ClassVar[Mapping[str, str]] = {
        "text-duplicated": "Each text is both a response_item and an event_msg. Show one of them.",
        "usage-wrong": "token_count repeats. Count it only when total_token_usage changes.",
        "tool-outcome-wrong": "An output has no error flag. Read the status of item_completed, "
        "or the exit code at the start of the output.",
        **dict.fromkeys(
            ("ending-wrong", "ending-contradicts"),
            "A failed turn ends in task_complete too. Read its error; older versions leave only "
            "a null last_agent_message.",
        ),
    }

    @classmethod
    def fits(cls, value: Object) -> bool:
        return value.get("type") in _TYPES and isinstance(value.get("payload"), dict)

    @classmethod
    def label(cls, value: Object) -> str:
        payload = as_object(value.get("payload"))
        detail = as_text(as_object(payload.get("item")).get("type") or payload.get("role"))
        kind = as_text(payload.get("type")) or super().label(value)
        return f"{kind}/{detail}" if detail else kind

    @classmethod
    def needs(cls, lines: Lines) -> Iterator[tuple[int | None, int]]:
        """Only the header of a file tells which thread its lines belong to."""
        return ((None, line) for line, value in lines if value.get("type") == "session_meta")

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._thread = _Thread(MAIN)
        self._scopes: dict[str | None, str] = {}  # by thread id
        self._turn_ids: set[str | None] = set()
        self._failed: set[str] = set()  # calls whose item says so
        self._error: Terminal | None = None
        self._was_compacted = False
        self._addressed = MAIN

    def addresses(self, values: Sequence[Object | None]) -> list[tuple[str | None, str | None]]:
        found: list[tuple[str | None, str | None]] = []
        for value in values:
            payload = as_object(value and value.get("payload"))
            if value and value.get("type") == "session_meta" and _parent_of(payload):
                self._addressed = self._scopes.get(as_text(payload.get("id")), MAIN)
            found.append((None if value is None else self._addressed, None))
        return found

    def _on_event(self, line: int, value: Object) -> bool | None:
        kind, payload = value.get("type"), as_object(value.get("payload"))
        if kind == "session_meta" and self._on_header(payload):
            return NEW_RUN
        thread = self._thread
        if thread.scope == MAIN:
            self._last_main_line = line
        if payload.get("type") == "task_started":
            turn_id = as_text(payload.get("turn_id"))
            thread.is_inherited &= turn_id in self._turn_ids
            self._turn_ids.add(turn_id)
        if thread.is_inherited:
            return None
        if kind == "response_item":
            self._on_item(line, payload, value)
        elif kind == "event_msg":
            self._on_message(line, payload)
        elif kind == "token_usage_record":
            self._on_usage(line, payload.get("usage"), as_text(payload.get("response_id")))
        elif kind == "compacted":
            self._on_compacted(line, as_text(payload.get("message")) or "")
        elif kind == "turn_context" and thread.scope == MAIN:
            self._facts.model = self._facts.model or as_text(payload.get("model"))
        elif kind not in _TYPES:
            self._unknown(line, value)
        return None

    def _on_header(self, header: Object) -> bool:
        """Return whether another session begins here."""
        facts, thread_id = self._facts, as_text(header.get("id"))
        if not self._last_main_line:  # a subagent's file is the main thread if it is loaded alone
            facts.cli_session, facts.cli_version = thread_id, as_text(header.get("cli_version"))
        elif _parent_of(header):
            self._thread = _Thread(self._scopes.setdefault(thread_id, f"agent-{thread_id}"))
        elif self._thread.scope != MAIN and thread_id == facts.cli_session:
            self._thread.is_inherited = True
        else:
            return bool(facts.turns) and thread_id != facts.cli_session
        return False

    def _on_item(self, line: int, item: Object, value: Object) -> None:
        kind = as_text(item.get("type")) or ""
        if kind == "message" and item.get("role") == "assistant":
            step = self._step(line)
            if text := text_and_attachments(item.get("content"))[0]:
                self._block(step, "text", step, line, text)
                self._end_unmarked_turn(line)
        elif kind == "reasoning":
            step = self._step(line)
            for part in objects_in(item.get("summary")) or objects_in(item.get("content")):
                if thought := as_text(part.get("text")):
                    self._block(step, "reasoning", step, line, thought)
        elif kind in _CALLS or kind in _SERVER_CALLS:
            self._on_call(line, kind, item)
        elif kind in _OUTPUTS:
            self._on_output(line, item)
        elif kind not in _OTHER_ITEMS:
            self._unknown(line, value)

    def _step(self, line: int) -> Step:
        thread = self._thread
        if thread.scope == MAIN:
            if not thread.marks_turns:
                self._reopen_turn()
            self._open_turn(line)
        if thread.boundary or thread.step is None:
            thread.step = self._new_step(thread.scope, None, line, thread.boundary or "")
            thread.boundary, thread.has_calls = None, False
        thread.step.last_line = line
        return thread.step

    def _end_unmarked_turn(self, line: int) -> None:
        """In older versions a turn ends with a finished response that has no calls."""
        thread = self._thread
        goes_on = thread.is_speaking or thread.has_calls or thread.boundary
        if thread.scope == MAIN and not (thread.marks_turns or goes_on):
            self._end_turn(Terminal(line, "completed"))

    def _on_call(self, line: int, kind: str, item: Object) -> None:
        call_id = as_text(item.get("call_id") or item.get("id")) or f"line-{line}"
        given = item.get("arguments", item.get("input", item.get("action")))
        if kind == "function_call" and isinstance(given, str):
            given = parsed_or_text(given)
        if earlier := self._facts.calls.get(call_id):
            self._reused(earlier, line)
        name = as_text(item.get("name")) or kind.removesuffix("_call")
        call = self._new_call(call_id, name, self._step(line), line, given)
        if kind in _SERVER_CALLS:
            self._answer(call, line, failed=item.get("status") == "failed", content="")
        else:
            self._thread.has_calls = True
        if name == "spawn_agent":
            call.subagent = as_text(as_object(given).get("task_name")) or ""

    def _on_output(self, line: int, item: Object) -> None:
        self._thread.boundary = "the model goes on after a tool's output"
        call_id = as_text(item.get("call_id"))
        call = self._facts.calls.get(call_id or "")
        if call is None:
            self._facts.stray_results.append(Incident(line, item["type"], call_id))
            return
        text, call.attachments = text_and_attachments(item.get("output"))
        is_json = call.name in ("shell", "apply_patch", "spawn_agent") and text.startswith("{")
        told = as_object(parsed_or_text(text)) if is_json else {}
        failed = call.id in self._failed or as_object(told.get("metadata")).get("exit_code")
        self._answer(call, line, failed=bool(failed or re.match(_FAILURE, text)), content=text)
        if child := as_text(told.get("agent_id")):
            self._scopes.setdefault(child, call.id)
        if call.name == "update_plan" and call.outcome == "ok":
            call.todos = todos_of(as_object(call.input).get("plan"), "step")

    def _on_message(self, line: int, event: Object) -> None:
        """Most events repeat a response item, so those that are unknown need no report."""
        kind, item, thread = event.get("type"), as_object(event.get("item")), self._thread
        if kind == "agent_message":
            thread.is_speaking = True
        elif kind == "token_count":
            if thread.is_speaking:
                thread.is_speaking = False
                self._end_unmarked_turn(line)
            info = as_object(event.get("info"))
            if info and info.get("total_token_usage") != thread.total:
                thread.total = info.get("total_token_usage")
                self._on_usage(line, info.get("last_token_usage"), None)
        elif kind == "user_message" or item.get("type") == "UserMessage":
            thread.boundary = "the user has written"
            if thread.scope == MAIN:
                turn = self._open_turn(line) if thread.marks_turns else self._begin_turn(line)
                said = text_and_attachments(event.get("message") or item.get("content"))[0]
                turn.prompt = turn.prompt or said
        elif call := self._facts.calls.get(as_text(item.get("id") or event.get("call_id")) or ""):
            self._on_report(call, item or event)
        elif kind == "task_started":
            thread.boundary, thread.marks_turns = "task_started", True
            if thread.scope == MAIN:
                self._begin_turn(line)
                self._error, self._was_compacted = None, False
        elif thread.scope != MAIN:
            return
        elif kind == "error":
            self._error = _failure(line, event)
            self._facts.errors.append(Incident(line, self._error.text))
        elif kind in ("turn_aborted", "task_complete"):
            self._reopen_turn()
            self._end_turn(self._terminal(line, event))

    def _on_report(self, call: Call, report: Object) -> None:
        """This is Codex's own account of a call. It can come before or after the output."""
        call.details.append(report)
        if child := as_text(report.get("agent_thread_id") or report.get("new_thread_id")):
            self._scopes.setdefault(child, call.id)
        if report.get("status") in ("failed", "declined") or report.get("exit_code"):
            self._failed.add(call.id)
            if call.result_line:
                call.outcome = "error"

    def _terminal(self, line: int, event: Object) -> Terminal:
        if event["type"] == "turn_aborted":
            return Terminal(line, "interrupted", as_text(event.get("reason")) or "")
        misleads = "the event is task_complete although the turn failed"
        if error := as_object(event.get("error")):
            return _failure(line, error)._replace(contradiction=misleads)
        step, turn = self._thread.step, self._open_turn(line)
        has_replied = step and step.turn is turn and not self._thread.has_calls
        if event.get("last_agent_message") is None or self._error:
            if self._error and not has_replied:
                return self._error._replace(line=line, contradiction=misleads)
            # The versions that record their errors are those that give root_turn_id.
            if not (has_replied or self._was_compacted or "root_turn_id" in event):
                return Terminal(line, "failed", contradiction=misleads)
        return Terminal(line, "completed")

    def _on_usage(self, line: int, counts: object, response_id: str | None) -> None:
        thread = self._thread
        if thread.step and thread.step.usage is None:
            thread.step.usage = Usage(line, *map(as_count, map(as_object(counts).get, USAGE_KEYS)))
            thread.step.message_id, thread.step.last_line = response_id, line
            thread.boundary = "the usage of the previous response has been recorded"

    def _on_compacted(self, line: int, summary: str) -> None:
        """The model writes the summary just before, in what looks like one more step."""
        facts, step = self._facts, self._thread.step
        self._note_compaction(line)
        self._thread.boundary, self._was_compacted = "the context was compacted", True
        last = facts.content[-1] if facts.content else None
        if isinstance(last, Passage) and last.step is step and last.text.strip() in summary:
            while facts.content and facts.content[-1].step is step:
                facts.content.pop()
            self._unlisted.append(facts.steps.pop())
            self._step_counts[step.scope] -= 1
            self._thread.step = None


def _parent_of(header: Object) -> object:
    spawn = as_object(as_object(header.get("source")).get("subagent")).get("thread_spawn")
    return header.get("parent_thread_id") or as_object(spawn).get("parent_thread_id")


def _failure(line: int, error: Object) -> Terminal:
    """The app-server has the same causes, spelled in camel case."""
    info = re.sub(r"_([a-z])", lambda match: match[1].upper(), dumps(error.get("codex_error_info")))
    return failure_of(line, error | {"codexErrorInfo": parsed_or_text(info)}, None)
