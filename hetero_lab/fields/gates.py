"""This module searches for a rule of one or two tests that separates the truth from the rest."""

import heapq
from collections.abc import Iterator
from contextvars import Context
from functools import partial
from itertools import combinations, zip_longest
from math import lgamma, log, log2
from typing import Any, NamedTuple

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab._util.parallel import map_bundles
from hetero_lab._util.progress import advance, progress
from hetero_lab._util.values import loads
from hetero_lab.fields.audit import At, Cases
from hetero_lab.fields.census import is_id_or_time, names_a_code, states_of
from hetero_lab.fields.columns import Columns, warn
from hetero_lab.fields.paths import FieldPath, is_plural, may_be_inside, parse, show
from hetero_lab.fields.projection import outlines
from hetero_lab.fields.rules import Rule, expression, paths_in, sql_name, sql_value
from hetero_lab.fields.tally import Tally
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.sources.files import File
from hetero_lab.sources.session import Session

_ENOUGH_SESSIONS = 5  # on each side of the truth
_ENOUGH_BITS = 3  # chance would give as good a rule in one search of 8
_PAIRED_TESTS = 400
_FEW_NUMBERS = 6
_CELLS_AT_ONCE = 10_000_000
_SCHEMA: dict[str, Any] = {
    "rule": pl.String,
    **dict.fromkeys(("misfires", "hits", "false_alarms", "misses", "tests"), pl.Int64),
    "thin": pl.Boolean,
    "evidence": pl.String,
    "agent": pl.String,
}


class _Test(NamedTuple):
    cost: float  # in bits: the less an adapter's author would think of it, the higher
    sql: str
    path: FieldPath


def gates(columns: Columns, truth: Rule, at: At, where: Rule | None, top: int) -> pl.DataFrame:
    if top < 1:
        raise TraceError(f"`top` is the number of rules to give: at least 1, not {top}.")
    cases = _cases(Cases(columns, at), truth, where)
    own = {parse(text) for text in paths_in(expression(truth)) if not text.startswith("@")}
    allowed = {
        path: tally
        for path, tally in columns.census.paths.items()
        if not any(may_be_inside(path, other) for other in own) and not is_id_or_time(path, tally)
    }
    candidates = {path: tally for path, tally in allowed.items() if not _is_implied(path, allowed)}
    rows = _Rows(columns, candidates, at, cases)
    tests = list(rows.tested())
    rankings = []
    obstacles: dict[str, list[str]] = {}
    for (agent,), its in cases.group_by("agent", maintain_order=True):
        search = _Search(rows, agent, its)
        rankings.append(search.ranked(tests, top) if all(search.support) else [])
        if not rankings[-1]:
            obstacles.setdefault(search.obstacle, []).append(f"{agent or 'these'} traces")
    for obstacle, agents in obstacles.items():
        warn(f"No rule for {', '.join(agents)}: {obstacle}.")
    # Each agent's best rule comes before any agent's second.
    rankings.sort(key=lambda ranking: [row[6] for row in ranking[:1]])
    best = [row for rank in zip_longest(*rankings) for row in rank if row]
    return pl.DataFrame(best[:top], _SCHEMA, orient="row")


def _cases(cases: Cases, truth: Rule, where: Rule | None) -> pl.DataFrame:
    """Return the `index`, `session`, `agent` and `truth` of each case that counts."""
    true, counted = cases.evaluate(truth=truth, where=where)
    if not counted.any() and where is not None:
        raise TraceError(f"`where` holds for none of the {len(counted):,} cases.")
    if true.filter(counted).n_unique() < 2:
        raise TraceError(
            f"The truth holds for {'all' if (true & counted).any() else 'none'} of the "
            f"{counted.sum():,} cases, so there is nothing to separate. "
            "Load traces where it holds, and traces where it does not."
        )
    sessions = cases.session_index()
    agents = cases.columns.session_fact("@agent").gather(sessions)
    frame = pl.DataFrame({"session": sessions, "agent": agents, "truth": true})
    return frame.with_row_index().filter(counted)


