"""The adapter's checks are given this evidence, which also says what the app owes."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from hetero_lab.shown.events import Subagent, Todos
from hetero_lab.shown.match import Joined, Match
from hetero_lab.shown.turns import Ends, agrees, ending_of, pair_ends, turns_of
from hetero_lab.shown.vocabulary import Feature
from hetero_lab.wire.facts import MAIN, Call, Incident, Passage, Step, Turn, Usage
from hetero_lab.wire.outcome import Exit
from hetero_lab.wire.protocol import Agent

_INCIDENTS_SEARCHED = 16


@dataclass(frozen=True)
class Circumstances:
    """The checks need to know this of a run, besides its facts and its events."""

    agent: Agent
    process: Exit = field(default_factory=Exit)
    is_finished: bool = True  # the adapter has been given all its input
    is_dump: bool = False
    dump_reach: int = 0  # the last raw line that a dump itself lists
    may_be_resumed: bool = False
    earlier_usage: Usage | None = None  # of a resumed thread, if its earlier run is loaded


@dataclass
class Evidence:
    match: Match
    lines: Sequence[int | None]  # of each event
    run: Circumstances
    # If the events show only a part of the run: the raw lines before and after that part.
    start: int = 0
    horizon: int | None = None

    def expresses(self, feature: Feature) -> bool:
        return feature in self.match.shown.vocabulary.expresses

    @cached_property
    def turns(self) -> list[Turn]:
        return turns_of(self.match.facts)

    @cached_property
    def ends(self) -> Ends:
        return pair_ends(self.match, self.turns)

    def line_near(self, seq: int) -> int | None:
        """For an event that no raw line explains: that of the closest one before it, or after."""
        return self._lines_near[seq]

    def incidents_near(self, line: int | None) -> list[Incident]:
        """The CLI's own warnings and errors around this line."""
        at = bisect_left(self._incidents, line or 0, key=attrgetter("line"))
        return self._incidents[max(at - _INCIDENTS_SEARCHED, 0) : at + _INCIDENTS_SEARCHED]

    def may_follow_stop(self, line: int | None) -> bool:
        """Whether it is in the last step of a stopped turn, after all that the app shows."""
        return line in self._lines_after_stops

    def covers(self, line: int | None) -> bool:
        """Whether the events reach this raw line."""
        if line is None or line <= self.start:
            return False
        return self.horizon is None or line < self.horizon

    def owes(self, step: Step, line: int | None) -> bool:
        """Whether the app must show what this line says of this step."""
        if line is None or not self.covers(line):
            return False
        turn = step.turn
        if turn is None or self.expresses("late_events"):
            return True
        end = self.ends.of_turn.get(turn)
        if turn.origin == "task" and turn not in self._reached:
            return False
        if end and end.event.outcome == "stopped":  # what follows is the CLI's answer to the stop
            last = self._last_content.get(turn)
            if not last or not agrees(end.event, ending_of(turn)):
                return line <= self._reached.get(turn, 0)
            return line <= ((isinstance(last, Call) and last.input_line) or last.line)
        if turn.origin == "task":
            return True
        return not (turn.terminal and line > turn.terminal.line and end)

    def owes_content(self, content: Passage | Call, line: int) -> bool:
        scope = content.step.scope
        if isinstance(content, Passage):
            is_open = bool(self.match.lane(scope).chunks[content.voice].texts)
            if content.voice == "reasoning" and not is_open and not self.expresses("reasoning"):
                return False
        else:
            is_todo_list = content.todos is not None and self.match.shown.all(Todos)
            stands_in = is_todo_list and not self.expresses("todo_calls")
            if content.is_optional or stands_in or content.id in self._threads_for_calls:
                return False
            is_open = scope in self._scopes_with_calls
        # An app may leave a subagent's text or calls out, but not some of them.
        if scope != MAIN and not is_open and not self.expresses("subagents"):
            return False
        return self.owes(content.step, line)

    @cached_property
    def calls(self) -> list[Call]:
        """The calls that an adapter can be blamed for."""
        match = self.match
        return [call for call in match.calls if not call.garbled and call.id not in match.reused]

    @cached_property
    def may_wait_for_user(self) -> bool:
        calls = self.match.calls
        return bool(self.match.facts.requests) or any(call.outcome != "ok" for call in calls)

    def shown_calls(self) -> Iterator[tuple[Call, Joined]]:
        joined = self.match.joined
        return ((call, joined[call]) for call in self.calls if call in joined)

    @cached_property
    def _scopes_with_calls(self) -> set[str]:
        return {call.step.scope for call, joined in self.shown_calls() if joined.announcements}

    @cached_property
    def _lines_near(self) -> list[int | None]:
        last = next(filter(None, self.lines), None)
        return [last := line or last for line in self.lines]

    @cached_property
    def _incidents(self) -> list[Incident]:
        facts, ends = self.match.facts, (turn.end for turn in self.turns)
        failures = (Incident(e.line, e.text) for e in ends if e and e.ending != "completed")
        said = (*facts.remarks, *facts.retries, *facts.errors, *failures)
        return sorted((one for one in said if one.detail.strip()), key=attrgetter("line"))

    @cached_property
    def _last_content(self) -> dict[Turn | None, Passage | Call]:
        return {content.step.turn: content for content in self.match.facts.content}

    @cached_property
    def _lines_after_stops(self) -> set[int]:
        return {
            line
            for turn, (_, end) in self.ends.of_turn.items()
            if end.outcome == "stopped" and not self.expresses("late_events")
            if (last := self._last_content.get(turn))
            for line in range(last.step.first_line, turn.last_line + 1)
            if line > self._reached.get(turn, 0)
        }

    @cached_property
    def _reached(self) -> dict[Turn | None, int]:
        """The last line of each turn whose content is shown."""
        shown = (content for _, content in self.match.marks[MAIN] if content)
        return {part.step.turn: part.line for part in sorted(shown, key=lambda part: part.line)}

    @cached_property
    def _threads_for_calls(self) -> set[str]:
        threads = (thread for _, thread in self.match.shown.all(Subagent) if thread.stands_for_call)
        return {self.match.scope_of(thread.scope) for thread in threads}
