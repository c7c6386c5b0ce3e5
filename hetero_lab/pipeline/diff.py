"""A diff shows what a change to an adapter or a reducer does to events, rows and findings."""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

from hetero_lab._util.errors import TraceError, UnreadableError
from hetero_lab._util.parallel import map_bundles
from hetero_lab._util.terminal import safe
from hetero_lab._util.values import Object, cut, dumps
from hetero_lab.checks.finding import Finding
from hetero_lab.lobehub.dumps import VOLATILE_KEYS, generated_ids, keys_left_out, row_identity
from hetero_lab.pipeline.analysis import Analysis, Judged, Memory
from hetero_lab.pipeline.corpus import Corpus, Job
from hetero_lab.pipeline.frames import Row, finding_row, frame_of_rows, schema_from, schema_of
from hetero_lab.pipeline.setup import Setup
from hetero_lab.pipeline.verdict import counted
from hetero_lab.sources.session import report_unreadable

if TYPE_CHECKING:
    import polars as pl

_LISTED = 20
_ABSENT = object()
_INDEX = re.compile(r"\[\d+\]")


@dataclass(frozen=True)
class Diff:
    summary: pl.DataFrame  # every kind of difference, with its count and one example
    events: pl.DataFrame  # the first differing event of each session that has one
    rows: pl.DataFrame  # likewise the first differing row of a message or thread
    findings: pl.DataFrame  # `change` is "fixed" or "introduced"
    sessions: int  # that were compared
    unserved: int  # sessions that one side has no adapter for

    @property
    def fixed(self) -> pl.DataFrame:
        return self.findings.filter(change="fixed").drop("change")

    @property
    def introduced(self) -> pl.DataFrame:
        return self.findings.filter(change="introduced").drop("change")

    @property
    def changes(self) -> pl.DataFrame:
        """This is all the frames as one. `change` tells them apart."""
        import polars as pl

        events = self.events.with_columns(change=pl.lit("differs"))
        rows = self.rows.with_columns(change=pl.lit("row differs"))
        return pl.concat([self.findings, events, rows, self.summary], how="diagonal")

    def describe(self, most: int | None = None) -> str:
        lines = [
            f"Events differ in {len(self.events)} of {self.sessions} sessions, "
            f"and rows in {len(self.rows)}. "
            f"Findings: {len(self.fixed)} fixed, {len(self.introduced)} introduced."
        ]
        if self.unserved:
            lines.append(f"Not compared, as one side has no adapter for them: {self.unserved}.")
        changes = [
            f"{f['change']}: {_place(f)}: {f['severity']} {f['code']} {f['message']}"
            for f in self.findings.iter_rows(named=True)
        ]
        for listed in (changes, list(map(_described, self.summary.iter_rows(named=True)))):
            lines += listed[:most]
            if most and len(listed) > most:
                lines.append(f"… and {len(listed) - most} more")
        return "\n".join(safe(line) for line in lines)

    def __repr__(self) -> str:
        return self.describe(_LISTED)


def _described(kind: Object) -> str:
    total = counted(kind["count"], "event" if kind["layer"] == "adapter" else "row")
    head = f"{kind['path']} {kind['change']}: {total} in {counted(kind['sessions'], 'session')}"
    before, after = (cut(kind[side] or "(absent)", 100) for side in ("before", "after"))
    return f"{head}\n    {_place(kind)}: {before} → {after}"


def _place(row: Object) -> str:
    return f"{row['session']}:{row['line']}" if row["line"] else str(row["session"])


class _Item(NamedTuple):
    """An item is an event, or the row of a message or a thread."""

    seq: int
    line: int | None
    kind: str
    about: Hashable  # this finds the same item on the other side, among those of its kind
    value: Object


class _Difference(NamedTuple):
    seq: int
    line: int | None
    path: str
    change: str
    before: Any
    after: Any

    @property
    def values(self) -> Iterator[str | None]:
        return (None if value is _ABSENT else dumps(value) for value in (self.before, self.after))


@dataclass
class _Tally:
    """This collects the differences of some sessions."""

    kinds: list[Row] = field(default_factory=list)  # each session's own summary
    firsts: list[Row] = field(default_factory=list)
    findings: list[Row] = field(default_factory=list)
    are_served: list[bool] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    memories: tuple[Memory, Memory] = field(default_factory=lambda: ({}, {}))

    def count(self, session: str, layer: str, items: Iterator[list[_Difference]]) -> None:
        counts: Counter[tuple[str, str]] = Counter()
        examples: dict[tuple[str, str], _Difference] = {}
        for differences in filter(None, items):
            if not counts:
                first = differences[0]
                path = "event" if "." not in first.path and layer == "adapter" else first.path
                self.firsts.append((layer, session, first.seq, first.line, path, *first.values))
            kinds = {(_INDEX.sub("[]", d.path), d.change): d for d in differences}
            counts.update(kinds.keys())
            examples.update((kind, kinds[kind]) for kind in kinds.keys() - examples.keys())
        for kind, one in examples.items():
            self.kinds.append((layer, *kind, counts[kind], 1, session, one.line, *one.values))


