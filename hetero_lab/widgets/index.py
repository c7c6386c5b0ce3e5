"""The index finds what happened at a line. It grows with the session, at the cost of the news."""

from array import array
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from hetero_lab._util.values import Object, cut
from hetero_lab.checks.finding import Finding
from hetero_lab.pipeline.analysis import Judged
from hetero_lab.pipeline.verdict import Summary
from hetero_lab.shown.vocabulary import Vocabulary
from hetero_lab.widgets.stream import Stream
from hetero_lab.wire.facts import MAIN, Call, Facts, HostRequest, Passage, Step, Turn

Item = TypeVar("Item")


class ByLine(Generic[Item]):
    def __init__(self) -> None:
        self.lines: list[int] = []
        self._items: dict[int, list[Item]] = {}

    def add(self, line: int | None, item: Item) -> None:
        if line:
            if line not in self._items:
                insort(self.lines, line)
            self._items.setdefault(line, []).append(item)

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


class FactCursor:
    """A reader only ever appends to its facts. This remembers how much of them has been seen."""

    def __init__(self) -> None:
        self._seen = dict.fromkeys(("turns", "steps", "content", "requests"), 0)

    def news(self, facts: Facts) -> list[Turn | Step | Passage | Call | HostRequest]:
        found = []
        for name, seen in self._seen.items():
            items = getattr(facts, name)
            found += items[seen:]
            self._seen[name] = len(items)
        return sorted(found, key=start_of)


def start_of(fact: Turn | Step | Passage | Call | HostRequest) -> int:
    return fact.first_line if isinstance(fact, Turn | Step) else fact.line


class PlacedRun:
    """This puts the app's events of one run beside the raw lines that caused them.

    An event with no known line stands with the one before it, or at the end of the run.
    """

    def __init__(self, judged: Judged, first_line: int, first_seq: int) -> None:
        self.judged, self.first_line, self.first_seq = judged, first_line, first_seq
        self.run, self.facts, self.shown = judged.run, judged.facts, judged.match.shown
        self.has_adapter = judged.run.adapter_origin != "not checked"
        known = len(judged.lines)
        while known and judged.lines[known - 1] is None:
            known -= 1
        self.known_lines = list(judged.lines)
        self.lines: list[int] = []
        previous = first_line
        for line in judged.lines[:known]:
            previous = line or previous
            self.lines.append(previous)
        self.reach = max(self.lines, default=0)  # the last line that is known to have an event
        self.lines += [self.last_line] * (len(judged.lines) - known)
        self._sorted_lines = sorted(self.lines)
        self._by_line = array("q", sorted(range(len(self.lines)), key=self.lines.__getitem__))
        self._reached = array("q", accumulate(self._by_line, max))

    @property
    def events(self) -> list[Object]:
        return self.run.output.events

    @property
    def last_line(self) -> int:
        return self.run.reading.last_lines[self.run.index] or self.first_line

    def translator(self) -> Vocabulary:
        agent = self.run.reading.agent
        return self.run.vocabulary(agent.name or "", agent.transport)

    def prompt_of(self, turn: Turn) -> str | None:
        return self.run.reading.readers[self.run.index].prompt_of(turn)

    def catch_up(self) -> None:
        self.facts = self.run.reading.facts_of(self.run.index)
        self.shown.catch_up()
        for seq in range(len(self.lines), len(self.events)):
            known = self.run.output.lines[seq]
            line = max(known or self.last_line, *self._sorted_lines[-1:], self.first_line)
            self.known_lines.append(known)
            self.lines.append(line)
            self._sorted_lines.append(line)
            self._by_line.append(seq)
            self._reached.append(seq)

    def seqs_between(self, first: int, last: int) -> Sequence[int]:
        lines = self._sorted_lines
        return self._by_line[bisect_left(lines, first) : bisect_right(lines, last)]

    def seq_after(self, line: int) -> int:
        """Returns the last event that the app has seen once it has read this line, or -1."""
        count = bisect_right(self._sorted_lines, line)
        return self._reached[count - 1] if count else -1

    def line_of(self, seq: int | None) -> int:
        return self.first_line if seq is None or seq < 0 else self.lines[seq]


class Join(NamedTuple):
    placed: PlacedRun
    call_id: str
    call: Call | None  # None if only the adapter knows of it


