"""This module finds the adapter that the user names."""

import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from hetero_lab._util.errors import TraceError
from hetero_lab.adapters.builtin import BuiltIn
from hetero_lab.adapters.child import CommandSource
from hetero_lab.adapters.contract import AdapterSource
from hetero_lab.adapters.javascript import SUFFIXES, ModuleSource, existing_file
from hetero_lab.adapters.python import PythonSource, is_adapter


def adapter_source(
    adapter: str | os.PathLike[str] | Callable[..., Any] | None = None,
    adapter_cmd: str | Sequence[str] | None = None,
) -> AdapterSource:
    """The file and its runtime must exist. Nothing runs until the first adapter is made."""
    if adapter is not None and adapter_cmd is not None:
        raise TraceError("Give an adapter or an adapter command, not both.")
    if adapter_cmd is not None:
        return _portable(CommandSource(adapter_cmd), None, adapter_cmd)
    if adapter is None:
        return BuiltIn()
    if isinstance(adapter, (str, os.PathLike)):
        return _portable(_file_source(os.fspath(adapter)), adapter, None)
    if isinstance(adapter, type) and not is_adapter(adapter):
        raise TraceError(f"{adapter.__name__} is no adapter: it needs adapt(raw) and flush().")
    if not callable(adapter):
        raise TraceError(
            "An adapter is given as a class, a factory or a path, since each run needs a new one;"
            f" not as an instance of {type(adapter).__name__}."
        )
    return PythonSource.of_factory(adapter)


def _portable(source: AdapterSource, adapter: Any, adapter_cmd: Any) -> AdapterSource:
    """A worker process finds the same code by its name, and keeps it for the rest of this load."""
    command = adapter_cmd if isinstance(adapter_cmd, str | None) else tuple(adapter_cmd)
    surroundings = os.getcwd(), tuple(os.environ.items())
    source.recipe = _in_worker, (os.urandom(8), adapter, command, *surroundings)
    return source


@lru_cache(1)
def _in_worker(
    load: bytes, adapter: Any, command: Any, folder: str, environment: tuple[tuple[str, str], ...]
) -> AdapterSource:
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    return adapter_source(adapter, command)


def python_file(path: str) -> tuple[str, str | None] | None:
    """This returns the file and the name in `file.py` or `file.py:Name`."""
    match = re.fullmatch(r"(.*\.py)(?::(\w+))?", path)
    return (match[1], match[2]) if match else None


def python_module(path: str) -> tuple[str, str] | None:
    """This returns the module and the name in `package.module:Name`."""
    match = re.fullmatch(r"(\w+(?:\.\w+)*):(\w+)", path)
    return (match[1], match[2]) if match and not python_file(path) else None


def _file_source(path: str) -> AdapterSource:
    if python := python_file(path):
        return PythonSource.of_file(existing_file(python[0]), python[1])
    folder, _, last = path.rpartition(os.sep)
    if imported := python_module(last):
        return PythonSource.of_module(*imported, Path(folder).expanduser().absolute())
    module = existing_file(path)
    if module.suffix not in SUFFIXES:
        raise TraceError(
            f"{path}: not a Python, JavaScript or TypeScript file."
            " Give any other program as an adapter command."
        )
    return ModuleSource(module)
