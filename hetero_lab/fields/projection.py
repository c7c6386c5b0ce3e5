"""Reading a few paths out of many lines without parsing the rest.

A cell is the JSON text of one record's value at one path, and is empty where there is none.
A plural path's cell is the array of its values.
"""

import re
from array import array
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import stringzilla

from hetero_lab._util.errors import UnreadableError
from hetero_lab._util.values import dumps, loads
from hetero_lab.fields.paths import FieldPath, Wildcard, is_plural, values_at
from hetero_lab.sources.files import File
from hetero_lab.sources.records import RecordReader, Records, read_records

ELIDED = b'"\\u0000elided"'

_LONGEST_BRIEF_CELL = 40
_ABSENT = msgspec.Raw(b"")
_OTHER_JSON = list[msgspec.Raw] | str | int | float | bool | None
_SEARCHABLE_KEY = re.compile(r"[A-Za-z0-9_-]+")
DECODABLE_KEY = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff]+')
_ESCAPED_ASCII = re.compile(rb"\\u00[2-7]")
_TWO_OBJECTS = (b"}{", b"} {")
_RARE = 10  # a key on fewer than one line in so many is cheaper to search for


class Part(NamedTuple):
    number: int  # among all parts
    session: int
    file: File

    @property
    def size(self) -> int:
        return self.file.size


class Extent(NamedTuple):
    """Where the records of one part stand."""

    session: int
    lines: list[Sequence[int]]  # counted from the start of the part
    line_count: int
    torn: list[int]


class Projected(NamedTuple):
    extents: list[Extent]
    columns: list[bytes]  # for each path: one cell and one newline for each record
    problems: list[tuple[int, str]]  # each with the number of its part


class _Block(NamedTuple):
    lines: Sequence[int]
    columns: list[bytes]


def project(
    paths: tuple[FieldPath, ...], brief: frozenset[FieldPath], parts: list[Part]
) -> Projected:
    """For the `brief` paths only presence matters, so their long values are left behind."""
    projector = _projector(paths, brief)
    extents, problems = [], []
    blocks: list[_Block] = []
    for part in parts:
        reader = RecordReader()
        try:
            found = [
                projector.from_records(piece) if isinstance(piece, Records) else piece
                for piece in reader.read_all(part.file, projector.quick)
            ]
        except UnreadableError as error:
            problems.append((part.number, str(error)))
            continue
        lines = [block.lines for block in found]
        extents.append(Extent(part.session, lines, reader.lines, reader.torn))
        blocks += found
    columns = [b"".join([block.columns[i] for block in blocks]) for i in range(len(paths))]
    return Projected(extents, columns, problems)


@lru_cache(maxsize=16)
def _projector(paths: tuple[FieldPath, ...], brief: frozenset[FieldPath]) -> "_Projector":
    return _Projector(paths, brief)


