"""The tool items of the app-server: their payloads and their results."""

from typing import Any

from hetero_lab.adapters.codex.items import Outcome, displayed, item_payload, mcp_state, paragraphs
from hetero_lab.adapters.codex.output import output_state
from hetero_lab.adapters.javascript import (
    ABSENT,
    as_number,
    at_path,
    defined,
    either,
    or_default,
    picked,
    to_string,
    truthy,
)
from hetero_lab.values import Object, as_list, as_object, as_text, objects_in

API_NAMES = {
    "commandExecution": "command_execution",
    "fileChange": "file_change",
    "mcpToolCall": "mcp_tool_call",
    "webSearch": "web_search",
    "dynamicToolCall": "dynamic_tool_call",
    "collabAgentToolCall": "collab_tool_call",
}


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
