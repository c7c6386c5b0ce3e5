"""LobeHub's Claude Code adapter handles calls, results, todos and background tasks here."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import unquote, urlsplit

from hetero_lab._util.javascript import (
    ABSENT,
    as_key,
    as_number,
    at_path,
    defined,
    either,
    length,
    matches,
    non_null,
    or_default,
    picked,
    regex,
    stringify,
    to_string,
    trim,
    truthy,
    whole_head,
)
from hetero_lab._util.values import Object, as_list, as_object, as_text, objects_in
from hetero_lab.adapters.contract import Event
from hetero_lab.lobehub.adapters.base import DEFAULT_NOW, BaseAdapter, tool_payload
from hetero_lab.lobehub.adapters.claude_errors import PROFILES

TASK_TOOLS = ("TaskCreate", "TaskUpdate", "TaskList")
_LISTED_TASK = r"#(\d+) \[(pending|in_progress|completed)\] ([^\r\u2028\u2029]+)"
_ASK_USER = "mcp__lobe_cc__ask_user_question"


def result_text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(_element_text, objects_in(content))))
    return stringify(either(content, ""))


def _element_text(element: Object) -> str:
    kind = element.get("type")
    if kind == "tool_reference" and truthy(element.get("tool_name")):
        return to_string(element["tool_name"])
    if kind == "image":
        return f"[Image: {to_string(either(at_path(element, 'source.media_type'), 'image'))}]"
    return to_string(either(element.get("text"), None) or either(element.get("content"), ""))


def result_images(content: Any) -> list[Object]:
    images = [element for element in objects_in(content) if element.get("type") == "image"]
    return [
        {"data": source["data"], "mediaType": or_default(source.get("media_type"), "image")}
        for source in (as_object(image.get("source")) for image in images)
        if source.get("type") == "base64" and isinstance(source.get("data"), str)
    ]


def web_search_state(search: Object) -> Object:
    seconds, results = as_number(search.get("durationSeconds")), search.get("results")
    state = non_null(
        query=_clipped(search.get("query"), 512),
        durationSeconds=seconds if seconds is not None and seconds >= 0 else None,
    )
    if isinstance(results, list):
        state["results"] = list(filter(None, map(_hit, objects_in(results[:32]))))[:8]
    return state


def _hit(result: Object) -> Object | None:
    link = trim(as_text(result.get("link")) or "")
    hostname = _hostname(link) if length(link) <= 2048 else ""
    if not 0 < len(hostname) <= 255:
        return None
    return non_null(
        link=link,
        hostname=hostname,
        title=_clipped(result.get("title"), 512),
        snippet=_clipped(result.get("snippet"), 2048),
    )


def _hostname(link: str) -> str:
    """Read the host name as a browser does. It is empty unless the link is a valid http(s) URL."""
    scheme = regex(r"https?:[/\\]*").match(link)
    if not scheme:
        return ""
    try:
        url = urlsplit("//" + link[scheme.end() :].replace("\\", "/"))
        host, _valid_port = unquote(url.hostname or ""), url.port
        host = host if host.isascii() else host.encode("idna").decode()
    except ValueError:
        return ""
    if "[" in url.netloc:
        return f"[{host}]"
    return "" if matches(r"[\x00-\x20#%/:<>?@\[\\\]^|\x7f]", host) else host.lower()


def _clipped(value: Any, units: int) -> str | None:
    return whole_head(trim(as_text(value) or ""), units) or None


def written_todos(call_input: Any) -> list[Object]:
    return [_item(todo, "content") for todo in objects_in(as_object(call_input).get("todos"))]


def _item(todo: Object, text_key: str) -> Object:
    status, text = todo.get("status"), todo.get(text_key, ABSENT)
    if status == "in_progress":
        return defined(status="processing", text=either(todo.get("activeForm"), text))
    return defined(status="todo" if status == "pending" else "completed", text=text)


class TaskBoard:
    def __init__(self) -> None:
        self._tasks: dict[Any, Object] = {}
        self._items: dict[Any, Object] = {}  # kept ready, as every result repeats the whole list
        self._is_sorted = True

    def items_after(self, tool: str, call_input: Any, result: str) -> list[Object] | None:
        """Return the todo list after a task tool has succeeded, if that tool shows the list."""
        if tool == "TaskList":
            self._reconcile(result)
        elif not truthy(call_input):
            return None
        elif tool == "TaskCreate":
            if created := regex(r"Task #(\d+) created successfully", 0).match(result):
                task = picked(as_object(call_input), "subject", "activeForm")
                self._put(created[1], task | {"status": "pending"})
        elif regex(r"Updated task #\d", 0).match(result):
            self._update(as_object(call_input))
        else:
            return None
        if not self._is_sorted:
            self._items = {key: self._items[key] for key in sorted(self._items, key=_rank)}
            self._is_sorted = True
        return list(self._items.values())

    def _put(self, task_id: Any, task: Object) -> None:
        items = self._items
        if items and task_id not in items and _rank(task_id) < _rank(next(reversed(items))):
            self._is_sorted = False
        self._tasks[task_id] = task
        items[task_id] = defined(id=task_id) | _item(task, "subject")

    def _update(self, change: Object) -> None:
        task_id, status = as_key(change.get("taskId", ABSENT)), change.get("status")
        if status == "deleted":
            self._tasks.pop(task_id, None)
            self._items.pop(task_id, None)
            return
        subject = or_default(change.get("subject"), f"Task #{to_string(task_id)}")
        task = self._tasks.get(task_id, {"status": "pending", "subject": subject})
        changed = picked(change, "subject", "activeForm")
        self._put(task_id, task | changed | {"status": either(status, task["status"])})

    def _reconcile(self, listing: str) -> None:
        for line in listing.split("\n"):
            if listed := regex(_LISTED_TASK, 0).fullmatch(trim(line)):
                task_id, status, subject = listed.groups()
                self._put(
                    task_id, self._tasks.get(task_id, {}) | {"status": status, "subject": subject}
                )


def _rank(task_id: Any) -> float:
    text = to_string(task_id)
    return float(text) if text.isdecimal() else float("inf")


@dataclass
class _Task:
    source: Object
    reports_completion: bool
    callbacks: int = 0


class BackgroundTasks:
    def __init__(self) -> None:
        self.live: dict[Any, _Task] = {}
        self.ended: _Task | None = None

    def start(self, task_id: Any, call_id: Any, tool: Any, *, reports_completion: bool) -> None:
        source = {"sourceToolCallId": call_id, "sourceToolName": tool}
        self.live[task_id] = _Task(source, reports_completion)

    def end(self, task_id: Any) -> None:
        task = self.live.pop(task_id, None)
        if task and (task.callbacks or task.reports_completion):
            self.ended = task

    def signal(self, *, after_result: bool) -> Object | None:
        """Describe the background task that started this turn, if there is one."""
        if self.live and not after_result:
            task = next(reversed(self.live.values()))
            task.callbacks += 1
            return {"type": "tool-stdout", "sequence": task.callbacks, **task.source}
        ended, self.ended = self.ended, None
        return {"type": "task-completion", **ended.source} if ended else None


class ToolTracker(BaseAdapter):
    """This part of the Claude Code adapter deals with tools."""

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
        """Emit the list of the message's tools so far, and then a start for each new one."""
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
        content = as_list(as_object(line.get("message")).get("content"))
        blocks = [b for b in content if isinstance(b, dict) and b.get("type") == "tool_result"]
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
        """Return the todo state for a todo tool's successful result. It may be empty."""
        if tool == "TodoWrite":
            items = written_todos(call_input) if truthy(call_input) else None
        else:
            items = self.task_board.items_after(tool, call_input, result) if main else None
        return {} if items is None else self.todo_state(items)

    def flush(self) -> list[Event]:
        unanswered, self.open_tools = self.open_tools, {}
        return [self.tool_end(self.payloads[call_id], "", False, None) for call_id in unanswered]


def in_subagent(events: list[Event], context: Object) -> list[Event]:
    """Mark these events as a subagent's. They must not have been emitted yet."""
    for event in events:
        event["data"]["subagent"] = context
    return events
