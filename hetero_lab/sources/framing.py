"""Finds the JSON objects in text. This is the one definition of a record.

It copes with logger prefixes, colour codes, arrays, pretty-printed and wrapped objects, noise,
torn lines, and one event written into the middle of another. No text is dropped but blank lines
and the punctuation of an enclosing array. The result does not depend on how the text is cut into
blocks, and a line that is exactly one object is always a record of its own.
"""

import json
import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from hetero_lab._util.values import Object, loads


class Flaw(StrEnum):
    """A flaw says why an app that parses line by line never sees a record."""

    NOISE = "noise"
    TORN = "torn"
    GLUED = "glued"  # a whole event that shares its line with other output
    SPLICED = "spliced"  # the event that was interrupted
    INTRUDER = "intruder"  # the event that was written into it


class Record(NamedTuple):
    line: int
    text: str
    value: Object | None
    flaw: Flaw | None = None


_Found = list[tuple[str, Object]]  # objects, each with its text


class TooDeepError(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_OPENER = re.compile(r'\{(?:\s*(?:"|$)|(?=\{"))')  # the last: spliced after its first byte
# A string that never closes matches too, or the search would start again at each of its quotes.
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+(?:"|(\\?)\Z)', re.DOTALL)
# The start or end of an enclosing array, after any timestamp and log level.
_LONE_BRACKET = re.compile(r"(?:\[?\d[\dTZ:.+-]*\]? +|\[\w+\] +){0,4}+\s*+[\[\]],?\s*")
# An object after this text is a part of a larger one: it is indented, or in a list.
_INSIDE = re.compile(r"\A\s++\Z|[\[,]\s*+\Z")
_PADDING = " \t\r\ufeff\x1e\x00"
_ARRAY_PUNCTUATION = _PADDING + "[],"
_INTRUDER_TRIES = 100
_LONGEST_PREFIX = 200
_SAMPLE_LINES = 256
_SAMPLE_BYTES = 1 << 20
_raw_decode = json.JSONDecoder(parse_int=float).raw_decode


def is_mostly_bare(lines: Iterable[bytes]) -> bool:
    """Tell whether most of the first lines that hold an object start with it.

    If they do, text around an object is stray output. If not, it is a logger's.
    """
    bare = seen = size = 0
    for line in lines:
        if b'{"' in line:
            bare, seen, size = bare + line.startswith(b'{"'), seen + 1, size + len(line)
            if seen == _SAMPLE_LINES or size > _SAMPLE_BYTES:
                break
    return 2 * bare >= seen > 0


class Framer:
    """A framer turns lines into records. An unfinished object is held until it closes or cannot."""

    def __init__(self) -> None:
        self._open: _OpenObject | None = None
        self._records: list[Record] = []
        self._is_bare: Callable[[], bool] = bool

    @property
    def idle(self) -> bool:
        return self._open is None

    def feed(self, text: str, first_line: int, is_bare: Callable[[], bool]) -> list[Record]:
        if self.idle and not text.strip(_PADDING + "\n"):
            return []
        self._is_bare = is_bare
        for number, line in enumerate(text.split("\n"), first_line):
            self._take(number, line.removesuffix("\r"))
        return self._drain()

    def finish(self) -> list[Record]:
        self._give_up()
        return self._drain()

    def _drain(self) -> list[Record]:
        records, self._records = self._records, []
        return records

    def _take(self, number: int, line: str) -> None:
        text = COLOUR.sub("", line) if "\x1b" in line else line
        if self._open:
            piece = self._open.without_prefix(text)
            if not self._open.is_interrupted_by(piece):
                self._continue(self._open, number, line, piece)
                return
            self._give_up()
        if value := _parse(text, number):
            self._records.append(Record(number, line, value))
        elif text.strip(_PADDING) == "{}":
            self._records.append(Record(number, line, {}))
        elif line.strip(_PADDING) and not _LONE_BRACKET.fullmatch(text):
            self._scan(number, line, text)

    def _scan(self, number: int, line: str, text: str) -> None:
        found, around, open_at = _objects_in(text, number)
        if open_at is None:
            self._records += self._whole(number, line, found, around)
            return
        self._records += [Record(number, *part) for part in found]
        self._open = _OpenObject(number, text[open_at:] if found else line, around[-1])
        self._open.begin(text[open_at:], number)

    def _whole(self, number: int, line: str, found: _Found, around: list[str]) -> list[Record]:
        stray = found and "".join(around).strip(_ARRAY_PUNCTUATION) and self._is_bare()
        if not found or (stray and not any(has_event_shape(value) for _, value in found)):
            return [Record(number, line, None, Flaw.NOISE)]
        flaw = Flaw.GLUED if stray else None
        return [
            Record(number, line if len(found) == 1 else part, value, flaw) for part, value in found
        ]

    def _continue(self, held: "_OpenObject", number: int, line: str, piece: str) -> None:
        held.lines.append((number, line))
        if not held.closes_with(piece):
            return
        first, text = held.lines[0][0], "\n".join(line for _, line in held.lines)
        head, *middle = held.pieces
        intruder = held.intruder
        whole = "".join([head, intruder.text if intruder else "", *middle])
        if parsed := _object_at(whole, 0, first):
            self._records.append(Record(first, text, parsed[0]))
            rest = whole[parsed[1] :]
        elif intruder and (parsed := _object_at(whole := "".join(held.pieces), 0, first)):
            self._records += [Record(first, text, parsed[0], Flaw.SPLICED), intruder]
            rest = whole[parsed[1] :]
        else:
            self._give_up()
            return
        self._open = None
        if _OPENER.search(rest):
            self._scan(number, rest, rest)

    def _give_up(self) -> None:
        held, self._open = self._open, None
        if held is None:
            return
        (number, line), *rest = held.lines
        # After `:`, `[` or `,` the object may simply be the last part that was written.
        if held.intruder and not held.pieces[0].rstrip().endswith((":", "[", ",")):
            self._records.append(Record(number, line, held.intruder.value, Flaw.GLUED))
        else:
            self._records.append(Record(number, line, None, Flaw.TORN))
        for (at, text), piece in zip(rest, held.pieces[1:], strict=True):
            found, around, open_at = _objects_in(piece, at)
            is_inside = _INSIDE.search(around[0]) or any("}" in part for part in around)
            if is_inside or open_at is not None or not all(has_event_shape(v) for _, v in found):
                found = []
            if text.strip():
                self._records += self._whole(at, text, found, around)


class _OpenObject:
    """This object did not end on the line where it began."""

    def __init__(self, number: int, line: str, before: str) -> None:
        self.lines = [(number, line)]
        self.pieces: list[str] = []
        self.intruder: Record | None = None
        self._prefix = _prefix_pattern(before)
        self._indent = len(self.without_prefix(before))
        self._depth = 0
        self._open_string = ""

    def begin(self, text: str, number: int) -> None:
        self.intruder = _trailing_event(text, number)
        self.closes_with(text.removesuffix(self.intruder.text) if self.intruder else text)

    def without_prefix(self, text: str) -> str:
        if self._prefix is None:
            return text
        opener = _OPENER.search(text)
        prefix = self._prefix.match(text, 0, opener.start() if opener else len(text))
        return text[prefix.end() :] if prefix else text

    def is_interrupted_by(self, piece: str) -> bool:
        """Tell whether the next record starts here."""
        start = piece.find("{")
        before = piece[:start]
        if start < 0 or '"' in before or "}" in before:
            return False
        if not before.strip() and start > self._indent and len(self.pieces[0]) == 1:
            return False
        rest = piece[start:].rstrip()
        opens_like_an_event = start == 0 and rest.startswith('{"type"') and not self.intruder
        parsed = _object_at(rest, 0, self.lines[-1][0] + 1)
        is_whole = parsed is not None and not rest[parsed[1] :].strip(",")
        return is_whole or opens_like_an_event or rest == "{"

    def closes_with(self, piece: str) -> bool:
        self.pieces.append(piece)
        parts = _STRING.split(self._open_string + piece)
        unclosed = parts[-2] if len(parts) > 1 else None  # its last backslash, if it has one
        self._open_string = "" if unclosed is None else f'"{unclosed}'
        outside = "".join(parts[::2])
        # The lowest depth counts, as in the `}, {` between two array elements.
        lowest = self._depth - outside.partition("{")[0].count("}")
        self._depth += outside.count("{") - outside.count("}")
        return min(lowest, self._depth) <= 0


def _objects_in(text: str, number: int) -> tuple[_Found, list[str], int | None]:
    """Return a line's whole objects, the text around them, and where an unfinished one starts."""
    found: _Found = []
    around: list[str] = []
    position = 0
    while opener := _OPENER.search(text, position):
        start = opener.start()
        before = text[position:start]
        if before.rstrip().endswith('":'):  # this is the inside of an object whose start is gone
            if found and (_INSIDE.search(around[0]) or before.lstrip().startswith((",", "]", "}"))):
                found.clear()
            break
        parsed = _object_at(text, start, number)
        if parsed is None:
            return found, [*around, before], start
        found.append((text[start : parsed[1]], parsed[0]))
        around.append(before)
        position = parsed[1]
    return found, [*around, text[position:]], None


def _prefix_pattern(before: str) -> re.Pattern[str] | None:
    """Match what a logger may repeat on later lines: leading words of the same shape.

    The one space after a word goes too, as the text may go on in the middle of a string.
    """
    words = re.findall(r"(\S+)(\s?)", before)[:12] if before.strip(_ARRAY_PUNCTUATION) else []
    pattern = ""
    for index, (word, space) in reversed(list(enumerate(words))):
        # A first word of letters alone must be the same, or any wrapped text would fit it.
        shape = "".join(
            r"[A-Za-z0-9]++"
            if part.isalnum() and (index or not part.isalpha())
            else re.escape(part)
            for part in re.split(r"([A-Za-z0-9]+)", word[:80])
        )
        gap, end = r"\s*+" if index else "", r"(?:\s|$)" if space else ""
        pattern = f"(?:{gap}{shape}{end}{pattern})?"
    return re.compile(pattern) if pattern else None


def _trailing_event(text: str, number: int) -> Record | None:
    if not text.endswith("}"):
        return None
    starts = [opener.start() for opener in _OPENER.finditer(text, 1)]
    for start in islice(reversed(starts), _INTRUDER_TRIES):
        parsed = _object_at(text, start, number)
        if parsed and parsed[1] == len(text):
            event = Record(number, text[start:], parsed[0], Flaw.INTRUDER)
            return event if has_event_shape(parsed[0]) else None
    return None


def has_event_shape(value: Object) -> bool:
    """Tell by its keys whether an object is an event: a tagged one, a reply or a chat message."""
    is_reply = "id" in value and ("result" in value or "error" in value)
    return "type" in value or "method" in value or is_reply or value.keys() >= {"role", "content"}


def _parse(text: str, number: int) -> Object | None:
    try:
        value = loads(text)
    except RecursionError:
        raise TooDeepError(number) from None
    except ValueError as error:
        if "depth limit" in str(error):
            raise TooDeepError(number) from None
        return None
    return value if isinstance(value, dict) else None


def _object_at(text: str, start: int, number: int) -> tuple[Object, int] | None:
    """Return the object that starts at `start`, and where it ends."""
    if start < _LONGEST_PREFIX and text.endswith("}") and (value := _parse(text[start:], number)):
        return value, len(text)
    try:
        end = _raw_decode(text, start)[1]
    except RecursionError:
        raise TooDeepError(number) from None
    except ValueError:
        return None
    value = _parse(text[start:end], number)
    return None if value is None else (value, end)
