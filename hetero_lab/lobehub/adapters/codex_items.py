"""LobeHub's Codex adapters turn items into calls and results in this way."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from hetero_lab._util.javascript import (
    as_number,
    at_path,
    concatenated,
    either,
    first_non_blank,
    head,
    length,
    or_default,
    picked,
    stringify,
    to_string,
    trim,
    truthy,
    whole_head,
)
from hetero_lab._util.values import Object, as_list, as_object, as_text, objects_in
from hetero_lab.lobehub.adapters.base import tool_payload

_CAP = 25_000
_CHANGE_WORDS = {"add": "added", "delete": "deleted", "remove": "deleted", "rename": "renamed"}
_COLLAB_KEYS = ("agents_states", "prompt", "receiver_thread_ids", "sender_thread_id", "status")


def _with_notice(kept: str, total: int) -> str:
    omitted = total - length(kept)
    return (
        f"{kept}\n\n[Output truncated: {omitted} characters omitted."
        f" Original length: {total} characters]"
    )


def output_state(output: str) -> Object:
    """Return the state of a command that has ended with this output."""
    total = length(output)
    if total <= _CAP:
        return {"isBackground": False, "output": output, "stdout": output}
    kept = whole_head(output, _CAP)
    shown = _with_notice(kept, total)
    return {
        "isBackground": False,
        "output": shown,
        "stdout": shown,
        "outputTruncated": True,
        "omittedOutputCharacters": total - length(kept),
        "originalOutputLength": total,
    }


class StreamedOutput:
    """This collects the output of a command that is still running."""

    def __init__(self, *, whole_characters: bool) -> None:
        self._cut = whole_head if whole_characters else head
        self._kept = ""
        self._kept_length = self._total = 0

    def state_after(self, delta: str) -> Object | None:
        """Return the state with the new output, or None once a truncated state has been sent."""
        if self._total > self._kept_length:
            return None
        piece = self._cut(delta, _CAP - self._kept_length)
        self._kept = concatenated((self._kept, piece))
        self._kept_length += length(piece)
        self._total += length(delta)
        is_cut = self._total > self._kept_length
        shown = _with_notice(self._kept, self._total) if is_cut else self._kept
        return {"isBackground": False, "output": shown, "stdout": shown}


class Outcome(NamedTuple):
    content: str
    success: bool
    state: Object | None = None


def item_payload(item: Object, api_name: Any, command: Object | None = None) -> Object:
    """`command` holds a command's arguments, which differ between `exec` and the app-server."""
    if api_name == "mcp_tool_call":
        arguments = picked(item, "arguments", "server", "tool")
    else:
        arguments = item if command is None else command
    return tool_payload(item["id"], api_name, stringify(arguments), "codex")


def mcp_state(item: Object) -> Object:
    return picked(item, "arguments", "error", "result", "server", "status", "tool")


