"""What the pipeline asks of an adapter, whoever wrote it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from hetero_lab._util.values import Object, as_count, cut, dumps

if TYPE_CHECKING:
    from hetero_lab.adapters.spies import ReadLog

# {"type": str, "stepIndex": int, "data": dict}. Never changed once it has been emitted.
Event = dict[str, Any]


class Adapter(Protocol):
    """A state machine for one run of one agent."""

    def adapt(self, raw: Any) -> list[Event]: ...

    def flush(self) -> list[Event]: ...


@dataclass(frozen=True)
class Spawn:
    """What the host app knows about a run besides its stdout."""

    adapter_type: str  # "claude-code", "claude-code-sdk", "codex-app-server", "opencode", ...
    now: datetime
    meta: Object = field(default_factory=dict)  # meta.json
    verified_model: Object = field(default_factory=dict)  # model.json


class Crash(NamedTuple):
    line: int | None
    stack: str


@dataclass
class Output:
    """Events in order. Each has a string `type` and a dict `data`."""

    events: list[Event] = field(default_factory=list)
    lines: list[int | None] = field(default_factory=list)  # the raw line behind each event
    crashes: list[Crash] = field(default_factory=list)


class AdapterRun(Protocol):
    """An adapter at work on one run, fed in batches. It appends to `output`."""

    output: Output

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None: ...

    def finish(self) -> None: ...


class Instance(Protocol):
    """One adapter, wherever it runs. A value that the host made up has no line."""

    def feed(self, values: Sequence[Any], lines: Sequence[int | None]) -> None: ...

    def finish(self) -> None: ...


class Order(NamedTuple):
    """A source needs these things to make an instance."""

    spawn: Spawn
    output: Output
    initial_model: str | None  # a constructor option of the app-server adapter
    read_log: "ReadLog | None"


class AdapterSource:
    """Adapters come from a source: the built-in ones, a class, a module or a command."""

    label: str  # names it in a verdict

    def instance(self, order: Order) -> Instance | None:
        """None if it has no adapter for this type."""
        raise NotImplementedError

    def close(self) -> None:
        """Release any process. A later `instance` reads the user's code afresh."""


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
