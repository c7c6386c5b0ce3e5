"""This module tests a rule against the truth, before the rule is written into an adapter."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Literal

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab._util.terminal import safe
from hetero_lab.fields.columns import Columns, name_of, warn
from hetero_lab.fields.paths import FieldPath, show
from hetero_lab.fields.rules import Rule, advice_on, expression, missing_values, outcome, paths_in

At = Literal["event", "ending"]

_OUTCOMES = (
    (True, True, "hit"),
    (True, False, "false alarm"),
    (False, True, "miss"),
    (False, False, "rightly quiet"),
)
_MISFIRES_LISTED = 10
_KINDS: set[FieldPath] = {("type",), ("method",)}


class Cases:
    """A rule is tested on cases: on records, or on the state that each session ends with."""

    def __init__(self, columns: Columns, at: At) -> None:
        if at not in ("event", "ending"):
            raise TraceError(f"`at` is 'event' or 'ending', not {at!r}.")
        self.columns, self.at = columns, at
        self.notes: list[str] = []
        self._last_records: dict[FieldPath | str, pl.Series] = {}

    def evaluate(self, **given: Rule | None) -> list[pl.Series]:
        """Return each rule's outcome for each case. No rule counts as true."""
        rules = {role: pl.lit(True) if r is None else expression(r) for role, r in given.items()}
        try:
            frame = self._frame(paths_in(*rules.values()))
        except TraceError as error:
            advice = max(advice_on(rule, str(error)) for rule in given.values())
            raise TraceError(f"{error}{advice}") from None
        notes = [note for rule in rules.values() for note in missing_values(self.columns, rule)]
        # A session that was left out is no case.
        readable = self.session_index().is_in(self.columns.layout.sessions_read)
        outcomes = {role: outcome(frame, role, rule) & readable for role, rule in rules.items()}
        for role, rule in given.items():
            counted = readable if role == "where" else outcomes["where"]
            if isinstance(rule, str):
                notes += _negations(frame, outcomes[role], rule, counted)
        notes += self._mixed_lines(paths_in(*rules.values()), outcomes["where"])
        for note in dict.fromkeys(notes):
            self.notes.append(note)
            warn(note)
        return list(outcomes.values())

    def _mixed_lines(self, texts: list[str], counted: pl.Series) -> Iterator[str]:
        """`type = 'x' AND error = 'y'` looks like a test of one line. At the ending it is not."""
        keys = {name[:1] for name in map(name_of, texts) if isinstance(name, tuple)}
        for kind, key in product(keys & _KINDS if self.at == "ending" else (), keys - _KINDS):
            if apart := ((self._last_record(kind) != self._last_record(key)) & counted).sum():
                yield (
                    f"In {apart:,} of these sessions, the last {show(kind)} and {show(key)} are "
                    'on different lines. To test them on one line, use at="event".'
                )

    def session_index(self) -> pl.Series:
        if self.at == "event":
            return self.columns.layout.session_index
        return pl.int_range(len(self.columns.sessions), dtype=pl.UInt32, eager=True)

    def places(self, rows: pl.Series, texts: Sequence[str]) -> pl.DataFrame:
        """Return `session` and `line`. At the ending, that line last set one of these paths."""
        columns = self.columns
        if self.at == "event":
            return columns.layout.places(rows)
        sources = filter(None, (_source(name_of(text)) for text in texts))
        setting = [columns.layout.lines.gather(self._last_record(source)) for source in sources]
        endings = [overview.ending_line for overview in columns.corpus.overviews()]
        latest = pl.max_horizontal(*setting, pl.lit(None, pl.Int64))
        line = pl.select(line=pl.coalesce(latest, pl.Series(endings, dtype=pl.Int64))).to_series()
        return pl.DataFrame([columns.layout.names, line])[rows]

    def _frame(self, texts: Sequence[str]) -> pl.DataFrame:
        """Return one column for each path, under the name as it was written."""
        columns, names = self.columns, {text: name_of(text) for text in texts}
        sources = {name: source for name in names.values() if (source := _source(name))}
        if self.at == "event":
            found = columns.require(columns.get(names.values()))
            series = [found[name].typed.alias(text) for text, name in names.items()]
        else:
            found = columns.require(columns.get(sources, presence=sources.values()))
            series = [
                found[name].typed_at(self._last_record(sources[name])).alias(text)
                if name in sources
                else columns.session_fact(text)
                for text, name in names.items()
            ]
        return pl.DataFrame([self.session_index().alias("#session"), *series])

    def _last_record(self, source: FieldPath | str) -> pl.Series:
        if source not in self._last_records:
            self._last_records[source] = self.columns.layout.last(self.columns.has(source))
        return self._last_records[source]


