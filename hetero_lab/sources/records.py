"""Reads a file as records: its JSON objects and its noise, each with its line."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TypeVar

import orjson

from hetero_lab._util import limits
from hetero_lab._util.errors import UnreadableError
from hetero_lab._util.values import Object
from hetero_lab.sources.files import File, LineTooLongError
from hetero_lab.sources.framing import Flaw, Framer, Record, TooDeepError, is_mostly_bare

Quick = TypeVar("Quick")


@dataclass(slots=True)
class Records:
    """Consecutive records are held by column."""

    values: Sequence[Object | None]  # None for noise
    lines: Sequence[int]
    texts: Sequence[bytes]  # as in the file, in valid UTF-8, without the line end
    flaws: dict[int, Flaw] = field(default_factory=dict)  # by index
    plain: bool = True  # every text is exactly one JSON object

    def __len__(self) -> int:
        return len(self.values)

    @property
    def size(self) -> int:
        return sum(map(len, self.texts))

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


def parse_plain(block: bytes, first_line: int) -> tuple[Records, int] | None:
    """Parse a block in which every line is one JSON object, and count its lines."""
    lines = block.split(b"\n")
    if not lines[-1]:
        lines.pop()
    if b"\r" in block:
        lines = [line.removesuffix(b"\r") for line in lines]
    try:
        values = list(map(orjson.loads, lines))
    except orjson.JSONDecodeError:
        return None
    if set(map(type, values)) != {dict}:
        return None
    return Records(values, range(first_line, first_line + len(lines)), lines), len(lines)


class RecordReader:
    """It reads consecutive parts of one file. Lines count from the first part that it is given."""

    def __init__(self) -> None:
        self.lines = 0
        self.torn: list[int] = []  # the lines of broken JSON
        self._framer = Framer()

    @property
    def idle(self) -> bool:
        """Whether no object is waiting for its next line."""
        return self._framer.idle

    def read(
        self, file: File, quick: Callable[[bytes, int], tuple[Quick, int] | None]
    ) -> Iterator[Quick | Records]:
        """Offer each block to `quick`, as `parse_plain` takes it. Frame those it declines."""
        yield from self._read(file._replace(rest=()) if file.rest else file, quick)
        for following in file.rest:
            if not self.idle:
                yield self.finish()
            yield from self._read(following, quick)

    def _read(
        self, file: File, quick: Callable[[bytes, int], tuple[Quick, int] | None]
    ) -> Iterator[Quick | Records]:
        before, is_bare = self.lines, None
        try:
            for block in file.blocks():
                if self.idle and (taken := quick(block, self.lines + 1)):
                    self.lines += taken[1]
                    yield taken[0]
                    continue
                text = block.decode(errors="replace").removesuffix("\n")
                is_bare = is_bare or cache(partial(_is_bare, file))
                framed = self._framer.feed(text, self.lines + 1, is_bare)
                self.lines += text.count("\n") + 1
                if framed:
                    yield self._records(framed)
        except LineTooLongError:
            limit = f"is longer than the limit of {limits.LINE_BYTES // limits.MIB} MiB"
            raise _refusal(file, self.lines + 1 - before, limit) from None
        except TooDeepError as error:
            limit = f"nests deeper than the limit of {limits.NESTING} levels"
            raise _refusal(file, error.line - before, limit) from None

    def read_all(
        self, file: File, quick: Callable[[bytes, int], tuple[Quick, int] | None]
    ) -> Iterator[Quick | Records]:
        yield from self.read(file, quick)
        if not self.idle:
            yield self.finish()

    def finish(self) -> Records:
        """Give up the object that was waiting for its next line."""
        return self._records(self._framer.finish())

    def _records(self, framed: list[Record]) -> Records:
        self.torn += [record.line for record in framed if record.flaw is Flaw.TORN]
        return Records.of(framed)


def _refusal(part: File, line: int, limit: str) -> UnreadableError:
    line += sum(block.count(b"\n") for block in part._replace(start=0, end=part.start).blocks())
    return UnreadableError(f"{part.path}:{line}: this line {limit}")


def _is_bare(part: File) -> bool:
    """Ask the start of the whole file, so that all of its parts get the same answer."""
    whole = part._replace(start=0, end=max(part.end, part.stamp.size if part.stamp else 0))
    return is_mostly_bare(line for block in whole.blocks() for line in block.split(b"\n"))


def read_records(file: File) -> Iterator[Records]:
    return RecordReader().read_all(file, parse_plain)


def no_records(file: File) -> UnreadableError:
    return UnreadableError(f"{file.path}: holds no JSON records, so it is not a trace")
