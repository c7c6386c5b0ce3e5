"""The readers of all protocols share this bookkeeping."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

from hetero_lab._util.values import (
    Object,
    as_list,
    as_object,
    as_text,
    excerpt,
    loads,
    well_formed,
)
from hetero_lab.sources.framing import Flaw
from hetero_lab.sources.records import Records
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
    Turn,
    Voice,
)
from hetero_lab.wire.kinds import kind_of
from hetero_lab.wire.outcome import Exit, cause_in_log, failed_resume_in
from hetero_lab.wire.protocol import Agent, Protocol

_RECOVERED = (Flaw.SPLICED, Flaw.INTRUDER, Flaw.GLUED)
_START_KEPT = 200  # of a torn line

NEW_RUN = True  # `_on_event` returns this for a line that another process printed


class WireReader(Protocol):
    """This state machine reads one run. On its own it knows no protocol and finds no facts."""

    @classmethod
    def agent(cls, meta: Object, values: Sequence[Object]) -> Agent:
        """Who printed these first lines. A protocol that several agents speak overrides this."""
        return Agent(cls.agent_types[0], cls.agent_types[0], cls)

    def __init__(self, session: Session, earlier: "WireReader | None" = None) -> None:
        self.session = session
        self._facts = Facts(hints=self.hints)
        # Steps are numbered through all the runs of a file.
        self._step_counts: dict[str, int] = earlier._step_counts if earlier else {}
        # What was parsed from the side files, which the runs of a file share.
        self._read_once: dict[str, Any] = earlier._read_once if earlier else {}
        self._open_passages: dict[tuple[Any, Voice], Passage] = {}
        self._confirmed: dict[Passage, int] = {}

    @property
    def cli_session(self) -> str | None:
        return self._facts.cli_session

    def refresh(self, session: Session) -> None:
        """Take up the side files that a running session has gained."""
        self.session = session
        self._read_once.clear()

    def read(self, records: Records) -> int:
        """Returns how many records belong to this run: fewer than all if another begins."""
        taken = len(records)
        on_event = self._on_event
        for index, (line, value) in enumerate(zip(records.lines, records.values, strict=True)):
            if value is not None and on_event(line, value):
                taken = index
                break
        facts = self._facts
        facts.records += taken
        for index, flaw in records.flaws.items():
            if index >= taken:
                continue
            if flaw in _RECOVERED:
                facts.garbled_lines.add(records.lines[index])
            elif flaw is Flaw.TORN:
                start = records.texts[index][:_START_KEPT].decode(errors="ignore")
                facts.torn_lines.append(Incident(records.lines[index], start))
            elif flaw is Flaw.NOISE:
                facts.records -= 1
        return taken

    def facts(self) -> Facts:
        """Return the facts so far. Reading may go on afterwards."""
        facts = self._facts
        if garbled := sorted(facts.garbled_lines):
            for step in facts.steps:
                at = bisect_left(garbled, step.first_line)
                step.garbled |= at < len(garbled) and garbled[at] <= step.last_line
            for call in facts.calls.values():
                call.garbled |= not facts.garbled_lines.isdisjoint((call.line, call.result_line))
        return facts

    def prompt_of(self, turn: Turn) -> str | None:
        """Unlike `Turn.prompt`, this also reads `stdin.txt`."""
        return turn.prompt

    def addresses(self, values: Sequence[Object | None]) -> list[tuple[str | None, str | None]]:
        """Give the scope and message id of each record, for consecutive batches."""
        return [(None, None) if value is None else self._address(value) for value in values]

    def _address(self, value: Object) -> tuple[str, str | None]:
        return MAIN, None

    def settle(self, process: Exit, stderr: Callable[[], str], last_line: int) -> None:
        """Say how each turn without a terminal event ended. Reading may go on afterwards."""
        facts = self._facts
        turns = facts.turns
        for turn, following in zip(turns, [*turns[1:], None], strict=False):
            end, turn.inferred, turn.torn_end = turn.terminal, None, None
            if end is None and following:
                turn.last_line = max(turn.last_line, following.first_line - 1)
                turn.inferred = Terminal(turn.last_line, "cut_off")
            elif end is None:
                turn.last_line = last_line
                turn.inferred = self._infer_end(process, stderr, last_line)
            elif end.ending == "failed" and not following and self._is_unexplained(end):
                turn.inferred = end._replace(ending=cause_in_log(stderr()))
            if turn.inferred and turn.inferred.ending == "cut_off":
                turn.torn_end = self._torn_end(turn)
        if turns:
            facts.end = turns[-1].end
        else:
            facts.end = facts.failure or self._infer_end(process, stderr, last_line)

    def _is_unexplained(self, failure: Terminal) -> bool:
        """Say whether stderr may know the cause better than this event does."""
        return failure.status is None

    def _torn_end(self, turn: Turn) -> int | None:
        torn = self._facts.torn_lines
        at = bisect_left(torn, (turn.last_line + 1,)) - 1
        if at < 0 or torn[at].line < (turn.first_line if self.terminal_start else turn.last_line):
            return None
        return torn[at].line if re.search(self.terminal_start, torn[at].detail) else None

    def _infer_end(self, process: Exit, stderr: Callable[[], str], line: int) -> Terminal:
        """A protocol that prints no terminal event overrides this."""
        log = "" if self._facts.steps else f"{stderr()}\n{process.process_error}"
        if reason := failed_resume_in(log):
            return Terminal(line, "resume_failed", reason)
        if process.process_error:
            return Terminal(line, "failed", process.process_error)
        return Terminal(line, "running" if process.pending else "cut_off")

    def _on_event(self, line: int, value: Object) -> bool | None:
        return None

    @property
    def _sent(self) -> list[Object]:
        """The JSON objects that the host wrote to the CLI, if the trace has them."""
        sent: list[Object] | None = self._read_once.get("sent")
        if sent is None:
            sent = self._read_once["sent"] = []
            for text in (self.session.side_text("stdin.txt") or "").split("\n"):
                with suppress(ValueError, RecursionError):
                    sent.append(as_object(loads(text)))
        return sent

    def _begin_turn(
        self, line: int, origin: Literal["prompt", "task"] = "prompt", prompt: str | None = None
    ) -> Turn:
        turns = self._facts.turns
        turns.append(Turn(len(turns) + 1, origin, line, line, prompt))
        return turns[-1]

    def _open_turn(self, line: int) -> Turn:
        """The turn that has not ended yet, else a new one."""
        turns = self._facts.turns
        turn = turns[-1] if turns and not turns[-1].terminal else self._begin_turn(line)
        turn.last_line = line
        return turn

    def _end_turn(self, terminal: Terminal) -> None:
        self._open_turn(terminal.line).close(terminal)

    def _note_compaction(self, line: int, tokens_before: int | None = None) -> None:
        size = f" from {tokens_before:,} tokens" if tokens_before else ""
        text = f"The context was compacted here{size}, so the model now sees only a summary."
        self._facts.notices.append(Notice("context", line, text, cause="compaction"))

    def _note_fallback(self, line: int, before: object = None, after: object = None) -> None:
        old, new = (excerpt(as_text(model) or "unknown") for model in (before, after))
        text = f"The CLI falls back from the model {old} to {new}."
        self._facts.notices.append(Notice("context", line, text, cause="model-fallback"))

    def _note_denial(self, line: int, call_id: str | None, name: str | None) -> None:
        call = self._facts.calls.get(call_id or "")
        text = f"The {name or 'tool'} call {call_id} was denied permission, so it did not run."
        at = (call and call.result_line) or line
        self._facts.notices.append(Notice("denied", at, text, call_id))

    def _note_silence(self, line: int) -> None:
        text = "The turn counts as a success, but it has no model message."
        self._facts.notices.append(Notice("undone", line, text, cause="no-message"))

    def _unknown(self, line: int, value: Object) -> None:
        self._facts.unknown.setdefault(kind_of(value), []).append(line)

    def _new_step(self, scope: str, message_id: str | None, line: int, why: str) -> Step:
        number = self._step_counts[scope] = self._step_counts.get(scope, 0) + 1
        turns = self._facts.turns  # a late subagent line opens no turn
        turn = turns[-1] if turns and scope != MAIN else self._open_turn(line)
        step = Step(scope, number, message_id, line, line, why, turn)
        self._facts.steps.append(step)
        return step

    def _new_call(self, call_id: str, name: str | None, step: Step, line: int, input: Any) -> Call:
        call = self._facts.calls[call_id] = Call(call_id, name, step, line, input)
        self._facts.content.append(call)
        return call

    def _reused(self, earlier: Call, line: int) -> None:
        self._facts.reused_ids.append(Incident(line, f"line {earlier.line}", earlier.id))

    def _answer(self, call: Call, line: int, *, failed: bool, content: str) -> None:
        call.result_line = line
        call.outcome = "error" if failed else "ok"
        call.result = content

    def _delta(self, key: Any, voice: Voice, step: Step, line: int, text: str) -> Passage:
        passage = self._open_passages.get((key, voice))
        if passage is None:
            passage = self._open_passages[key, voice] = Passage(voice, step)
            self._facts.content.append(passage)
        passage.pieces.append(text)
        passage.lines.append(line)
        return passage

    def _block(self, key: Any, voice: Voice, step: Step, line: int, text: str) -> Passage:
        """Record a whole block, without repeating what its deltas already gave."""
        passage = self._open_passages.get((key, voice))
        if passage is None:
            passage = self._delta(key, voice, step, line, text)
        else:
            confirmed = self._confirmed.pop(passage, 0)
            streamed = passage.text[confirmed:]
            if not text.startswith(streamed):
                streamed, text = well_formed(streamed), well_formed(text)
            if len(streamed) > len(text) and streamed.startswith(text):
                self._confirmed[passage] = confirmed + len(text)  # the next block has begun
                return passage
            if not text.startswith(streamed):
                passage.garbled = True
            elif rest := text[len(streamed) :]:
                self._delta(key, voice, step, line, rest)
        passage.block_line = line
        del self._open_passages[key, voice]
        return passage


def text_and_attachments(content: object) -> tuple[str, tuple[str, ...]]:
    """Split a string or a list of blocks into its text and the kinds of its other blocks."""
    if isinstance(content, str):
        return content, ()
    texts, kinds = [], []
    for block in as_list(content):
        # A reference to a tool, as a tool search returns, has the tool's name for its text.
        text = block.get("text", block.get("tool_name")) if isinstance(block, dict) else block
        if isinstance(text, str):
            texts.append(text)
        elif isinstance(block, dict):
            kinds.append(as_text(block.get("type")) or "untyped")
    return "\n".join(texts), tuple(kinds)
