"""A naive walk over JSON, to hold the field calls against."""

import json


def places(value, path=()):
    if isinstance(value, dict):
        steps = value.items()
    else:
        steps = [(None, element) for element in value] if isinstance(value, list) else []
    for step, inner in steps:
        yield (*path, step), inner
        yield from places(inner, (*path, step))


def written(path):
    steps = ("[]" if s is None else f".{s}" if s.isalpha() else f"[{json.dumps(s)}]" for s in path)
    return "".join(steps).removeprefix(".")


def label(value):
    compact = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return value if isinstance(value, str) else compact
