"""This reads Cursor's `stream-json`, which borrows the shapes of Claude Code's."""

from typing import Any, ClassVar

from hetero_lab._util.values import Object, as_count, as_object, as_text, parsed_or_text
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import MAIN, Passage, Step, Terminal
from hetero_lab.wire.protocol import Words
from hetero_lab.wire.protocols.amp import SHARED_TYPES, ClaudeLookalike
from hetero_lab.wire.protocols.bases import text_of
from hetero_lab.wire.reader import WireReader

_FAILURES = ("rejected", "error", "failure")
# Cursor adds these to the arguments that the model gave.
_ADDED_ARGUMENTS = """
    toolCallId simpleCommands hasInputRedirect hasOutputRedirect parsingResult skipApproval
    fileOutputThresholdBytes timeoutBehavior
"""


class CursorReader(ClaudeLookalike):
    agent_types = ("cursor",)
    hints: ClassVar = {
        "text-duplicated": "An `assistant` line with `timestamp_ms` and no `model_call_id` is a "
        "delta. The others repeat the deltas, sometimes after the calls, and `result` repeats all.",
        "step-missing": "`model_call_id` names the step, also on calls. The last text lacks it.",
        "tool-outcome-wrong": "The key of `result` is the outcome: `success`, `rejected`, `error` "
        "or `failure`.",
    }
    words = Words(
        keys="""
            type subtype session_id model cwd apiKeySource permissionMode message role content text
            timestamp_ms model_call_id call_id tool_call args arguments function name result success
            rejected error failure exitCode stdout stderr is_error duration_ms duration_api_ms
            request_id shellToolCall readToolCall writeToolCall editToolCall deleteToolCall
            grepToolCall globToolCall lsToolCall mcpToolCall taskToolCall updateTodosToolCall
        """,
        data_keys="args arguments",
        tool_keys="command path",
        code_keys="exitCode",
        enums={
            "type": f"{' '.join(SHARED_TYPES)} tool_call thinking text",
            "subtype": "init started completed delta success error",
            "role": "user assistant",
        },
    )

    @classmethod
    def fits(cls, value: Object) -> bool:
        is_own = value.get("type") in ("tool_call", "thinking")
        return "subtype" in value if is_own else super().fits(value)

    @classmethod
    def is_unmistakable(cls, value: Object) -> bool:
        kind = value.get("type")
        if kind == "system":  # Claude Code lists its tools
            return "apiKeySource" in value and value.keys().isdisjoint(("tools", "uuid"))
        if kind == "result":  # Claude Code names the kind of error, and counts its turns
            is_own = value.get("subtype") == "error" or "request_id" in value
            return is_own and value.keys().isdisjoint(("num_turns", "uuid", "errors"))
        return kind in ("tool_call", "thinking") or "timestamp_ms" in value

    @classmethod
    def delta_kind(cls, value: Object, previous: str | None = None) -> str | None:
        if value.get("type") == "thinking":
            return "thinking" if value.get("subtype") == "delta" else None
        return "text" if _is_delta(value) else None

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._by_id: dict[str, Step] = {}
        self._streamed: list[Passage] = []  # the latest texts that came as deltas

    def _address(self, value: Object) -> tuple[str, str | None]:
        return MAIN, as_text(value.get("model_call_id"))

    def _on_event(self, line: int, value: Object) -> bool | None:
        kind = value.get("type")
        if kind == "thinking":
            if text := as_text(value.get("text")):
                self._say(self._step_of(line, value), "reasoning", line, text)
        elif kind == "assistant":
            self._on_text(line, value, text_of(as_object(value.get("message")).get("content")))
        elif kind == "tool_call":
            self._on_call(line, value)
        elif kind == "user":
            self._open_turn(line).prompt = text_of(as_object(value.get("message")).get("content"))
        else:
            return super()._on_event(line, value)
        return None

    def _end_turn(self, terminal: Terminal) -> None:
        super()._end_turn(terminal)
        self._streamed = []

    def _step_of(self, line: int, value: Object) -> Step:
        """Deltas have no id, so the id of a step can come after its first line."""
        message_id = as_text(value.get("model_call_id"))
        step = self._by_id.get(message_id or "") or self._step_after_results(line)
        if message_id and step.message_id != message_id:
            if step.message_id:
                step = self._begin_step(line, "model_call_id changed")
            step.message_id, step.is_inferred = message_id, False
            self._by_id[message_id] = step
        return step

    def _on_text(self, line: int, value: Object, text: str) -> None:
        if not text:
            return
        if _is_delta(value):
            step = self._step_of(line, value)
            passage = self._delta(step, "text", step, line, text)
            if passage not in self._streamed:
                self._streamed = [*self._streamed[-1:], passage]
        elif repeated := next((p for p in reversed(self._streamed) if p.text == text), None):
            repeated.block_line = repeated.block_line or line
            if self._open_passages.get((repeated.step, "text")) is repeated:
                del self._open_passages[repeated.step, "text"]
            if not repeated.step.message_id and (name := as_text(value.get("model_call_id"))):
                repeated.step.message_id, repeated.step.is_inferred = name, False
                self._by_id[name] = repeated.step
        else:
            step = self._step_of(line, value)
            self._block(step, "text", step, line, text)

    def _on_call(self, line: int, value: Object) -> None:
        call_id, calls = as_text(value.get("call_id")), as_object(value.get("tool_call"))
        name = next((key for key in calls if key.endswith("ToolCall")), "function")
        body, has_ended = as_object(calls.get(name)), value.get("subtype") == "completed"
        call = self._facts.calls.get(call_id or "")
        if call_id and (call is None or (call.result_line and not has_ended)):
            step, tool = self._step_of(line, value), as_text(body.get("name")) or name
            call = self._start_call(call_id, tool, step, line, _arguments(body))
            if name == "taskToolCall":
                call.subagent = as_text(as_object(call.input).get("description")) or ""
        if call and has_ended:
            result = as_object(body.get("result"))
            failure = next((key for key in _FAILURES if key in result), None)
            said = result.get(failure or "success")
            self._finish_call(call.id, line, failed=bool(failure), content=_output(said), raw=body)
            if call.outcome == "ok" and (code := as_count(as_object(said).get("exitCode"))):
                self._fails_after_all(call, line, "a `success`", f"it exited with code {code}")


def _is_delta(value: Object) -> bool:
    is_unnamed = "timestamp_ms" in value and "model_call_id" not in value
    return is_unnamed and value.get("type") == "assistant"


def _arguments(body: Object) -> Any:
    given = body.get("args", body.get("arguments"))
    if isinstance(given, dict):
        added = _ADDED_ARGUMENTS.split()
        return {key: value for key, value in given.items() if key not in added}
    return parsed_or_text(given) if isinstance(given, str) else given


def _output(said: Any) -> str:
    keys = ("content", "stdout", "stderr", "message", "errorMessage", "error", "reason")
    texts = (text_of(as_object(said).get(key)) for key in keys)
    return as_text(said) or "\n".join(filter(None, texts))
