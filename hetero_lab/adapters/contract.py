"""What the pipeline asks of an adapter, whoever wrote it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from hetero_lab.values import Object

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


class AdapterSource(Protocol):
    """Where adapters come from: the built-in ones, a class, a module or a command."""

    label: str  # names it in a verdict

    def start(self, spawn: Spawn) -> AdapterRun | None:
        """None if it has no adapter for this type."""

    def close(self) -> None:
        """Release any process. A later `start` reads the user's code afresh."""
