"""What a change to an adapter or reducer changes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import polars as pl

from hetero_lab._util.errors import TraceError, UnreadableError
from hetero_lab._util.parallel import map_bundles
from hetero_lab._util.terminal import safe
from hetero_lab._util.values import cut, dumps
from hetero_lab.adapters.contract import Event
from hetero_lab.checks.finding import Finding
from hetero_lab.pipeline.analysis import Analysis
from hetero_lab.pipeline.frames import Row, finding_row, frame_of_rows, schema_of
from hetero_lab.pipeline.setup import Setup
from hetero_lab.sources.session import Session, report_unreadable

# Added by the host after the adapter, or read from the clock.
_NOT_THE_ADAPTERS = ("assistantMessage", "skipMessageFetch", "uiMessages", "updatedAt")
_EVENTS = {"session": pl.String, "seq": pl.Int64, "line": pl.Int64} | dict.fromkeys(
    ("path", "before", "after"), pl.String
)
_FINDINGS = {"change": pl.String} | schema_of("findings")
_LISTED = 20
_ABSENT = object()


@dataclass(frozen=True)
class Diff:
    events: pl.DataFrame  # the first differing event of each session that has one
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
        """Both frames as one, in which an event's `change` is "differs"."""
        events = self.events.with_columns(change=pl.lit("differs"))
        return pl.concat([self.findings, events], how="diagonal")

    def describe(self, most: int | None = None) -> str:
        lines = [
            f"Events differ in {len(self.events)} of {self.sessions} sessions. "
            f"Findings: {len(self.fixed)} fixed, {len(self.introduced)} introduced."
        ]
        if self.unserved:
            lines.append(f"Not compared, as one side has no adapter for them: {self.unserved}.")
        changes = [
            f"{f['change']}: {_place(f)}: {f['severity']} {f['code']} {f['message']}"
            for f in self.findings.iter_rows(named=True)
        ]
        events = [
            f"differs: {_place(e)}: {e['path']}: {_cut(e['before'])} → {_cut(e['after'])}"
            for e in self.events.iter_rows(named=True)
        ]
        for listed in (changes, events):
            lines += listed[:most]
            if most and len(listed) > most:
                lines.append(f"… and {len(listed) - most} more")
        return "\n".join(safe(line) for line in lines)

    def __repr__(self) -> str:
        return self.describe(_LISTED)


def diff(
    sessions: Sequence[Session], after: Setup, others: Sequence[Session], before: Setup
) -> Diff:
    baseline = {session.name: session for session in others}
    if baseline.keys() != {session.name for session in sessions}:
        raise TraceError("A diff compares two pipelines over the same sessions; these differ.")
    events: list[Row] = []
    findings: list[Row] = []
    problems: list[str] = []
    are_served: list[bool] = []

    def compare(bundle: list[Session]) -> None:
        for session in bundle:
            try:
                old = Analysis.whole(baseline[session.name], before)
                new = Analysis.whole(session, after)
            except UnreadableError as error:
                problems.append(str(error))
                continue
            origins = {analysis.verdict.layers[1].origin for analysis in (old, new)}
            are_served.append("not checked" not in origins)
            if not are_served[-1]:
                continue
            if difference := _first_difference(old, new):
                events.append((session.name, *difference))
            for change, side, other in (("fixed", old, new), ("introduced", new, old)):
                only = _only_in(side.findings, other.findings)
                findings.extend((change, *finding_row(session.name, finding)) for finding in only)

    map_bundles(compare, sessions, "Comparing", portable=False)
    report_unreadable(sessions, problems)
    frames = frame_of_rows(_EVENTS, events), frame_of_rows(_FINDINGS, findings)
    return Diff(*frames, are_served.count(True), are_served.count(False))


def _only_in(findings: list[Finding], others: list[Finding]) -> Iterator[Finding]:
    remaining = Counter((f.code, f.severity, f.line) for f in others)
    for finding in findings:
        key = (finding.code, finding.severity, finding.line)
        remaining[key] -= 1
        if remaining[key] < 0:
            yield finding


def _events(analysis: Analysis) -> Iterator[tuple[Event | None, int | None]]:
    for judged in analysis.judged:
        yield from zip(judged.run.output.events, judged.lines, strict=True)


def _first_difference(before: Analysis, after: Analysis) -> Row | None:
    pairs = zip_longest(_events(before), _events(after), fillvalue=(None, None))
    for seq, ((old, old_line), (new, new_line)) in enumerate(pairs):
        if old == new:
            continue
        line = min(filter(None, (old_line, new_line)), default=None)
        if not old or not new or old["type"] != new["type"]:
            return seq, line, "event", old and dumps(old), new and dumps(new)
        found = _differ(old["data"], new["data"], f"{new['type']}.data")
        steps = (old.get("stepIndex"), new.get("stepIndex"))
        if not found and None not in steps:
            found = _differ(*steps, f"{new['type']}.stepIndex")
        if found:
            return seq, line, *found
    return None


def _differ(old: Any, new: Any, path: str) -> tuple[str, str | None, str | None] | None:
    if old == new:
        return None
    inner: Iterator[tuple[Any, Any, str]]
    if isinstance(old, dict) and isinstance(new, dict):
        keys = (key for key in old | new if key not in _NOT_THE_ADAPTERS)
        inner = ((old.get(k, _ABSENT), new.get(k, _ABSENT), f"{path}.{k}") for k in keys)
    elif isinstance(old, list) and isinstance(new, list):
        pairs = enumerate(zip_longest(old, new, fillvalue=_ABSENT))
        inner = ((a, b, f"{path}[{index}]") for index, (a, b) in pairs)
    else:
        return path, None if old is _ABSENT else dumps(old), None if new is _ABSENT else dumps(new)
    return next(filter(None, (_differ(*part) for part in inner)), None)


def _place(row: dict[str, Any]) -> str:
    return f"{row['session']}:{row['line']}" if row["line"] else str(row["session"])


def _cut(text: str | None) -> str:
    return "(absent)" if text is None else cut(text, 100)
