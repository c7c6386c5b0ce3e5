"""A workbench for debugging the event streams of coding-agent CLIs.

>>> import hetero_lab as hl
>>> t = hl.load(hl.samples())
"""

from importlib import import_module

# `python -m hetero_lab` runs this with the working folder on its path, so it imports nothing new.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from hetero_lab import shown
    from hetero_lab._util.assets import opened, samples
    from hetero_lab._util.errors import TraceError
    from hetero_lab.lobehub.identity import identity
    from hetero_lab.traces import Traces, load

__all__ = ["TraceError", "Traces", "identity", "load", "opened", "samples", "shown"]

# Imported on first use: the command line and worker processes need little of it.
_MODULES = {
    "TraceError": "_util.errors",
    "Traces": "traces",
    "identity": "lobehub.identity",
    "load": "traces",
    "opened": "_util.assets",
    "samples": "_util.assets",
}


def __getattr__(name: str) -> "Any":
    if name == "shown":
        return import_module("hetero_lab.shown")
    if name not in _MODULES:
        raise AttributeError(f"module 'hetero_lab' has no attribute {name!r}")
    return getattr(import_module(f"hetero_lab.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