class _Projector:
    def __init__(self, paths: tuple[FieldPath, ...], brief: frozenset[FieldPath]) -> None:
        self._paths = paths
        self._elides = [path in brief and not is_plural(path) for path in paths]
        self._decoder = _Decoder(paths)
        self._needles = _needles(paths)

    def from_records(self, records: Records) -> _Block:
        columns = [[_cell(value, path) for value in records.values] for path in self._paths]
        return _Block(records.lines, self._joined(columns))

    def _joined(self, columns: Sequence[Sequence[Any]]) -> list[bytes]:
        texts = []
        for cells, elides in zip(columns, self._elides, strict=True):
            if elides:
                cells = [ELIDED if len(cell) > _LONGEST_BRIEF_CELL else cell for cell in cells]
            text = b"\n".join(cells) + b"\n"
            # Typed decoding does not look inside the values that it keeps.
            texts.append(text if text.isascii() else text.decode(errors="replace").encode())
        return texts

    def quick(self, block: bytes, first_line: int) -> tuple[_Block, int] | None:
        """Declines any block that is not plainly one object on each line."""
        count = stringzilla.count(block, b"\n")
        end = b"}\r\n" if block.endswith(b"}\r\n") else b"}\n"
        if not (block.startswith(b"{") and block.endswith(end)):
            return None
        if stringzilla.count(block, end + b"{") != count - 1:
            return None
        try:
            starts = self._lines_worth_parsing(block, count)
            if starts is None:
                columns = self._joined(self._decoder.cells(block, count))
            else:
                columns = self._sparse_columns(block, starts, count)
        except (ValueError, RecursionError):
            return None
        return _Block(range(first_line, first_line + count), columns), count

    def _lines_worth_parsing(self, block: bytes, count: int) -> list[int] | None:
        """The offsets of those that may hold a wanted key; None if that is most of them."""
        if self._needles is None:
            return None
        starts: set[int] = set()
        for needle in (*self._needles, *_TWO_OBJECTS, b"\\u00"):
            at = stringzilla.find(block, needle)
            if at >= 0 and needle in self._needles:
                hits = len(starts) + stringzilla.count(block, needle)
                if hits > max(count // _RARE, 2):
                    return None
            while at >= 0:
                end = block.index(b"\n", at)
                # A key can be spelled with escapes; most escapes are control characters in text.
                if needle != b"\\u00" or _ESCAPED_ASCII.search(block, at, end):
                    starts.add(block.rfind(b"\n", 0, at) + 1)
                at = stringzilla.find(block, needle, end)
        return sorted(starts)

    def _sparse_columns(self, block: bytes, starts: list[int], count: int) -> list[bytes]:
        if not starts:
            return [b"\n" * count] * len(self._paths)
        lines = b"".join([block[start : block.index(b"\n", start) + 1] for start in starts])
        texts = self._joined(self._decoder.cells(lines, len(starts)))
        bounds = zip([0, *starts], [*starts, len(block)], strict=True)
        gaps = [b"\n" * stringzilla.count(block, b"\n", a, b) if a < b else b"" for a, b in bounds]
        return [
            b"".join([gaps[0], *(x for pair in zip(cells, gaps[1:], strict=True) for x in pair)])
            for cells in (text.split(b"\n")[:-1] for text in texts)
        ]


def _needles(paths: tuple[FieldPath, ...]) -> tuple[bytes, ...] | None:
    """Keys of which every line that has one of the paths must spell out at least one."""
    chosen: list[str] = []
    for path in sorted(paths, key=len):
        keys = [step for step in path if isinstance(step, str) and _SEARCHABLE_KEY.fullmatch(step)]
        if not keys:
            return None
        if set(keys).isdisjoint(chosen):
            chosen.append(max(keys, key=len))
    return tuple(f'"{key}"'.encode() for key in sorted(chosen, key=len))


class _Decoder:
    """Typed decoding that skips every key but those on the way to the wanted paths."""

    def __init__(self, paths: Sequence[FieldPath]) -> None:
        self._paths = paths
        self._root = _Node(dict(enumerate(paths)))
        self._decoder = msgspec.json.Decoder(self._root.type)

    def cells(self, lines: bytes, count: int) -> list[Sequence[Any]]:
        rows = self._decoder.decode_lines(lines)
        if len(rows) != count:
            raise ValueError("not one value on each line")
        found: dict[int, Sequence[Any]] = {}
        self._root.collect(rows, found)
        return [found[index] for index in range(len(self._paths))]


class _Node:
    """The values at one place in a record, and the paths, by index, that go on from there."""

    def __init__(self, paths: dict[int, FieldPath]) -> None:
        self._indexes = list(paths)
        self._ending = [index for index, path in paths.items() if not path]
        self._walked: dict[int, FieldPath] = {}
        by_key: dict[str, dict[int, FieldPath]] = {}
        for index, path in paths.items():
            if path and isinstance(path[0], str) and DECODABLE_KEY.fullmatch(path[0]):
                by_key.setdefault(path[0], {})[index] = path[1:]
            elif path:
                self._walked[index] = path
        self._children = {f"k{n}": _Node(rest) for n, rest in enumerate(by_key.values())}
        struct = msgspec.defstruct(
            "Keys",
            [(name, child.type, _ABSENT) for name, child in self._children.items()],
            rename=dict(zip(self._children, by_key, strict=True)),
            gc=False,
        )
        self._is_kept_whole = bool(self._ending or self._walked)
        self._decode_again = msgspec.json.Decoder(struct | _OTHER_JSON).decode
        self.type: Any = msgspec.Raw if self._is_kept_whole else struct | _OTHER_JSON

    def collect(self, values: list[Any], found: dict[int, Sequence[Any]]) -> None:
        if not any(values):  # most paths are absent from most blocks
            found.update(dict.fromkeys(self._indexes, [_ABSENT] * len(values)))
            return
        found.update(dict.fromkeys(self._ending, values))
        if self._walked:
            parsed = [
                loads(bytes(value).decode(errors="replace")) if value else None for value in values
            ]
            for index, path in self._walked.items():
                found[index] = [b"" if value is None else _cell(value, path) for value in parsed]
        if self._is_kept_whole and self._children:
            decode = self._decode_again
            values = [decode(value) if value else None for value in values]
        for name, child in self._children.items():
            child.collect(list(map(getattr, values, repeat(name), repeat(_ABSENT))), found)


def _cell(value: Any, path: FieldPath) -> bytes:
    found = values_at(value, path)
    return dumps(found if is_plural(path) else found[0]).encode() if found else b""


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
