"""This module reads a few paths out of many lines. Worker processes run it, so it avoids polars.

A cell is the JSON text of one record's value at one path, and is empty where there is none.
The cell of a path with `[]` or `*` is the array of its values.
"""

import re
from array import array
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat, takewhile
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import orjson
import stringzilla

from hetero_lab._util import limits
from hetero_lab._util.errors import UnreadableError
from hetero_lab._util.values import dumps, loads
from hetero_lab.fields.paths import FieldPath, Paired, Wildcard, is_plural, rows_at, values_at
from hetero_lab.sources.files import File
from hetero_lab.sources.records import RecordReader, Records, parse_plain, read_records

ELIDED = b'"\\u0000elided"'

_STRETCH_BYTES = 1 << 15  # real lines of this length have fewer brackets than the nesting limit
_ABSENT = msgspec.Raw(b"")
_OTHER_JSON = list[msgspec.Raw] | str | int | float | bool | None
# msgspec compares the bytes of keys, and U+FFFD can stand for other bytes than its own.
_DECODABLE_KEY = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff\ufffd]+')


class Part(NamedTuple):
    number: int  # among all parts
    session: int
    file: File

    @property
    def size(self) -> int:
        return self.file.size


class Extent(NamedTuple):
    """An extent says on which lines the records of one part stand."""

    session: int
    lines: list[Sequence[int]]  # counted from the start of the part
    line_count: int
    torn: list[int]


class Wanted(NamedTuple):
    target: FieldPath | Paired
    longest: int | None = None  # a cell of more bytes is replaced by ELIDED


@dataclass
class Pass:
    """A pass reads parts. It notes where their records stand, and which parts are unreadable."""

    extents: list[Extent] = field(default_factory=list)
    problems: list[tuple[int, str]] = field(default_factory=list)  # each with its part's number

    def read(self, part: Part, quick: Callable[[bytes, int], Any] = parse_plain) -> Iterator[Any]:
        """Yield what `quick` makes of each block, or the block's `Records` if it declines."""
        reader, lines = RecordReader(), []
        try:
            for piece in reader.read_all(part.file, quick):
                lines.append(piece.lines)
                yield piece
        except UnreadableError as error:
            self.problems.append((part.number, str(error)))
        self.extents.append(Extent(part.session, lines, reader.lines, reader.torn))


class _Block(NamedTuple):
    lines: Sequence[int]
    columns: list[bytes]


def project(wanted: tuple[Wanted, ...], parts: list[Part]) -> tuple[Pass, list[bytes]]:
    """Return a text for each target, which has one cell and one newline for each record."""
    projector, done = _projector(wanted), Pass()
    blocks = [
        projector.from_records(piece) if isinstance(piece, Records) else piece.columns
        for part in parts
        for piece in done.read(part, projector.from_plain)
    ]
    return done, [b"".join([block[i] for block in blocks]) for i in range(len(wanted))]


def cell_of(value: Any, target: FieldPath | Paired, depth: int = 0) -> str:
    """`value` is what a record holds after the first `depth` steps of the target."""
    if isinstance(target, Paired):
        rows = rows_at(value, [path[depth:] for path in target.paths])
        return dumps(rows) if any(map(any, rows)) else ""
    found = values_at(value, target[depth:])
    return dumps(found if is_plural(target) else found[0]) if found else ""


class _Projector:
    def __init__(self, wanted: tuple[Wanted, ...]) -> None:
        self._wanted = wanted
        self._heads = [_head(target) for target, _ in wanted]
        self._root = _Node((), set(self._heads))
        self._decode_lines = msgspec.json.Decoder(self._root.type).decode_lines

    def from_records(self, records: Records) -> list[bytes]:
        return [
            _joined([cell_of(value, target).encode() for value in records.values], longest)
            for target, longest in self._wanted
        ]

    def from_plain(self, block: bytes, first_line: int) -> tuple[_Block, int] | None:
        """Decline the block unless every line is exactly one valid JSON object.

        JSON never has `{` right after `}`, so each such line end stands between two values.
        If there are as many values as lines, no line can hold more or less than one.
        """
        count = stringzilla.count(block, b"\n")
        end = b"}\r\n" if block.endswith(b"}\r\n") else b"}\n"
        if not (block.startswith(b"{") and block.endswith(end)):
            return None
        if stringzilla.count(block, end + b"{") != count - 1:
            return None
        try:
            _check_nesting(block)
            rows = self._decode_lines(block)
            if len(rows) != count:
                return None
            return _Block(range(first_line, first_line + count), self._columns(rows)), count
        except (ValueError, RecursionError):
            return None

    def _columns(self, rows: list[Any]) -> list[bytes]:
        found: dict[FieldPath, list[Any]] = {}
        self._root.collect(rows, found)
        parsed: dict[FieldPath, list[Any]] = {}
        columns = []
        for (target, longest), head in zip(self._wanted, self._heads, strict=True):
            if head not in found:
                columns.append(b"\n" * len(rows))
                continue
            cells = found[head]
            if head != target:
                if head not in parsed:
                    parsed[head] = [raw and loads(str(raw, "utf-8", "replace")) for raw in cells]
                cells = [cell_of(v, target, len(head)).encode() if v else b"" for v in parsed[head]]
            columns.append(_joined(cells, longest))
        return columns


