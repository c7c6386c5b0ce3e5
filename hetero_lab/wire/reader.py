"""The bookkeeping that the readers of all protocols share."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from operator import length_hint
from typing import Any

from hetero_lab._util.values import Object, well_formed
from hetero_lab.sources.framing import Flaw
from hetero_lab.sources.records import Records
from hetero_lab.wire.facts import MAIN, Call, Facts, Incident, Passage, Step, Voice
from hetero_lab.wire.kinds import kind_of

_SUMMARY_LENGTH = 200
_RECOVERED = (Flaw.SPLICED, Flaw.INTRUDER, Flaw.GLUED)


class NewRun(Exception):
    """Raised by a reader at a line that another process printed."""


class WireReader:
    """A state machine for one run. On its own it knows no protocol and finds no facts."""

    def __init__(self, earlier: "WireReader | None" = None) -> None:
        self._facts = Facts()
        # Steps are numbered through all the runs of a file.
        self._step_counts: Counter[str] = earlier._step_counts.copy() if earlier else Counter()
        self._open_passages: dict[tuple[Any, Voice], Passage] = {}
        self._confirmed: dict[Passage, int] = {}

    @property
    def cli_session(self) -> str | None:
        return self._facts.cli_session

    def read(self, records: Records) -> int:
        """Returns how many records belong to this run: fewer than all if another begins."""
        taken = len(records)
        on_event = self._on_event
        values = iter(records.values)
        try:
            for line, value in zip(records.lines, values, strict=True):
                if value is not None:
                    on_event(line, value)
        except NewRun:
            taken -= length_hint(values) + 1
        for index, flaw in records.flaws.items():
            if index < taken and flaw in _RECOVERED:
                self._facts.garbled_lines.add(records.lines[index])
        return taken

    def facts(self) -> Facts:
        """The facts so far. Reading may go on afterwards."""
        facts = self._facts
        if garbled := sorted(facts.garbled_lines):
            for step in facts.steps:
                at = bisect_left(garbled, step.first_line)
                step.garbled = at < len(garbled) and garbled[at] <= step.last_line
            for call in facts.calls.values():
                call.garbled = not facts.garbled_lines.isdisjoint((call.line, call.result_line))
        return facts

    def addresses(self, values: Sequence[Object | None]) -> list[tuple[str | None, str | None]]:
        """The scope and message id of each record, for consecutive batches."""
        return [(None if value is None else MAIN, None) for value in values]

    def _on_event(self, line: int, value: Object) -> None:
        pass

    def _unknown(self, line: int, value: Object) -> None:
        self._facts.unknown.setdefault(kind_of(value), []).append(line)

    def _new_step(self, scope: str, message_id: str | None, line: int, why: str) -> Step:
        self._step_counts[scope] += 1
        step = Step(scope, self._step_counts[scope], message_id, line, line, why)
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
        call.result_summary = content.lstrip()[:_SUMMARY_LENGTH]

    def _delta(self, key: Any, voice: Voice, step: Step, line: int, text: str) -> Passage:
        passage = self._open_passages.get((key, voice))
        if passage is None:
            passage = self._open_passages[key, voice] = Passage(voice, step)
            self._facts.content.append(passage)
        passage.pieces.append(text)
        passage.lines.append(line)
        return passage

    def _block(self, key: Any, voice: Voice, step: Step, line: int, text: str) -> Passage:
        """A whole block. What its deltas already said is not said again."""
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
