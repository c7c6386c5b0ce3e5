"""The adapter's checks are given this evidence, which also says what the app owes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from hetero_lab.shown.events import Subagent, Todos
from hetero_lab.shown.likeness import plain
from hetero_lab.shown.match import Joined, Match
from hetero_lab.shown.turns import Ends, pair_ends, turns_of
from hetero_lab.shown.vocabulary import Feature
from hetero_lab.wire.facts import MAIN, Call, Passage, Step, Turn, Usage
from hetero_lab.wire.outcome import Exit
from hetero_lab.wire.protocol import Agent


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
        around = chain(range(seq, -1, -1), range(seq, len(self.lines)))
        return next(filter(None, (self.lines[at] for at in around)), None)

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
        if end and end.event.outcome == "stopped":  # the app stops listening at once
            return line <= self._reached.get(turn, 0)
        if turn.origin == "task":
            return turn in self._reached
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

    def shown_calls(self) -> Iterator[tuple[Call, Joined]]:
        joined = self.match.joined
        return ((call, joined[call]) for call in self.calls if call in joined)

    @cached_property
    def _scopes_with_calls(self) -> set[str]:
        return {call.step.scope for call, joined in self.shown_calls() if joined.announcements}

    @cached_property
    def cli_words(self) -> list[str]:
        """The CLI's own warnings and errors, the longest first."""
        facts, ends = self.match.facts, (turn.end for turn in self.turns)
        said = [incident.detail for incident in (*facts.remarks, *facts.retries, *facts.errors)]
        said += [end.text for end in ends if end and end.ending != "completed"]
        return sorted({plain(text) for text in set(said) if text.strip()}, key=len, reverse=True)

    @cached_property
    def _reached(self) -> dict[Turn | None, int]:
        """The last line of each turn whose content is shown."""
        shown = (content for _, content in self.match.marks[MAIN] if content)
        return {part.step.turn: part.line for part in sorted(shown, key=lambda part: part.line)}

    @cached_property
    def _threads_for_calls(self) -> set[str]:
        threads = (thread for _, thread in self.match.shown.all(Subagent) if thread.stands_for_call)
        return {self.match.scope_of(thread.scope) for thread in threads}
