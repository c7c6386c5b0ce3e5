"""This module decides whether a shown value is still the wire's value.

An app may reformat a value, wrap it, add to it, and cut it if it says so. It may not change it.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, Literal, NamedTuple

from hetero_lab._util.values import Object, as_object, dumps, parsed_or_text
from hetero_lab.shown.text import shared_start
from hetero_lab.wire.facts import Call

Place = tuple[str | int, ...]
Leaf = str | int | float | bool

_TOKEN = re.compile(r"\w+|[^\w\s\\]")
# What the CLI adds for the model or for a terminal, and code fences, which apps add for people.
_DECORATION = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|^[ ]*\d+[\t→]|^```+[\w-]*$|</?tool_use_error>", re.MULTILINE
)
_FOR_THE_MODEL = re.compile(
    r"<([a-z]+(?:-[a-z]+)+|usage)>.{0,9999}?</\1>|^agentId: [^\n]*", re.S | re.M
)
_CUT_WORD = re.compile(r"truncat|omit|elid|\bsnip|省略|截断", re.I)
_CUT_MARK = re.compile(
    rf"{_CUT_WORD.pattern}|…|\. \. \.|\b(cut|more|hidden|clipped)\b|\+ \d+ (lines?|char|bytes)",
    re.I,
)
_JSON_SIGN = re.compile(r'":|"\}$|^\{"')
_LONGEST_CUT_MARK = 300
_LONGEST_DOTTED_MARK = 60
_LEAST_KEPT = 8
_TELLING_LENGTH = 24
_EMPTY = ("", '""', "[]", "{}", "null", "undefined", "[object Object]")
_LABELS = ("kind", "type")  # an app may have its own words for these
_OUTPUT_KEYS = ("output", "stdout")
# Apps use these keys for things of their own.
_OWN_KEYS = {*_LABELS, "", "id", "status", "name", "title", "text", "content", "error", "message"}
_MOST_TRIED = 20
_TELLING_KEYS = 4  # an object with these many keys, all as on the wire, is a copy
_ASIDES = ("description",)


class InputFault(NamedTuple):
    place: str
    expected: Leaf | None
    found: Leaf | None  # None if it is missing
    is_minor: bool


def leaves(value: Any) -> Iterator[tuple[Place, Leaf]]:
    """The texts, numbers and booleans in a JSON value, in order."""
    pending: list[tuple[Place, Any]] = [((), value)]
    while pending:
        place, value = pending.pop()
        if isinstance(value, dict):
            pending += [((*place, key), inner) for key, inner in reversed(value.items())]
        elif isinstance(value, (list, tuple)):
            pending += [((*place, at), value[at]) for at in reversed(range(len(value)))]
        elif value is not None:
            yield place, value


def plain(value: Any) -> str:
    """Words and signs with one space around each, so that layout does not count."""
    if not isinstance(value, str):
        value = "\n".join(_written(leaf) for _, leaf in leaves(value))
    return f" {' '.join(_TOKEN.findall(_DECORATION.sub('', value)))} "


def _written(leaf: Leaf) -> str:
    return leaf if isinstance(leaf, str) else dumps(leaf)


def is_empty(content: Any) -> bool:
    return content in (None, [], {}) or (isinstance(content, str) and content.strip() in _EMPTY)


def carries(shown: Any, text: str) -> bool:
    """Whether `shown` holds this text whole, or cut with a mark."""
    return shown == text or _holds(plain(shown), plain(text))


def quotes(shown: str, reason: str) -> bool:
    """Say whether an app's message gives the wire's reason, or its main part."""
    said, words = set(re.findall(r"\w+", shown.lower())), set(re.findall(r"\w+", reason.lower()))
    shared = len(said & words)
    return 2 * shared >= len(words) or (shared > 0 and 4 * shared >= 3 * len(said))


def input_fault(wire: Any, shown: Any, elsewhere: Any = None) -> InputFault | None:
    """The worst difference between a call's input and the input that is shown."""
    if wire == shown:
        return None
    if (
        isinstance(wire, dict)
        and isinstance(shown := _unpacked(shown), str)
        and _JSON_SIGN.search(shown)
    ):
        head = plain(shown)  # JSON that does not parse, which is fair only if it was cut
        return (
            None
            if _CUT_MARK.search(head[-_LONGEST_CUT_MARK:])
            else InputFault("", dumps(wire), shown, False)
        )
    given = dict(leaves(shown))
    everything = plain([shown, elsewhere])
    faults = []
    for place, leaf in leaves(wire):
        key, found = place[-1] if place else "", given.get(place)
        if key in _LABELS or found == leaf:
            continue
        name = ".".join(map(str, place))
        if found is not None and found != "":
            if not _is_same(_written(leaf), _written(found)):
                return InputFault(name, leaf, found, False)
        elif leaf and not any(_holds(everything, plain(form)) for form in _forms(_written(leaf))):
            is_minor = bool(given) and (key in _ASIDES or not isinstance(leaf, str))
            faults.append(InputFault(name, leaf, None, is_minor))
    return min(faults, key=lambda fault: fault.is_minor, default=None)


