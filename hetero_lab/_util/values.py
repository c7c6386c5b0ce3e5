"""These helpers read JSON values of unknown shape safely, and write them back."""

import json
import sys
from datetime import UTC, datetime
from typing import Any

import orjson

from hetero_lab._util.limits import room_for_nesting

Object = dict[str, Any]

_INTEGER_DIGITS = 20


def loads(text: str | bytes) -> Any:
    """Parse JSON as JavaScript does. Raises ValueError."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        # JavaScript prints half a surrogate pair when it cuts a string inside an emoji.
        if "surrogate" not in error.msg and "infinity" not in error.msg:
            raise
        return json.loads(text, parse_int=_number, parse_float=_finite, parse_constant=orjson.loads)


def _number(digits: str) -> int | float:
    """Read an integer as orjson does: one that is too large becomes a float."""
    is_integer = len(digits) <= _INTEGER_DIGITS and -(2**63) <= int(digits) < 2**64
    return int(digits) if is_integer else _finite(digits)


def _finite(digits: str) -> float:
    """Infinity would be written back as null."""
    return max(-sys.float_info.max, min(float(digits), sys.float_info.max))


def parsed_or_text(text: str) -> Any:
    try:
        return loads(text)
    except (ValueError, RecursionError):
        return text


def dumps(value: Any) -> str:
    """Return compact JSON text that is always valid UTF-8."""
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:  # half a surrogate pair, or very deep nesting
        with room_for_nesting():
            text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        return text.encode(errors="backslashreplace").decode()


def well_formed(text: str) -> str:
    """Join surrogate halves that belong together, and replace those left over."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_object(value: Any) -> Object:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def as_shown(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else dumps(value)


def as_count(value: Any) -> int | None:
    if type(value) is int:
        return value if abs(value) < 2**62 else None
    # JavaScript does not tell 135.0 from 135.
    return as_count(int(value)) if type(value) is float and value.is_integer() else None


def time_in(value: object) -> datetime | None:
    """An ISO time or a datetime is converted to UTC. Anything else gives None."""
    try:
        time = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def objects_in(value: Any) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def cut(text: str, length: int = 160) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def excerpt(text: str, length: int = 60) -> str:
    """Quote a trace's text on one line, for use inside a sentence."""
    return dumps(cut(text, length))
