"""A baseline lists the errors that are known, so that a check fails only on new ones."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from hetero_lab._util.errors import TraceError, UnreadableError, looked_in
from hetero_lab.checks.finding import PIPELINE, Finding, Layer
from hetero_lab.pipeline.verdict import Summary, counted
from hetero_lab.sources.files import LineTooLongError
from hetero_lab.sources.session import Session

_VERSION = 1


class _Error(NamedTuple):
    """It holds no text of the trace, no path and no message, as these are private or change."""

    trace: str
    layer: Layer
    code: str
    cause: str
    line: int | None


class _Entry(msgspec.Struct):
    session: str  # only for people who read the file
    trace: str
    layer: Layer
    code: str
    cause: str
    line: int | None


class _Versioned(msgspec.Struct):
    hetero_lab_baseline: int


class _Stored(_Versioned):
    errors: list[_Entry]


class Baseline:
    def __init__(self, path: str, *, may_be_new: bool = False) -> None:
        self._name, self._file = path, Path(path).expanduser()
        try:
            content = self._file.read_bytes()
        except FileNotFoundError:
            if not may_be_new:
                problem = f"no such baseline{looked_in(path)}. Write it with --update-baseline."
                raise TraceError(f"{path}: {problem}") from None
            content = b""
        except OSError as error:
            raise TraceError(f"{path}: {error.strerror}") from None
        entries = self._decoded(content) if content.strip() or not may_be_new else []
        self._names = {entry.trace: entry.session for entry in entries}
        self._known = Counter(_Error(*msgspec.structs.astuple(entry)[1:]) for entry in entries)

    def _decoded(self, content: bytes) -> list[_Entry]:
        try:
            value = json.loads(content)
            if (version := msgspec.convert(value, _Versioned).hetero_lab_baseline) != _VERSION:
                raise TraceError(f"{self._name}: has version {version}. Upgrade hetero-lab.")
            return msgspec.convert(value, _Stored).errors
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise TraceError(f"{self._name}: is not a baseline, or is damaged: {error}") from None

    def apply(
        self,
        sessions: Sequence[Session],
        summaries: Sequence[Summary],
        ignored: set[str],
        *,
        update: bool,
    ) -> tuple[list[Summary], list[str]]:
        """This returns the summaries without their known errors, and notes for the user."""
        traces = list(map(_fingerprint, sessions))
        loaded = dict(zip(traces, summaries, strict=True))
        self._names |= {trace: summary.overview.session for trace, summary in loaded.items()}
        errors = [_errors(trace, s.findings) for trace, s in zip(traces, summaries, strict=True)]
        # Copies of one trace share their entries, which are fixed once no copy has them.
        current: Counter[_Error] = Counter()
        for error, count in chain.from_iterable(own.items() for own in errors):
            current[error] = max(current[error], count)
        gone = self._known - current
        fixed = Counter(
            error
            for error in gone.elements()
            if error.code not in ignored and _was_checked(error, loaded.get(error.trace))
        )
        notes = [
            f"Fixed: {self._names[e.trace]}{f':{e.line}' * bool(e.line)}: {e.code}" for e in fixed
        ]
        if update:
            self._known = current + (gone - fixed)
            self._write()
            notes.append(f"Wrote {counted(self._known.total(), 'error')} to {self._name}.")
        else:
            if fixed:
                notes.append("Run with --update-baseline to remove them, so they cannot return.")
            new = sum(max(n - self._known[error], 0) for own in errors for error, n in own.items())
            known = sum(own.total() for own in errors) - new
            notes.append(f"Errors: {new:,} new, {known:,} known, {fixed.total():,} fixed.")
        if unseen := (gone - fixed).total():
            notes.append(f"This run did not check {counted(unseen, 'error')} of the baseline.")
        return list(map(self._without_known, traces, summaries)), notes

    def _without_known(self, trace: str, summary: Summary) -> Summary:
        kept: list[Finding] = []
        seen: Counter[_Error] = Counter()
        for finding in summary.findings:
            seen.update(own := _errors(trace, [finding]))
            new = [error.line for error in own if seen[error] > self._known[error]]
            if new and len(new) < len(own):  # it folds known errors with new ones
                said = f"{finding.message} The first that the baseline lacks is at line {new[0]}."
                finding = finding._replace(message=said)
            if new or not own:
                kept.append(finding)
        return summary.keeping(kept)

    def _write(self) -> None:
        """Each error has its own line, in a fixed order, so that changes are easy to review."""
        entries = [_Entry(self._names[error.trace], *error) for error in self._known.elements()]
        entries.sort(key=lambda e: (e.session, e.trace, e.line or 0, e.code, e.cause))
        lines = ",".join(f"\n  {json.dumps(msgspec.to_builtins(entry))}" for entry in entries)
        file = self._file.resolve()
        draft = file.with_name(f".{file.name}.{os.getpid()}")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(f'{{"hetero_lab_baseline": {_VERSION}, "errors": [{lines}\n]}}\n')
            draft.replace(file)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise TraceError(f"{self._name}: cannot be written: {error.strerror}") from None


def _errors(trace: str, findings: Sequence[Finding]) -> Counter[_Error]:
    """These make a check fail. A finding that folds several counts once for each."""
    return Counter(
        _Error(trace, finding.layer, finding.code, finding.cause, line)
        for finding in findings
        if finding.severity == "error" and finding.layer in PIPELINE
        for line in (finding.line, *finding.also)
    )


def _was_checked(error: _Error, summary: Summary | None) -> bool:
    """An error also goes away if its layer is skipped, or if another error stands in front."""
    if summary is None or summary.verdict.origin_of(error.layer) == "not checked":
        return False
    if error.layer != "raw" and summary.verdict.is_cut_short:
        return False
    return not (error.layer == "persistence" and summary.verdict.layers[1].errors)


def _fingerprint(session: Session) -> str:
    """It stays the same when the trace is moved, compressed or checked out with CRLF."""
    digest = hashlib.sha256()
    try:
        for block in session.stdout.blocks():
            digest.update(block.replace(b"\r\n", b"\n"))
    except (UnreadableError, LineTooLongError):
        digest.update(os.fsencode(session.name))
    return digest.hexdigest()[:16]
