"""These are the base classes and helpers that the readers of several protocols share."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from hetero_lab._util.values import as_object, as_text, objects_in
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import (
    MAIN,
    Call,
    Facts,
    Incident,
    Notice,
    Passage,
    Step,
    Terminal,
    Todo,
    Turn,
    Usage,
    Voice,
)
from hetero_lab.wire.outcome import Exit, cause_in_log
from hetero_lab.wire.reader import NEW_RUN, WireReader

_TODO_STATUSES = ("pending", "in_progress", "completed")
_FIRST_SIGNAL_CODE = 129  # from here on, an exit code stands for a signal


class StepwiseReader(WireReader):
    """On these wires the model messages of a scope come one after another.

    A protocol says where a step begins, and this ties texts, calls and usage to it.
    """

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._is_first_run = earlier is None
        self._steps: dict[str, Step] = {}  # the current one of each scope
        self._latest: dict[Step, Passage | Call] = {}
        self._open_calls: Counter[Step] = Counter()  # a step without calls has no entry
        self._spent: list[Usage] = []  # in this turn
        self._cost: float | None = None  # of this turn

    def _begin_step(
        self, line: int, why: str, scope: str = MAIN, message_id: str | None = None
    ) -> Step:
        step = self._steps[scope] = self._new_step(scope, message_id, line, why)
        return step

    def _infer_step(self, line: int, why: str, scope: str = MAIN) -> Step:
        step = self._begin_step(line, why, scope)
        step.is_inferred = True
        return step

    def _step(self, line: int, scope: str = MAIN) -> Step:
        step = self._steps.get(scope) or self._infer_step(
            line, f"first output of the {'turn' if scope == MAIN else 'subagent'}", scope
        )
        step.last_line = line
        return step

    def _step_after_results(self, line: int, scope: str = MAIN) -> Step:
        """The model can only speak again once all of its calls have ended."""
        if self._is_answered(self._steps.get(scope)):
            return self._infer_step(line, "all calls of the step before have ended", scope)
        return self._step(line, scope)

    def _is_answered(self, step: Step | None) -> bool:
        return step is not None and self._open_calls.get(step) == 0

    def _say(
        self, step: Step, voice: Voice, line: int, text: str, *, whole: bool = False
    ) -> Passage:
        """A piece continues the latest passage, unless a call or the other voice came between."""
        passage = self._latest.get(step)
        if whole or not isinstance(passage, Passage) or passage.voice != voice:
            passage = self._latest[step] = Passage(voice, step, block_line=line if whole else None)
            self._facts.content.append(passage)
        passage.pieces.append(text)
        passage.lines.append(line)
        return passage

    def _start_call(
        self, call_id: str, name: str | None, step: Step, line: int, input: Any
    ) -> Call:
        if earlier := self._facts.calls.get(call_id):
            self._reused(earlier, line)
        self._open_calls[step] += 1
        call = self._latest[step] = self._new_call(call_id, name, step, line, input)
        return call

    def _finish_call(
        self, call_id: str | None, line: int, *, failed: bool, content: str, raw: Any
    ) -> Call | None:
        """Returns the call if this is its result, and not a stray or a repeated one."""
        call = self._facts.calls.get(call_id or "")
        if call is None:
            if call_id:
                self._facts.stray_results.append(Incident(line, "result", call_id))
            return None
        call.details.append(raw)
        if call.result_line is not None:
            return None
        self._open_calls[call.step] -= 1
        self._answer(call, line, failed=failed, content=content)
        return call

    def _fails_after_all(self, call: Call, line: int, status: str, truth: str) -> None:
        call.outcome = "error"
        text = f"The {call.name or 'tool'} call {call.id} has {status}, but {truth}."
        self._facts.notices.append(Notice("misleading", line, text, call.id, "call-status"))

    def _cut_at_limit(self, line: int) -> None:
        self._facts.notices.append(
            Notice("undone", line, "The reply stops at the output limit.", cause="output-limit")
        )

    def _spend(self, step: Step, usage: Usage | None, cost: object = None) -> None:
        step.usage = usage
        if usage and step.scope == MAIN:
            self._spent.append(usage)
        if isinstance(cost, int | float):
            self._cost = (self._cost or 0) + cost

    def _with_totals(self, end: Terminal) -> Terminal:
        """Add what the main steps of this turn have spent."""
        return end._replace(usage=_total(end.line, self._spent), cost_usd=self._cost)

    def _end_turn(self, terminal: Terminal) -> None:
        super()._end_turn(terminal)
        if self._steps.pop(MAIN, None) is None and terminal.ending == "completed":
            self._note_silence(terminal.line)
        self._spent, self._cost = [], None

    def _infer_end(self, process: Exit, stderr: Callable[[], str], line: int) -> Terminal:
        """A CLI that gives up without a line on stdout leaves an exit code, and words on stderr."""
        end = super()._infer_end(process, stderr, line)
        if end.ending == "cut_off" and 0 < (process.code or 0) < _FIRST_SIGNAL_CODE:
            log = stderr().strip()
            end = Terminal(line, cause_in_log(log), log.rpartition("\n")[2])
        return end

    def _opens_another_run(self, line: int, session_id: object, model: object = None) -> bool:
        """Take this opening line as this run's own, unless the run has already begun."""
        facts = self._facts
        if facts.openings or facts.turns:
            return NEW_RUN
        facts.cli_session, facts.model = as_text(session_id), as_text(model)
        facts.openings.append(line)
        return False


class TranscriptReader(WireReader):
    """A CLI keeps these files on disk. The lines of its subagents follow all of its own."""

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
            turn.usage = _total(usages[-1].line, usages)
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
        """Without an end marker, a reply counts as the end of a turn until more output follows."""
        if self._facts.turns:
            self._facts.turns[-1].terminal = None


def _total(line: int, usages: Sequence[Usage]) -> Usage | None:
    """A count that no step gives stays unknown."""
    parts = list(zip(*usages, strict=True))[1:]
    sums = (None if set(part) == {None} else sum(filter(None, part)) for part in parts)
    return Usage(line, *sums) if parts else None


def texts(*values: object) -> list[str]:
    return [value for value in values if value and isinstance(value, str)]


def label_of(*parts: object) -> str:
    return "/".join(texts(*parts)) or "(no type)"


def text_of(content: Any) -> str:
    """Return the text of a string, a content block or a list of blocks, wrapped or not."""
    if isinstance(content, dict):
        if isinstance(text := content.get("text"), str) and text:
            return text
        inner = as_object(content.get("content") or content.get("resource"))
        return as_text(inner.get("text")) or ""
    return as_text(content) or "\n".join(filter(None, map(text_of, objects_in(content))))


def todos_of(entries: Any, key: str = "content") -> list[Todo]:
    """`key` holds an entry's text. A cancelled entry has no agreed status."""
    return [
        Todo((label,), entry["status"] if entry.get("status") in _TODO_STATUSES else "open")
        for entry in objects_in(entries)
        if (label := as_text(entry.get(key)))
    ]
