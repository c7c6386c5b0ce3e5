"""LobeHub saves its events in wrappers of its own, and every event has the same three keys."""

from collections.abc import Iterable, Iterator

from hetero_lab._util.values import (
    Object,
    as_count,
    as_object,
    as_text,
    dumps,
    objects_in,
    parsed_or_text,
)
from hetero_lab.adapters.contract import Crash, Output, brief
from hetero_lab.lobehub.exports import Rows, message_id_of
from hetero_lab.shown import events as shown

# The host adds these keys after the adapter, or they are read from the clock.
VOLATILE_KEYS = frozenset(("assistantMessage", "skipMessageFetch", "uiMessages", "updatedAt"))

RawLines = list[tuple[object, range]]  # each parsed raw line, with the positions of its events


def unwrap(values: Iterable[Object]) -> tuple[list[Object], RawLines]:
    """The values are `window.__HETERO_AGENT_TRACE`, or the output of `lh hetero exec`.

    Only older dumps hold the raw lines.
    """
    events: list[Object] = []
    raw_lines: RawLines = []
    for value in values:
        first = len(events)
        if "adaptedEvents" in value:
            inner = objects_in(value["adaptedEvents"])
        elif "data" in value or "stepIndex" in value:
            inner = [value]
        else:
            inner = [] if "type" in value else [as_object(value.get("event"))]
        events += (_normalised(event) for event in inner if as_text(event.get("type")) is not None)
        if "adaptedEvents" in value:
            raw_lines.append((value.get("rawLine"), range(first, len(events))))
    return events, raw_lines


def is_wrapper(value: Object) -> bool:
    return "type" not in value and (
        "adaptedEvents" in value or "type" in as_object(value.get("event"))
    )


def normalise(output: Output, start: int) -> None:
    """From `start` on, each event gets the three keys, or becomes a crash if it is malformed."""
    given = list(zip(output.events[start:], output.lines[start:], strict=True))
    del output.events[start:], output.lines[start:]
    for event, line in given:
        if not isinstance(event.get("type"), str):
            problem = "An event must be an object with a string `type`"
        elif not isinstance(event.get("data"), dict | None):
            problem = "An event's `data` must be an object"
        else:
            output.events.append(_normalised(event))
            output.lines.append(line)
            continue
        output.crashes.append(Crash(line, f"{problem}, but the adapter gave {brief(event)}"))


def _normalised(event: Object) -> Object:
    step, data = as_count(event.get("stepIndex")), as_object(event.get("data"))
    return {"type": event["type"], "stepIndex": step, "data": data}


def keys_left_out(events: Iterable[Object]) -> set[str]:
    """An adapter need not number its steps."""
    return set() if any(event["stepIndex"] is not None for event in events) else {"stepIndex"}


def agents_in(events: Iterable[Object]) -> set[str]:
    starts = (event["data"] for event in events if event["type"] == "stream_start")
    return {agent for data in starts if (agent := as_text(data.get("provider")))}


def shown_in(rows: Rows) -> Iterator[shown.ShownEvent]:
    """The rows say enough, as shown events, to tell which run they belong to."""
    for row in rows.messages.values():
        yield shown.MessageStart(message_id_of(row))
        yield shown.Session(as_text(as_object(row.get("metadata")).get("heteroSessionId")))
        if call_id := as_text(row.get("tool_call_id")):
            yield shown.ToolResult(call_id)
        if row.get("role") != "assistant":
            continue
        for call in objects_in(row.get("tools")):
            given = parsed_or_text(as_text(call.get("arguments")) or "{}")
            yield shown.ToolCall(as_text(call.get("id")) or "", as_text(call.get("apiName")), given)
        error = as_object(as_object(row.get("error")).get("body"))
        if said := as_text(error.get("stderr") or error.get("message")):
            yield shown.TurnEnd("failed", said)
        if row.get("content") != "...":  # the placeholder of an assistant without text
            yield shown.Text(as_text(row.get("content")) or "")


def creation_times(rows: Rows) -> Iterator[object]:
    return (row.get("createdAt") for row in rows.messages.values())


def row_identity(row: Object) -> tuple[str | None, ...]:
    """Two replays number their rows differently. This is the row's role, and what it is about."""
    first_call = next((call.get("id") for call in objects_in(row.get("tools"))), None)
    about = row.get("tool_call_id") or first_call or row.get("content")
    return as_text(row.get("role")), as_text(about)


def generated_ids(row: Object) -> tuple[str | None, ...]:
    return as_text(row.get("id")), as_text(row.get("threadId"))


def message_columns(row: Object) -> tuple[str | None, ...]:
    """These are the cells of a row of the `messages` frame."""
    keys = ("id", "role", "parentId", "threadId", "tool_call_id", "content")
    return (*(as_text(row.get(key)) for key in keys), dumps(row))
