"""This module replays LobeHub's adapter for `codex app-server`."""

from typing import Any

from hetero_lab._util.javascript import (
    ABSENT,
    as_key,
    as_number,
    at_path,
    defined,
    either,
    or_default,
    picked,
    stringify,
    to_string,
    truthy,
)
from hetero_lab._util.values import Object, as_list, as_object, as_text, objects_in
from hetero_lab.adapters.contract import Event
from hetero_lab.lobehub.adapters.base import tool_payload
from hetero_lab.lobehub.adapters.codex_errors import UNEXPLAINED, app_server_error
from hetero_lab.lobehub.adapters.codex_items import (
    Outcome,
    displayed,
    item_payload,
    mcp_state,
    output_state,
    paragraphs,
    todo_items,
)
from hetero_lab.lobehub.adapters.codex_steps import (
    CodexSteps,
    app_server_usage,
    completion,
    turn_usage,
)

API_NAMES = {
    "commandExecution": "command_execution",
    "fileChange": "file_change",
    "mcpToolCall": "mcp_tool_call",
    "webSearch": "web_search",
    "dynamicToolCall": "dynamic_tool_call",
    "collabAgentToolCall": "collab_tool_call",
}
_REASONING_DELTAS = ("item/reasoning/summaryTextDelta", "item/reasoning/textDelta")


def payload_of(item: Object) -> Object:
    command = picked(item, "command") if item["type"] == "commandExecution" else None
    return item_payload(item, API_NAMES[item["type"]], command)


def outcome_of(item: Object) -> Outcome:
    kind, completed = item["type"], item.get("status") == "completed"
    if kind == "commandExecution":
        return _command(item, completed)
    if kind == "fileChange":
        content = "File changes applied." if completed else "File changes failed."
        return Outcome(content, completed, file_state(item.get("changes")))
    if kind == "mcpToolCall":
        return Outcome(
            _mcp_text(item), completed and not truthy(item.get("error")), mcp_state(item)
        )
    if kind == "webSearch":
        state = picked(item, "action", "results") | {"status": "completed", "query": _query(item)}
        return Outcome("Completed web_search.", True, state)
    if kind == "dynamicToolCall":
        return _dynamic_call(item, completed and item.get("success") is not False)
    state = defined(
        agents_states=item.get("agentsStates", ABSENT),
        receiver_thread_ids=item.get("receiverThreadIds", ABSENT),
        sender_thread_id=item.get("senderThreadId", ABSENT),
        **picked(item, "prompt", "status", "tool"),
    )
    return Outcome(_summary(item, completed), completed, state)


def _summary(item: Object, success: bool) -> str:
    return f"{to_string(item.get('tool', ABSENT))} {'completed' if success else 'failed'}."


def _command(item: Object, completed: bool) -> Outcome:
    exit_code = item.get("exitCode", ABSENT)
    success = completed and (exit_code is None or as_number(exit_code) == 0)
    state = output_state(as_text(item.get("aggregatedOutput")) or "")
    state |= defined(success=success, exitCode=or_default(exit_code, ABSENT))
    return Outcome(state["output"], success, state)


def file_state(changes: Any) -> Object:
    return {"changes": [_change(change) for change in objects_in(changes)]}


def _change(change: Object) -> Object:
    kind = as_object(change.get("kind"))
    moved = kind.get("type") == "update" and truthy(kind.get("move_path"))
    return defined(
        path=change.get("path", ABSENT),
        diffText=change.get("diff", ABSENT),
        kind="rename" if moved else kind.get("type", ABSENT),
    )


def _mcp_text(item: Object) -> str:
    if truthy(item.get("error")):
        return as_text(at_path(item, "error.message")) or ""
    return paragraphs(
        displayed(or_default(as_text(at_path(part, "text")), part))
        for part in as_list(at_path(item, "result.content"))
    )


def _query(item: Object) -> Any:
    query, action = item.get("query"), as_object(item.get("action"))
    if not truthy(query) and action.get("type") == "search":
        query = either(action.get("query"), next(iter(as_list(action.get("queries"))), None))
    return either(query, "")


def _dynamic_call(item: Object, success: bool) -> Outcome:
    content = paragraphs(
        displayed(part.get("text") if at_path(part, "type") == "inputText" else part)
        for part in as_list(item.get("contentItems"))
    )
    state = picked(item, "arguments", "contentItems", "namespace", "status", "success", "tool")
    return Outcome(content or _summary(item, success), success, state)


