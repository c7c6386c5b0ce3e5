"""The user's adapter as a Python class, a factory or a file."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import dumps, loads
from hetero_lab.adapters.child import Stalled, hang_report, interrupting_stalls
from hetero_lab.adapters.contract import (
    Adapter,
    AdapterSource,
    Crash,
    Instance,
    Order,
    add_returned,
    closing_calls,
    place,
)
from hetero_lab.adapters.python_code import (
    Factory,
    Imports,
    as_edited,
    factory_in,
    imported_factory,
    is_adapter,
    users_frames,
    users_stack,
)
from hetero_lab.adapters.spies import SpiedAdapter


class PythonSource(AdapterSource):
    def __init__(self, label: str, load: Callable[[], Factory], folder: Path | None = None) -> None:
        self.label = label
        self._load, self._folder = load, folder
        self._factory: Factory | None = None
        self._imports = Imports(folder)
        self._calls = 0
        self._line: int | None = None

    @classmethod
    def of_file(cls, path: Path, name: str | None) -> "PythonSource":
        label = f"{path.name}:{name}" if name else path.name
        return cls(label, partial(factory_in, path, name), path.parent)

    @classmethod
    def of_module(cls, module: str, name: str) -> "PythonSource":
        """As `python -m` does, it looks in the working directory first."""
        return cls(f"{module}:{name}", partial(imported_factory, module, name), Path.cwd())

    @classmethod
    def of_factory(cls, factory: Factory) -> "PythonSource":
        as_edited(factory)  # notes its text now, to tell later edits by
        return cls(getattr(factory, "__name__", "your adapter"), partial(as_edited, factory))

    def close(self) -> None:
        self._factory, self._imports = None, Imports(self._folder)

    def instance(self, order: Order) -> Instance | None:
        with self.running():
            self._factory = self._factory or self._load()
            adapter = self._create(self._factory, order)
        if adapter is not None and not is_adapter(adapter):
            raise TraceError(
                f"{self.label} gave a {type(adapter).__name__}, without adapt and flush"
            )
        return None if adapter is None else _Guarded(self, adapter, order)

    def _create(self, factory: Factory, order: Order) -> Any:
        agent_type = order.spawn.adapter_type
        if agent_type not in (getattr(factory, "agent_types", None) or [agent_type]):
            return None
        try:
            return _call_with_what_it_takes(factory, order)
        except (Exception, SystemExit) as error:
            declines = isinstance(error, (LookupError, ValueError, NotImplementedError))
            if declines and not inspect.isclass(factory):
                return None
            problem = f"{self.label} cannot make an adapter for {agent_type}"
            raise TraceError(f"{problem}:\n{users_stack(error)}") from None

    @contextmanager
    def running(self) -> Iterator[None]:
        self._line = None
        try:
            with self._imports.active(), interrupting_stalls(lambda: self._calls):
                yield
        except Stalled as stall:
            report = hang_report(self.label, place(self._line))
            raise TraceError(f"{report}\n{users_frames(stall)}") from None

    def note_progress(self, line: int | None) -> None:
        self._calls += 1
        self._line = line


def _call_with_what_it_takes(factory: Factory, order: Order) -> Any:
    parameters = inspect.signature(factory).parameters
    options = {"now": order.spawn.now, **order.options}
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        options = {name: value for name, value in options.items() if name in parameters}
    first = next(iter(parameters.values()), None)
    takes_type = (
        first is not None
        and first.kind <= first.VAR_POSITIONAL
        and first.name not in options
        and (first.default is first.empty or first.name in ("agent_type", "adapter_type"))
    )
    return factory(*[order.spawn.adapter_type] * takes_type, **options)


class _Guarded:
    """Lines are copied on the way in and events on the way out, so it can change neither."""

    def __init__(self, source: PythonSource, adapter: Adapter, order: Order) -> None:
        self._source, self._output, self._read_log = source, order.output, order.read_log
        self._adapter = SpiedAdapter(adapter) if order.read_log else adapter

    def feed(self, values: Sequence[Any], lines: Sequence[int | None]) -> None:
        with self._source.running():
            for value, line in zip(values, lines, strict=True):
                self._call(partial(self._adapt, value, line), line)

    def finish(self, *, flush: bool = True, validate: bool = False) -> None:
        with self._source.running():
            for call in closing_calls(self._adapter, flush, validate):
                self._call(call, None)

    def _adapt(self, value: Any, line: int | None) -> Any:
        copy = loads(dumps(value))
        return self._adapter.adapt(self._read_log.watched(copy, line) if self._read_log else copy)

    def _call(self, method: Callable[[], Any], line: int | None) -> None:
        self._source.note_progress(line)
        try:
            returned = method()
            returned = list(returned) if inspect.isgenerator(returned) else returned
        except (Exception, SystemExit) as error:
            self._output.crashes.append(Crash(line, users_stack(error)))
            return
        try:
            copy = loads(dumps(returned))
        except (TypeError, ValueError, RecursionError) as error:
            self._output.crashes.append(Crash(line, f"The adapter's events are not JSON: {error}"))
        else:
            add_returned(self._output, copy, line)
