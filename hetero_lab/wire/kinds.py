"""These helpers name the kind of a record and summarise it, in any protocol."""

from typing import Any

from hetero_lab._util.values import Object, as_object, as_text, cut, dumps

# The keys that say most about an object, best first.
_TELLING = (
    *("text", "thinking", "reasoning", "partial_json", "command", "file_path", "pattern", "query"),
    *("description", "subject", "message", "error", "content", "result", "delta", "stop_reason"),
    "stopReason",
    *("content_block", "event", "item", "params", "msg", "part", "payload", "update", "request"),
    *("response", "rate_limit_info", "changes", "path", "input", "behavior", "title", "status"),
    *("name", "tool_name", "id", "model", "items", "todos", "usage", "output_tokens"),
)
_NAMED_BY_VALUE = ("status", "stop_reason", "stopReason", "output_tokens")
_DEEPEST = 6


def unwrapped(value: Object) -> Object:
    """Return the JSON-RPC message inside a logger's `{"dir": ..., "msg": ...}` envelope."""
    inner = value.get("msg")
    return inner if isinstance(inner, dict) and "dir" in value else value


def type_and_subtype(value: Object) -> tuple[str | None, str | None]:
    """The subtype is the line's own, else the type of the stream event or item that it carries."""
    kind = value.get("type")
    if not isinstance(kind, str):
        message = unwrapped(value)
        if "method" not in message and "params" not in message:
            return None, None
        params = as_object(message.get("params"))
        item = as_text(as_object(params.get("item")).get("type"))
        update = as_text(as_object(params.get("update")).get("sessionUpdate"))
        return as_text(message.get("method")), item or update
    subtype = value.get("subtype")
    if subtype is None:
        carried = value.get("event") or value.get("item") or value.get("payload")
        subtype = carried.get("type") if isinstance(carried, dict) else None
    return kind, subtype if isinstance(subtype, str) else None


def kind_of(value: Object) -> str:
    """Such as `assistant`, `system/init` or `item.completed/reasoning`."""
    kind, subtype = type_and_subtype(value)
    return f"{kind}/{subtype}" if kind and subtype else kind or "(no type)"


def command_in(given: object) -> str | None:
    """The command line in a call's input. Every agent's shell tool has it under this key."""
    return as_text(as_object(given).get("command"))


def gist(value: Any, depth: int = 0) -> str:
    """Return the text that best summarises a value of any shape."""
    if isinstance(value, str):
        return cut(value)
    if value is None or depth > _DEEPEST:
        return ""
    if isinstance(value, list):
        return cut(" · ".join(filter(None, (gist(element, depth + 1) for element in value[:4]))))
    if not isinstance(value, dict):
        return dumps(value)
    if "input" in value and (name := as_text(value.get("name") or value.get("tool_name"))):
        return cut(f"{name} {gist(value['input'], depth + 1)}")
    if value.get("type") == "image":
        return "(image)"
    if "assistantMessageEvent" in value:  # the rest of Pi's line only repeats the message so far
        return gist(value["assistantMessageEvent"], depth + 1)
    if isinstance(delta := value.get("delta"), str):
        return cut(delta)
    for key in _TELLING:
        if key in value and (found := gist(value[key], depth + 1)):
            return f"{key}: {found}" if key in _NAMED_BY_VALUE else found
    return ""
