"""Both of LobeHub's Codex adapters count steps and usage in this way."""

from datetime import datetime
from typing import Any, ClassVar

from hetero_lab._util.javascript import as_number, non_null, rest_after
from hetero_lab._util.values import Object, as_object
from hetero_lab.adapters.contract import Event
from hetero_lab.lobehub.adapters.base import DEFAULT_NOW, BaseAdapter, token_usage
from hetero_lab.lobehub.adapters.codex_items import Outcome, StreamedOutput

_RISING = (
    "inputCacheMissTokens",
    "inputCachedTokens",
    "totalInputTokens",
    "totalOutputTokens",
    "totalTokens",
)
_OUTPUT_PARTS = ("outputReasoningTokens", "outputTextTokens")


def _counts(usage: Any, *keys: str) -> list[float]:
    return [as_number(as_object(usage).get(key)) or 0 for key in keys]


def _usage(total_input: float, cached: float, output: float) -> Object:
    """Cached tokens are part of Codex's input count."""
    return token_usage(missed=max(0, total_input - cached), cached=cached, output=output)


def exec_usage(raw: Any) -> Object:
    usage = _usage(*_counts(raw, "input_tokens", "cached_input_tokens", "output_tokens"))
    reasoning = as_number(as_object(raw).get("reasoning_output_tokens"))
    if usage and reasoning is not None and 0 <= reasoning <= usage["totalOutputTokens"]:
        usage["outputReasoningTokens"] = reasoning
        usage["outputTextTokens"] = usage["totalOutputTokens"] - reasoning
    return usage


def app_server_usage(raw: Any) -> Object:
    usage = _usage(*_counts(raw, "inputTokens", "cachedInputTokens", "outputTokens"))
    if not usage:
        return usage
    total, written, reasoning = _counts(
        raw, "totalTokens", "cacheWriteInputTokens", "reasoningOutputTokens"
    )
    usage["outputTextTokens"] = max(0, usage["totalOutputTokens"] - reasoning)
    given = {
        "totalTokens": total,
        "inputWriteCacheTokens": written,
        "outputReasoningTokens": reasoning,
    }
    return usage | {key: count for key, count in given.items() if count}


def turn_usage(cumulative: Object, baseline: Any) -> Object:
    if not cumulative or not isinstance(baseline, dict):
        return cumulative
    growth = _growth(cumulative, baseline, _RISING)
    if min(growth.values()) < 0:
        return cumulative
    growth["totalTokens"] = growth["totalInputTokens"] + growth["totalOutputTokens"]
    if not growth["totalTokens"]:
        return {}
    if not growth["inputCachedTokens"]:
        del growth["inputCachedTokens"]
    parts = _growth(cumulative, baseline, _OUTPUT_PARTS)
    if _splits_output(cumulative) and _splits_output(baseline) and min(parts.values()) >= 0:
        growth |= parts
    return growth


def _growth(now: Object, before: Object, keys: tuple[str, ...]) -> Object:
    pairs = zip(keys, _counts(now, *keys), _counts(before, *keys), strict=True)
    return {key: later - earlier for key, later, earlier in pairs}


def _splits_output(usage: Object) -> bool:
    reasoning, text = (as_number(usage.get(key)) for key in _OUTPUT_PARTS)
    if reasoning is None or text is None or min(reasoning, text) < 0:
        return False
    return reasoning + text == usage.get("totalOutputTokens")