def displayed(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return stringify(value, pretty=True)


def paragraphs(texts: Iterable[str | None]) -> str:
    return "\n\n".join(filter(None, texts))


def todo_items(entries: Iterable[tuple[Any, bool, bool]]) -> list[Object]:
    """Build todos from (text, is done, could be in progress). At most one is in progress."""
    items, has_current = [], False
    for text, done, could_be_current in entries:
        status = "completed" if done else "todo"
        if could_be_current and not done and not has_current:
            status, has_current = "processing", True
        items.append({"status": status, "text": text})
    return items


def payload_of(item: Object) -> Object:
    kind = item["type"]
    if kind == "command_execution":
        return item_payload(item, kind, {"command": either(item.get("command"), "")})
    return item_payload(item, kind)


def outcome_of(item: Object) -> Outcome:
    """A todo list's state is left to the adapter, which has the clock."""
    kind, status = item["type"], item.get("status")
    if kind == "command_execution":
        return _command(item)
    success = status not in ("cancelled", "error", "failed")
    ending = "cancelled" if status == "cancelled" else "failed"
    if kind == "mcp_tool_call":
        return _mcp_call(item, success, ending)
    if kind == "todo_list":
        return Outcome(_todo_summary(item) if success else f"Todo list update {ending}.", success)
    if kind == "file_change":
        if success:
            return Outcome(_file_summary(item), True, file_state(item))
        return Outcome(f"File changes {ending}.", False)
    if kind == "collab_tool_call":
        failure = f"{to_string(either(item.get('tool'), 'Collaboration'))} {ending}."
        state = picked(item, *_COLLAB_KEYS, "tool")
        return Outcome(_collab_summary(item) if success else failure, success, state)
    content = f"Completed {kind}." if success else f"{kind} {ending}."
    return Outcome(content, success, _search_state(item) if kind == "web_search" else None)


def _command(item: Object) -> Outcome:
    exit_code = item.get("exit_code")
    success = item.get("status") == "completed" and (exit_code is None or as_number(exit_code) == 0)
    state = output_state(as_text(item.get("aggregated_output")) or "")
    state["success"] = success
    if exit_code is not None:
        state["exitCode"] = exit_code
    if not success:
        code = to_string(or_default(exit_code, "unknown"))
        state["error"] = state["output"] or f"Command failed ({code})"
    return Outcome(state["output"], success, state)


def todos_of(item: Object) -> list[Object]:
    return todo_items(
        (text, truthy(entry.get("completed")), True)
        for entry in objects_in(item.get("items"))
        if (text := trim(as_text(entry.get("text")) or ""))
    )


def _todo_summary(item: Object) -> str:
    todos = todos_of(item)
    done = sum(todo["status"] == "completed" for todo in todos)
    return f"Todo list updated ({done}/{len(todos)} completed)." if todos else "Todo list updated."


def file_state(item: Object) -> Object | None:
    changes = objects_in(item.get("changes"))
    if not changes and "linesAdded" not in item and "linesDeleted" not in item:
        return None
    listed = [picked(change, "kind", "path") | _diff(change) for change in changes]
    return {"changes": listed, **_diff(item)}


def _diff(source: Object) -> Object:
    diff = {key: or_default(source.get(key), 0) for key in ("linesAdded", "linesDeleted")}
    if truthy(source.get("diffText")):
        diff["diffText"] = source["diffText"]
    return diff


def _file_summary(item: Object) -> str:
    kinds = (as_text(change.get("kind")) or "" for change in objects_in(item.get("changes")))
    counts = Counter(_CHANGE_WORDS.get(kind, "modified") for kind in kinds)
    if not counts:
        return "File changes applied."
    parts = [f"{count} {word}" for word, count in counts.items()]
    diff = _diff(item)
    if diff["linesAdded"] or diff["linesDeleted"]:
        parts.append(f"+{to_string(diff['linesAdded'])} -{to_string(diff['linesDeleted'])}")
    return f"File changes applied ({', '.join(parts)})."


def _mcp_call(item: Object, success: bool, ending: str) -> Outcome:
    error, envelope = item.get("error"), as_object(item.get("result"))
    wrapper = next((key for key in ("Ok", "Err", "ok") if key in envelope), None)
    result = envelope[wrapper] if wrapper else item.get("result")
    failed = truthy(error) or "Err" in envelope or at_path(result, "isError") is True
    if success and not failed:
        return Outcome(_mcp_text(result), True, mcp_state(item))
    cause = either(error, result)
    text = first_non_blank(cause, "message", "error") or displayed(cause)
    return Outcome(text or f"MCP tool {ending}.", False, mcp_state(item))


def _mcp_text(result: Any) -> str:
    parts = result if isinstance(result, list) else at_path(result, "content")
    if isinstance(parts, list):
        return paragraphs(
            first_non_blank(part, "text", "content") or displayed(part) for part in parts
        )
    return first_non_blank(result, "text", "output") or displayed(result)


def _collab_summary(item: Object) -> str:
    tool, states = item.get("tool"), as_object(item.get("agents_states"))
    count = len(as_list(item.get("receiver_thread_ids"))) or len(states)
    agents = f"{count} subagent{'' if count == 1 else 's'}"
    if tool == "spawn_agent":
        return f"Spawned {agents}." if count else "Spawned subagent."
    if tool != "wait":
        return f"{to_string(either(tool, 'collaboration'))} completed."
    for state in objects_in(list(states.values())):
        if state.get("status") == "completed" and as_text(state.get("message")):
            return f"Wait completed: {state['message']}"
    return f"Wait completed for {agents}." if count else "Wait completed."


def _search_state(item: Object) -> Object | None:
    action = as_object(item.get("action"))
    queries = [item.get("query"), action.get("query"), *as_list(action.get("queries"))]
    state = picked(item, "action")
    if query := next(filter(None, (trim(as_text(query) or "") for query in queries)), None):
        state["query"] = query
    if truthy(item.get("status")):
        state["status"] = item["status"]
    return state or None