_projector = lru_cache(maxsize=16)(_Projector)


def _head(target: FieldPath | Paired) -> FieldPath:
    """Return the first steps, as far as msgspec can follow them without parsing the values."""
    path = target.shared if isinstance(target, Paired) else target
    return tuple(takewhile(lambda s: isinstance(s, str) and _DECODABLE_KEY.fullmatch(s), path))


def _check_nesting(block: bytes) -> None:
    """msgspec has no limit on nesting, so the plain parser judges any line that could pass ours."""
    start = 0
    while start < len(block):
        end = block.find(b"\n", start + _STRETCH_BYTES) + 1 or len(block)
        if _brackets(memoryview(block)[start:end]) > limits.NESTING:
            for line in block[start:end].split(b"\n"):
                if len(line) > 2 * limits.NESTING and _brackets(line) > limits.NESTING:
                    orjson.loads(line)
        start = end


def _brackets(text: bytes | memoryview) -> int:
    return int(stringzilla.count(text, b"[") + stringzilla.count(text, b"{"))


def _joined(cells: Sequence[Any], longest: int | None) -> bytes:
    if longest is not None and max(map(len, cells), default=0) > longest:
        # A long cell that begins with a space may still be `[   ]`.
        cells = [ELIDED if len(c) > longest and memoryview(c)[1] > 0x20 else c for c in cells]
    text = b"\n".join(cells) + b"\n"
    # msgspec does not check that the values which it keeps are UTF-8.
    return text if text.isascii() else text.decode(errors="replace").encode()


class _Node:
    """A node decodes one place in a record, and skips all keys but those that lead to `paths`."""

    def __init__(self, path: FieldPath, paths: set[FieldPath]) -> None:
        self._path, self._is_wanted = path, path in paths
        below: dict[FieldPath, set[FieldPath]] = {}
        for longer in paths - {path}:
            below.setdefault(longer[: len(path) + 1], set()).add(longer)
        self._children = {f"k{n}": _Node(*child) for n, child in enumerate(below.items())}
        struct = msgspec.defstruct(
            "Keys",
            [(name, child.type, _ABSENT) for name, child in self._children.items()],
            rename={name: str(child._path[-1]) for name, child in self._children.items()},
            gc=False,
        )
        self._blank = struct()
        self._decode_again = msgspec.json.Decoder(struct | _OTHER_JSON).decode
        self.type: Any = msgspec.Raw if self._is_wanted else struct | _OTHER_JSON

    def collect(self, values: list[Any], found: dict[FieldPath, list[Any]]) -> None:
        is_blank = values[0] == self._blank and values.count(self._blank) == len(values)
        if is_blank or not any(values):  # most paths are absent from most blocks
            return
        if self._is_wanted:
            found[self._path] = values
            if self._children:
                decode = self._decode_again
                values = [decode(value) if value else None for value in values]
        for name, child in self._children.items():
            inner = map(getattr, values, repeat(name), repeat(_ABSENT))
            child.collect(list(inner if self._path else map(attrgetter(name), values)), found)


class _Kept(dict[str | Wildcard, "_Kept"]):
    """This tree tells, for each place in a record, whether the value there is kept."""

    def __init__(self, paths: Collection[FieldPath]) -> None:
        self.is_kept = () in paths
        self._paths = [path for path in paths if path]

    def __missing__(self, step: str | Wildcard) -> "_Kept":
        steps = (step, Wildcard.KEY) if isinstance(step, str) else (step,)
        return self.setdefault(step, _Kept([path[1:] for path in self._paths if path[0] in steps]))


def _outline(value: Any, kept: _Kept) -> Any:
    if type(value) is dict:
        return {key: _outline(inner, kept[key]) for key, inner in value.items()}
    if type(value) is list:
        return [_outline(inner, kept[Wildcard.ELEMENT]) for inner in value]
    return value if kept.is_kept or value is None else 0


def outlines(valued: list[FieldPath], parts: list[Part]) -> tuple[list[str], "array[int]"]:
    """Return the distinct records, with 0 for values outside `valued`, and each record's index."""
    kept, indexes = _Kept(valued), array("I")
    distinct: dict[str, int] = {}
    for part in parts:
        for records in read_records(part.file):
            texts = [dumps(_outline(value or {}, kept)) for value in records.values]
            indexes.extend([distinct.setdefault(text, len(distinct)) for text in texts])
    return list(distinct), indexes
