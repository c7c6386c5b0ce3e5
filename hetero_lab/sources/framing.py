"""Finding the JSON objects in text that is not plain JSON Lines.

It copes with logger prefixes, colour codes, arrays, pretty-printed and wrapped objects, noise,
torn lines, and one event written into the middle of another. No text is dropped but blank lines
and the punctuation of an enclosing array.
"""

import json
import re
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from hetero_lab._util.values import Object, loads


class Flaw(StrEnum):
    """Why an app that parses line by line never sees a record."""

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


class TooDeepError(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_OPENER = re.compile(r'\{(?:\s*(?:"|$)|(?=\{"))')  # the last: spliced after its first byte
# A string that never closes matches too, or the search would start again at each of its quotes.
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+(?:"|(\\?)\Z)', re.DOTALL)
# The start or end of an enclosing array, after any timestamp and log level.
_LONE_BRACKET = re.compile(r"(?:\[?\d[\dTZ:.+-]*\]? +|\[\w+\] +){0,4}+\s*+[\[\]],?\s*")
_PADDING = " \t\r\ufeff\x1e\x00"
_ARRAY_PUNCTUATION = _PADDING + "[],"
_INTRUDER_TRIES = 100
_LONGEST_PREFIX = 200
_raw_decode = json.JSONDecoder(parse_int=float).raw_decode


class Framer:
    """Lines in, records out. An unfinished object is held until it closes or cannot."""

    def __init__(self) -> None:
        self._open: _OpenObject | None = None
        self._records: list[Record] = []
        self._bare = True

    @property
    def idle(self) -> bool:
        return self._open is None

    def feed(self, text: str, first_line: int) -> list[Record]:
        if self.idle and text.isspace():
            return []
        lines = text.split("\n")
        # Among bare events, text around an object is stray output; elsewhere it is a logger's.
        bare = sum(line.startswith('{"') for line in lines)
        self._bare = 2 * bare >= sum('{"' in line for line in lines) and bare > 0
        for number, line in enumerate(lines, first_line):
            self._take(number, line.removesuffix("\r"))
        return self._drain()

    def finish(self) -> list[Record]:
        self._give_up()
        return self._drain()

    def _drain(self) -> list[Record]:
        records, self._records = self._records, []
        return records

    def _take(self, number: int, line: str) -> None:
        text = _COLOUR.sub("", line) if "\x1b" in line else line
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
        found: list[tuple[str, Object]] = []
        around: list[str] = []
        position = 0
        while opener := _OPENER.search(text, position):
            start = opener.start()
            before = text[position:start]
            if before.rstrip().endswith('":'):  # the inside of an object whose start is gone
                found.clear()
                break
            parsed = _object_at(text, start, number)
            if parsed is None:
                self._records += [Record(number, *part) for part in found]
                self._open = _OpenObject(number, text[start:] if found else line, before)
                self._open.begin(text[start:], number)
                return
            found.append((text[start : parsed[1]], parsed[0]))
            around.append(before)
            position = parsed[1]
        stray = self._bare and "".join([*around, text[position:]]).strip(_ARRAY_PUNCTUATION)
        if not found or (stray and not any(_is_event(value) for _, value in found)):
            self._records.append(Record(number, line, None, Flaw.NOISE))
            return
        flaw = Flaw.GLUED if stray else None
        self._records += [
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
        self._records += [Record(at, text, None, Flaw.NOISE) for at, text in rest if text.strip()]


class _OpenObject:
    """An object that did not end on the line where it began."""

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
        """Whether the next record starts here."""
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


def _prefix_pattern(before: str) -> re.Pattern[str] | None:
    """What a logger may repeat on later lines: the leading words, with other digits and letters."""
    words = before.split()[:12] if before.strip(_ARRAY_PUNCTUATION) else []
    pattern = ""
    for word in reversed(words):
        parts = re.split(r"([A-Za-z0-9]+)", word[:80])
        shape = "".join(r"[A-Za-z0-9]++" if part.isalnum() else re.escape(part) for part in parts)
        pattern = rf"(?:\s++{shape}{pattern})?"
    return re.compile(pattern.replace(r"\s++", "", 1)) if pattern else None


def _trailing_event(text: str, number: int) -> Record | None:
    if not text.endswith("}"):
        return None
    starts = [opener.start() for opener in _OPENER.finditer(text, 1)]
    for start in islice(reversed(starts), _INTRUDER_TRIES):
        parsed = _object_at(text, start, number)
        if parsed and parsed[1] == len(text):
            event = Record(number, text[start:], parsed[0], Flaw.INTRUDER)
            return event if _is_event(parsed[0]) else None
    return None


def _is_event(value: Object) -> bool:
    return "type" in value or "method" in value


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
    """The object that starts at `start`, and where it ends."""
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
