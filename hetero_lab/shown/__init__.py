"""Shown events say what an app showed, whatever its own events look like.

A vocabulary translates the app's events into these, and the checks compare them with the wire.
"""

from hetero_lab.shown.events import (
    Flaw,
    MessageStart,
    Request,
    Retry,
    Session,
    ShownEvent,
    Subagent,
    Text,
    Todos,
    ToolCall,
    ToolEnd,
    ToolResult,
    ToolUpdate,
    TurnEnd,
    Usage,
    Withdrawal,
)

__all__ = [
    "Flaw",
    "MessageStart",
    "Request",
    "Retry",
    "Session",
    "ShownEvent",
    "Subagent",
    "Text",
    "Todos",
    "ToolCall",
    "ToolEnd",
    "ToolResult",
    "ToolUpdate",
    "TurnEnd",
    "Usage",
    "Withdrawal",
]
