"""Paths point into JSON: `message.content[].type`, `modelUsage.*.costUSD`, `headers["a.b"]`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import takewhile
from typing import Any

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import dumps, loads, well_formed


class Wildcard(IntEnum):  # as an int it hashes in C, and equals no key
    ELEMENT = 1
    KEY = 2


FieldPath = tuple[str | Wildcard, ...]

FACTS = ("@ending", "@agent", "@cli_version", "@scope", "@session")

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_STEP = re.compile(
    rf"(?P<element>\.?\[\])|\.?\[(?P<bracketed>{_QUOTED})\]|\.(?P<quoted>{_QUOTED})"
    r'|\.(?P<bare>[^.\[\]"]+)'
)
_NEEDS_NO_QUOTES = re.compile(r"[\w$][\w$/:@-]*")


def parse(text: str) -> FieldPath:
    """Read a path. A leading dot is allowed, and changes nothing."""
    dotted = text if text.startswith((".", "[")) else f".{text}"
    steps: list[str | Wildcard] = []
    position = 0
    while position < len(dotted):
        step = _STEP.match(dotted, position)
        try:
            steps.append(_meaning(step))
        except ValueError:
            raise TraceError(
                f"{text!r} is not a path. Join keys with dots, write [] for any element of an "
                'array, and put a key that holds a dot in quotes: headers["a.b"].'
            ) from None
        position = step.end() if step else position
    return tuple(steps)


def _meaning(step: re.Match[str] | None) -> str | Wildcard:
    if step is None:
        raise ValueError
    if step["element"]:
        return Wildcard.ELEMENT
    if step["bare"]:
        return Wildcard.KEY if step["bare"] == "*" else step["bare"]
    return str(loads(step["bracketed"] or step["quoted"]))


def show(path: FieldPath) -> str:
    return "".join(map(_show_step, path)).removeprefix(".")


def _show_step(step: str | Wildcard) -> str:
    if isinstance(step, Wildcard):
        return "[]" if step is Wildcard.ELEMENT else ".*"
    return f".{step}" if _NEEDS_NO_QUOTES.fullmatch(step) else f"[{dumps(step)}]"


def may_be_inside(path: FieldPath, outer: FieldPath) -> bool:
    """Tell whether a value at `path` can be one at `outer`, or a part of it."""
    return len(path) >= len(outer) and all(
        x == y or (Wildcard.KEY in (x, y) and Wildcard.ELEMENT not in (x, y))
        for x, y in zip(path, outer, strict=False)
    )


def is_plural(path: FieldPath) -> bool:
    """Tell whether one record can have several values at this path."""
    return any(isinstance(step, Wildcard) for step in path)


def is_bare(path: FieldPath) -> bool:
    """Tell whether the path has only one key, so that `by` looks for it in several places."""
    return not any(isinstance(step, str) for step in path[1:])


def outside_arrays(path: FieldPath) -> FieldPath:
    """Drop the `[]` steps at the end."""
    return outside_arrays(path[:-1]) if path[-1:] == (Wildcard.ELEMENT,) else path


def last_key(path: FieldPath) -> str:
    return next((step for step in reversed(path) if isinstance(step, str)), "")


def values_at(value: Any, path: FieldPath) -> list[Any]:
    found = [value]
    for step in path:
        if step is Wildcard.ELEMENT:
            found = [inner for outer in found if type(outer) is list for inner in outer]
        elif step is Wildcard.KEY:
            found = [inner for outer in found if type(outer) is dict for inner in outer.values()]
        else:
            found = [outer[step] for outer in found if type(outer) is dict and step in outer]
    return found


@dataclass(frozen=True)
class Paired:
    """These paths go through the same `[]` or `*`, so they are read element by element."""

    paths: tuple[FieldPath, ...]

    @classmethod
    def among(cls, paths: Iterable[FieldPath]) -> "Paired | None":
        plural = list(filter(is_plural, paths))
        arrays = [path[: 1 + [*map(type, path)].index(Wildcard)] for path in plural]
        sharing = [p for p, array in zip(plural, arrays, strict=True) if arrays.count(array) > 1]
        return cls(tuple(dict.fromkeys(sharing))) if sharing else None

    @property
    def shared(self) -> FieldPath:
        """These are the first steps that all the paths have in common."""
        steps = takewhile(lambda step: len(set(step)) == 1, zip(*self.paths, strict=False))
        return tuple(step[0] for step in steps)


def rows_at(value: Any, paths: Sequence[FieldPath]) -> list[list[list[Any]]]:
    """Return a row for each element. It has `[value]` for each path, or `[]` where it is absent."""
    rows = [[[] if path else [value] for path in paths]]
    for step in dict.fromkeys(path[:1] for path in paths if path):
        indexes = [index for index, path in enumerate(paths) if path[:1] == step]
        rests = [paths[index][1:] for index in indexes]
        below = [
            dict(zip(indexes, row, strict=True))
            for inner in values_at(value, step)
            for row in rows_at(inner, rests)
        ]
        if below:
            rows = [[new.get(*old) for old in enumerate(row)] for row in rows for new in below]
    return rows


def label(cell: str) -> str:
    """Return a value as text: a string as it is, and anything else as JSON."""
    if cell.startswith('"') and "\\" not in cell:
        return cell[1:-1]
    return label_of(loads(cell))


def label_of(value: Any) -> str:
    return well_formed(value) if isinstance(value, str) else dumps(value)
