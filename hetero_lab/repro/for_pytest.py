"""A pytest file that loads the fixture with the user's code, and runs the checks."""

import inspect
import os
import re
import sys
from pathlib import Path
from string import Template
from typing import Any

from hetero_lab.adapters.choose import python_file, python_module
from hetero_lab.adapters.javascript import iso_time
from hetero_lab.pipeline.loading import Request
from hetero_lab.repro.destination import relative
from hetero_lab.repro.specimen import Trial

_TEMPLATE = Path(__file__).with_name("templates") / "test.py.txt"
_SAVED_AS = "adapter.py"


def pytest_source(
    request: Request, trial: Trial, code: str | None, folder: Path
) -> tuple[str, tuple[str, ...]]:
    """The text, and what the user must do before it can run."""
    arguments: dict[str, str] = {}
    notes: list[str] = []
    imports = setup = ""
    chdir = f"    monkeypatch.chdir({_path(Path.cwd(), folder)})  # where the adapter is found\n"
    if isinstance(request.adapter, str) and python_module(request.adapter):
        arguments["adapter"], setup = repr(request.adapter), chdir
    elif isinstance(request.adapter, str | os.PathLike):
        file, name = python_file(os.fspath(request.adapter)) or (request.adapter, None)
        arguments["adapter"] = _path(file, folder, name)
    elif request.adapter:
        arguments["adapter"], imports, notes = _factory(request.adapter, folder)
    if command := request.adapter_cmd:
        words = command if isinstance(command, str) else list(map(os.fspath, command))
        arguments["adapter_cmd"], setup = repr(words), chdir
    if request.reducer:
        arguments["reducer"] = _path(request.reducer, folder)
    if trial.setup.now:
        arguments["now"] = repr(iso_time(trial.setup.now))
    layers = ["adapter", *["persistence"] * bool(request.reducer)]
    others = {f.code for f in trial.findings if f.layer in layers and f.severity == "error"}
    text = Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        invariant=f"stdout.jsonl gives no {code or 'error'}.",
        imports=imports,
        name="no_" + (code or "error").replace("-", "_"),
        parameters="monkeypatch" if setup else "",
        setup=setup,
        arguments="".join(f"        {name}={value},\n" for name, value in arguments.items()),
        known=sorted(others - {code}) if code else [],
        layers=layers,
        code=repr(code),
    )
    return text, tuple(notes)


def _path(path: str | os.PathLike[str], folder: Path, name: str | None = None) -> str:
    expression = f"HERE / {relative(path, folder)!r}"
    return f"str({expression}) + {':' + name!r}" if name else expression


def _factory(factory: Any, folder: Path) -> tuple[str, str, list[str]]:
    """An expression for the class or function, the import that it needs, and any note."""
    name = getattr(factory, "__qualname__", "")
    module = inspect.getmodule(factory)
    file = getattr(module, "__file__", None)
    if module and file and module is not sys.modules["__main__"] and re.fullmatch(r"\w+", name):
        if module.__package__:
            return name, f"from {module.__name__} import {name}\n", []
        return _path(file, folder, name), "", []  # its folder may not be on pytest's path
    note = f"Your adapter cannot be imported from where it is. Save it as {folder / _SAVED_AS}."
    return _path(folder / _SAVED_AS, folder), "", [note]
