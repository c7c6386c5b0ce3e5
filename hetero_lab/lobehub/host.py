"""What the app does around an adapter besides passing lines on. It applies to every adapter."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hetero_lab._util.javascript import at_path, truthy
from hetero_lab._util.values import Object, as_text
from hetero_lab.adapters.contract import AdapterRun, AdapterSource, Instance, Order, Output, Spawn
from hetero_lab.adapters.spies import ReadLog, Reads


def start(
    source: AdapterSource, spawn: Spawn, read_log: ReadLog | None = None
) -> AdapterRun | None:
    """Drive an adapter as LobeHub does. None if the source has no adapter for this agent."""
    transport = _TRANSPORTS.get(spawn.adapter_type, _PlainRun)
    model = as_text(spawn.meta.get("model")) if transport is _AppServerRun else None
    order = Order(spawn, Output(), model, read_log)
    first = source.instance(order)
    return transport(order, first, partial(source.instance, order)) if first else None


class _PlainRun:
    def __init__(
        self, order: Order, first: Instance, another: Callable[[], Instance | None]
    ) -> None:
        self.output = order.output
        self._instance = first
        self._another = another
        self._begin(order.spawn)

    def _begin(self, spawn: Spawn) -> None:
        pass

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None:
        self._instance.feed(values, lines)

    def finish(self) -> None:
        self._instance.finish()


class _CodexRun(_PlainRun):
    """Codex does not print its model, so the host tells the adapter."""

    def _begin(self, spawn: Spawn) -> None:
        verified = spawn.verified_model
        configured = spawn.meta.get("model") or verified.get("initialModel")
        confirmed = verified.get("verifiedModel") or spawn.meta.get("verifiedModel")
        for model in dict.fromkeys(filter(None, map(as_text, (configured, confirmed)))):
            self._instance.feed([{"type": "session_configured", "model": model}], [None])


class _SdkRun(_PlainRun):
    """The SDK can print many results, so the run ends when the transport closes."""

    _failed = False

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None:
        self._watch_for_error(partial(super().feed, values, lines))

    def finish(self) -> None:
        self._watch_for_error(super().finish)
        if not self._failed:
            data = {"reason": "complete", "transport": "claude-sdk"}
            self.output.events.append({"type": "agent_runtime_end", "stepIndex": 0, "data": data})
            self.output.lines.append(None)

    def _watch_for_error(self, work: Callable[[], None]) -> None:
        before = len(self.output.events)
        work()
        self._failed |= any(event["type"] == "error" for event in self.output.events[before:])


class _AppServerRun(_PlainRun):
    """One adapter per turn, fed the notifications of that turn alone."""

    _thread: str | None = None
    _turn: str | None = None
    _turn_is_over = False

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None:
        passed: list[Any] = []
        passed_lines: list[int] = []
        for value, line in zip(values, lines, strict=True):
            if not self._is_for_thread(value):
                continue
            method, params = value["method"], value["params"]
            is_edge = method in ("turn/started", "turn/completed")
            turn = as_text(at_path(params, "turn.id") if is_edge else params.get("turnId"))
            if method == "turn/started" and self._turn_is_over:
                self._instance.feed(passed, passed_lines)
                passed, passed_lines = [], []
                self._next_turn()
            if method == "turn/started":
                self._turn = self._turn or turn
            if not (turn and self._turn and turn != self._turn):
                passed.append(value)
                passed_lines.append(line)
                self._turn_is_over |= _ends_turn(method, params)
        self._instance.feed(passed, passed_lines)

    def _is_for_thread(self, value: Any) -> bool:
        if not isinstance(value, dict) or "id" in value or not as_text(value.get("method")):
            return False
        params = value.get("params")
        if not isinstance(params, dict):
            return False
        thread = as_text(params.get("threadId"))
        self._thread = self._thread or thread
        return thread in (None, self._thread)

    def _next_turn(self) -> None:
        if following := self._another():
            self._instance.finish()
            self._instance = following
        self._turn, self._turn_is_over = None, False


def _ends_turn(method: str, params: Object) -> bool:
    return method == "turn/completed" or (method == "error" and not truthy(params.get("willRetry")))


_TRANSPORTS: dict[str, type[_PlainRun]] = {
    "codex": _CodexRun,
    "claude-code-sdk": _SdkRun,
    "codex-app-server": _AppServerRun,
}


def record_reads(
    source: AdapterSource, spawn: Spawn, values: Sequence[Any], kinds: Sequence[str]
) -> Reads:
    """Run the adapter over one run's lines. Empty if the source has none for this agent."""
    log = ReadLog(kinds)
    if run := start(source, spawn, log):
        run.feed(values, range(len(values)))
        run.finish()
    return log.reads
