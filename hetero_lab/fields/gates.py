"""The search for a rule of one or two tests that separates the truth from the rest."""

import heapq
from collections.abc import Iterator
from contextvars import Context
from functools import partial
from itertools import combinations
from typing import NamedTuple

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab._util.parallel import map_bundles
from hetero_lab._util.progress import advance, progress
from hetero_lab._util.values import loads
from hetero_lab.fields.census import is_id_or_time, states_of
from hetero_lab.fields.columns import Columns
from hetero_lab.fields.paths import FieldPath, is_plural, may_meet, parse, show
from hetero_lab.fields.projection import outlines
from hetero_lab.fields.rules import (
    At,
    Cases,
    Rule,
    evaluate,
    expression,
    paths_in,
    sql_name,
    sql_value,
)
from hetero_lab.fields.tally import Tally
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.sources.files import File
from hetero_lab.sources.session import Session

ENOUGH_SESSIONS = 5  # on each side of the truth
_PAIRED_TESTS = 400
_FEW_NUMBERS = 6
_SCHEMA = {"rule": pl.String} | dict.fromkeys(
    ("misfires", "hits", "false_alarms", "misses", "tests"), pl.Int64
)


class Test(NamedTuple):
    cost: int  # lower is simpler and more structured
    sql: str
    path: str


class _Search:
    """A set of rows is the bits of one integer. A row stands for as many cases as its weight."""

    def __init__(self, truth: pl.Series, weights: pl.Series) -> None:
        places = range(max(weights).bit_length())
        self._digits = [(place, _bits(weights & (1 << place) > 0)) for place in places]
        self.truth = _bits(truth)
        self.positives, self.everything = self.cases(self.truth), _bits(truth | ~truth)
        # Of the tests that fire on the same cases, the simplest for each path.
        self.tests: dict[int, dict[str, Test]] = {}

    def add(self, test: Test, fires: pl.Series) -> None:
        if (bits := _bits(fires)) not in (0, self.everything):
            alike = self.tests.setdefault(bits, {})
            alike[test.path] = min(test, alike.get(test.path, test))

    def cases(self, bits: int) -> int:
        return sum([(bits & rows).bit_count() << place for place, rows in self._digits])

    def ranked(self, top: int) -> list[tuple[str, int, int, int, int, int]]:
        errors = {bits: self.cases(bits ^ self.truth) for bits in self.tests}
        rules = [
            (errors[bits], 1, test.cost, test.sql, bits)
            for bits, tests in self.tests.items()
            if bits & self.truth
            for test in tests.values()
        ]
        rules += heapq.nsmallest(top, self._pairs(errors))
        rows = []
        for wrong, tests, _, sql, bits in heapq.nsmallest(top, rules):
            hits = self.cases(bits & self.truth)
            rows.append((sql, wrong, hits, self.cases(bits) - hits, self.positives - hits, tests))
        return rows

    def _pairs(self, errors: dict[int, int]) -> Iterator[tuple[int, int, int, str, int]]:
        """AND can only take hits away, and OR can only add false alarms: that bounds the search."""
        simplest = {bits: min(tests.values()) for bits, tests in self.tests.items()}
        hits = {bits: self.cases(bits & self.truth) for bits in simplest}
        useful = [bits for bits in simplest if hits[bits]]
        broad = heapq.nsmallest(_PAIRED_TESTS, useful, key=lambda b: (-hits[b], errors[b]))
        narrow = heapq.nsmallest(
            _PAIRED_TESTS, useful, key=lambda b: (self.cases(b) - hits[b], errors[b])
        )
        for word, combine, pool in (("AND", int.__and__, broad), ("OR", int.__or__, narrow)):
            for a, b in combinations(pool, 2):
                bits = combine(a, b)
                if bits in (a, b) or not bits & self.truth:
                    continue
                wrong = self.cases(bits ^ self.truth)
                if wrong < min(errors[a], errors[b]):
                    first, second = sorted((simplest[a], simplest[b]))
                    yield (
                        wrong,
                        2,
                        first.cost + second.cost,
                        f"{first.sql} {word} {second.sql}",
                        bits,
                    )


def gates(columns: Columns, truth: Rule, at: At, where: Rule | None, top: int) -> pl.DataFrame:
    if top < 1:
        raise TraceError(f"`top` is the number of rules to give: at least 1, not {top}.")
    cases = Cases(columns, at)
    true, counted = evaluate(cases, truth=truth, where=where)
    true, sessions = true.filter(counted), cases.session_index().filter(counted)
    support = [sessions.filter(side).n_unique() for side in (true, ~true)]
    if not any(support) and where is not None:
        raise TraceError(f"`where` holds for none of the {len(counted):,} cases.")
    if not all(support):
        raise TraceError(
            f"The truth holds for {'all' if support[0] else 'none'} of the {len(true):,} cases, "
            "so there is nothing to separate."
        )
    own = {parse(text) for text in paths_in(expression(truth)) if not text.startswith("@")}
    allowed = {
        path: tally
        for path, tally in columns.census.paths.items()
        if not any(may_meet(path, other) for other in own) and not is_id_or_time(path, tally)
    }
    candidates = [(p, tally) for p, tally in allowed.items() if not _is_implied(p, allowed)]
    valued = {p for p, tally in candidates if states_of(p, tally) or _few_numbers(tally)}
    rows = WeightedCases(columns, valued, at, true, counted)
    search = _Search(rows.truth, rows.weights)
    with progress("Testing fields", len(candidates), " fields"):
        for start in range(0, len(candidates), rows.paths_at_once):
            batch = candidates[start : start + rows.paths_at_once]
            # In a context of its own, or the bytes read would be counted as fields.
            frame = Context().run(rows.frame, [path for path, _ in batch])
            dtypes = frame.schema
            tests = [t for path, tally in batch for t in _tests(path, tally, dtypes[show(path)])]
            outcomes = frame.select(pl.sql_expr(t.sql).alias(str(n)) for n, t in enumerate(tests))
            for test, fires in zip(tests, outcomes, strict=True):
                search.add(test, fires.fill_null(False))
            advance(len(batch))
    return pl.DataFrame(search.ranked(top), _SCHEMA, orient="row").with_columns(
        thin=pl.lit(min(support) < ENOUGH_SESSIONS), evidence=pl.lit(_evidence(*support))
    )


