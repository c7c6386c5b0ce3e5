"""These events say what an app showed. None always means that the app did not say.

A `scope` is "main" for the conversation itself. For a subagent it is the id of the call that
started it.
"""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from hetero_lab.wire.facts import MAIN, Ending, Voice

TodoStatus = Literal["pending", "in_progress", "completed"]
Outcome = Literal["completed", "stopped", "failed", "limited", "waiting"]


class ShownEvent(Struct):
    """Every shown event is one of these."""


class Session(ShownEvent):
    """The app stores the CLI's session id, or shows its model."""

    id: str | None = None
    model: str | None = None


class MessageStart(ShownEvent):
    """A new assistant message opens. With `opens=False`, the current one only gets its id."""

    id: str | None = None
    scope: str = MAIN
    woken_by: str | None = None  # the call whose background task it is shown to answer
    opens: bool = True


class Text(ShownEvent):
    """A piece of text or reasoning is added. Another `message_id` opens a new message."""

    text: str
    voice: Voice = "text"
    scope: str = MAIN
    message_id: str | None = None
    replaces: bool = False  # it is the whole text of its part, else of its message, so far
    part: str | int | None = None  # the pieces of one part stay together, where its first piece is
    is_notice: bool = False  # it may be the app's own words


class Withdrawal(ShownEvent):
    """The text of the current message is taken back."""

    scope: str = MAIN


class ToolCall(ShownEvent):
    """A call appears. `input` is parsed JSON, and `name` is the tool's name, not a title."""

    id: str
    name: str | None = None
    input: Any = None
    scope: str = MAIN
    message_id: str | None = None
    title: str | None = None
    is_notice: bool = False  # it may be no call of the model's, but a notice of the app's


class ToolUpdate(ShownEvent):
    """A call that has appeared gets its name, input or title, or new ones."""

    id: str
    name: str | None = None
    input: Any = None
    title: str | None = None


class ToolResult(ShownEvent):
    """A call gets its result. `content` is text or parsed JSON."""

    id: str
    content: Any = None
    failed: bool | None = None
    scope: str | None = None  # by default, that of the call
    details: Any = None  # whatever else the app shows with it
    has_content: bool = True  # false where the event has no place for the result's text


class ToolEnd(ShownEvent):
    """A call stops spinning, in an app that needs an event for this besides the result."""

    id: str
    failed: bool | None = None
    scope: str = MAIN


class Todos(ShownEvent):
    """The whole todo list is shown, as pairs of a text and a status."""

    items: Sequence[tuple[str, TodoStatus | None]]
    call_id: str | None = None


class Usage(ShownEvent):
    """Token counts are shown. Input includes the cache, and output includes reasoning."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    uncached_tokens: int | None = None
    total_tokens: int | None = None
    of: Literal["message", "turn"] = "turn"
    scope: str = MAIN


class Subagent(ShownEvent):
    """A subagent's thread gets its title."""

    scope: str
    description: str | None = None
    prompt: str | None = None
    stands_for_call: bool = False  # the thread is shown in place of the call that started it


class Retry(ShownEvent):
    """The app says that the CLI is trying again."""

    status: int | None = None
    attempt: int | None = None


class Request(ShownEvent):
    """The app asks its user for a permission or an answer."""

    call_id: str | None = None


class Flaw(ShownEvent):
    """An event breaks a rule of its own vocabulary, whatever the wire says."""

    message: str
    cause: str  # the same for like flaws


class TurnEnd(ShownEvent):
    """The turn ends. It is "limited" at an output limit, and "waiting" for the user's answer."""

    outcome: Outcome = "completed"
    message: str | None = None  # all that the app says of the reason
    code: str | None = None  # the app's own word for it
    causes: Sequence[Ending] = ()  # the endings that this code is right for, if it names any
    repeats_text: bool = False  # the app keeps text that says the same above it
    resets_at: int | None = None  # for a usage limit, in seconds since 1970
