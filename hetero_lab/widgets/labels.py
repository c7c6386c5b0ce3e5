"""Short descriptions of values, events and findings, and the pages that lists are sent in."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hetero_lab._util.values import Object, as_shown, cut, parsed_or_text
from hetero_lab.checks.finding import Finding
from hetero_lab.shown.vocabulary import Description
from hetero_lab.wire.facts import Call
from hetero_lab.wire.kinds import gist

PAGE = 40  # as in static/pages.js

Item = TypeVar("Item")


def page(items: Sequence[Item], start: int, describe: Callable[[Item], Object]) -> Object:
    return {"count": len(items), "rows": [describe(item) for item in items[start : start + PAGE]]}


def input_gist(given: Any) -> str:
    given = parsed_or_text(given) if isinstance(given, str) else given
    return cut(gist(given) or as_shown(given or None))


def call_label(call: Call) -> tuple[str, str]:
    """Returns the tool's name and its input. A wire may start a subagent without naming a tool."""
    name = call.name or ("subagent" if call.subagent is not None else "tool")
    return cut(name), input_gist(call.input or call.subagent)


def event_label(told: Description) -> tuple[str, str]:
    """Returns the event's name, and what sets it apart from others of that name."""
    return cut(told.subtype or told.type, 40), cut(told.detail or "", 40)


def finding_data(finding: Finding) -> Object:
    shown = ("layer", "severity", "code", "line", "hint", "call_id")
    return {name: getattr(finding, name) for name in shown} | {
        "message": cut(finding.message, 4000)
    }
