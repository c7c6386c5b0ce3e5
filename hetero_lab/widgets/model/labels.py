"""A record or an event in a few words."""

from contextlib import suppress
from typing import Any

from hetero_lab._util.values import (
    Object,
    as_list,
    as_object,
    as_text,
    cut,
    dumps,
    loads,
    objects_in,
)
from hetero_lab.adapters.contract import Event
from hetero_lab.wire.kinds import kind_of, unwrapped

# The keys that say most about an object, best first.
_TELLING = (
    *("text", "thinking", "reasoning", "partial_json", "command", "file_path", "pattern", "query"),
    *("description", "subject", "message", "error", "content", "result", "delta", "stop_reason"),
    *(
        "content_block",
        "event",
        "item",
        "params",
        "msg",
        "part",
        "payload",
        "update",
        "rate_limit_info",
        "changes",
        "path",
    ),
    *("status", "name", "tool_name", "id", "model", "items", "todos", "usage", "output_tokens"),
)
_NAMED_BY_VALUE = ("status", "stop_reason", "output_tokens")
_DEEPEST = 6


def as_shown(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else dumps(value)


def delta_kind(value: Object) -> object:
    """Equal for neighbouring deltas that fold into one row; None for any other record."""
    event = value.get("event")
    if type(event) is dict:
        delta = event.get("delta")
        return delta.get("type") if type(delta) is dict else None
    method = unwrapped(value).get("method")
    return method if type(method) is str and method.endswith("elta") else None


def record_kind(value: Object) -> str:
    kind = as_text(delta_kind(value)) or kind_of(value).removeprefix("stream_event/")
    blocks = objects_in(as_object(value.get("message")).get("content"))
    blocks = blocks or objects_in([as_object(value.get("event")).get("content_block")])
    block = as_text(blocks[0].get("type")) if blocks else None
    return cut(f"{kind}/{block}" if block else kind, 60)


def gist(value: Any, depth: int = 0) -> str:
    """The most telling text inside a value of any shape."""
    if isinstance(value, str):
        return cut(value)
    if depth > _DEEPEST:
        return ""
    if isinstance(value, list):
        return cut(" · ".join(filter(None, (gist(element, depth + 1) for element in value[:4]))))
    if not isinstance(value, dict):
        return as_shown(value)
    if "input" in value and (name := as_text(value.get("name"))):
        return cut(f"{name} {gist(value['input'], depth + 1)}")
    if value.get("type") == "image":
        return "(image)"
    for key in _TELLING:
        if key in value and (found := gist(value[key], depth + 1)):
            return f"{key}: {found}" if key in _NAMED_BY_VALUE else found
    return ""


def arguments_gist(arguments: Any) -> str:
    with suppress(ValueError, RecursionError):
        arguments = loads(arguments) if isinstance(arguments, str) else arguments
    return gist(arguments) or cut(as_shown(arguments or None))


def event_label(event: Event) -> tuple[str, str]:
    """Its name, and what sets it apart from others of that name."""
    data = event["data"]
    name = cut(as_text(data.get("chunkType")) or event["type"], 40)
    if tools := as_list(data.get("toolsCalling")):
        detail = as_shown(as_object(tools[-1]).get("apiName"))
    elif data.get("newStep") or data.get("isError"):
        detail = "newStep" if data.get("newStep") else "isError"
    else:
        detail = as_shown(data.get("phase") or (name == "error" and data.get("code")) or None)
    return name, cut(detail, 40)
