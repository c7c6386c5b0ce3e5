"""A baseline lists the errors that are known, so that a check fails only on new ones."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from hetero_lab._util.errors import TraceError, UnreadableError, looked_in
from hetero_lab.checks.finding import PIPELINE, Finding, Layer
from hetero_lab.pipeline.verdict import Summary, counted
from hetero_lab.sources.files import LineTooLongError
from hetero_lab.sources.session import Session

_VERSION = 1


class _Entry(msgspec.Struct, frozen=True):
    """It holds no text of the trace, no path and no message, as these are private or change."""

    session: str  # only for people who read the file
    trace: str
    layer: Layer
    code: str
    cause: str
    line: int | None

    @property
    def key(self) -> tuple[object, ...]:
        return self.code, self.cause, self.line


class _Versioned(msgspec.Struct):
    hetero_lab_baseline: int


class _Stored(_Versioned):
    errors: list[_Entry]


class Baseline:
    def __init__(self, path: str, *, may_be_new: bool = False) -> None:
        self._name, self._file = path, Path(path).expanduser()
        self._entries: dict[str, list[_Entry]] = {}  # by trace
        try:
            content = self._file.read_bytes()
        except FileNotFoundError:
            if not may_be_new:
                problem = f"no such baseline{looked_in(path)}. Write it with --update-baseline."
                raise TraceError(f"{path}: {problem}") from None
            content = b""
        except OSError as error:
            raise TraceError(f"{path}: {error.strerror}") from None
        for entry in self._decoded(content) if content.strip() or not may_be_new else ():
            self._entries.setdefault(entry.trace, []).append(entry)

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
        loaded = list(zip(map(_fingerprint, sessions), summaries, strict=True))
        # Copies of one trace share their entries, which are fixed once no copy has them.
        current: dict[str, list[_Entry]] = {}
        for trace, summary in loaded:
            found = [_entry(trace, summary, f) for f in summary.findings if _counts(f)]
            earlier = current.setdefault(trace, [])
            earlier += _beyond(found, earlier)
        fixed, unseen = [], []
        for trace, summary in dict(loaded).items():
            for entry in _beyond(self._entries.get(trace, []), current[trace]):
                if entry.code not in ignored and _was_checked(entry, summary):
                    fixed.append(entry)
                else:
                    unseen.append(entry)
        unseen += (e for trace in self._entries.keys() - current for e in self._entries[trace])
        notes = [f"Fixed: {e.session}{f':{e.line}' * bool(e.line)}: {e.code}" for e in fixed]
        if update:
            self._entries = {trace: list(entries) for trace, entries in current.items()}
            for entry in unseen:
                self._entries.setdefault(entry.trace, []).append(entry)
            notes.append(f"Wrote {counted(self._write(), 'error')} to {self._name}.")
        elif fixed:
            notes.append("Run with --update-baseline to remove them, so that they cannot return.")
        kept = [self._without_known(trace, summary) for trace, summary in loaded]
        if not update:
            errors = [sum(map(_counts, s.findings)) for s in summaries]
            new = sum(_counts(finding) for summary in kept for finding in summary.findings)
            notes.append(f"Errors: {new:,} new, {sum(errors) - new:,} known, {len(fixed):,} fixed.")
        if unseen:
            notes.append(f"This run did not check {counted(len(unseen), 'error')} of the baseline.")
        return kept, notes

    def _without_known(self, trace: str, summary: Summary) -> Summary:
        known = Counter(entry.key for entry in self._entries.get(trace, ()))
        kept = []
        for finding in summary.findings:
            if _counts(finding) and known[key := _entry(trace, summary, finding).key]:
                known[key] -= 1
            else:
                kept.append(finding)
        return summary.keeping(kept)

    def _write(self) -> int:
        """Each error has its own line, in a fixed order, so that changes are easy to review."""
        entries = [entry for own in self._entries.values() for entry in own]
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
        return len(entries)


def _counts(finding: Finding) -> bool:
    """Whether it makes a check fail."""
    return finding.severity == "error" and finding.layer in PIPELINE


def _entry(trace: str, summary: Summary, finding: Finding) -> _Entry:
    name = summary.overview.session
    return _Entry(name, trace, finding.layer, finding.code, finding.cause, finding.line)


def _beyond(entries: list[_Entry], others: list[_Entry]) -> list[_Entry]:
    spare = Counter(entry.key for entry in others)
    beyond = []
    for entry in entries:
        spare[entry.key] -= 1
        if spare[entry.key] < 0:
            beyond.append(entry)
    return beyond


def _was_checked(entry: _Entry, summary: Summary) -> bool:
    """An error also goes away if its layer is skipped, or if another error stands in front."""
    layers = summary.verdict.layers
    if summary.verdict.origin_of(entry.layer) == "not checked":
        return False
    if entry.layer != "raw" and summary.verdict.is_cut_short:
        return False
    return not (entry.layer == "persistence" and layers[1].errors)


def _fingerprint(session: Session) -> str:
    """It stays the same when the trace is moved, compressed or checked out with CRLF."""
    digest = hashlib.sha256()
    try:
        for block in session.stdout.blocks():
            digest.update(block.replace(b"\r\n", b"\n"))
    except (UnreadableError, LineTooLongError):
        digest.update(os.fsencode(session.name))
    return digest.hexdigest()[:16]