class _Rows:
    """Cases that no test can tell apart are one row, with their number as its weight.

    Most records differ only in ids and text, so a few stand in for all. This makes a search
    3 to 7 times as fast.
    """

    def __init__(
        self, columns: Columns, candidates: dict[FieldPath, Tally], at: At, cases: pl.DataFrame
    ) -> None:
        self._candidates, self._layout, self._at = candidates, columns.layout, at
        valued = [p for p, tally in candidates.items() if states_of(p, tally) or _numbers(tally)]
        distinct: dict[str, int] = {}
        indexes = []
        job = partial(outlines, valued)
        for texts, local in map_bundles(job, columns.parts.all, "Sorting events"):
            shared = [distinct.setdefault(text, len(distinct)) for text in texts]
            indexes.append(pl.Series(shared, dtype=pl.UInt32).gather(local.tolist()))
        text = "".join(f"{line}\n" for line in distinct).encode()
        session = Session("stand-ins", File("stand-ins", len(text), content=text))
        self._few = Columns(Corpus([session], columns.corpus.setup))
        self._stand_in = pl.concat(indexes)
        self._last: dict[FieldPath, pl.Series] = {}
        if at == "event":
            alike = cases.with_columns(index=self._stand_in.gather(cases["index"]))
            self.frame = alike.group_by("index", "agent", "truth").len("weight").sort("weight")
        else:
            self.frame = cases.with_columns(weight=1)

    def tested(self) -> Iterator[tuple[_Test, int]]:
        """Yield each test with the rows on which it fires, as the bits of an integer."""
        paths = list(self._candidates)
        at_once = max(_CELLS_AT_ONCE // max(self._few.layout.records, len(self.frame)), 1)
        with progress("Testing fields", len(paths), " fields"):
            for start in range(0, len(paths), at_once):
                batch = paths[start : start + at_once]
                # In a context of its own, or the bytes read would be counted as fields.
                values = Context().run(self._values, batch)
                dtypes = values.schema
                tests = [t for p in batch for t in _tests(p, self._candidates[p], dtypes[show(p)])]
                fired = values.select(pl.sql_expr(t.sql).alias(str(n)) for n, t in enumerate(tests))
                yield from zip(tests, map(_bits, fired.fill_null(False)), strict=True)
                advance(len(batch))

    def staleness(self, key: FieldPath, sessions: pl.Series) -> float:
        """Return a cost in bits for a key that was last set long before these sessions ended."""
        if self._at == "event":
            return 0
        behind = (self._last[()] - self._last[key]).gather(sessions).drop_nulls()
        return log2(1 + sum(behind) / len(behind)) if len(behind) else 0

    def _values(self, paths: list[FieldPath]) -> pl.DataFrame:
        with self._few.briefly():
            found = self._few.get(paths, presence=[path[:1] for path in paths])
            return pl.DataFrame(
                [found[p].typed_at(self._stand_ins(p[:1])).alias(show(p)) for p in paths]
            )

    def _stand_ins(self, key: FieldPath) -> pl.Series:
        if self._at == "event":
            return self.frame["index"]
        if not self._last:
            self._last[()] = self._layout.last(self._stand_in.is_not_null())
        if key not in self._last:
            self._last[key] = self._layout.last(self._few.has(key).gather(self._stand_in))
        return self._stand_in.gather(self._last[key].gather(self.frame["index"]))


class _Search:
    """A search ranks rules on one agent's cases. A set of rows is the bits of an integer."""

    def __init__(self, rows: _Rows, agent: Any, cases: pl.DataFrame) -> None:
        self._rows, self._agent = rows, agent
        weights = rows.frame["weight"]
        self._digits = [
            (n, _bits(weights & (1 << n) > 0)) for n in range(max(weights).bit_length())
        ]
        self._all = _bits(rows.frame["agent"].eq_missing(agent))
        self._truth = _bits(rows.frame["truth"]) & self._all
        self._total, self._positives = len(cases), self._count(self._truth)
        self._true_sessions = cases.filter("truth")["session"].unique()
        self.support = len(self._true_sessions), cases.filter(truth=False)["session"].n_unique()
        # Where the truth is one for a whole session, its events are no separate evidence.
        sessions = cases["session"].n_unique()
        self._worth = sessions / len(cases) if sum(self.support) == sessions else 1

    @property
    def obstacle(self) -> str:
        if all(self.support):
            return (
                "no field that holds a state goes with the truth. Ids, times, the words of a text "
                "and the paths in the truth are not tried"
            )
        return (
            f"the truth holds for {'all' if self.support[0] else 'none'} of their cases. "
            f"Add traces where it {'does not hold' if self.support[0] else 'holds'}"
        )

    def ranked(self, tested: list[tuple[_Test, int]], top: int) -> list[tuple[Any, ...]]:
        """Rank by how unlikely the fit is by chance, less what each test costs."""
        # Of the tests that fire on the same cases, keep the cheapest for each path.
        alike: dict[int, dict[FieldPath, _Test]] = {}
        keys = {test.path[:1] for test, _ in tested}
        staleness = {key: self._rows.staleness(key, self._true_sessions) for key in keys}
        for test, bits in tested:
            if bits & self._truth and (bits := bits & self._all) != self._all:
                test = test._replace(cost=test.cost + staleness[test.path[:1]])
                tests = alike.setdefault(bits, {})
                tests[test.path] = min(test, tests.get(test.path, test))
        choice = log2(len(alike) or 1)  # what picking the best of so many tests gains by luck
        rules = [((test,), "", bits) for bits, tests in alike.items() for test in tests.values()]
        scored = []
        for parts, word, bits in (*rules, *self._pairs(alike)):
            hits, fired = self._count(bits & self._truth), self._count(bits)
            if hits * self._total > fired * self._positives:
                margin = self._surprise(hits, fired) - choice * len(parts)
                cost = sum(test.cost for test in parts)
                sql = f" {word} ".join(test.sql for test in parts)
                scored.append((cost - margin, sql, hits, fired - hits, len(parts), margin))
        rows = []
        for _, sql, hits, false_alarms, count, margin in heapq.nsmallest(top, scored):
            misses = self._positives - hits
            counts = false_alarms + misses, hits, false_alarms, misses, count
            rows.append((sql, *counts, *self._evidence(margin), self._agent))
        return rows

    def _count(self, bits: int) -> int:
        return sum([(bits & rows).bit_count() << place for place, rows in self._digits])

    def _surprise(self, hits: int, fired: int) -> float:
        """Return in bits how unlikely so many hits are for a rule that fires at random."""
        total, positives = self._total, self._positives
        ways = _ln_ways(fired, hits) + _ln_ways(total - fired, positives - hits)
        return round(self._worth * (_ln_ways(total, positives) - ways) / log(2), 6)

    def _pairs(
        self, alike: dict[int, dict[FieldPath, _Test]]
    ) -> Iterator[tuple[tuple[_Test, ...], str, int]]:
        """Try AND on the tests with most hits, and OR on those with fewest false alarms."""
        cheapest = {bits: min(tests.values()) for bits, tests in alike.items()}
        hits = {bits: self._count(bits & self._truth) for bits in alike}
        errors = {bits: self._count(bits ^ self._truth) for bits in alike}
        broad = sorted(alike, key=lambda b: (-hits[b], errors[b]))[:_PAIRED_TESTS]
        narrow = sorted(alike, key=lambda b: (errors[b] + hits[b], -hits[b]))[:_PAIRED_TESTS]
        for word, combine, pool in (("AND", int.__and__, broad), ("OR", int.__or__, narrow)):
            for a, b in combinations(pool, 2):
                bits = combine(a, b)
                fewest = min(errors[a], errors[b])
                if bits not in (a, b) and self._count(bits ^ self._truth) < fewest:
                    yield tuple(sorted((cheapest[a], cheapest[b]))), word, bits

    def _evidence(self, margin: float) -> tuple[bool, str]:
        true, false = self.support
        counts = f"true in {true} session{'s' * (true != 1)}, false in {false}"
        needs = [
            f"{_ENOUGH_SESSIONS - sessions} more where it is {side}"
            for side, sessions in (("true", true), ("false", false))
            if sessions < _ENOUGH_SESSIONS
        ]
        if needs:
            return True, f"too thin: {counts}. Record {' and '.join(needs)}"
        if margin < _ENOUGH_BITS:
            rarer = "true" if true <= false else "false"
            return True, f"may be chance: {counts}. Record more where it is {rarer}"
        return False, counts


def _ln_ways(items: int, chosen: int) -> float:
    return lgamma(items + 1) - lgamma(chosen + 1) - lgamma(items - chosen + 1)


def _is_implied(path: FieldPath, allowed: dict[FieldPath, Tally]) -> bool:
    """Tell whether a path has no values to test, and occurs exactly where its parent does."""
    tally, parent = allowed[path], allowed.get(path[:-1])
    if parent is None or parent.events != tally.events or "null" in parent.types | tally.types:
        return False
    return not states_of(path, tally) and not _numbers(tally)


def _numbers(tally: Tally) -> list[str]:
    return tally.filled if "number" in tally.types and len(tally.filled) <= _FEW_NUMBERS else []


def _tests(path: FieldPath, tally: Tally, dtype: pl.DataType) -> Iterator[_Test]:
    name, values = sql_name(show(path)), states_of(path, tally)
    cost = len(path) / 2
    presence = cost + 1 + 2 * ("string" in tally.types and not values)
    yield _Test(presence, f"{name} IS NOT NULL", path)
    yield _Test(presence + 2, f"{name} IS NULL", path)
    if not values and dtype == pl.Int64:  # an amount has one value only by accident
        values, cost = _numbers(tally), cost + 6
    cost += 0.5 * (not names_a_code(path) and "boolean" not in tally.types)
    inner = dtype.inner if isinstance(dtype, pl.List) else dtype
    for cell in values:
        value = loads(cell)
        literal = sql_value(cell if inner == pl.String and not isinstance(value, str) else value)
        price = cost + 4 * (cell == "0")  # the code of a tool that simply worked
        if is_plural(path):
            if inner == pl.Float64:  # a bare 1.5 is a decimal, which no list of floats contains
                literal = f"CAST({literal} AS DOUBLE)"
            yield _Test(price + 0.5, f"ARRAY_CONTAINS({name}, {literal})", path)
        else:
            yield _Test(price, f"{name} = {literal}", path)
            yield _Test(cost + 2, f"{name} IS DISTINCT FROM {literal}", path)


def _bits(flags: pl.Series) -> int:
    digits = flags.cast(pl.UInt8).cast(pl.String).str.join("").item()
    return int(digits or "0", 2)
