"""What tool items have in common on both transports."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from hetero_lab.adapters.base import tool_payload
from hetero_lab.adapters.javascript import picked, stringify
from hetero_lab.values import Object


class Outcome(NamedTuple):
    content: str
    success: bool
    state: Object | None = None


def item_payload(item: Object, api_name: Any, command: Object | None = None) -> Object:
    """`command` holds a command's arguments, which each transport words in its own way."""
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
    """From (text, is done, could be in progress). Only one entry is shown as in progress."""
    items, has_current = [], False
    for text, done, could_be_current in entries:
        status = "completed" if done else "todo"
        if could_be_current and not done and not has_current:
            status, has_current = "processing", True
        items.append({"status": status, "text": text})
    return items
