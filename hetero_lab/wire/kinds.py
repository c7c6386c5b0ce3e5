"""What kind of event a record is, in any protocol."""

from hetero_lab._util.values import Object, as_object, as_text

# The keys, at any depth, whose values can decide a record's kind.
KIND_KEYS = frozenset(("type", "subtype", "method", "sessionUpdate", "event", "item"))


def unwrapped(value: Object) -> Object:
    """The JSON-RPC message inside a logger's `{"dir": ..., "msg": ...}` envelope."""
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