class _Pair(NamedTuple):
    before: Job
    after: Job

    @property
    def size(self) -> int:
        return self.before.size + self.after.size


def diff(after: Corpus, before: Corpus) -> Diff:
    import polars as pl

    others = {job.session.name: job for job in before.jobs()}
    if others.keys() != {session.name for session in after.sessions}:
        raise TraceError("A diff compares two pipelines over the same sessions; these differ.")
    # Both sides get the same earlier usage of a resumed thread, or their usage would differ.
    told = next(
        (s.earlier_usage for s in (after.setup, before.setup) if s.earlier_usage is not None), None
    )
    setups = [
        s if s.earlier_usage else replace(s, earlier_usage=told)
        for s in (before.setup, after.setup)
    ]
    pairs = [_Pair(others[job.session.name], job) for job in after.jobs()]
    portable = all(setup.is_portable for setup in setups)
    tallies = map_bundles(
        partial(_compare, setups[0], setups[1]), pairs, "Comparing", portable=portable
    )
    for tally in tallies:
        before.memory.update(tally.memories[0])
        after.memory.update(tally.memories[1])
    report_unreadable(after.sessions, [problem for t in tallies for problem in t.problems])

    def frame(name: str, schema: Any) -> pl.DataFrame:
        return frame_of_rows(schema, [row for tally in tallies for row in getattr(tally, name)])

    kinds = frame(
        "kinds", schema_from("layer path change #count #sessions session #line before after")
    )
    summary = kinds.group_by("layer", "path", "change").agg(
        pl.col("count", "sessions").sum(), pl.col("session", "line", "before", "after").first()
    )
    firsts = frame("firsts", schema_from("layer session #seq #line path before after"))
    are_served = Counter(is_served for tally in tallies for is_served in tally.are_served)
    return Diff(
        summary.sort("layer", -pl.col("count"), "path", "change"),
        firsts.filter(layer="adapter").drop("layer"),
        firsts.filter(layer="persistence").drop("layer"),
        frame("findings", schema_from("change") | schema_of("findings")),
        are_served[True],
        are_served[False],
    )


def _compare(before: Setup, after: Setup, pairs: list[_Pair]) -> _Tally:
    tally = _Tally()
    for pair in pairs:
        try:
            old = pair.before.analysis(before, tally.memories[0])
            new = pair.after.analysis(after, tally.memories[1])
        except UnreadableError as error:
            tally.problems.append(str(error))
            continue
        tally.are_served.append(all(run.is_served for run in (*old.runs, *new.runs)))
        if not tally.are_served[-1]:
            continue
        name = pair.after.session.name
        _refuse_two_vocabularies(old, new)
        tally.count(name, "adapter", _event_differences(old, new))
        tally.count(name, "persistence", _row_differences(old, new))
        for change, side, other in (("fixed", old, new), ("introduced", new, old)):
            only = _only_in(side.findings, other.findings)
            tally.findings += ((change, *finding_row(name, finding)) for finding in only)
    return tally


def _refuse_two_vocabularies(*sides: Analysis) -> None:
    spoken = (run.vocabulary for side in sides for run in side.runs if run.output.events)
    names = sorted({getattr(vocabulary, "name", "an unknown one") for vocabulary in spoken})
    if len(names) > 1:
        raise TraceError(
            f"The two adapters speak different vocabularies: {' and '.join(names)}. Compare with "
            "an earlier version of your own, as in --against git:HEAD."
        )


def _only_in(findings: list[Finding], others: list[Finding]) -> Iterator[Finding]:
    def keys(f: Finding) -> list[Hashable]:
        return [(f.code, f.cause, f.severity, line) for line in (f.line, *f.also)]

    remaining = Counter(key for finding in others for key in keys(finding))
    for finding in findings:
        remaining.subtract(own := keys(finding))
        if any(remaining[key] < 0 for key in own):
            yield finding


