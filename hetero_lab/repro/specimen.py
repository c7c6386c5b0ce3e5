"""A trace held in memory, to be cut, scrubbed, checked again and written."""

from collections.abc import Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hetero_lab.checks.finding import Finding
from hetero_lab.pipeline.analysis import Analysis
from hetero_lab.pipeline.judging import Judged
from hetero_lab.pipeline.setup import Setup
from hetero_lab.sources.files import File
from hetero_lab.sources.framing import Flaw
from hetero_lab.sources.records import read_records
from hetero_lab.sources.session import STDOUT, Session
from hetero_lab.values import Object, dumps

STDERR = "stderr.log"
# What the pipeline reads of each file beside stdout. The rest is never copied.
_KEYS_READ = {
    "meta.json": "agentType args createdAt model verifiedModel resume resumeSessionId "
    "agentSessionId",
    "exit.json": "code signal",
    "process-error.json": "message",
    "fallback.json": "message",
    "model.json": "initialModel verifiedModel",
}
_ARGS_READ = ("sdk-stream", "app-server", "exec", "resume", "--resume")
SIDE_FILES = (*_KEYS_READ, STDERR)


class Entry(NamedTuple):
    """One record. It is written as one line."""

    number: int  # among the records of the whole trace, from 1
    line: int  # in the user's file
    value: Object | None
    flaw: Flaw | None


@dataclass(frozen=True)
class Specimen:
    entries: Sequence[Entry]
    side: Mapping[str, Any] = field(default_factory=dict)  # JSON values, and the text of stderr

    @classmethod
    def of(cls, session: Session, agent_type: str | None) -> "Specimen":
        entries: list[Entry] = []
        for records in read_records(session.stdout):
            for index, (line, value) in enumerate(zip(records.lines, records.values, strict=True)):
                entries.append(Entry(len(entries) + 1, line, value, records.flaws.get(index)))
        return cls(entries, _side_files(session, agent_type))

    def files(self) -> dict[str, str]:
        side = {n: v if n == STDERR else dumps(v) + "\n" for n, v in self.side.items()}
        return {STDOUT: "".join(line + "\n" for line in self._lines()), **side}

    def session(self) -> Session:
        contents = {name: text.encode(errors="replace") for name, text in self.files().items()}
        files: dict[str, str | File] = {
            name: File(name, len(data), content=data) for name, data in contents.items()
        }
        data = contents[STDOUT]
        return Session("fixture", File(STDOUT, len(data), content=data), files)

    def _lines(self) -> list[str]:
        """A flawed record keeps its kind of flaw, but none of the text around it."""
        lines: list[str] = []
        for _, _, value, flaw in self.entries:
            if value is None:
                lines.append('{"type":"<torn>' if flaw is Flaw.TORN else "<noise>")
            elif flaw is Flaw.INTRUDER and lines:
                victim = lines.pop()
                cut = len(victim) // 2
                lines += [victim[:cut] + dumps(value), victim[cut:]]
            else:
                lines.append(("<noise> " if flaw is Flaw.GLUED else "") + dumps(value))
        return lines


def _side_files(session: Session, agent_type: str | None) -> dict[str, Any]:
    side: dict[str, Any] = {
        name: {key: value for key, value in session.side_json(name).items() if key in keys.split()}
        for name, keys in _KEYS_READ.items()
        if session.has(name)
    }
    if agent_type:
        side["meta.json"] = side.get("meta.json", {}) | {"agentType": agent_type}
    if "meta.json" in side and not session.is_live_trace:
        side.setdefault("exit.json", {})  # or the copy would look as if it were still running
    if isinstance(args := side.get("meta.json", {}).get("args"), list):
        side["meta.json"]["args"] = [arg for arg in args if arg in _ARGS_READ]
    if stderr := session.side_text(STDERR):
        side[STDERR] = stderr
    return side


class Trial:
    """A specimen taken through the pipeline."""

    def __init__(self, specimen: Specimen, setup: Setup) -> None:
        self.specimen, self.setup = specimen, setup
        # In an empty context, so that the bytes read do not move the caller's progress bar.
        self.analysis = Context().run(Analysis.whole, specimen.session(), setup)
        self.findings = self.analysis.findings

    def entry_of(self, finding: Finding) -> Entry | None:
        return self.specimen.entries[finding.line - 1] if finding.line else None

    def number_of(self, finding: Finding) -> int | None:
        entry = self.entry_of(finding)
        return entry.number if entry else None

    def run_at(self, line: int | None) -> tuple[Judged, range]:
        """The run that holds this line, else the last, and its lines."""
        first = 1
        runs = self.analysis.judged
        for judged, last in zip(runs[:-1], self.analysis.reading.last_lines, strict=False):
            if line and last and line <= last:
                return judged, range(first, last + 1)
            first = (last or 0) + 1
        return runs[-1], range(first, len(self.specimen.entries) + 1)
