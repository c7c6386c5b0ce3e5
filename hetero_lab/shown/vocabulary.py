"""A vocabulary is the set of events that an app's adapter emits."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from hetero_lab._util.values import Object, as_text
from hetero_lab.shown.events import ShownEvent
from hetero_lab.wire.facts import MAIN, Ending

# Whatever is shown is compared with the wire. A feature says that its absence is a fault too.
Feature = Literal[
    "reasoning",
    "steps",  # one assistant message for each model message
    "scopes",  # which calls are a subagent's
    "subagents",  # all that happens inside one
    "tool_ends",
    "todos",
    "todo_calls",  # a todo list is shown on the call that sets it
    "usage",
    "retries",
    "requests",
    "ids",  # of the session, the model and each message
    "wake_ups",
    "late_events",  # what the CLI prints after the turn has ended
    # These three excuse the adapter, for what its host does.
    "host_ends",  # the host ends a run whose CLI prints no terminal event
    "one_end",  # the host ends all turns at once, when the CLI exits
    "open_dumps",  # a dump of its events may stop anywhere
]


class Description(NamedTuple):
    """The `adapted` frame and the workbench show this of one of the app's events."""

    type: str
    data: Any
    subtype: str | None = None
    detail: str | None = None  # what sets it apart from others of its type
    call_id: str | None = None
    scope: str = MAIN
    step_index: int | None = None


class Vocabulary:
    """One instance translates the events of one run, in order."""

    name: ClassVar[str]  # for `vocabulary=`
    expresses: frozenset[Feature] = frozenset()
    guides: ClassVar[Mapping[str, tuple[Ending, ...]]] = {}  # the endings of each error code
    hints: ClassVar[Mapping[str, str]] = {}  # by finding code: what to mend, in its own terms

    def __init__(self, agent: str = "", transport: str | None = None) -> None:
        self.agent, self.transport = agent, transport

    @classmethod
    def speaks(cls, event: Object) -> bool:
        """Whether this event is one of its own, and of no other vocabulary."""
        return False

    @classmethod
    def describe(cls, event: Object) -> Description:
        return Description(as_text(event.get("type")) or "(no type)", event)

    def translate(self, event: Object) -> Iterable[ShownEvent]:
        return ()
