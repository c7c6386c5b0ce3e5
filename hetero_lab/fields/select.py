"""Paths as typed columns: for each record, or as the state that a session ends with."""

from collections.abc import Sequence
from typing import Literal

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab.fields.columns import Columns, Name, name_of

At = Literal["event", "ending"]

_OWN_COLUMNS = ("session", "line")


def select(columns: Columns, texts: Sequence[str], *, states: bool = False) -> pl.DataFrame:
    names = {text: name_of(text) for text in texts}
    found = columns.require(columns.get(names.values()))
    series = []
    for text, name in names.items():
        title = f".{text}" if text in _OWN_COLUMNS else text
        series.append(found[name].typed.alias(title))
        if states:
            series.append(found[name].states.alias(f"{title}:state"))
    return columns.layout.places().hstack(series)


class Cases:
    """The rows that a rule is tested on."""

    def __init__(self, columns: Columns, at: At) -> None:
        if at not in ("event", "ending"):
            raise TraceError(f"`at` is 'event' or 'ending', not {at!r}.")
        self._columns = columns
        self.at = at
        self._last_records: dict[Name, pl.Series] = {}

    def frame(self, texts: Sequence[str]) -> pl.DataFrame:
        """One column for each path, under the name as it was written."""
        columns, names = self._columns, {text: name_of(text) for text in texts}
        per_record = [name for name in names.values() if self.at == "event" or _source(name)]
        sources = [_source(name) for name in per_record] if self.at == "ending" else []
        found = columns.require(columns.get(per_record, presence=filter(None, sources)))
        if self.at == "event":
            series = [found[name].typed.alias(text) for text, name in names.items()]
            return pl.DataFrame(series, height=columns.layout.records)
        series = []
        for text, name in names.items():
            if isinstance(name, str) and name != "@scope":
                series.append(columns.session_fact(name))
            else:
                series.append(found[name].typed_at(self._last_record(name)).alias(text))
        return pl.DataFrame(series, height=len(columns.sessions))

    def session_index(self) -> pl.Series:
        if self.at == "event":
            return self._columns.layout.session_index
        return pl.int_range(len(self._columns.sessions), dtype=pl.UInt32, eager=True)

    def readable(self) -> pl.Series:
        """A session that was left out is no case."""
        return self.session_index().is_in(self._columns.layout.sessions_read)

    def places(self, rows: pl.Series, texts: Sequence[str]) -> pl.DataFrame:
        """At the ending, a session's line is the last that set one of these paths."""
        columns = self._columns
        if self.at == "event":
            return columns.layout.places(rows)
        names = [name for name in map(name_of, texts) if _source(name)]
        setting = [columns.layout.lines.gather(self._last_record(name)) for name in names]
        endings = [overview.ending_line for overview in columns.facts.overviews()]
        latest = pl.max_horizontal(*setting, pl.lit(None, pl.Int64))
        line = pl.select(line=pl.coalesce(latest, pl.Series(endings, dtype=pl.Int64))).to_series()
        return pl.DataFrame([columns.layout.names, line])[rows]

    def _last_record(self, name: Name) -> pl.Series:
        """For each session, the index of the last record with the path's top-level key."""
        source = _source(name)
        assert source is not None
        if source not in self._last_records:
            self._last_records[source] = self._columns.layout.last(self._columns.has(source))
        return self._last_records[source]


def _source(name: Name) -> Name | None:
    """What a record must carry to set this value. None for a fact of the whole session."""
    if isinstance(name, str):
        return name if name == "@scope" else None
    return name[:1]
