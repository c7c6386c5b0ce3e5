"""Every adapter, built-in or the user's, must follow this interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from hetero_lab._util.values import Object, cut, dumps
from hetero_lab.wire.outcome import Exit

if TYPE_CHECKING:
    from hetero_lab.adapters.spies import ReadLog
    from hetero_lab.wire.facts import Usage

# Any JSON object, in the app's vocabulary. It is never changed once it has been emitted.
Event = dict[str, Any]

LONG_EVENT = 4096  # as JSON; in a shorter one, repeats are not worth looking for
_SHARED_FROM = 16
_SHORTENED_FROM = 256


class Adapter(Protocol):
    """An adapter is a state machine for one run of one agent."""

    def adapt(self, raw: Any) -> list[Event]: ...

    def flush(self) -> list[Event]: ...


@dataclass(frozen=True)
class Spawn:
    """The host app knows this about a run besides its stdout."""

    adapter_type: str  # "claude-code", "claude-code-sdk", "codex-app-server", "opencode", ...
    now: datetime
    meta: Object = field(default_factory=dict)  # meta.json
    verified_model: Object = field(default_factory=dict)  # model.json
    earlier_usage: "Usage | None" = None  # the total of the thread that this run resumes
    transport: str | None = None
    exit: Callable[[], Exit] = Exit  # to be called at the end, as a followed run has none yet


class Crash(NamedTuple):
    line: int | None
    stack: str


@dataclass
class Output:
    """These are the events of one run, in order."""

    events: list[Event] = field(default_factory=list)
    lines: list[int | None] = field(default_factory=list)  # the raw line behind each event
    crashes: list[Crash] = field(default_factory=list)


class AdapterRun(Protocol):
    """An adapter works on one run. It is fed in batches, and appends to `output`."""

    output: Output

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None: ...

    def finish(self) -> None: ...


class Instance(Protocol):
    """This is one adapter, wherever it runs. A value that the host made up has no line."""

    def feed(self, values: Sequence[Any], lines: Sequence[int | None]) -> None: ...

    def finish(self, *, flush: bool = True, validate: bool = False) -> None:
        """With `validate`, an adapter that has `validateCompletion` is asked after its flush."""


class Order(NamedTuple):
    """A source needs these things to make an instance."""

    spawn: Spawn
    output: Output
    initial_model: str | None  # a constructor option of the app-server adapter
    read_log: "ReadLog | None"
    is_hosted: bool = True  # else the app is not LobeHub, and `adapt` takes each line whole
    initial_cumulative_usage: Object | None = None  # another constructor option

    @property
    def options(self) -> Object:
        names = ("initial_model", "initial_cumulative_usage")
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class AdapterSource:
    """Adapters come from a source: the built-in ones, a class, a module or a command."""

    label: str  # names it in a message
    recipe: tuple[Any, ...] | None = None  # how a worker process makes its own, if it can

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.recipe or super().__reduce_ex__(protocol)

    def instance(self, order: Order) -> Instance | None:
        """None means that it has no adapter for this type."""
        return None

    def close(self) -> None:
        """Any process is released. A later `instance` reads the user's code afresh."""


class Repeats:
    """Some events repeat a list that grows, such as all the calls of a step so far.

    Written out or copied one by one, such events would take quadratic memory.
    """

    def __init__(self) -> None:
        self._lists: dict[str, list[Any]] = {}  # the latest, by its first element
        self.found = 0  # how many lists were repeats

    def shared(self, value: Any, copy: Callable[[Any], Any] = lambda value: value) -> Any:
        """In the copy of `value`, a long list shares the elements that an earlier one had."""

        def share(elements: list[Any]) -> list[Any]:
            before = self._lists.get(key := dumps(elements[0]), [])
            if elements[: len(before)] == before:
                kept = before.copy()
            else:
                pairs = zip(before, elements, strict=False)
                kept = [old if old == new else copy(new) for old, new in pairs]
            kept += copy(elements[len(kept) :])
            self._lists[key] = kept
            self.found += bool(before) and len(kept) > len(before) and kept[0] is before[0]
            return kept

        return _replacing_lists(value, _SHARED_FROM, share, copy)

    def shortened(self, value: Any) -> str:
        """In this JSON text, a very long list only counts the elements that it repeats."""

        def shorten(elements: list[Any]) -> list[Any]:
            before = self._lists.get(key := dumps(elements[0]), [])
            self._lists[key] = elements
            if len(before) < _SHORTENED_FROM or elements[: len(before)] != before:
                return elements
            return [f"… the same {len(before)} as before", *elements[len(before) :]]

        if not self._lists and len(text := dumps(value)) < LONG_EVENT:
            return text
        return dumps(_replacing_lists(value, _SHORTENED_FROM, shorten, lambda other: other))


def _replacing_lists(
    value: Any,
    length: int,
    replace: Callable[[list[Any]], list[Any]],
    other: Callable[[Any], Any],
    depth: int = 6,
) -> Any:
    if type(value) is list and len(value) >= length:
        return replace(value)
    if type(value) is dict and depth and all(type(key) is str for key in value):
        return {k: _replacing_lists(v, length, replace, other, depth - 1) for k, v in value.items()}
    return other(value)


def closing_calls(adapter: Adapter, flush: bool, validate: bool) -> list[Callable[[], Any]]:
    """A Python adapter may spell the optional method in either way."""
    check = getattr(adapter, "validate_completion", getattr(adapter, "validateCompletion", None))
    return [adapter.flush] * flush + ([check] if validate and check else [])


def add_returned(output: Output, returned: Any, line: int | None) -> None:
    """`returned` is parsed JSON, so nothing else holds it."""
    if isinstance(returned, list):
        for event in returned:
            add_event(output, event, line)
    else:
        problem = f"The adapter must return a list of events, but returned {brief(returned)}"
        output.crashes.append(Crash(line, problem))


def add_event(output: Output, event: Any, line: int | None) -> None:
    if isinstance(event, dict):
        output.events.append(event)
        output.lines.append(line)
    else:
        problem = f"An event must be a JSON object, but the adapter gave {brief(event)}"
        output.crashes.append(Crash(line, problem))


def brief(value: Any) -> str:
    return cut(dumps(value), 120)


def place(line: int | None) -> str:
    return f"at line {line}" if line is not None else "before the first line or after the last"