class CodexSteps(BaseAdapter):
    cuts_at_whole_characters: ClassVar[bool]

    def __init__(
        self,
        agent_type: str | None = None,
        *,
        now: datetime = DEFAULT_NOW,
        initial_model: str | None = None,
        initial_cumulative_usage: Object | None = None,
    ) -> None:
        super().__init__(agent_type, now=now)
        self.model = initial_model or None
        self.baseline = initial_cumulative_usage
        self.done = False
        self.last_message_id: Any = None
        self.step_has_text = False
        self.tool_active = False
        self.step_tools: list[Object] = []
        self.step_tool_ids: set[Any] = set()
        self.open_tools: dict[Any, Any] = {}
        self.streamed_text: dict[Any, list[str]] = {}
        self.streamed_output: dict[Any, StreamedOutput] = {}
        self.snapshots: dict[Any, int] = {}

    def configure_model(self, model: str | None) -> list[Event]:
        if not model or model == self.model:
            return []
        self.model = model
        return self.turn_metadata({})

    def turn_metadata(self, usage: Object) -> list[Event]:
        known = non_null(model=self.model, usage=usage or None)
        data = {"phase": "turn_metadata", "provider": "codex", **known}
        return [self.event("step_complete", data)] if known else []

    def stream_start(self, *, new_step: bool) -> Event:
        data = non_null(provider="codex", model=self.model, newStep=new_step or None)
        return self.event("stream_start", data)

    def clear_step(self) -> None:
        self.step_tools, self.step_tool_ids = [], set()
        self.step_has_text = self.tool_active = False
        self.last_message_id = None

    def next_step(self) -> list[Event]:
        self.step += 1
        self.clear_step()
        return [self.event("stream_end", {}), self.stream_start(new_step=True)]

    def boundary_before(self, message_id: Any) -> list[Event]:
        """Codex marks no steps, so one starts where text follows tool activity."""
        return self.next_step() if self.tool_active else []

    def say(self, message_id: Any, text: str) -> list[Event]:
        events = self.boundary_before(message_id)
        if self.step_has_text and message_id != self.last_message_id:
            text = "\n\n" + text
        self.last_message_id, self.step_has_text, self.tool_active = message_id, True, False
        events.append(self.text_chunk(text))
        return events

    def say_rest(self, message_id: Any, full: str) -> list[Event]:
        """Emit the part of a completed message that its deltas have not already shown."""
        rest = rest_after(full, self.streamed_text.pop(message_id, ()))
        return self.say(message_id, rest) if rest else []

    def announce(self, tool: Object, *, again: bool = True) -> list[Event]:
        """`again` lists the tool even if this step already has its id."""
        if again or tool["id"] not in self.step_tool_ids:
            self.step_tools.append(tool)
            self.step_tool_ids.add(tool["id"])
        start = self.event("tool_start", {"toolCallId": tool["id"]})
        return [self.tools_chunk(self.step_tools), start]

    def state_chunk(self, call_id: Any, state: Object | None) -> list[Event]:
        if state is None:
            return []
        self.snapshots[call_id] = self.snapshots.get(call_id, 0) + 1
        data = {
            "chunkType": "tool_state",
            "toolCallId": call_id,
            "pluginState": state,
            "snapshotMode": "replace",
            "snapshotSeq": self.snapshots[call_id],
        }
        return [self.event("stream_chunk", data)]

    def on_output_delta(self, call_id: Any, delta: str | None) -> list[Event]:
        if not delta or call_id not in self.open_tools:
            return []
        if call_id not in self.streamed_output:
            output = StreamedOutput(whole_characters=self.cuts_at_whole_characters)
            self.streamed_output[call_id] = output
        return self.state_chunk(call_id, self.streamed_output[call_id].state_after(delta))

    def finish_tool(self, tool: Object, outcome: Outcome) -> list[Event]:
        return [self.tool_result(tool["id"], *outcome), self.tool_end(tool, *outcome)]

    def bare_end(self, call_id: Any, *, success: bool = False) -> Event:
        return self.event("tool_end", {"toolCallId": call_id, "isSuccess": success})

    def end_run(self, kind: str, data: Object, *, step_is_open: bool = True) -> list[Event]:
        self.done = True
        closing = ["stream_end"] * step_is_open + ["visible_output_end"] if self.started else []
        return [*(self.event(name, {}) for name in closing), self.event(kind, data)]

    def fail(self, error: Object) -> list[Event]:
        data = {"agentType": "codex", "clearEchoedContent": True, **error}
        return self.flush() + self.end_run("error", data)


def completion(*, interrupted: bool) -> Object:
    return {"reason": "interrupted"} if interrupted else {}
