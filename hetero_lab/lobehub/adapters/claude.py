"""These are LobeHub's adapters for Claude Code and the agents that print the same lines."""

from collections import defaultdict
from datetime import datetime
from typing import Any, ClassVar

from hetero_lab._util.javascript import (
    ABSENT,
    as_key,
    as_number,
    at_path,
    defined,
    matches,
    non_null,
    or_default,
    regex,
    rest_after,
    to_string,
    trim,
    truthy,
)
from hetero_lab._util.values import Object, as_object, as_text, objects_in
from hetero_lab.adapters.contract import Event
from hetero_lab.lobehub.adapters import claude_errors as errors
from hetero_lab.lobehub.adapters.base import DEFAULT_NOW, token_usage
from hetero_lab.lobehub.adapters.claude_errors import retry_data
from hetero_lab.lobehub.adapters.claude_tools import BackgroundTasks, ToolTracker, in_subagent
from hetero_lab.lobehub.adapters.sign_in import GUIDES

_CLAUDE, _QODER = GUIDES["claude-code"], GUIDES["qoder"]
_DEEPEST = 100  # far below anything that the adapter builds, and within Python's stack


class ClaudeCodeAdapter(ToolTracker):
    """This replays LobeHub's adapter for Claude Code, its SDK and CodeBuddy, defects included."""

    agent_types: ClassVar[tuple[str, ...]] = ("claude-code", "claude-code-sdk", "codebuddy")

    def __init__(self, agent_type: str | None = None, *, now: datetime = DEFAULT_NOW) -> None:
        super().__init__(agent_type, now=now)
        self.turn_id: Any = None
        self.turn_has_tool = False
        self.has_deltas = False
        self.delta_id: Any = None
        self.delta_model: Any = ABSENT
        self.streamed_text: defaultdict[Any, list[str]] = defaultdict(list)
        self.streamed_thinking: defaultdict[Any, list[str]] = defaultdict(list)
        self.introduced_subagents: set[Any] = set()
        self.background = BackgroundTasks()
        self.rate_info: Object | None = None
        self.api_error_text: str | None = None

    def adapt(self, raw: Any) -> list[Event]:
        if not isinstance(raw, dict):
            return []
        kind = raw.get("type")
        if kind == "stream_event":
            return self.on_stream_event(raw)
        if kind == "assistant":
            return self.on_assistant(raw)
        if kind == "user":
            return self.on_user(raw)
        if kind == "system":
            return self.on_system(raw)
        if kind == "result":
            return self.on_result(raw)
        if kind == "rate_limit_event" and self.profile.classifies_api_errors:
            self.rate_info = errors.rate_info_of(raw.get("rate_limit_info"))
        return []

    def on_stream_event(self, line: Object) -> list[Event]:
        event = line.get("event")
        if not isinstance(event, dict):
            self.has_deltas = self.has_deltas or truthy(event)
            return []
        self.has_deltas = True
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event.get("delta")
            kind = delta.get("type") if isinstance(delta, dict) else None
            if kind == "text_delta":
                text = event["delta"].get("text")
                if text and isinstance(text, str):
                    self.streamed_text[self.delta_id].append(text)
                    # Spelled out, as most lines of a trace end here.
                    data = {"chunkType": "text", "content": text}
                    return [{"type": "stream_chunk", "stepIndex": self.step, "data": data}]
            elif kind == "thinking_delta":
                text = event["delta"].get("thinking")
                if text and isinstance(text, str):
                    self.streamed_thinking[self.delta_id].append(text)
                    return [self.reasoning_chunk(text)]
        elif kind == "message_start":
            message = as_object(event.get("message"))
            model = message.get("model", ABSENT)
            self.delta_id, self.delta_model = as_key(message.get("id")), model or self.delta_model
            return self.open_turn(self.delta_id, model)
        elif kind == "message_delta":
            return self.turn_metadata(self.delta_model, event.get("usage"))
        return []

    def on_system(self, line: Object) -> list[Event]:
        subtype = line.get("subtype")
        if subtype == "init":
            return self._on_init(line)
        if subtype == "api_retry":
            return [self.event("stream_retry", retry_data(line, self.profile.agent))]
        if subtype == "task_started":
            self._on_task_started(as_key(line.get("task_id")), as_key(line.get("tool_use_id")))
        elif subtype == "task_notification":
            self.background.end(as_key(line.get("task_id")))
        return []

    def _on_init(self, line: Object) -> list[Event]:
        self.session_id = line.get("session_id", ABSENT)
        if self.started and not self.profile.repeats_init:
            return []
        self.started = True
        model = line.get("model", ABSENT)
        if isinstance(model, str) and model.endswith("]") and "[" in model:
            model = model.rpartition("[")[0]
        return [self._stream_start(model, {})]

    def _on_task_started(self, task_id: Any, call_id: Any) -> None:
        if task_id and call_id:
            call = self.main_calls.get(call_id, {})
            awaited = (
                self.profile.host_ends_run and at_path(call, "input.run_in_background") is True
            )
            tool = or_default(call.get("name"), "unknown")
            self.background.start(task_id, call_id, tool, reports_completion=awaited)

    def open_turn(self, message_id: Any, model: Any, force: bool = False) -> list[Event]:
        """Return the events that start a step, if one starts. `force` splits the open message."""
        if not message_id or (message_id == self.turn_id and not force):
            return []
        previous, self.turn_id, self.turn_has_tool = self.turn_id, message_id, False
        if not self.started:
            self.started = True
            return [self._stream_start(model, {})]
        if previous is None:
            return [self._stream_start(model, {"messageId": message_id})]
        self.step += 1
        data = {"newStep": True, "messageId": message_id}
        if message_id == previous:
            data["messageId"] = f"{to_string(message_id)}:s{self.step}"
        elif signal := self.background.signal(after_result=self.result_seen):
            data["externalSignal"] = signal
        self.result_seen = False
        return [self.event("stream_end", {}), self._stream_start(model, data)]

    def _stream_start(self, model: Any, data: Object) -> Event:
        data["provider"] = self.profile.agent
        if model is not ABSENT:
            data["model"] = model
        if self.session_id is not ABSENT:
            data["sessionId"] = self.session_id
        return self.event("stream_start", data)

    def turn_metadata(self, model: Any, raw_usage: Any) -> list[Event]:
        if not (usage := _usage(raw_usage)):
            return []
        data = {"phase": "turn_metadata", "provider": self.profile.agent, "usage": usage}
        if model is not ABSENT:
            data["model"] = model
        return [self.event("step_complete", data)]

    def on_assistant(self, line: Object) -> list[Event]:
        message = as_object(line.get("message"))
        content = message.get("content")
        if line.get("error") == "rate_limit" or not isinstance(content, list):
            return []
        text, thinking, calls = self._read_blocks(content)
        if parent := as_key(line.get("parent_tool_use_id")):
            return self.on_subagent_message(parent, message, text, thinking, calls)
        message_id, model = self.turn_id_of(message), message.get("model", ABSENT)
        self.delta_model = model or self.delta_model
        text_after_tool = bool(text) and not calls and self.turn_has_tool
        force = text_after_tool and message_id == self.turn_id and self.profile.reliable_message_ids
        events = self.open_turn(message_id, model, force)
        if thinking and (rest := self.not_streamed(thinking, message_id, self.streamed_thinking)):
            events.append(self.reasoning_chunk(rest))
        if text and (rest := self.not_streamed(text, message_id, self.streamed_text)):
            events.append(self.text_chunk(rest))
        if calls:
            events += self.announce(message_id, calls, main=True)
            self.turn_has_tool = True
        if not self.has_deltas:
            events += self.turn_metadata(model, message.get("usage"))
        return events

    def _read_blocks(self, content: list[Any]) -> tuple[str, str, list[Object]]:
        text, thinking, calls = "", "", []
        for block in content:
            kind = block.get("type") if isinstance(block, dict) else None
            if kind == "tool_use":
                calls.append(block)
            elif kind == "thinking":
                thinking += as_text(block.get("thinking")) or ""
            elif kind == "text":
                piece = as_text(block.get("text")) or ""
                text += piece
                if "API Error" in piece and regex(r"API Error\b", 0).match(trim(piece)):
                    self.api_error_text = trim(piece)
        return text, thinking, calls

    def turn_id_of(self, message: Object) -> Any:
        """Return the id that decides whether a main `assistant` line starts a step."""
        same_turn = self.turn_id and (self.has_deltas or not self.result_seen)
        if same_turn and not self.profile.reliable_message_ids:
            return self.turn_id
        return as_key(message.get("id"))

    def not_streamed(self, full: str, message_id: Any, streamed: dict[Any, list[str]]) -> str:
        """Return the part of a whole block that its deltas have not already shown."""
        return rest_after(full, streamed.pop(message_id, ())) if message_id else full

    def on_subagent_message(
        self, parent: Any, message: Object, text: str, thinking: str, calls: list[Object]
    ) -> list[Event]:
        message_id = or_default(as_key(message.get("id")), "")
        parts = [[self.reasoning_chunk(thinking)]] if thinking else []
        if text:
            parts.append([self.text_chunk(text)])
        if calls:
            parts.append(self.announce(message_id, calls, main=False))
        context = {"parentToolCallId": parent, "subagentMessageId": message_id}
        events: list[Event] = []
        for part in parts:
            events += in_subagent(part, context | self._introduction(parent))
        metadata = self.turn_metadata(message.get("model", ABSENT), message.get("usage"))
        return events + in_subagent(metadata, context)

    def _introduction(self, parent: Any) -> Object:
        """Return what a subagent was asked to do. Later calls for it return nothing."""
        if parent in self.introduced_subagents:
            return {}
        call_input = self.main_calls.get(parent, {}).get("input")
        if not truthy(call_input):
            return {}
        self.introduced_subagents.add(parent)
        spawn = non_null(
            description=as_text(at_path(call_input, "description")),
            prompt=as_text(at_path(call_input, "prompt")),
            subagentType=as_text(at_path(call_input, "subagent_type")),
        )
        return {"spawnMetadata": spawn}

    def on_result(self, line: Object) -> list[Event]:
        events = []
        if usage := _usage(line.get("usage")):
            cost = line.get("total_cost_usd", ABSENT)
            data = defined(phase="result_usage", usage=usage, costUsd=cost)
            events.append(self.event("step_complete", data))
        events.append(self.event("stream_end", {}))
        if not (self.profile.host_ends_run and self.background.live):
            events.append(self.event("visible_output_end", {}))
        stop = self.stop_of(line)
        if truthy(line.get("is_error")) and not stop:
            error = {"agentType": self.profile.agent, **self.classify_error(line)}
            events.append(self.event("error", error))
        elif not self.profile.host_ends_run:
            events.append(self.event("agent_runtime_end", stop))
        self.rate_info = self.api_error_text = self.background.ended = None
        self.streamed_text.clear()
        self.streamed_thinking.clear()
        return events

    def stop_of(self, result: Object) -> Object:
        """Say how the user stopped the run. The result is empty if they did not."""
        reason = result.get("terminal_reason")
        if reason not in ("aborted_streaming", "aborted_tools") or errors.reported_reason(result):
            return {}
        return non_null(
            kind="aborted",
            reason="interrupted",
            terminalReason=reason,
            numTurns=as_number(result.get("num_turns")),
            subtype=as_text(result.get("subtype")),
        )

    def classify_error(self, result: Object) -> Object:
        reason = errors.reported_reason(result) or self.api_error_text or ""
        if reason and self.profile.classifies_api_errors:
            quota_hit = self.rate_info is not None and self.is_quota_hit(self.rate_info)
            if quota_hit or errors.names_usage_limit(reason):
                return errors.usage_limit_error(reason, self.rate_info)
        recognised = reason and errors.recognised_error(result, reason, self.profile)
        return recognised or errors.generic_error(result, reason, self.api_error_text, self.profile)

    def is_quota_hit(self, rate_info: Object) -> bool:
        """A usage limit needs both a rejection and a window, as each also occurs alone."""
        has_window = "resetsAt" in rate_info or "rateLimitType" in rate_info
        return has_window and rate_info.get("status") == "rejected"


