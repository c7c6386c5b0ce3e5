"""What a cut or scrubbed trace must still show."""

import re
from dataclasses import replace

from hetero_lab.adapters.builtin import BuiltIn
from hetero_lab.checks.finding import Finding
from hetero_lab.pipeline.analysis import Analysis
from hetero_lab.pipeline.setup import Setup
from hetero_lab.repro.specimen import Specimen, Trial
from hetero_lab.repro.structure import Structure, lines_of, span_of
from hetero_lab.values import as_text
from hetero_lab.wire.facts import Passage

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"?')
_BREAKS_A_WORD = re.compile(r'[\s"().,:;]')
_FURTHER_DETAIL = re.compile(r"\.\s|, and so are | and on \d")
_STACK_FRAME = re.compile(r'(?m)^\s*(?:File ".*|at .*)|\b\w*(?:Error|Exception)\b')
_WITHOUT_A_PLACE = ("no-ending", "line-unparsed")  # their line moves with any cut


class Goal:
    """A coherent run of the same agent. Subclasses say what else."""

    def __init__(self, original: Trial, setup: Setup, code: str | None) -> None:
        self.setup = setup
        self._code = code
        self._agent = original.analysis.reading.agent
        self._flaws = _raw_flaws(original)
        self._crashes = _crashes(original)
        self._was_running = _is_running(original)
        self._control = replace(setup, adapter=BuiltIn(), reducer=None)
        self._control_shows = self._severities(Trial(original.specimen, self._control))

    def is_met_by(self, specimen: Specimen) -> bool:
        trial = Trial(specimen, self.setup)
        return (
            trial.analysis.reading.agent == self._agent
            and _raw_flaws(trial) <= self._flaws
            and _crashes(trial) <= self._crashes
            and _is_running(trial) <= self._was_running
            and self._is_shown(trial)
            # An adapter that was right about the whole trace must have enough left to be right.
            and self._severities(Trial(specimen, self._control)) <= self._control_shows
        )

    def _is_shown(self, trial: Trial) -> bool:
        raise NotImplementedError

    def _severities(self, trial: Trial) -> set[tuple[str, str]]:
        about = (f for f in trial.findings if f.layer == "adapter")
        return {(f.code, f.severity) for f in about if self._code in (None, f.code)}


class SameFinding(Goal):
    """The same code, severity and cause, about the same call, block or step."""

    def __init__(self, original: Trial, setup: Setup, finding: Finding, run: Structure) -> None:
        super().__init__(original, setup, finding.code)
        self._cause = cause_of(finding, original.analysis)
        self._vicinity = _vicinity(finding, run)

    def found_in(self, trial: Trial) -> Finding | None:
        for finding in trial.findings:
            if (
                finding.code == self._code
                and (finding.code == "no-ending" or trial.number_of(finding) in self._vicinity)
                and cause_of(finding, trial.analysis) == self._cause
            ):
                return finding
        return None

    def _is_shown(self, trial: Trial) -> bool:
        return self.found_in(trial) is not None


class SameWire(Goal):
    """For output that cannot be made again: the wire facts that it was judged by."""

    def __init__(self, original: Trial, setup: Setup, code: str | None) -> None:
        super().__init__(original, setup, code)
        self._outline = self._outline_of(original)

    def _is_shown(self, trial: Trial) -> bool:
        return self._outline_of(trial) == self._outline

    def _outline_of(self, trial: Trial) -> list[object]:
        outline: list[object] = []
        for judged in trial.analysis.judged:
            outline.append(judged.ending if self._code in (None, "ending-wrong") else None)
            outline += [(step.first_line, step.state) for step in judged.facts.steps]
            outline += [
                (call.line, call.outcome, [todo.status for todo in call.todos or ()])
                for call in judged.facts.calls.values()
            ]
        return outline


def cause_of(finding: Finding, analysis: Analysis) -> tuple[str, ...]:
    """The check's own words, without the ids, names, counts and quotes that a cut changes."""
    if finding.code == "adapter-crashed":
        return (finding.code, *_STACK_FRAME.findall(finding.message))
    names: set[str | None] = {"tool"}
    for judged in analysis.judged:
        facts, shown = judged.facts, judged.match.shown
        names.update(facts.calls, shown.announcements, shown.results, judged.match.scopes)
        names.update(call.name for call in facts.calls.values())
        names.update(step.message_id for step in facts.steps)
        names.update(as_text(m[0].data.get("apiName")) for m in shown.announcements.values())
    message = finding.message
    # A name with a space or a quote in it would not come out as one word.
    for name in sorted(filter(_BREAKS_A_WORD.search, filter(None, names)), key=len, reverse=True):
        message = message.replace(name, "tool")
    sentence = _FURTHER_DETAIL.split(_QUOTED.sub("", message))[0]
    words = (word.strip("().,:;") for word in sentence.split())
    own = (word for word in words if word not in names and re.fullmatch(r"[A-Za-z_]+", word))
    return (finding.code, finding.severity, finding.hint, *own)


def _vicinity(finding: Finding, run: Structure) -> set[int | None]:
    lines: set[int | None] = {finding.line}
    if call := run.facts.calls.get(finding.call_id or ""):
        lines.update(lines_of(call))
    elif finding.code.startswith("step-"):
        spans = map(span_of, run.facts.steps)
        lines.update(line for span in spans if finding.line in span for line in span)
    elif finding.code != "adapter-crashed":
        blocks = (lines_of(c) for c in run.facts.content if isinstance(c, Passage))
        lines.update(line for block in blocks if finding.line in block for line in block)
    return lines


def _raw_flaws(trial: Trial) -> set[tuple[str, int | None]]:
    return {
        (finding.code, None if finding.code in _WITHOUT_A_PLACE else trial.number_of(finding))
        for finding in trial.findings
        if finding.layer == "raw" and finding.severity != "info"
    }


def _crashes(trial: Trial) -> set[tuple[str, ...]]:
    """A crash that only the fixture causes would fail its test for ever."""
    return {cause_of(f, trial.analysis) for f in trial.findings if f.code == "adapter-crashed"}


def _is_running(trial: Trial) -> bool:
    reading = trial.analysis.reading
    return reading.exit_of(len(reading.readers)).pending
