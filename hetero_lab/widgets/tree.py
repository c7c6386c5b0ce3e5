"""A JSON value becomes a tree that is small enough to send, however large the value is."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import Object, dumps
from hetero_lab.fields.paths import Wildcard, show

Pointer = Sequence[int]  # the position of each child on the way down

_NODES = 120
_CHILDREN = 40
_DEPTH = 8
_SHORT = 240
_ALONE = 10_000
_STRETCH = 200_000
_KEY_LENGTH = 120

# How each raster format begins in base64. What a trace says about its own media type is ignored.
_RASTER = {"iVBORw0KGgo": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}
_IMAGE_START = re.compile(rf"(?:data:image/\w+;base64,)?(?=({'|'.join(_RASTER)}))")
_BASE64 = re.compile(r"[A-Za-z0-9+/\s]{24,}={0,2}\s*")


def tree(value: Any, start: int = 0) -> Object:
    """Takes the children from `start` on, breadth first, until the budget is spent."""
    root = _node(value)
    waiting, budget = [(root, value, 0)], _NODES
    for node, container, depth in waiting:
        if isinstance(container, dict | list) and budget > 0 and depth < _DEPTH:
            first = start if node is root else 0
            children = list(islice(_entries(container), first, first + _CHILDREN))
            node["children"] = [_node(child) | _named(key) for key, child in children]
            pairs = zip(node["children"], children, strict=True)
            waiting += [(inner, child, depth + 1) for inner, (_, child) in pairs]
            budget -= len(children)
    return root


def whole(value: Any) -> Object:
    """A value that is shown by itself has more room for its text."""
    return tree(value) | (_stretch(value, 0, _ALONE) if isinstance(value, str) else {})


def more(value: Any, pointer: Pointer, start: int, end: int | None) -> Object:
    """Returns what a tree left out: further children, or the next stretch of a string."""
    value = _descend(value, pointer)
    return _stretch(value[:end], start, _STRETCH) if isinstance(value, str) else tree(value, start)


def image(value: Any, pointer: Pointer) -> Object:
    text = _descend(value, pointer)
    begins = _IMAGE_START.match(text) if isinstance(text, str) else None
    if not (begins and _BASE64.fullmatch(text, begins.end())):
        raise TraceError("This is not a whole image in base64.")
    return {"format": _RASTER[begins[1]], "base64": text[begins.end() :]}


def _stretch(text: str, start: int, length: int) -> Object:
    return {"text": text[start : start + length], "shown": min(start + length, len(text))}


def _entries(container: Any) -> Any:
    return container.items() if isinstance(container, dict) else enumerate(container)


def _descend(value: Any, pointer: Pointer) -> Any:
    for position in pointer:
        _, value = next(islice(_entries(value), position, None))
    return value


def _named(key: str | int) -> Object:
    step = show(("x", Wildcard.ELEMENT if isinstance(key, int) else key))[1:]
    return {"key": str(key)[:_KEY_LENGTH], "step": step}


def _node(value: Any) -> Object:
    if isinstance(value, dict | list):
        return {"type": "object" if isinstance(value, dict) else "array", "size": len(value)}
    if not isinstance(value, str):
        return {"type": "literal", "text": dumps(value)}
    node = {"type": "string", "size": len(value), **_stretch(value, 0, _SHORT)}
    return node | {"image": True} if _IMAGE_START.match(value) else node