class CodexAppServerAdapter(CodexSteps):
    """This is LobeHub's adapter for the Codex app-server. Its input is `{method, params}`."""

    agent_types = ("codex-app-server",)
    cuts_at_whole_characters = False
    open_tools: dict[Any, Object]

    def __init__(self, agent_type: str | None = None, **options: Any) -> None:
        super().__init__(agent_type, **options)
        self.cumulative_usage: Object = {}
        self.streamed_reasoning: set[Any] = set()
        self.plan_id: str | None = None
        self.plan: list[Object] = []

    def adapt(self, raw: Any) -> list[Event]:
        if self.done or not isinstance(raw, dict):
            return []
        method, params = as_text(raw.get("method")) or "", as_object(raw.get("params"))
        if method == "item/started":
            return self.on_item_started(as_object(params.get("item")))
        if method == "item/completed":
            return self.on_item_completed(as_object(params.get("item")))
        if method.startswith("item/"):
            return self.on_item_progress(method, as_key(params.get("itemId")), params)
        if method == "turn/started" and not self.started:
            self.started = True
            return [self.stream_start(new_step=False)]
        if method == "turn/plan/updated":
            return self.on_plan(params)
        if method == "turn/completed":
            return self.on_turn_completed(as_object(params.get("turn")))
        if method == "error":
            return self.on_error(params)
        if method == "thread/tokenUsage/updated":
            self.cumulative_usage = app_server_usage(at_path(params, "tokenUsage.total"))
        return []

    def flush(self) -> list[Event]:
        unanswered, self.open_tools = self.open_tools, {}
        return [self.bare_end(call_id) for call_id in unanswered]

    def interrupt_for_transport_failure(self) -> list[Event]:
        return [] if self.done else self.complete(interrupted=True)

    def think(self, text: str) -> list[Event]:
        return [*self.boundary_before(None), self.reasoning_chunk(text)] if text else []

    def on_item_progress(self, method: str, item_id: Any, params: Object) -> list[Event]:
        if method == "item/agentMessage/delta":
            delta = as_text(params.get("delta")) or ""
            self.streamed_text.setdefault(item_id, []).append(delta)
            return self.say(item_id, delta) if delta else []
        if method in _REASONING_DELTAS and as_text(params.get("delta")):
            self.streamed_reasoning.add(item_id)
            return self.think(params["delta"])
        if method == "item/commandExecution/outputDelta":
            return self.on_output_delta(item_id, as_text(params.get("delta")))
        if method == "item/fileChange/patchUpdated" and item_id in self.open_tools:
            return self.state_chunk(item_id, file_state(params.get("changes")))
        if method == "item/mcpToolCall/progress" and item_id in self.open_tools:
            return self.state_chunk(item_id, picked(params, "message") | {"status": "inProgress"})
        return []

    def is_tool(self, item: Object) -> bool:
        return as_text(item.get("type")) in API_NAMES and as_key(item.get("id")) is not None

    def on_item_started(self, item: Object) -> list[Event]:
        return self._open_tool(payload_of(item)) if self.is_tool(item) else []

    def _open_tool(self, tool: Object) -> list[Event]:
        self.tool_active = True
        self.open_tools[tool["id"]] = tool
        return self.announce(tool)

    def on_item_completed(self, item: Object) -> list[Event]:
        kind, item_id = item.get("type"), as_key(item.get("id"))
        if kind == "agentMessage":
            return self.say_rest(item_id, as_text(item.get("text")) or "")
        if kind == "reasoning":
            if item_id in self.streamed_reasoning:
                self.streamed_reasoning.remove(item_id)
                return []
            parts = [*as_list(item.get("summary")), *as_list(item.get("content"))]
            return self.think(paragraphs(map(as_text, parts)))
        if not self.is_tool(item):
            return []
        self.streamed_output.pop(item_id, None)
        opened = self.open_tools.pop(item_id, None)
        tool = opened or payload_of(item)
        return ([] if opened else self.announce(tool)) + self.finish_tool(tool, outcome_of(item))

    def on_plan(self, params: Object) -> list[Event]:
        self.plan = todo_items(
            (entry.get("step"), entry.get("status") == "completed", _is_in_progress(entry))
            for entry in objects_in(params.get("plan"))
        )
        events = []
        if self.plan_id is None:
            self.plan_id = f"turn-plan-{to_string(params.get('turnId', ABSENT))}"
            arguments = stringify({"items": self.plan})
            events = self._open_tool(tool_payload(self.plan_id, "todo_list", arguments, "codex"))
        return events + self.state_chunk(self.plan_id, self.todo_state(self.plan))

    def on_error(self, params: Object) -> list[Event]:
        error = as_object(params.get("error"))
        if truthy(params.get("willRetry")):
            return [self.event("stream_retry", picked(error, "message"))]
        return self.fail(app_server_error(error))

    def on_turn_completed(self, turn: Object) -> list[Event]:
        status = turn.get("status")
        if status == "failed":
            return self.fail(
                app_server_error(as_object(turn.get("error")) or {"message": UNEXPLAINED})
            )
        if status in ("completed", "interrupted"):
            return self.complete(interrupted=status == "interrupted")
        return []

    def complete(self, *, interrupted: bool) -> list[Event]:
        events = [] if interrupted else self._complete_plan()
        events += self.flush()
        events += self.turn_metadata(turn_usage(self.cumulative_usage, self.baseline))
        return events + self.end_run("agent_runtime_end", completion(interrupted=interrupted))

    def _complete_plan(self) -> list[Event]:
        if not self.open_tools.pop(self.plan_id, None):
            return []
        state = self.todo_state([entry | {"status": "completed"} for entry in self.plan])
        data = {"toolCallId": self.plan_id, "content": "Todo list completed.", "pluginState": state}
        return [self.event("tool_result", data), self.bare_end(self.plan_id, success=True)]


def _is_in_progress(entry: Object) -> bool:
    return entry.get("status") == "inProgress"
