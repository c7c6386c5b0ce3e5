"""This module finds the bundled samples and notebooks, and what `hetero-lab PATH` opened."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

OPENED_VARIABLE = "HETERO_LAB_TRACE"  # one path on each line
OPTIONS_VARIABLE = "HETERO_LAB_OPTIONS"  # the arguments for `load`, as a JSON object

# The options of a group exclude each other.
_SOURCES_OF_A_LAYER = ({"adapted", "adapter", "adapter_cmd"}, {"rows", "reducer"})


def samples() -> Path:
    """Return the folder of sample traces. They come from real CLIs with a scripted model."""
    return _bundled("traces")


def notebooks() -> Path:
    return _bundled("notebooks")


def opened() -> Path | tuple[Path, ...]:
    """Return the path, or paths, that `hetero-lab PATH` was started with, or else the samples.

    `hl.load(hl.opened())` also uses the options of that command, such as `--adapter`.
    """
    return _opened(os.environ.get(OPENED_VARIABLE) or str(samples()))


def with_opened_options(path: object, **given: Any) -> dict[str, Any]:
    """For the result of `opened()`, fill in the options that the call to `load` leaves open."""
    if path is not opened():
        return given
    chosen = {name for name, value in given.items() if value is not None}
    chosen = chosen.union(*(group for group in _SOURCES_OF_A_LAYER if group & chosen))
    started_with = json.loads(os.environ.get(OPTIONS_VARIABLE) or "{}")
    return given | {name: value for name, value in started_with.items() if name not in chosen}


@cache  # the same path typed by hand is another object
def _opened(lines: str) -> Path | tuple[Path, ...]:
    paths = tuple(map(Path, lines.split("\n")))
    return paths if len(paths) > 1 else paths[0]


def _bundled(name: str) -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "bundled" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name
