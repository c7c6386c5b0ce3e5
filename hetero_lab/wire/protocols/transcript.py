"""What the transcripts that CLIs keep on disk have in common."""

import os
from collections import defaultdict
from collections.abc import Callable

from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import MAIN, Facts, Notice, Step, Turn, Usage
from hetero_lab.wire.outcome import Exit
from hetero_lab.wire.reader import WireReader


class TranscriptReader(WireReader):
    """The lines of each subagent's file come after all the lines of its parent's."""

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._last_main_line = 0
        self._unlisted: list[Step] = []  # model messages that are no part of the conversation
        self._files_to_name = earlier is None

    def settle(self, process: Exit, stderr: Callable[[], str], last_line: int) -> None:
        """A turn's usage is the sum over the messages of the main agent."""
        spent: defaultdict[Turn, list[Usage]] = defaultdict(list)
        for step in (*self._facts.steps, *self._unlisted):
            if step.scope == MAIN and step.turn and step.usage:
                spent[step.turn].append(step.usage)
        for turn, usages in spent.items():
            _, *counts = zip(*usages, strict=True)
            sums = (None if set(c) == {None} else sum(filter(None, c)) for c in counts)
            turn.usage = Usage(usages[-1].line, *sums)
            if turn.terminal:
                turn.terminal = turn.terminal._replace(usage=turn.usage)
        in_own_file = self._last_main_line if self.session.stdout.rest else last_line
        super().settle(process, stderr, in_own_file)

    def facts(self) -> Facts:
        if self._files_to_name:
            self._files_to_name = False
            for path, before in self.session.line_offsets:
                name = os.path.relpath(path, os.path.dirname(self.session.path))
                text = f"Line {before + 1} of this session is line 1 of the subagent file {name}."
                self._facts.notices.append(Notice("context", before + 1, text, cause=name))
        return super().facts()

    def _new_step(self, scope: str, message_id: str | None, line: int, why: str) -> Step:
        step = super()._new_step(scope, message_id, line, why)
        if spawn := self._facts.calls.get(scope):
            step.turn = spawn.step.turn
        return step

    def _reopen_turn(self) -> None:
        """Where no record marks the end of a turn, a reply ends it only until more follows."""
        if self._facts.turns:
            self._facts.turns[-1].terminal = None
