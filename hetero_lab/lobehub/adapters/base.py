"""The built-in adapters share this step counter, this clock and these event shapes."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, ClassVar

from hetero_lab._util.javascript import ABSENT, iso_time
from hetero_lab._util.values import Object
from hetero_lab.adapters.contract import Event

DEFAULT_NOW = datetime(2026, 1, 1, tzinfo=UTC)


class BaseAdapter:
    """Events share objects with later ones, so an override builds new ones instead of editing."""

    agent_types: ClassVar[tuple[str, ...]] = ()  # the adapter types that the class serves

    def __init__(self, agent_type: str | None = None, *, now: datetime = DEFAULT_NOW) -> None:
        self.agent_type = agent_type or self.agent_types[0]
        self.now = now
        self.step = 0
        self.started = False
        self.session_id: Any = ABSENT

    def adapt(self, raw: Any) -> list[Event]:
        raise NotImplementedError

    def flush(self) -> list[Event]:
        raise NotImplementedError

    def event(self, kind: str, data: Object) -> Event:
        return {"type": kind, "stepIndex": self.step, "data": data}

    def text_chunk(self, text: str) -> Event:
        return self.event("stream_chunk", {"chunkType": "text", "content": text})

    def reasoning_chunk(self, text: str) -> Event:
        return self.event("stream_chunk", {"chunkType": "reasoning", "reasoning": text})

    def tools_chunk(self, tools: Iterable[Object]) -> Event:
        data = {"chunkType": "tools_calling", "toolsCalling": list(tools)}
        return self.event("stream_chunk", data)

    def tool_result(self, call_id: Any, content: str, success: bool, state: Object | None) -> Event:
        data = {"toolCallId": call_id, "content": content, "isError": not success}
        if state is not None:
            data["pluginState"] = state
        return self.event("tool_result", data)

    def tool_end(self, tool: Object, content: str, success: bool, state: Object | None) -> Event:
        result: Object = {"content": content, "success": success}
        if state is not None:
            result["state"] = state
        data = {
            "toolCallId": tool.get("id"),
            "isSuccess": success,
            "payload": {"toolCalling": tool},
            "result": result,
        }
        return self.event("tool_end", data)

    def todo_state(self, items: list[Object]) -> Object:
        return {"todos": {"items": items, "updatedAt": iso_time(self.now)}}


def tool_payload(call_id: Any, name: Any, arguments: str, agent: str) -> Object:
    return {
        "id": call_id,
        "apiName": name,
        "arguments": arguments,
        "identifier": agent,
        "type": "default",
    }


def token_usage(*, missed: float, cached: float, written: float = 0, output: float) -> Object:
    """Build LobeHub's usage object. It is empty if no tokens were counted."""
    total_input = missed + cached + written
    if not total_input + output:
        return {}
    usage = {
        "inputCacheMissTokens": missed,
        "totalInputTokens": total_input,
        "totalOutputTokens": output,
        "totalTokens": total_input + output,
    }
    if cached:
        usage["inputCachedTokens"] = cached
    if written:
        usage["inputWriteCacheTokens"] = written
    return usage
