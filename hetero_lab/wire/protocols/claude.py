"""Claude Code's `stream-json`, which its SDK, CodeBuddy and Qoder print too."""

from collections.abc import Sequence
from typing import ClassVar

from hetero_lab._util.values import Object, as_count, as_list, as_object, as_text, dumps, objects_in
from hetero_lab.sources.session import Session
from hetero_lab.wire.causes import cause_of
from hetero_lab.wire.facts import (
    MAIN,
    Call,
    Ending,
    Incident,
    Step,
    Terminal,
    Usage,
    Voice,
)
from hetero_lab.wire.protocol import Agent
from hetero_lab.wire.protocols.claude_todos import TodoTracker
from hetero_lab.wire.reader import NEW_RUN, WireReader

_QUIET_TYPES = (
    "tool_progress",
    "tool_use_summary",
    "control_request",
    "control_response",
    "control_cancel_request",
    "auth_status",
    "keep_alive",
    "prompt_suggestion",
    "file-history-snapshot",
)
_QUIET_SUBTYPES = (
    "thinking_tokens",
    "status",
    "task_started",
    "task_progress",
    "task_updated",
    "task_notification",
    "background_tasks_changed",
    "compact_boundary",
    "hook_started",
    "hook_progress",
    "hook_response",
    "permission_denied",
)
_QUIET_EVENTS = ("content_block_start", "content_block_stop", "message_stop", "ping")
_MADE_UP_TEXTS = ("API Error", "Not logged in")
_INPUT_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_VOICES: tuple[tuple[str, Voice], ...] = (("thinking", "reasoning"), ("text", "text"))


_TYPES = ("system", "assistant", "user", "result", "stream_event", "rate_limit_event")