def _event_differences(before: Analysis, after: Analysis) -> Iterator[list[_Difference]]:
    old, new = list(_events(before)), list(_events(after))
    skipped: frozenset[str] = frozenset()
    if all(run.has_persistence for run in after.runs):
        skipped = VOLATILE_KEYS.union(
            *(keys_left_out(item.value for item in side) for side in (old, new))
        )
    return _differences(_paired(old, new), {}, skipped)


def _events(analysis: Analysis) -> Iterator[_Item]:
    seq, near = 0, None
    for judged in analysis.judged:
        describe = judged.run.vocabulary.describe
        for event, line in zip(judged.run.output.events, judged.lines, strict=True):
            told, near = describe(event), line or near
            yield _Item(seq, line, told.type, (near, told.subtype, told.call_id), event)
            seq += 1


def _row_differences(before: Analysis, after: Analysis) -> Iterator[list[_Difference]]:
    old, new = ([*_rows(side.judged)] for side in (before, after))
    pairs = _paired(old, new)
    # One more row renumbers all that follow, which is no difference.
    renamed = {
        later: earlier
        for a, b in reversed(pairs)
        if a and b
        for earlier, later in zip(generated_ids(a.value), generated_ids(b.value), strict=True)
        if earlier and later
    }
    return _differences(pairs, renamed, VOLATILE_KEYS)


def _rows(runs: Sequence[Judged]) -> Iterator[_Item]:
    seqs = count()
    for judged in runs:
        executor, rows = judged.run.executor, judged.run.rows
        causes = executor.created_by if executor and not judged.run.export else {}
        for key, row in (rows.messages | rows.threads).items():
            role, about = ("thread", None) if key in rows.threads else row_identity(row)
            line = None if (cause := causes.get(key)) is None else judged.lines[cause]
            yield _Item(next(seqs), line, f"{role} row", about, row)


_Pairs = list[tuple[_Item | None, _Item | None]]


def _paired(old: list[_Item], new: list[_Item]) -> _Pairs:
    """An item that is added or removed must not make all the later ones differ."""
    if [item.kind for item in old] == [item.kind for item in new]:
        return list(zip(old, new, strict=True))
    partners: dict[int, _Item] = {}  # by the `seq` of the new one
    keys: list[Callable[[_Item], Hashable]] = [
        lambda item: (item.kind, item.about),
        lambda item: hash(dumps(item.value)),
        lambda item: (item.kind, item.line),
    ]
    for key in keys:
        waiting: defaultdict[Hashable, deque[_Item]] = defaultdict(deque)
        for item in old:
            waiting[key(item)].append(item)
        for item in new:
            if item.seq not in partners and (same := waiting.get(key(item))):
                partners[item.seq] = same.popleft()
        old = sorted((item for left in waiting.values() for item in left), key=lambda i: i.seq)
    pairs: _Pairs = []
    removed = deque(old)
    for item in new:
        partner = partners.get(item.seq)
        while removed and partner and removed[0].seq < partner.seq:
            pairs.append((removed.popleft(), None))
        pairs.append((partner, item))
    return pairs + [(item, None) for item in removed]


def _differences(
    pairs: _Pairs, renamed: Mapping[str, str], skipped: frozenset[str]
) -> Iterator[list[_Difference]]:
    """This yields the differences of each item."""

    def within(old: Any, new: Any, path: str) -> Iterator[tuple[str, str, Any, Any]]:
        if type(old) is dict and type(new) is dict:
            if renamed or old != new:
                for key in old | new:
                    if key not in skipped:
                        yield from within(
                            old.get(key, _ABSENT), new.get(key, _ABSENT), f"{path}.{key}"
                        )
        elif type(old) is list and type(new) is list:
            if renamed or old != new:
                for index, (a, b) in enumerate(zip_longest(old, new, fillvalue=_ABSENT)):
                    yield from within(a, b, f"{path}[{index}]")
        elif old != (renamed.get(new, new) if type(new) is str else new):
            change = "added" if old is _ABSENT else "removed" if new is _ABSENT else "changed"
            yield path, change, old, new

    previous = -1
    for old, new in pairs:
        if old and new:
            found = list(within(old.value, new.value, new.kind))
            if old.seq < previous:
                found.append((new.kind, "moved", f"position {old.seq}", f"position {new.seq}"))
            previous, line = old.seq, min(filter(None, (old.line, new.line)), default=None)
            yield [_Difference(new.seq, line, *difference) for difference in found]
        elif old:
            yield [_Difference(old.seq, old.line, old.kind, "removed", old.value, _ABSENT)]
        elif new:
            yield [_Difference(new.seq, new.line, new.kind, "added", _ABSENT, new.value)]
