"""Which adapter the user means."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from hetero_lab._util.errors import TraceError
from hetero_lab.adapters.builtin import BuiltIn
from hetero_lab.adapters.command import CommandSource
from hetero_lab.adapters.contract import AdapterSource
from hetero_lab.adapters.javascript import SUFFIXES, ModuleSource, existing_file
from hetero_lab.adapters.python import PythonSource
from hetero_lab.adapters.python_code import is_adapter


def adapter_source(
    adapter: str | os.PathLike[str] | Callable[..., Any] | None = None,
    adapter_cmd: str | Sequence[str] | None = None,
) -> AdapterSource:
    """Checks that the file and its runtime exist. Nothing runs until the first `start`."""
    if adapter is not None and adapter_cmd is not None:
        raise TraceError("Give an adapter or an adapter command, not both.")
    if adapter_cmd is not None:
        return CommandSource(adapter_cmd)
    if adapter is None:
        return BuiltIn()
    if isinstance(adapter, (str, os.PathLike)):
        return _file_source(os.fspath(adapter))
    if isinstance(adapter, type) and not is_adapter(adapter):
        raise TraceError(f"{adapter.__name__} is no adapter: it needs adapt(raw) and flush().")
    if not callable(adapter):
        raise TraceError(
            "An adapter is given as a class, a factory or a path, since each run needs a new one;"
            f" not as an instance of {type(adapter).__name__}."
        )
    return PythonSource.of_factory(adapter)


def python_file(path: str) -> tuple[str, str | None] | None:
    """The file and the name in `file.py` or `file.py:Name`."""
    match = re.fullmatch(r"(.*\.py)(?::(\w+))?", path)
    return (match[1], match[2]) if match else None


def python_module(path: str) -> tuple[str, str] | None:
    """The module and the name in `package.module:Name`."""
    match = re.fullmatch(r"(\w+(?:\.\w+)*):(\w+)", path)
    return (match[1], match[2]) if match and not python_file(path) else None


def _file_source(path: str) -> AdapterSource:
    if python := python_file(path):
        return PythonSource.of_file(existing_file(python[0]), python[1])
    if imported := python_module(path):
        return PythonSource.of_module(*imported)
    module = existing_file(path)
    if module.suffix not in SUFFIXES:
        raise TraceError(
            f"{path}: not a Python, JavaScript or TypeScript file."
            " Give any other program as an adapter command."
        )
    return ModuleSource(module)
