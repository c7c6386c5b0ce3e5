"""Tool calls from announcement to result, in the main agent and in subagents."""

from datetime import datetime
from typing import Any

from hetero_lab.adapters.base import DEFAULT_NOW, BaseAdapter, tool_payload
from hetero_lab.adapters.claude.profiles import PROFILES
from hetero_lab.adapters.claude.results import result_images, result_text, web_search_state
from hetero_lab.adapters.claude.todos import TASK_TOOLS, TaskBoard, written_todos
from hetero_lab.adapters.contract import Event
from hetero_lab.adapters.javascript import as_key, either, stringify, truthy
from hetero_lab.values import Object, as_object, objects_in

_ASK_USER = "mcp__lobe_cc__ask_user_question"


class ToolTracker(BaseAdapter):
    """The half of the Claude Code adapter that deals with tools."""

    def __init__(self, agent_type: str | None = None, *, now: datetime = DEFAULT_NOW) -> None:
        super().__init__(agent_type, now=now)
        self.profile = PROFILES[self.agent_type]
        self.message_tools: dict[Any, tuple[list[Object], set[Any]]] = {}
        self.open_tools: dict[Any, None] = {}  # an ordered set
        self.payloads: dict[Any, Object] = {}
        self.main_calls: dict[Any, Object] = {}  # call id → its `tool_use` block
        self.todo_calls: dict[Any, tuple[str, Any]] = {}  # call id → tool and input
        self.task_board = TaskBoard()
        self.result_seen = False

    def announce(self, message_id: Any, blocks: list[Object], *, main: bool) -> list[Event]:
        """Every tool of the message so far, then a start for each new one."""
        listed, listed_ids = self.message_tools.setdefault(message_id or "", ([], set()))
        tools = [self._open_tool(block, main) for block in blocks]
        fresh = [tool for tool in tools if tool["id"] not in listed_ids]
        listed += fresh
        events = [self.tools_chunk(listed)]
        for tool in fresh:
            listed_ids.add(tool["id"])
            events.append(self.event("tool_start", {"toolCalling": tool}))
        return events

    def _open_tool(self, block: Object, main: bool) -> Object:
        call_id, name, call_input = as_key(block.get("id")), block.get("name"), block.get("input")
        api_name = "askUserQuestion" if name == _ASK_USER else name
        tool = tool_payload(
            call_id, api_name, stringify(either(call_input, {})), self.profile.agent
        )
        self.payloads[call_id] = tool
        self.open_tools[call_id] = None
        if main:
            self.main_calls[call_id] = block
        if self.profile.tracks_todos and (name == "TodoWrite" or (main and name in TASK_TOOLS)):
            self.todo_calls[call_id] = (str(name), call_input)
        return tool

    def on_user(self, line: Object) -> list[Event]:
        content = objects_in(as_object(line.get("message")).get("content"))
        blocks = [block for block in content if block.get("type") == "tool_result"]
        parent = as_key(line.get("parent_tool_use_id"))
        events: list[Event] = []
        for block in blocks:
            if call_id := as_key(block.get("tool_use_id")):
                self.result_seen = self.result_seen or not parent
                events += self.on_tool_result(call_id, block, line, alone=len(blocks) == 1)
        return in_subagent(events, {"parentToolCallId": parent}) if parent else events

    def on_tool_result(
        self, call_id: Any, block: Object, line: Object, *, alone: bool
    ) -> list[Event]:
        content = block.get("content")
        text, success = result_text(content), not truthy(block.get("is_error"))
        tool = self.payloads.get(call_id)
        state: Object = {}
        if content is not text and (images := result_images(content)):
            state["images"] = images
        if (todo_call := self.todo_calls.pop(call_id, None)) and success:
            main = not as_key(line.get("parent_tool_use_id"))
            state |= self.todos_after(*todo_call, text, main=main)
        if tool and tool["apiName"] == "WebSearch" and success and alone:
            state |= web_search_state(as_object(line.get("tool_use_result")))
        events = [self.tool_result(call_id, text, success, state or None)]
        if tool and call_id in self.open_tools:
            del self.open_tools[call_id]
            events.append(self.tool_end(tool, text, success, state or None))
        return events

    def todos_after(self, tool: str, call_input: Any, result: str, *, main: bool) -> Object:
        """The todo state on a todo tool's successful result; empty if there is none."""
        if tool == "TodoWrite":
            items = written_todos(call_input) if truthy(call_input) else None
        else:
            items = self.task_board.items_after(tool, call_input, result) if main else None
        return {} if items is None else self.todo_state(items)

    def flush(self) -> list[Event]:
        unanswered, self.open_tools = self.open_tools, {}
        return [self.tool_end(self.payloads[call_id], "", False, None) for call_id in unanswered]


def in_subagent(events: list[Event], context: Object) -> list[Event]:
    """Scope events that have not been emitted yet."""
    for event in events:
        event["data"]["subagent"] = context
    return events
