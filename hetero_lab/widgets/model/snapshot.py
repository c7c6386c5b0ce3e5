"""A session as far as it has been read, indexed by line."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from hetero_lab._util.values import Object, as_object, as_text, cut
from hetero_lab.checks.finding import Finding
from hetero_lab.pipeline.judging import Judged
from hetero_lab.pipeline.tables import Summary
from hetero_lab.widgets.model.events import PlacedRun
from hetero_lab.widgets.model.stream import Stream
from hetero_lab.wire.facts import MAIN, Call

Item = TypeVar("Item")


class ByLine(Generic[Item]):
    def __init__(
        self, items: Iterable[Item], lines_of: Callable[[Item], Iterable[int | None]]
    ) -> None:
        self._items: defaultdict[int, list[Item]] = defaultdict(list)
        for item in items:
            for line in set(filter(None, lines_of(item))):
                self._items[line].append(item)
        self.lines = sorted(self._items)

    def between(self, first: int, last: int) -> list[Item]:
        lines = self.lines[bisect_left(self.lines, first) : bisect_right(self.lines, last)]
        return [item for line in lines for item in self._items[line]]

    def at(self, line: int) -> list[Item]:
        return self._items.get(line, [])

    def neighbours(self, line: int) -> tuple[int | None, int | None]:
        before, after = bisect_left(self.lines, line), bisect_right(self.lines, line)
        return (
            self.lines[before - 1] if before else None,
            self.lines[after] if after < len(self.lines) else None,
        )


class Snapshot:
    def __init__(self, summary: Summary, stream: Stream, judged: list[Judged]) -> None:
        self.summary, self.stream = summary, stream
        self.last_line = stream.line_of(len(stream) - 1)
        self.runs: list[PlacedRun] = []
        first_line, first_seq = stream.line_of(0), 0
        for run in judged:
            last_line = run.run.reading.last_lines[run.run.index] or first_line
            self.runs.append(PlacedRun(run, first_line, last_line, first_seq))
            first_line = stream.line_of(bisect_right(stream.lines, last_line))
            first_seq += len(run.lines)
        self.steps = [step for run in judged for step in run.facts.steps]
        self.calls = [c for run in judged for c in run.facts.content if isinstance(c, Call)]
        self.boundaries = ByLine(self.steps, lambda step: [step.first_line])
        self.call_ends = ByLine(self.calls, lambda call: [call.line, call.result_line])
        self.findings = ByLine(summary.findings, lambda finding: [finding.line])
        self.faults: defaultdict[str | None, list[Finding]] = defaultdict(list)  # by call id
        for finding in summary.findings:
            if finding.call_id and finding.severity == "error":
                self.faults[finding.call_id].append(finding)
        self._spawners = {call.id: call for call in self.calls}

    @property
    def landing(self) -> int | None:
        """The line to open on: that of the first error, else the first."""
        error = self.summary.verdict.first_error
        return (error and error.line) or self.stream.line_of(0) or None

    def run_at(self, line: int) -> PlacedRun | None:
        return next((run for run in reversed(self.runs) if run.first_line <= line), None)

    def scope_name(self, scope: str) -> str:
        call = self._spawners.get(scope) if scope != MAIN else None
        given = as_object(call and call.input)
        return cut(as_text(given.get("description") or given.get("subagent_type")) or scope, 60)


def finding_data(finding: Finding) -> Object:
    return finding._asdict() | {"message": cut(finding.message, 4000)}