def _usage(usage: Any) -> Object:
    if not isinstance(usage, dict):
        return {}
    return token_usage(
        missed=as_number(usage.get("input_tokens")) or 0,
        cached=as_number(usage.get("cache_read_input_tokens")) or 0,
        written=as_number(usage.get("cache_creation_input_tokens")) or 0,
        output=as_number(usage.get("output_tokens")) or 0,
    )


class QoderAdapter(ClaudeCodeAdapter):
    agent_types = ("qoder",)

    def adapt(self, raw: Any) -> list[Event]:
        if at_path(raw, "type") == "assistant" and _asks_to_log_in(raw):
            return []
        return [_renamed(event) for event in super().adapt(raw)]

    def flush(self) -> list[Event]:
        return [_renamed(event) for event in super().flush()]


def _asks_to_log_in(line: Any) -> bool:
    texts = (block.get("text") for block in objects_in(at_path(line, "message.content")))
    text = " ".join(text for text in texts if isinstance(text, str))
    return matches("not logged in", text) and matches("please run /login", text)


def _renamed(value: Any, key: str = "", depth: int = 0) -> Any:
    if isinstance(value, str):
        if key in ("agentType", "identifier", "provider") and value == "claude-code":
            return "qoder"
        if key == "docsUrl" and value == _CLAUDE.docs_url:
            return _QODER.docs_url
        return value.replace(_CLAUDE.name, _QODER.name) if key in ("error", "message") else value
    if isinstance(value, dict) and depth < _DEEPEST:
        return {name: _renamed(child, name, depth + 1) for name, child in value.items()}
    if isinstance(value, list) and depth < _DEEPEST:
        return [_renamed(element, "", depth + 1) for element in value]
    return value
