"""These classes replay LobeHub's adapters. Subclass one to break or fix a single thing."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from hetero_lab._util.errors import TraceError
from hetero_lab.adapters.contract import Adapter, AdapterSource, Instance, Order, closing_calls
from hetero_lab.adapters.spies import SpiedAdapter
from hetero_lab.lobehub.adapters.base import BaseAdapter
from hetero_lab.lobehub.adapters.claude import ClaudeCodeAdapter, QoderAdapter
from hetero_lab.lobehub.adapters.codex import CodexAdapter
from hetero_lab.lobehub.adapters.codex_app_server import CodexAppServerAdapter

__all__ = [
    "BUILT_IN_CLASSES",
    "BUILT_IN_TYPES",
    "BuiltIn",
    "ClaudeCodeAdapter",
    "CodexAdapter",
    "CodexAppServerAdapter",
    "QoderAdapter",
    "create_adapter",
]

BUILT_IN_CLASSES: dict[str, type[BaseAdapter]] = {
    adapter_type: adapter_class
    for adapter_class in (ClaudeCodeAdapter, QoderAdapter, CodexAdapter, CodexAppServerAdapter)
    for adapter_type in adapter_class.agent_types
}
BUILT_IN_TYPES = tuple(BUILT_IN_CLASSES)


def create_adapter(adapter_type: str, *, now: datetime, **options: Any) -> Adapter:
    """The Codex adapters take the options `initial_model` and `initial_cumulative_usage`."""
    if adapter_type not in BUILT_IN_CLASSES:
        known = ", ".join(BUILT_IN_TYPES)
        raise TraceError(f"there is no built-in adapter for {adapter_type!r}, only for {known}")
    return BUILT_IN_CLASSES[adapter_type](adapter_type, now=now, **options)


class BuiltIn(AdapterSource):
    label = "built-in replay"

    def instance(self, order: Order) -> Instance | None:
        spawn = order.spawn
        if spawn.adapter_type not in BUILT_IN_CLASSES:
            return None
        return _Trusted(create_adapter(spawn.adapter_type, now=spawn.now, **order.options), order)


class _Trusted:
    """A built-in adapter keeps the contract, so nothing needs copying or checking."""

    def __init__(self, adapter: Adapter, order: Order) -> None:
        self._adapter = SpiedAdapter(adapter) if order.read_log else adapter
        self._output, self._read_log = order.output, order.read_log

    def feed(self, values: Sequence[Any], lines: Sequence[int | None]) -> None:
        if self._read_log:
            values = list(map(self._read_log.watched, values, lines))
        add_event, add_line = self._output.events.append, self._output.lines.append
        for events, line in zip(map(self._adapter.adapt, values), lines, strict=True):
            if events:
                for event in events:
                    add_event(event)
                    add_line(line)

    def finish(self, *, flush: bool = True, validate: bool = False) -> None:
        events = [e for call in closing_calls(self._adapter, flush, validate) for e in call()]
        self._output.events += events
        self._output.lines += [None] * len(events)
