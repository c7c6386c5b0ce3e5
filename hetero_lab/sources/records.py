"""Records: the JSON objects and the noise of a file, with the lines they stand on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import orjson
import stringzilla

from hetero_lab._util import limits
from hetero_lab._util.errors import UnreadableError
from hetero_lab._util.values import Object
from hetero_lab.sources.files import File, LineTooLongError
from hetero_lab.sources.framing import Flaw, Framer, Record, TooDeepError

Quick = TypeVar("Quick")


@dataclass(slots=True)
class Records:
    """Consecutive records, by column."""

    values: Sequence[Object | None]  # None for noise
    lines: Sequence[int]
    source: Sequence[bytes] | bytes  # their texts, or a block that is split only if they are wanted
    flaws: dict[int, Flaw] = field(default_factory=dict)  # by index
    plain: bool = True  # every text is exactly one JSON object

    def __len__(self) -> int:
        return len(self.values)

    @property
    def size(self) -> int:
        """In bytes, with or without the line ends."""
        return len(self.source) if isinstance(self.source, bytes) else sum(map(len, self.source))

    @property
    def texts(self) -> Sequence[bytes]:
        """As in the file, in valid UTF-8, without the line end."""
        if isinstance(self.source, bytes):
            self.source = self.source.replace(b"\r\n", b"\n").split(b"\n")[: len(self)]
        return self.source

    def __getitem__(self, part: slice) -> "Records":
        kept = range(len(self))[part]
        flaws = {index - kept.start: flaw for index, flaw in self.flaws.items() if index in kept}
        return Records(self.values[part], self.lines[part], self.texts[part], flaws, self.plain)

    @classmethod
    def of(cls, framed: list[Record]) -> "Records":
        return cls(
            [record.value for record in framed],
            [record.line for record in framed],
            [record.text.encode() for record in framed],
            {index: record.flaw for index, record in enumerate(framed) if record.flaw},
            plain=False,
        )


def parse_lines(lines: list[bytes]) -> list[Object] | None:
    """None unless each is a JSON object."""
    try:
        values = list(map(orjson.loads, lines))
    except orjson.JSONDecodeError:
        return None
    return values if set(map(type, values)) <= {dict} else None


def parse_plain(block: bytes, first_line: int) -> tuple[Records, int] | None:
    """A block in which every line is a JSON object, and the number of its lines."""
    is_ended = block.endswith(b"\n")
    count = stringzilla.count(block, b"\n") + (not is_ended)
    try:
        if len(block) > limits.MIB:  # a huge line, not worth copying twice
            values = list(map(orjson.loads, block.split(b"\n")[:count]))
        else:  # as one array, which takes a quarter less time
            elements = memoryview(block.replace(b"\n", b","))[: len(block) - is_ended]
            values = orjson.loads(b"".join([b"[", elements, b"]"]))
    except orjson.JSONDecodeError:
        return None
    if len(values) != count or set(map(type, values)) != {dict}:
        return None
    return Records(values, range(first_line, first_line + count), block), count


class RecordReader:
    """Reads consecutive parts of one file. Lines count from the first part that it is given."""

    def __init__(self) -> None:
        self.lines = 0
        self.torn: list[int] = []  # the lines of broken JSON
        self._origin: int | None = None
        self._framer = Framer()

    def read(
        self, file: File, quick: Callable[[bytes, int], tuple[Quick, int] | None]
    ) -> Iterator[Quick | Records]:
        """Offer each block to `quick`, as `parse_plain` takes it. Frame those it declines."""
        if self._origin is None:
            self._origin = file.start
        try:
            for block in file.blocks():
                if self._framer.idle and (taken := quick(block, self.lines + 1)):
                    self.lines += taken[1]
                    yield taken[0]
                    continue
                text = block.decode(errors="replace").removesuffix("\n")
                framed = self._framer.feed(text, self.lines + 1)
                self.lines += text.count("\n") + 1
                if framed:
                    yield self._records(framed)
        except LineTooLongError:
            limit = f"is longer than the limit of {limits.LINE_BYTES // limits.MIB} MiB"
            raise self._refusal(file, self.lines + 1, limit) from None
        except TooDeepError as error:
            limit = f"nests deeper than the limit of {limits.NESTING} levels"
            raise self._refusal(file, error.line, limit) from None

    def read_all(
        self, file: File, quick: Callable[[bytes, int], tuple[Quick, int] | None]
    ) -> Iterator[Quick | Records]:
        yield from self.read(file, quick)
        if not self._framer.idle:
            yield self.finish()

    def finish(self) -> Records:
        """What was held back in the hope of a continuation."""
        return self._records(self._framer.finish())

    def _records(self, framed: list[Record]) -> Records:
        self.torn += [record.line for record in framed if record.flaw is Flaw.TORN]
        return Records.of(framed)

    def _refusal(self, file: File, line: int, limit: str) -> UnreadableError:
        if self._origin:
            before = file._replace(start=0, end=self._origin)
            line += sum(block.count(b"\n") for block in before.blocks())
        return UnreadableError(f"{file.path}:{line}: this line {limit}")


def read_records(file: File) -> Iterator[Records]:
    return RecordReader().read_all(file, parse_plain)


def no_records(file: File) -> UnreadableError:
    return UnreadableError(f"{file.path}: holds no JSON records, so it is not a trace")