class SessionIndex:
    """The verdict is that of `checked_to`. The lines after it are indexed, but not yet checked."""

    def __init__(self, summary: Summary, stream: Stream, judged: Sequence[Judged]) -> None:
        self.summary, self.stream = summary, stream
        self.checked_to = self.last_line
        self.runs: list[PlacedRun] = []
        self.outline: list[Turn | Step | HostRequest] = []
        self.turns: list[Turn] = []
        self.requests = ByLine[HostRequest]()
        self.steps: defaultdict[str, list[Step]] = defaultdict(list, {MAIN: []})  # by scope
        self.calls: defaultdict[str, list[Call]] = defaultdict(list)  # by scope
        self.step_count = self.call_count = self.app_call_count = 0
        self.joins: list[Join] = []
        self.join_rows: dict[Call, int] = {}
        self.boundaries, self.call_ends = ByLine[Step](), ByLine[Call]()
        self.turn_edges = ByLine[Turn]()
        self.findings = ByLine[Finding]()
        self._faults: defaultdict[str | None, list[Finding]] = defaultdict(list)  # by call id
        self.unanswered: list[Call] = []
        self._unended: list[Turn] = []
        self._calls_by_id: dict[str, list[Call]] = {}
        self._cursor = FactCursor()
        for finding in summary.findings:
            self.findings.add(finding.line, finding)
        # One finding of the summary may stand for the same fault in many calls.
        for finding in chain(summary.findings, *(run.unfolded for run in judged)):
            if finding.call_id and finding.severity == "error":
                self._faults[finding.call_id].append(finding)
        self.catch_up(judged)

    @property
    def last_line(self) -> int:
        return self.stream.line_of(len(self.stream) - 1)

    @property
    def has_unchecked_lines(self) -> bool:
        return self.checked_to < self.last_line

    def catch_up(self, new_runs: Sequence[Judged]) -> None:
        """Takes in what the last run has gained, and then the runs that have begun since."""
        if self.runs:
            self.runs[-1].catch_up()
            self._take_facts(self.runs[-1])
        for judged in new_runs:
            first_record = first_seq = 0
            for before in self.runs[-1:]:
                first_record = bisect_right(self.stream.lines, before.last_line)
                first_seq = before.first_seq + len(before.events)
            first_line = self.stream.line_of(min(first_record, len(self.stream) - 1))
            self.runs.append(placed := PlacedRun(judged, first_line, first_seq))
            self._cursor = FactCursor()
            self._take_facts(placed)
            mentioned = placed.shown.announcements | placed.shown.results
            known = judged.match.call_of | placed.facts.calls
            self.joins += (extra := [Join(placed, id, None) for id in mentioned if id not in known])
            self.app_call_count += len(extra)

    def _take_facts(self, placed: PlacedRun) -> None:
        for fact in self._cursor.news(placed.facts):
            if isinstance(fact, Call):
                self.call_count += fact.is_counted
                self.calls[fact.step.scope].append(fact)
                self.call_ends.add(fact.line, fact)
                self.unanswered.append(fact)
                self.join_rows[fact] = len(self.joins)
                self.joins.append(Join(placed, fact.id, fact))
                self._calls_by_id.setdefault(fact.id, []).append(fact)
            elif not isinstance(fact, Passage):
                self.outline.append(fact)
                if isinstance(fact, Step):
                    self.step_count += 1
                    self.steps[fact.scope].append(fact)
                    self.boundaries.add(fact.first_line, fact)
                elif isinstance(fact, Turn):
                    self.turns.append(fact)
                    self.turn_edges.add(fact.first_line, fact)
                    self._unended.append(fact)
                else:
                    self.requests.add(fact.line, fact)
        for call in self.unanswered:
            if call.result_line != call.line:
                self.call_ends.add(call.result_line, call)
        for turn in self._unended:
            if turn.terminal and turn.terminal.line != turn.first_line:
                self.turn_edges.add(turn.terminal.line, turn)
        self.unanswered = [call for call in self.unanswered if not call.result_line]
        self._unended = [turn for turn in self._unended if not turn.terminal]

    @property
    def landing(self) -> int | None:
        """This is the line to open on: the first error, what the run waited for, or the end."""
        error = self.summary.verdict.first_error
        if error and error.line:
            return error.line
        if self.turns and not (turn := self.turns[-1]).terminal:
            requests = self.requests.between(turn.first_line, self.last_line)
            awaited = [request.line for request in requests if request.answer == "unanswered"]
            # The newest call is the innermost, and it is what an open subagent waits for too.
            calls = [c.line for c in self.unanswered if c.step.turn is turn and not c.is_optional]
            if lines := awaited or calls:
                return lines[-1]
        return self.last_line or None

    def run_at(self, line: int) -> PlacedRun | None:
        begun = bisect_right(self.runs, line, key=attrgetter("first_line"))
        return self.runs[max(begun - 1, 0)] if self.runs else None

    def call_with(self, call_id: str, line: int | None = None) -> Call | None:
        """Turns may use an id again. This is the call that has it at this line, else the first."""
        calls = self._calls_by_id.get(call_id, [])
        return calls[max(bisect_right(calls, line or 0, key=start_of) - 1, 0)] if calls else None

    def faults_of(self, call_id: str, call: Call | None) -> list[Finding]:
        """Returns the errors about a call, one of each code."""
        found = self._faults.get(call_id, ())
        own = (f for f in reversed(found) if self.call_with(call_id, f.line) is call or not call)
        return list({finding.code: finding for finding in own}.values())

    def scope_name(self, scope: str) -> str:
        call = self.call_with(scope) if scope != MAIN else None
        return cut((call and call.subagent) or scope, 60)
