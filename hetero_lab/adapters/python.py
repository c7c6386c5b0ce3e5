"""The user's adapter is a Python class, factory or file, loaded as it is on disk now."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any, cast
from weakref import WeakKeyDictionary

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import dumps, loads
from hetero_lab.adapters.child import Stalled, hang_report, interrupting_stalls
from hetero_lab.adapters.contract import (
    LONG_EVENT,
    Adapter,
    AdapterSource,
    Crash,
    Instance,
    Order,
    Repeats,
    add_returned,
    closing_calls,
    place,
)
from hetero_lab.adapters.spies import SpiedAdapter

Factory = Callable[..., Any]

# Outlives any one source, as a reload makes a new source for the same class.
_TEXT_WHEN_FIRST_SEEN: WeakKeyDictionary[Factory, bytes] = WeakKeyDictionary()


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
    def of_module(cls, module: str, name: str, folder: Path) -> "PythonSource":
        """The module is looked for in the folder first."""
        return cls(f"{module}:{name}", partial(imported_factory, module, name), folder)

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
            raise TraceError(f"{problem}:\n{_users_stack(error)}") from None

    @contextmanager
    def running(self) -> Iterator[None]:
        self._line = None
        try:
            with self._imports.active(), interrupting_stalls(lambda: self._calls):
                yield
        except Stalled as stall:
            report = hang_report(self.label, place(self._line))
            raise TraceError(f"{report}\n{_users_frames(stall)}") from None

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
        self._repeats = Repeats()

    def feed(self, values: Sequence[Any], lines: Sequence[int | None]) -> None:
        with self._source.running():
            for value, line in zip(values, lines, strict=True):
                self._call(partial(self._adapt, value, line), line)

    def finish(self, *, flush: bool = True, validate: bool = False) -> None:
        with self._source.running():
            for call in closing_calls(self._adapter, flush, validate):
                self._call(call, None)

    def _adapt(self, value: Any, line: int | None) -> Any:
        copy = _copy(value)
        return self._adapter.adapt(self._read_log.watched(copy, line) if self._read_log else copy)

    def _call(self, method: Callable[[], Any], line: int | None) -> None:
        self._source.note_progress(line)
        try:
            returned = method()
            returned = list(returned) if inspect.isgenerator(returned) else returned
        except (Exception, SystemExit) as error:
            self._output.crashes.append(Crash(line, _users_stack(error)))
            return
        try:
            copy = self._copied(returned)
        except (TypeError, ValueError, RecursionError) as error:
            self._output.crashes.append(Crash(line, f"The adapter's events are not JSON: {error}"))
        else:
            add_returned(self._output, copy, line)

    def _copied(self, returned: Any) -> Any:
        text = dumps(returned)
        if len(text) < LONG_EVENT or not isinstance(returned, list):
            return loads(text)
        return [self._repeats.shared(event, _copy) for event in returned]


def _copy(value: Any) -> Any:
    return loads(dumps(value))


def _users_frames(error: BaseException) -> str:
    """The traceback leaves out our own frames, and those of the import machinery."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).parent != Path(__file__).parent
        and not frame.filename.startswith(("<frozen importlib", importlib.__file__))
    ]
    return "".join(traceback.format_list(frames)).rstrip()


def _users_stack(error: BaseException) -> str:
    """The error comes first, as in JavaScript: a verdict has room for one line."""
    summary = "".join(traceback.format_exception_only(error))
    cause = f"\nCaused by {error.__cause__!r}" if error.__cause__ else ""
    return f"{summary}{_users_frames(error)}".rstrip() + cause


class Imports:
    """A file can import its neighbours, which are forgotten along with this object."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._neighbours: dict[str, ModuleType] = {}
        importlib.invalidate_caches()

    @contextmanager
    def active(self) -> Iterator[None]:
        """The user's code runs inside this. What it prints stays out of our own output."""
        skipped_bytecode = sys.dont_write_bytecode
        known = set(sys.modules)
        if self._folder:
            sys.path.insert(0, str(self._folder))
            sys.dont_write_bytecode = True  # a .pyc misses an edit made within the same second
            sys.modules.update({n: m for n, m in self._neighbours.items() if n not in known})
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            if self._folder:
                sys.path.remove(str(self._folder))
                sys.dont_write_bytecode = skipped_bytecode
                for name in filter(self._is_neighbour, sys.modules.keys() - known):
                    self._neighbours[name] = sys.modules.pop(name)

    def _is_neighbour(self, name: str) -> bool:
        top = name.partition(".")[0]
        file = getattr(sys.modules[name], "__file__", None)
        if not self._folder or not file or top == "hetero_lab":
            return False
        return Path(file) == self._folder / f"{top}.py" or self._folder / top in Path(file).parents


def _execute(path: Path, name: str, package: str | None = None) -> ModuleType:
    module = ModuleType(name)
    module.__file__, module.__package__ = str(path), package
    sys.modules[name] = module  # dataclasses look their module up
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise TraceError(f"{path} cannot be loaded:\n{_users_stack(error)}") from None
    return module


def factory_in(path: Path, name: str | None) -> Factory:
    module = _execute(path, f"_hetero_lab_user_{path.stem}")
    factory: Factory | None = getattr(module, name or "create_adapter", None)
    if callable(factory):
        return factory
    if name:
        raise TraceError(f"{path} has no class or function named {name}")
    classes: dict[str, Factory] = {
        value.__name__: value
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == module.__name__ and is_adapter(value)
    }
    if len(classes) == 1:
        return classes.popitem()[1]
    if classes:
        names = ", ".join(classes)
        raise TraceError(f"{path} has several adapters ({names}). Name one, as in {path.name}:Name")
    raise TraceError(
        f"{path} has neither create_adapter(agent_type) nor a class with adapt and flush"
    )


def imported_factory(module_name: str, name: str) -> Factory:
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise TraceError(f"{module_name} cannot be imported:\n{_users_stack(error)}") from None
    factory: Factory | None = getattr(module, name, None)
    if not callable(factory):
        raise TraceError(f"{module_name} has no class or function named {name}")
    return as_edited(factory)


def is_adapter(value: object) -> bool:
    return all(callable(getattr(value, method, None)) for method in ("adapt", "flush"))


def as_edited(factory: Factory) -> Factory:
    """The class or function is loaded again, if its file has changed since we first saw it."""
    if not (inspect.isclass(factory) or inspect.isfunction(factory)):
        return factory
    module = sys.modules.get(factory.__module__)
    file = getattr(module, "__file__", None)
    importable = factory.__module__ != "__main__" and "<" not in factory.__qualname__
    if not (module and file and importable and file.endswith(".py") and Path(file).is_file()):
        return factory
    text = Path(file).read_bytes()
    if _TEXT_WHEN_FIRST_SEEN.setdefault(factory, text) == text:
        return factory
    edited = _execute(Path(file), f"{module.__name__}_edited", module.__package__)
    try:
        found: Any = reduce(getattr, factory.__qualname__.split("."), edited)
    except AttributeError:
        raise TraceError(f"{file} no longer defines {factory.__qualname__}") from None
    return cast(Factory, found)