def _negations(frame: pl.DataFrame, found: pl.Series, rule: str, cases: pl.Series) -> Iterator[str]:
    with suppress(TraceError):  # a form of NOT that TypeScript does not have
        in_typescript = outcome(frame, found.name, expression(rule, absent_differs=True))
        if differing := ((in_typescript != found) & cases).sum():
            yield (
                "`!=` and NOT are false where the path is absent or null, as in SQL. TypeScript "
                f"would decide `{found.name}` otherwise in {differing:,} cases: "
                "write `!==` or `!(…)` for its meaning."
            )


def _source(name: FieldPath | str) -> FieldPath | str | None:
    """Return what a record must carry to set this value, or None for a fact of the session."""
    if isinstance(name, str):
        return name if name == "@scope" else None
    return name[:1]


@dataclass(frozen=True)
class Audit:
    table: pl.DataFrame  # fired, truth, outcome, count
    misfires: pl.DataFrame  # session, line, fired, truth
    unit: str  # what is counted: "events" or "sessions"
    notes: list[str]  # on what may make the counts misleading

    @property
    def summary(self) -> str:
        hits, false_alarms, misses, _ = self.table["count"]
        if not (total := self.table["count"].sum()):
            return f"Nothing was tested: `where` holds for none of the {self.unit}."
        verdict = f"misfires on {false_alarms + misses:,} of {total:,} {self.unit}."
        verdict = f"The rule {'' if hits + false_alarms else 'never fires. It '}{verdict}"
        untested = " The truth holds nowhere here, so a miss could not have shown."
        return verdict if hits + misses else verdict + untested

    def describe(self, most: int | None = None) -> str:
        hits, false_alarms, misses, quiet = self.table["count"]
        lines = [
            self.summary,
            *map(safe, self.notes),
            f"{'':8}{'truth':>10}{'not truth':>11}",
            f"{'fired':8}{hits:>10,}{false_alarms:>11,}",
            f"{'quiet':8}{misses:>10,}{quiet:>11,}",
        ]
        for session, line, fired, _ in self.misfires[:most].iter_rows():
            place = f"{session}:{line}" if line else session
            lines.append(safe(f"{'false alarm' if fired else 'miss'}: {place}"))
        if most and len(self.misfires) > most:
            lines.append(f"… and {len(self.misfires) - most:,} more misfires")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.describe(_MISFIRES_LISTED)


def audit(columns: Columns, rule: Rule, truth: Rule, at: At, where: Rule | None) -> Audit:
    cases = Cases(columns, at)
    fired, true, counted = cases.evaluate(rule=rule, truth=truth, where=where)
    table = pl.DataFrame(
        [(f, t, name, (counted & (fired == f) & (true == t)).sum()) for f, t, name in _OUTCOMES],
        {"fired": pl.Boolean, "truth": pl.Boolean, "outcome": pl.String, "count": pl.Int64},
        orient="row",
    )
    wrong = (counted & (fired != true)).arg_true()
    misfires = cases.places(wrong, paths_in(expression(rule))).with_columns(
        fired=fired.gather(wrong), truth=true.gather(wrong)
    )
    result = Audit(table, misfires, "events" if at == "event" else "sessions", cases.notes)
    if not (fired & counted).any():  # or `misfires` alone would look like a good result
        warn(result.summary)
    return result