class ClaudeReader(WireReader):
    agent_types: ClassVar[tuple[str, ...]] = ("claude-code", "claude-code-sdk")

    @classmethod
    def fits(cls, value: Object) -> bool:
        if value.get("type") not in _TYPES or "parentUuid" in value or "sessionId" in value:
            return False
        has_body = not value.keys().isdisjoint(("subtype", "event", "rate_limit_info", "is_error"))
        return has_body or isinstance(value.get("message"), dict)

    @classmethod
    def agent(cls, meta: Object, values: Sequence[Object]) -> Agent:
        stated, args = meta.get("agentType"), as_list(meta.get("args"))
        if cls is ClaudeReader and (stated == "claude-code-sdk" or args[:1] == ["sdk-stream"]):
            return Agent("claude-code", "claude-code-sdk", cls, "claude-sdk")
        return super().agent(meta, values)

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._by_message: dict[tuple[str, str | None], Step] = {}
        self._latest: dict[str, Step] = {}
        self._streaming: dict[str, Step] = {}
        self._answered: set[str] = set()  # scopes with a result since their latest step began
        self._init: Object | None = None
        self._init_line = 0
        self._todos: TodoTracker | None = TodoTracker()
        self._rate_limit: Object = {}
        self._api_error: Object = {}  # the latest assistant line, if the CLI made it up
        self._stop_requested = False
        self._addressed: dict[str, str | None] = {}

    def addresses(self, values: Sequence[Object | None]) -> list[tuple[str | None, str | None]]:
        return [(None, None) if value is None else self._address(value) for value in values]

    def _address(self, value: Object) -> tuple[str, str | None]:
        kind = value.get("type")
        if kind == "stream_event":
            scope, event = _scope(value), as_object(value.get("event"))
            if event.get("type") == "message_start":
                self._addressed[scope] = as_text(as_object(event.get("message")).get("id"))
            return scope, self._addressed.get(scope)
        if kind == "assistant":
            return _scope(value), as_text(as_object(value.get("message")).get("id"))
        # The heartbeats of a slow call name it as their parent, although it is no subagent.
        return (MAIN if kind == "tool_progress" else _scope(value)), None

    def _on_event(self, line: int, value: Object) -> bool | None:
        kind = value.get("type")
        if kind == "stream_event":
            self._on_stream_event(line, value)
        elif kind == "system":
            if value.get("subtype") not in _QUIET_SUBTYPES:
                return self._on_system(line, value)
        elif kind == "assistant":
            self._on_assistant(line, value)
        elif kind == "user":
            self._on_user(line, value)
        elif kind == "result":
            self._on_result(line, value)
        elif kind == "rate_limit_event":
            self._rate_limit = as_object(value.get("rate_limit_info"))
        elif kind not in _QUIET_TYPES:
            self._unknown(line, value)
        return None

    def _on_system(self, line: int, value: Object) -> bool | None:
        subtype, facts = value.get("subtype"), self._facts
        if subtype == "api_retry":
            cause = value.get("error_status") or value.get("error") or "unknown cause"
            facts.retries.append(Incident(line, f"api_retry ({dumps(cause)[:80]})"))
        elif subtype != "init":
            self._unknown(line, value)
        elif self._init is not None and _from_another_process(value, self._init):
            return NEW_RUN
        else:
            self._init_line = line
            facts.openings.append(line)
            if self._init is None:
                self._init = value
                facts.cli_version = as_text(value.get("claude_code_version"))
                facts.cli_session = as_text(value.get("session_id"))
                facts.model = as_text(value.get("model")) or facts.model
        return None

    def _on_stream_event(self, line: int, value: Object) -> None:
        event = value.get("event")
        if not isinstance(event, dict):
            return
        kind = event.get("type")
        scope = _scope(value) if value.get("parent_tool_use_id") else MAIN
        step = self._streaming.get(scope)
        if kind == "content_block_delta":
            delta = event.get("delta")
            if isinstance(delta, dict) and "partial_json" not in delta:
                for key, voice in _VOICES:
                    if key in delta and (text := delta[key]) and isinstance(text, str):
                        step = step or self._begin_stream(scope, None, line)
                        self._delta(step, voice, step, line, text)
        elif kind == "message_start":
            message_id = as_text(as_object(event.get("message")).get("id"))
            step = self._begin_stream(scope, message_id, line)
        elif kind == "message_delta":
            if step and step.usage and step is not self._latest[scope]:
                return  # of a later message, whose message_start is lost
            # A dropped or interrupted stream gets one too, with a null reason.
            if step and as_object(event.get("delta")).get("stop_reason", "unstated") is not None:
                step.state = "complete"
                step.usage = _usage(line, event.get("usage"))
        elif kind not in _QUIET_EVENTS:
            self._unknown(line, value)
        if step:
            step.last_line = line

    def _begin_stream(self, scope: str, message_id: str | None, line: int) -> Step:
        step = self._by_message.get((scope, message_id)) if message_id else None
        step = self._streaming[scope] = step or self._begin_step(scope, message_id, line)
        step.state = "abandoned"  # until a message_delta says otherwise
        return step

    def _begin_step(self, scope: str, message_id: str | None, line: int) -> Step:
        if previous := self._latest.get(scope):
            why = f"message.id changed from {previous.message_id} to {message_id}"
        else:
            why = "first message of the " + ("run" if scope == MAIN else "subagent")
        step = self._new_step(scope, message_id, line, why)
        self._latest[scope] = self._by_message[scope, message_id] = step
        self._answered.discard(scope)
        return step

    def _step_of(self, scope: str, message_id: str | None, line: int) -> Step:
        latest = self._latest.get(scope)
        if latest and message_id is None:
            return latest
        if step := self._by_message.get((scope, message_id)):
            return step
        if latest and latest.message_id is None:
            latest.message_id = message_id  # its earlier lines did not say
            self._by_message[scope, message_id] = latest
            return latest
        return self._begin_step(scope, message_id, line)

    def _on_assistant(self, line: int, value: Object) -> None:
        scope, message = _scope(value), as_object(value.get("message"))
        step = self._step_of(scope, as_text(message.get("id")), line)
        step.last_line = line
        blocks = objects_in(message.get("content"))
        text, model = _joined(blocks, "text"), message.get("model")
        is_marked = model == "<synthetic>" or value.get("error") is not None
        synthetic = is_marked or (model is None and text.startswith(_MADE_UP_TEXTS))
        if synthetic:
            step.state = "synthetic"
        else:
            step.echoed_output_tokens = as_count(
                as_object(message.get("usage")).get("output_tokens")
            )
            if value.get("aborted") is True:
                step.state = "abandoned"
        if scope == MAIN:
            self._api_error = value if synthetic else {}
            self._stop_requested = False
            if not synthetic and not self._facts.model:
                self._facts.model = as_text(model)
        if reasoning := _joined(blocks, "thinking"):
            self._block(step, "reasoning", step, line, reasoning)
        if text:
            self._block(step, "text", step, line, text)
        if synthetic and scope == MAIN:
            self._facts.retries.append(Incident(line, text))
        for block in blocks:
            if block.get("type") == "tool_use" and (call_id := as_text(block.get("id"))):
                self._on_tool_use(call_id, block, step, line)

    def _on_tool_use(self, call_id: str, block: Object, step: Step, line: int) -> None:
        earlier = self._facts.calls.get(call_id)
        if earlier and earlier.step is step and _is_same_block(earlier, block):
            return
        if earlier and earlier.line > self._init_line:
            self._reused(earlier, line)
        self._new_call(call_id, as_text(block.get("name")), step, line, block.get("input"))

    def _on_user(self, line: int, value: Object) -> None:
        for block in objects_in(as_object(value.get("message")).get("content")):
            call_id = as_text(block.get("tool_use_id"))
            if block.get("type") != "tool_result" or not call_id:
                text = as_text(block.get("text")) or ""
                self._stop_requested |= text.startswith("[Request interrupted by user")
                continue
            self._answered.add(_scope(value))
            call = self._facts.calls.get(call_id)
            if call is None:
                self._facts.stray_results.append(Incident(line, "tool_result", call_id))
            elif call.result_line is None:
                content = _result_text(block.get("content"))
                self._answer(call, line, failed=bool(block.get("is_error")), content=content)
                if self._todos and call.outcome == "ok":
                    self._todos.note(call, content)

    def _on_result(self, line: int, value: Object) -> None:
        subtype, is_error = as_text(value.get("subtype")), bool(value.get("is_error"))
        text = _failure_text(value)
        ending = self._ending(value, subtype or "success", is_error, text)
        disagree = subtype is not None and (subtype == "success") == is_error
        contradiction = f"subtype is {dumps(subtype)} but is_error is {dumps(is_error)}"
        usage = _usage(line, value.get("usage"))
        self._end_turn(Terminal(line, ending, text, usage, contradiction if disagree else None))
        self._api_error, self._stop_requested = {}, False

    def _ending(self, result: Object, subtype: str, is_error: bool, text: str) -> Ending:
        reason = result.get("terminal_reason")
        if subtype == "error_max_turns" or reason == "max_turns":
            return "max_turns"
        aborted = reason in ("aborted_streaming", "aborted_tools")
        if not is_error and not subtype.startswith("error"):
            return "interrupted" if aborted and not text else "completed"
        if (aborted or self._stop_requested) and (not text or "abort" in text.lower()):
            return "interrupted"
        made_up = self._api_error
        echo = _joined(objects_in(as_object(made_up.get("message")).get("content")), "text")
        tags = (result.get("api_error"), made_up.get("api_error"), made_up.get("error"))
        status = as_count(result.get("api_error_status") or made_up.get("api_error_status"))
        limit = self._rate_limit
        spent = limit.get("status") == "rejected" and not limit.keys().isdisjoint(
            ("resetsAt", "rateLimitType")
        )
        words = " ".join([*(tag for tag in tags if isinstance(tag, str)), text or echo])
        return cause_of(words, status, quota_spent=spent and not limit.get("isUsingOverage"))


