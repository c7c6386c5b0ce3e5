"""What the user's adapter returned, held to the contract."""

from typing import Any

from hetero_lab.adapters.contract import Crash, Output
from hetero_lab.values import as_count, cut, dumps


def add_returned(output: Output, returned: Any, line: int | None) -> None:
    """`returned` is parsed JSON, so nothing else holds it."""
    if isinstance(returned, list):
        for event in returned:
            add_event(output, event, line)
    else:
        problem = f"The adapter must return a list of events, but returned {brief(returned)}"
        output.crashes.append(Crash(line, problem))


def add_event(output: Output, event: Any, line: int | None) -> None:
    if not isinstance(event, dict) or not isinstance(event.get("type"), str):
        problem = "An event must be an object with a string `type`"
    elif not isinstance(data := event.get("data"), dict | None):
        problem = "An event's `data` must be an object"
    else:
        step = as_count(event.get("stepIndex"))
        output.events.append({"type": event["type"], "stepIndex": step, "data": data or {}})
        output.lines.append(line)
        return
    output.crashes.append(Crash(line, f"{problem}, but the adapter gave {brief(event)}"))


def brief(value: Any) -> str:
    return cut(dumps(value), 120)


def place(line: int | None) -> str:
    return f"at line {line}" if line is not None else "before the first line or after the last"
