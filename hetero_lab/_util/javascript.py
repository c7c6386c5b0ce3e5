"""This module copies JavaScript's rules for values, because the replay's output depends on them."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Any, Final

import orjson

from hetero_lab._util.values import Object, dumps

_SPACES = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_EXACT_INTEGERS = 2**53


class _Absent:
    """This stands for `undefined`. Unlike null, it leaves its key out of an event."""

    def __bool__(self) -> bool:
        return False


ABSENT: Final[Any] = _Absent()


def defined(**fields: Any) -> Object:
    return {key: value for key, value in fields.items() if value is not ABSENT}


def non_null(**fields: Any) -> Object:
    return {key: value for key, value in fields.items() if value is not None}


def picked(source: Object, *keys: str) -> Object:
    found = {}
    for key in keys:  # quicker than a comprehension, before Python 3.12
        if key in source:
            found[key] = source[key]
    return found


def truthy(value: Any) -> bool:
    return True if value else isinstance(value, (dict, list))


def either(value: Any, fallback: Any) -> Any:
    """Return `value || fallback`."""
    return value if value or isinstance(value, (dict, list)) else fallback


def or_default(value: Any, fallback: Any) -> Any:
    """Return `value ?? fallback`."""
    return fallback if value is None else value


def as_number(value: Any) -> float | None:
    """Accept only a finite number that is safe for arithmetic. A boolean is not a number."""
    return value if type(value) in (int, float) and -1e300 < value < 1e300 else None


def as_key(value: Any) -> Any:
    """Turn an id into a dict key. Objects and arrays are never equal, so they are not ids."""
    return None if isinstance(value, (dict, list)) else value


def at_path(value: Any, path: str) -> Any:
    """Return `value?.a?.b` for the path `a.b`."""
    for key in path.split("."):
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def trim(text: str) -> str:
    return text.strip(_SPACES)


def first_non_blank(value: Any, *paths: str) -> str | None:
    """Return the first string at these paths that is not blank, without trimming it."""
    for path in paths:
        found = at_path(value, path)
        if isinstance(found, str) and trim(found):
            return found
    return None


def iso_time(moment: datetime) -> str:
    in_utc = moment.astimezone(UTC) if moment.tzinfo else moment
    return in_utc.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z"


@cache
def regex(source: str, flags: int = re.IGNORECASE) -> re.Pattern[str]:
    """Compile a pattern on first use. Only `\\s` and `\\S` know about Unicode."""
    source = source.replace(r"\s", f"[{_SPACES}]").replace(r"\S", f"[^{_SPACES}]")
    return re.compile(source, flags | re.ASCII)


def matches(source: str, text: str) -> bool:
    """Say whether the pattern occurs in the text, ignoring case."""
    return regex(source).search(text) is not None


def _units(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")


def _from_units(units: bytes) -> str:
    return units.decode("utf-16-le", "surrogatepass")


def length(text: str) -> int:
    """Count the text's UTF-16 units."""
    return len(text) if text.isascii() else len(_units(text)) // 2


def head(text: str, units: int) -> str:
    """Return `text.slice(0, units)`, which can cut an emoji in half."""
    text = text[:units]
    return text if text.isascii() else _from_units(_units(text)[: 2 * units])


def whole_head(text: str, units: int) -> str:
    """Cut as `head` does, but drop half an emoji at the end."""
    text = head(text, units)
    return text[:-1] if "\ud800" <= text[-1:] <= "\udbff" else text


def concatenated(pieces: Iterable[str]) -> str:
    """Halves of an emoji that arrived in two pieces become one character again."""
    text = "".join(pieces)
    return text if text.isascii() else _from_units(_units(text))


def rest_after(full: str, pieces: Iterable[str]) -> str:
    """Return what `full` adds to the pieces already sent, or nothing if they disagree."""
    sent = "".join(pieces)
    if full.startswith(sent):
        return full[len(sent) :]
    whole, start = _units(full), _units(sent)
    return _from_units(whole[len(start) :]) if whole.startswith(start) else ""


def to_string(value: Any) -> str:
    """Format a value as a template literal does, but show arrays and objects as JSON."""
    if isinstance(value, str):
        return value
    return "undefined" if value is ABSENT else stringify(value)


def stringify(value: Any, *, pretty: bool = False) -> str:
    """Return the same text as `JSON.stringify`."""
    if _prints_alike(value):
        try:
            return orjson.dumps(value, option=orjson.OPT_INDENT_2 * pretty).decode()
        except orjson.JSONEncodeError:  # half a surrogate pair, or very deep nesting
            pass
    return _stringify_by_hand(value, pretty)


def _prints_alike(value: Any) -> bool:
    """Say whether the value has no number or key that JavaScript would print differently."""
    pending = [value]
    for current in pending:
        if isinstance(current, dict):
            for key, child in current.items():
                if key.isdigit():
                    return False
                if type(child) is not str:
                    pending.append(child)
        elif isinstance(current, list):
            pending += current
        elif type(current) is float or (type(current) is int and abs(current) > _EXACT_INTEGERS):
            return False
    return True


def _stringify_by_hand(root: Any, pretty: bool) -> str:
    parts: list[str] = []
    # Each entry is a text and the value after it. Recursion would fail on very deep nesting.
    pending: list[tuple[str, Any, int]] = [("", root, 0)]
    while pending:
        text, value, depth = pending.pop()
        parts.append(text)
        if not value or not isinstance(value, (dict, list)):
            parts.append("" if value is ABSENT else _scalar(value))
            continue
        newline, indent, colon = ("\n" + "  " * depth, "  ", ": ") if pretty else ("", "", ":")
        if isinstance(value, dict):
            members = [(dumps(key) + colon, value[key]) for key in sorted(value, key=_key_rank)]
        else:
            members = [("", element) for element in value]
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        pending.append((newline + closing, ABSENT, depth))
        for index, (label, member) in reversed(list(enumerate(members))):
            lead = "," if index else opening
            pending.append((lead + newline + indent + label, member, depth + 1))
    return "".join(parts)


def _key_rank(key: str) -> float:
    """Keys that could index an array come first, ascending."""
    is_index = regex(r"0|[1-9]\d{0,9}").fullmatch(key) and int(key) < 2**32 - 1
    return int(key) if is_index else math.inf


def _scalar(value: Any) -> str:
    if type(value) not in (int, float):
        return dumps(value)
    if not abs(value) < 2**1023 * 2 - 2**970:  # rounds to infinity, or is not a number
        return "null"
    if value == 0:
        return "0"
    mantissa, _, power = repr(float(value)).partition("e")
    exponent = int(power or 0)
    if not power:
        return mantissa.removesuffix(".0")
    if not -7 < exponent < 21:
        return f"{mantissa}e{exponent:+}"
    sign, digits = "-" if value < 0 else "", mantissa.lstrip("-").replace(".", "")
    if exponent > 0:
        return sign + digits.ljust(exponent + 1, "0")
    return f"{sign}0.{'0' * (-exponent - 1)}{digits}"
