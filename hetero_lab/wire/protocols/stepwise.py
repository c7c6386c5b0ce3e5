"""The bookkeeping for wires on which the model messages of a scope come one after another."""

from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from hetero_lab._util.values import as_list, as_text
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import (
    MAIN,
    Call,
    Incident,
    Notice,
    Passage,
    Step,
    Terminal,
    Usage,
    Voice,
)
from hetero_lab.wire.outcome import Exit, cause_in_log
from hetero_lab.wire.reader import NEW_RUN, WireReader

_FIRST_SIGNAL_CODE = 129  # from here on, an exit code stands for a signal


def texts(*values: object) -> list[str]:
    return [value for value in values if value and isinstance(value, str)]


def label_of(*parts: object) -> str:
    return "/".join(texts(*parts)) or "(no type)"


class StepwiseReader(WireReader):
    """A protocol says where a step begins. This ties texts, calls and usage to it."""

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._is_first_run = earlier is None
        self._steps: dict[str, Step] = {}  # the current one of each scope
        self._latest: dict[Step, Passage | Call] = {}
        self._open_calls: Counter[Step] = Counter()  # a step without calls has no entry
        self._spent: list[Usage] = []  # in this turn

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
        first = "first output of the " + ("turn" if scope == MAIN else "subagent")
        step = self._steps.get(scope) or self._infer_step(line, first, scope)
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

    def _spend(self, step: Step, usage: Usage) -> None:
        step.usage = usage
        if step.scope == MAIN:
            self._spent.append(usage)

    def _total(self, line: int) -> Usage | None:
        """The sum over this turn's main steps. A part that no step gives is unknown."""
        parts = list(zip(*self._spent, strict=True))[1:]
        sums = (None if set(part) == {None} else sum(filter(None, part)) for part in parts)
        return Usage(line, *sums) if parts else None

    def _end_turn(self, terminal: Terminal) -> None:
        super()._end_turn(terminal)
        if self._steps.pop(MAIN, None) is None and terminal.ending == "completed":
            self._note_silence(terminal.line)
        self._spent = []

    def _infer_end(self, process: Exit, stderr: Callable[[], str], line: int) -> Terminal:
        """A CLI that gives up without a line on stdout leaves an exit code, and words on stderr."""
        end = super()._infer_end(process, stderr, line)
        if end.ending == "cut_off" and 0 < (process.code or 0) < _FIRST_SIGNAL_CODE:
            log = stderr().strip()
            end = Terminal(line, cause_in_log(log), log.rpartition("\n")[2])
        return end

    def _opens_another_run(self, line: int, session_id: object, model: object = None) -> bool:
        """This line opens a run. It is taken if this run has not begun."""
        facts = self._facts
        if facts.openings or facts.turns:
            return NEW_RUN
        facts.cli_session, facts.model = as_text(session_id), as_text(model)
        facts.openings.append(line)
        return False

    def _argument(self, *flags: str) -> str | None:
        """What follows one of these flags in the recorded command."""
        args = as_list(self.session.meta.get("args"))
        return next((as_text(after) for flag, after in pairwise(args) if flag in flags), None)