def _is_implied(path: FieldPath, allowed: dict[FieldPath, Tally]) -> bool:
    """It has no values to test and occurs wherever its parent does, whose tests are simpler."""
    tally, parent = allowed[path], allowed.get(path[:-1])
    if parent is None or parent.events != tally.events or "null" in parent.types | tally.types:
        return False
    return not states_of(path, tally) and not _few_numbers(tally)


def _few_numbers(tally: Tally) -> list[str]:
    values = [value for value in tally.values or () if value != "null"]
    return values if "number" in tally.types and len(values) <= _FEW_NUMBERS else []


def _tests(path: FieldPath, tally: Tally, dtype: pl.DataType) -> Iterator[Test]:
    name, depth = sql_name(show(path)), len(path)
    is_prose = "string" in tally.types and not states_of(path, tally)
    yield Test(depth + 2 + 4 * is_prose, f"{name} IS NOT NULL", name)
    yield Test(depth + 6 + 4 * is_prose, f"{name} IS NULL", name)
    values, cost = states_of(path, tally), depth
    if not values and dtype == pl.Int64:
        values, cost = _few_numbers(tally), depth + 8
    inner = dtype.inner if isinstance(dtype, pl.List) else dtype
    for cell in values:
        value = loads(cell)
        literal = sql_value(cell if inner == pl.String and not isinstance(value, str) else value)
        if is_plural(path):
            if inner == pl.Float64:  # a bare 1.5 is a decimal, which no list of floats contains
                literal = f"CAST({literal} AS DOUBLE)"
            yield Test(cost + 1, f"ARRAY_CONTAINS({name}, {literal})", name)
        else:
            yield Test(cost, f"{name} = {literal}", name)
            yield Test(cost + 4, f"{name} IS DISTINCT FROM {literal}", name)


def _evidence(positives: int, negatives: int) -> str:
    counts = f"true in {positives} session{'s' * (positives != 1)}, false in {negatives}"
    return f"too thin: {counts}" if min(positives, negatives) < ENOUGH_SESSIONS else counts


def _bits(flags: pl.Series) -> int:
    digits = flags.cast(pl.UInt8).cast(pl.String).str.join("").item()
    return int(digits or "0", 2)


_CELLS_AT_ONCE = 10_000_000


def stand_ins(columns: Columns, valued: set[FieldPath]) -> tuple[Columns, pl.Series]:
    distinct: dict[str, int] = {}
    indexes = [pl.Series(dtype=pl.UInt32)]
    job = partial(outlines, list(valued))
    for texts, local in map_bundles(job, columns.input.parts, "Sorting events"):
        shared = [distinct.setdefault(text, len(distinct)) for text in texts]
        indexes.append(pl.Series(shared, dtype=pl.UInt32).gather(list(local)))
    text = "".join(f"{line}\n" for line in distinct).encode()
    session = Session("stand-ins", File("stand-ins", len(text), content=text))
    return Columns(Corpus([session], columns.corpus.setup)), pl.concat(indexes)


class WeightedCases:
    """`true` has a row for each case that is `counted`. Only the values at `valued` are exact."""

    def __init__(
        self, columns: Columns, valued: set[FieldPath], at: At, true: pl.Series, counted: pl.Series
    ) -> None:
        self._few, self._of_record = stand_ins(columns, valued)
        self._layout, self._at, self._counted = columns.layout, at, counted
        self._endings: dict[FieldPath, pl.Series] = {}
        if at == "event":  # the heaviest last, so that the weights' high digits are short
            alike = pl.DataFrame({"true": true, "stand_in": self._of_record.filter(counted)})
            self._rows = alike.group_by(pl.all()).len("weight").sort("weight")
        else:
            self._rows = pl.DataFrame({"true": true, "weight": 1})
        self.truth, self.weights = self._rows["true"], self._rows["weight"]
        height = max(self._few.layout.records, len(self._rows))
        self.paths_at_once = max(_CELLS_AT_ONCE // height, 1)

    def frame(self, paths: list[FieldPath]) -> pl.DataFrame:
        with self._few.briefly():
            found = self._few.get(paths, presence=[path[:1] for path in paths])
            return pl.DataFrame(
                [
                    found[path].typed_at(self._stand_ins(path[:1])).alias(show(path))
                    for path in paths
                ]
            )

    def _stand_ins(self, top_key: FieldPath) -> pl.Series:
        if self._at == "event":
            return self._rows["stand_in"]
        if top_key not in self._endings:
            records = self._layout.last(self._few.has(top_key).gather(self._of_record))
            self._endings[top_key] = self._of_record.gather(records).filter(self._counted)
        return self._endings[top_key]