def result_fault(call: Call, content: Any) -> Literal["cut", "changed", "doubled"] | None:
    """How the shown content differs from the text of a call's result."""
    text = call.result
    if content == text or (content and content == call.display) or not text.strip():
        return None
    wanted, got = plain(text), plain(content)
    if isinstance(content, str) and len(got) > len(wanted) and wanted.strip():
        rests = got.replace(wanted[:-1], ""), content.replace(text.strip(), "")
        if not all(map(str.strip, rests)):
            return "doubled"
    wanted_forms = {wanted, plain(_FOR_THE_MODEL.sub("", text)), plain(_unpacked(text))}
    wanted_forms.add(plain(call.display))
    got_forms = {got, plain(_unpacked(content))}
    if any(_holds(form, want) for want in wanted_forms if want.strip() for form in got_forms):
        return None
    if not wanted.strip() or _is_from_details(call, _unpacked(content)):
        return None
    return "cut" if got in wanted or (isinstance(content, str) and content in text) else "changed"


def copy_fault(call: Call, data: Sequence[Any]) -> InputFault | None:
    """A value that the app shows under one of the wire's own keys must be the wire's."""
    data = [part for part in data if part and part not in call.details]
    for part in data:
        if isinstance(part, dict) and len(part) >= _TELLING_KEYS:
            twins = [one for one in call.details if as_object(one).keys() == part.keys()]
            if twins:
                return _twin_fault(part, twins)
    known: dict[str, list[Leaf]] = {}
    for key, values in _by_key(data, {}).items():
        for leaf in values:
            if leaf == call.result or leaf == "" or isinstance(leaf, bool):
                continue
            if key in _OUTPUT_KEYS and call.result and result_fault(call, leaf) == "changed":
                return InputFault(key, call.result, leaf, True)
            known = known or _by_key([call.input, call.details], {})
            right = [value for value in known.get(key, ()) if value != ""] or [leaf]
            tried = (_is_same(_written(value), _written(leaf)) for value in right[:_MOST_TRIED])
            if leaf not in right and not any(tried):
                return InputFault(key, right[-1], leaf, True)
    return None


def _twin_fault(shown: Object, twins: list[Object]) -> InputFault | None:
    """The app passes one of the wire's objects on whole, so each value must be in some twin."""
    given, versions = dict(leaves(shown)), [dict(leaves(twin)) for twin in twins[-_MOST_TRIED:]]
    for place in {**versions[-1], **given}:
        found, right = given.get(place), [version.get(place) for version in versions]
        if found not in right and not (
            isinstance(found, str) and any(isinstance(r, str) and _is_same(r, found) for r in right)
        ):
            return InputFault(".".join(map(str, place)), right[-1], found, True)
    return None


def _by_key(value: Any, found: dict[str, list[Leaf]], key: str = "") -> dict[str, list[Leaf]]:
    """`exit_code` and `exitCode` count as one key."""
    is_object = isinstance(value, dict)
    for name, inner in value.items() if is_object else zip(repeat(key), value):
        if isinstance(inner, (dict, list, tuple)):
            _by_key(inner, found, name)
        elif inner is not None and name not in _OWN_KEYS:
            found.setdefault(name.replace("_", "").lower(), []).append(inner)
    return found


def _unpacked(content: Any) -> Any:
    is_json = isinstance(content, str) and content.lstrip().startswith(("{", "[", '"'))
    return parsed_or_text(content) if is_json else content


def _is_from_details(call: Call, content: Any) -> bool:
    """The wire can give a result in two forms: as text for the model, and as data for the app."""
    known = {leaf for _, leaf in leaves(call.details) if isinstance(leaf, str)}
    shown = {leaf for _, leaf in leaves(content) if isinstance(leaf, str) and leaf}
    if call.result in known or not shown or not shown <= known:
        return False
    if call.subagent is not None:  # its report, without the frame that the model gets
        return all(plain(text) in plain(call.result) for text in shown)
    return not isinstance(content, str) or 2 * len(content) > len(call.result)


def _forms(text: str) -> Iterator[str]:
    yield text
    if text.startswith("/") and not text.endswith("/") and " " not in text:
        yield text.rpartition("/")[2]
    if re.match(r"\S*sh(?:\.exe)? -l?c ", text):  # a command inside its shell
        with suppress(ValueError):
            yield " ".join(shlex.split(text)[2:])


def _is_same(wire: str, shown: str) -> bool:
    if wire.startswith("/") and wire.endswith("/" + shown.removeprefix("./").removeprefix("~/")):
        return True  # a shorter way to write the path
    got = plain(shown)
    wanted = [plain(form) for form in _forms(wire)]
    return any(got == want or _is_marked_cut(got, want) for want in wanted)


def _holds(got: str, wanted: str) -> bool:
    if wanted in got:
        return True
    # The app may put a heading before it.
    starts = (got.find(wanted[:length]) for length in (_TELLING_LENGTH, _TELLING_LENGTH // 3))
    return any(_is_marked_cut(got[start:], wanted) for start in {0, *starts} if start >= 0)


def _is_marked_cut(got: str, wanted: str) -> bool:
    head = shared_start(got, wanted)
    tail = shared_start(got[head:][::-1], wanted[head:][::-1])
    mark = got[head : len(got) - tail]
    if not mark or not min(_LEAST_KEPT, len(wanted) // 3) + 2 <= head + tail < len(wanted) - 1:
        return False
    # The mark may begin with characters that the text has too.
    around = got[max(head - 4, 0) : len(got) - tail + 4]
    longest = _LONGEST_CUT_MARK if _CUT_WORD.search(around) else _LONGEST_DOTTED_MARK
    return len(mark) <= longest and bool(_CUT_MARK.search(around))
