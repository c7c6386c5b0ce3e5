"""A session is one recorded stdout with the files beside it."""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path

from hetero_lab._util.errors import TraceError, UnreadableError
from hetero_lab._util.terminal import safe
from hetero_lab._util.values import Object, as_text, loads, time_in
from hetero_lab.sources.files import ChangedError, File, file_at, unreadable

STDOUT = "stdout.jsonl"
POINTER = ".last-live-trace"


class Unlisted:
    """The files of a finished session are listed on first use, as the field calls need none."""


@dataclass
class Session:
    name: str
    stdout: File
    # The files of a session folder by name, or None for a loose file. A path becomes a `File`
    # on first use, so that every frame sees the same content.
    side_files: dict[str, str | File] | Unlisted | None = None
    problem: str | None = None  # why it could not even be opened
    side_problems: dict[str, str] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return self.stdout.path

    @property
    def size(self) -> int:
        return self.stdout.size

    @property
    def folder(self) -> Path | None:
        on_disk = self.side_files is not None and self.stdout.content is None
        return Path(self.path).parent if on_disk else None

    def __getstate__(self) -> Object:
        """Fix the side files before a worker gets its copy, which could not fix them for us."""
        with suppress(UnreadableError):
            for name in self._beside:
                with suppress(UnreadableError):
                    if not name.endswith(STDOUT):
                        self._side_file(name)
        return vars(self)

    @property
    def _beside(self) -> dict[str, str | File]:
        if isinstance(self.side_files, Unlisted):
            self.side_files = _files_in(os.path.dirname(self.path))
        return self.side_files or {}

    @cached_property
    def meta(self) -> Object:
        return self.side_json("meta.json")

    @cached_property
    def model_record(self) -> Object:
        return self.side_json("model.json")

    @property
    def started(self) -> datetime | None:
        return time_in(self.meta.get("createdAt") or self.meta.get("startedAt"))

    @property
    def stated_model(self) -> str | None:
        """The recorder names the model for a CLI that does not print it."""
        return as_text(self.model_record.get("verifiedModel") or self.meta.get("model"))

    @property
    def is_live_trace(self) -> bool:
        """Tell whether its recorder writes an exit record when the run is over."""
        return self.has("meta.json") and os.path.basename(self.path).startswith(STDOUT)

    def has(self, name: str) -> bool:
        return name in self._beside

    def side_bytes(self, name: str) -> bytes | None:
        file = self._side_file(name)
        return file.read() if file else None

    def side_text(self, name: str) -> str | None:
        try:
            file = self._side_file(name)
            return file.text() if file else None
        except UnreadableError as error:
            self.side_problems[name] = str(error)
            return None

    def side_json(self, name: str) -> Object:
        """Return {} if the file is missing or corrupt. `side_problems` notes the latter."""
        text = self.side_text(name)
        if text is None:
            return {}
        try:
            value = loads(text)
        except (ValueError, RecursionError):
            value = None
        if isinstance(value, dict):
            return value
        self.side_problems[name] = f"{name} is not a JSON object"
        return {}

    def place_of(self, line: int) -> tuple[str, int]:
        """Return the file and its own line. They differ from ours only for a subagent's file."""
        for path, before in reversed(self.line_offsets):
            if line > before:
                return path, line - before
        return self.path, line

    @cached_property
    def line_offsets(self) -> list[tuple[str, int]]:
        """Each subagent's file comes with the number of the session's lines before it."""
        offsets, lines = [], 0
        for file, following in zip(self.stdout.pieces, self.stdout.rest, strict=False):
            lines += sum(block.count(b"\n", 0, -1) + 1 for block in file.blocks())
            offsets.append((following.path, lines))
        return offsets

    def _side_file(self, name: str) -> File | None:
        entry = self._beside.get(name)
        if not isinstance(entry, str):
            return entry
        try:
            file = self._beside[name] = file_at(entry, keep=True)
        except UnreadableError:
            if not os.path.lexists(entry):
                raise ChangedError(entry) from None
            raise
        return file


def _files_in(folder: str) -> dict[str, str | File]:
    try:
        return {name.removesuffix(".gz"): folder + os.sep + name for name in os.listdir(folder)}
    except FileNotFoundError:
        raise ChangedError(folder) from None
    except OSError as error:
        raise unreadable(folder, error) from error


def report_unreadable(sessions: Sequence[Session], problems: Sequence[str]) -> None:
    """One session alone is refused. Among many, it is left out with a warning."""
    unopened = (session.problem for session in sessions if session.problem)
    first, *others = dict.fromkeys([*problems, *unopened]) or [None]
    if first and len(sessions) == 1:
        raise TraceError(first)
    if first:
        _warn(f"Left out: {first}", len(others))


def report_torn(places: Sequence[tuple[str, int]]) -> None:
    if places:
        session, line = places[0]
        _warn(f"Broken JSON has no fields: {session}:{line}", len(places) - 1)


def _warn(first: str, others: int) -> None:
    more = f" (and {others} more; see the findings)" if others else ""
    warnings.warn(safe(first + more), stacklevel=3)
