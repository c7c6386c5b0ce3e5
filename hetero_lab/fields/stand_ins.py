"""A few records that stand in for all: each is like many in its paths and in some values."""

from array import array
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from hetero_lab._util.errors import UnreadableError
from hetero_lab._util.sharing import map_shares
from hetero_lab._util.values import dumps
from hetero_lab.fields.columns import Columns
from hetero_lab.fields.paths import Path
from hetero_lab.fields.projection import Part
from hetero_lab.fields.sorter import Sorter
from hetero_lab.fields.tally import Tallies
from hetero_lab.sources.files import File
from hetero_lab.sources.records import RecordReader, Records
from hetero_lab.sources.session import Session
from hetero_lab.wire.kinds import KIND_KEYS


class StandIns(NamedTuple):
    columns: Columns  # of the stand-ins alone
    of_record: pl.Series  # for each record, the index of its stand-in


class _Share(NamedTuple):
    lines: dict[int, bytes]  # by serial number
    serials: dict[int, Sequence[int]]  # of each record, by the number of its part


def stand_ins(columns: Columns, valued: Container[Path]) -> StandIns:
    """A record's stand-in has the same paths and nulls, and the same values at `valued`."""
    census = columns.census
    paths = {
        path: tally if path in valued or path[-1] in KIND_KEYS else replace(tally, scalars=None)
        for path, tally in census.paths.items()
    }
    job = partial(_sort, Tallies(paths=paths, kinds=census.kinds))
    shares: list[_Share] = map_shares(job, columns.input.parts, "Sorting events")
    lines: list[bytes] = []
    by_part: dict[int, Iterable[int]] = {}
    for share in shares:
        index_of = {serial: len(lines) + at for at, serial in enumerate(share.lines)}.__getitem__
        by_part |= {number: map(index_of, serials) for number, serials in share.serials.items()}
        lines += share.lines.values()
    indexes = [index for number in sorted(by_part) for index in by_part[number]]
    columns.check_unchanged(len(indexes))
    text = b"".join(lines)
    session = Session("stand-ins", File("stand-ins", len(text), content=text))
    return StandIns(Columns([session], columns.facts), pl.Series(indexes, dtype=pl.UInt32))


def _sort(tallies: Tallies, parts: Iterable[Part]) -> _Share:
    share, sorter = _Share({}, {}), Sorter(tallies)

    def keep(line: bytes, serial: int | None = None) -> int:
        serial = -2 - len(share.lines) if serial is None else serial
        share.lines[serial] = line.strip() + b"\n"
        return serial

    def take_block(block: bytes, first_line: int) -> tuple[list[int], int] | None:
        if (found := sorter.sort(block)) is None:
            return None
        for at in found.firsts:
            keep(found.lines[at], found.serials[at])
        for at in found.strays:
            found.serials[at] = keep(found.lines[at])
        return found.serials, len(found.lines)

    def take(records: Records) -> list[int]:
        """They were not plain lines, so they are written again. Noise has no paths."""
        lines = [dumps(value or {}).encode() + b"\n" for value in records.values]
        taken = take_block(b"".join(lines), 0)
        return taken[0] if taken else list(map(keep, lines))

    for part in parts:
        serials = array("q")
        try:
            for taken in RecordReader().read_all(part.file, take_block):
                serials.extend(take(taken) if isinstance(taken, Records) else taken)
        except UnreadableError:
            continue  # it has changed, as the number of records will show
        share.serials[part.number] = serials
    return share
