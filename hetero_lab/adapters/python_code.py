"""Loading the user's Python as it is on disk now, whatever Python has cached."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any, cast
from weakref import WeakKeyDictionary

from hetero_lab._util.errors import TraceError

Factory = Callable[..., Any]

# Outlives any one source, as a reload makes a new source for the same class.
_TEXT_WHEN_FIRST_SEEN: WeakKeyDictionary[Factory, bytes] = WeakKeyDictionary()


def users_frames(error: BaseException) -> str:
    """The traceback without our own frames, or those of the import machinery."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).parent != Path(__file__).parent
        and not frame.filename.startswith(("<frozen importlib", importlib.__file__))
    ]
    return "".join(traceback.format_list(frames)).rstrip()


def users_stack(error: BaseException) -> str:
    """The error comes first, as in JavaScript: a verdict has room for one line."""
    summary = "".join(traceback.format_exception_only(error))
    cause = f"\nCaused by {error.__cause__!r}" if error.__cause__ else ""
    return f"{summary}{users_frames(error)}".rstrip() + cause


class Imports:
    """Lets a file import its neighbours, which are forgotten along with this object."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._neighbours: dict[str, ModuleType] = {}
        importlib.invalidate_caches()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Whenever the user's code runs. What it prints stays out of our own output."""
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
        raise TraceError(f"{path} cannot be loaded:\n{users_stack(error)}") from None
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
        raise TraceError(f"{module_name} cannot be imported:\n{users_stack(error)}") from None
    factory: Factory | None = getattr(module, name, None)
    if not callable(factory):
        raise TraceError(f"{module_name} has no class or function named {name}")
    return as_edited(factory)


def is_adapter(value: object) -> bool:
    return all(callable(getattr(value, method, None)) for method in ("adapt", "flush"))


def as_edited(factory: Factory) -> Factory:
    """The same class or function from its module's file, if that changed since we first saw it."""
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