class CodeBuddyReader(ClaudeReader):
    """CodeBuddy gives each block an id of its own, so ids mark no boundaries."""

    agent_types = ("codebuddy",)

    @classmethod
    def is_unmistakable(cls, value: Object) -> bool:
        return value.get("type") == "file-history-snapshot"

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._todos = None  # its todo tools have other shapes

    def _step_of(self, scope: str, message_id: str | None, line: int) -> Step:
        if scope == MAIN and (step := self._streaming.get(scope)):
            return step
        if scope == MAIN and scope in self._latest and scope not in self._answered:
            return self._latest[scope]
        return super()._step_of(scope, message_id, line)


class QoderReader(ClaudeReader):
    agent_types = ("qoder",)

    @classmethod
    def is_unmistakable(cls, value: Object) -> bool:
        return "qodercli_version" in value


def _scope(value: Object) -> str:
    return as_text(value.get("parent_tool_use_id")) or MAIN


def _from_another_process(init: Object, first: Object) -> bool:
    """One process prints an init for each prompt, always with its session's id and a new uuid."""
    ids = (init.get("session_id"), first.get("session_id"))
    repeated = init.get("uuid") is not None and init.get("uuid") == first.get("uuid")
    return repeated or (all(ids) and ids[0] != ids[1])


def _is_same_block(call: Call, block: Object) -> bool:
    """A block may be printed again, and its input may be missing from one of the two."""
    given = block.get("input")
    return call.name == block.get("name") and (call.input == given or not (call.input and given))


def _joined(blocks: list[Object], key: str) -> str:
    text = ""
    for block in blocks:  # nearly always one
        if block.get("type") == key:
            text += as_text(block.get(key)) or ""
    return text


def _usage(line: int, value: object) -> Usage | None:
    if not isinstance(value, dict):
        return None
    inputs = [count for key in _INPUT_KEYS if (count := as_count(value.get(key))) is not None]
    return Usage(line, sum(inputs) if inputs else None, as_count(value.get("output_tokens")))


def _result_text(content: object) -> str:
    if isinstance(content, str):
        return content
    parts = (
        (as_text(block.get("text")) or "") if block.get("type") == "text" else _placeholder(block)
        for block in objects_in(content)
    )
    return "\n".join(parts)


def _placeholder(block: Object) -> str:
    return f"[{as_text(block.get('type')) or 'untyped'} block]"


def _failure_text(result: Object) -> str:
    errors = result.get("errors")
    for said in ([result.get("result")], errors if isinstance(errors, list) else []):
        texts = (text if isinstance(text, str) else dumps(text) for text in said if text)
        if joined := "\n".join(t for t in texts if not t.lstrip().startswith("[ede_diagnostic]")):
            return joined.strip()
    return ""
