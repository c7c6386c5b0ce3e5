"""A session is one recorded stdout with the files beside it."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hetero_lab._util.errors import TraceError
from hetero_lab._util.terminal import safe
from hetero_lab._util.values import Object, loads
from hetero_lab.sources.files import File, unreadable

STDOUT = "stdout.jsonl"
POINTER = ".last-live-trace"


class Unlisted:
    """The files of a finished session, listed only if they are wanted: fields need none."""


@dataclass
class Session:
    name: str
    stdout: File
    # The files of a session folder, by name: a path, or a member of an archive. None if loose.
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

    @cached_property
    def _beside(self) -> dict[str, str | File]:
        if isinstance(self.side_files, Unlisted):
            return files_in(os.path.dirname(self.path))
        return self.side_files or {}

    @cached_property
    def meta(self) -> Object:
        return self.side_json("meta.json")

    @property
    def is_live_trace(self) -> bool:
        """Whether its recorder writes an exit record when the run is over."""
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
        except TraceError as error:
            self.side_problems[name] = str(error)
            return None

    def side_json(self, name: str) -> Object:
        """Empty if the file is missing or corrupt; the latter is kept in `side_problems`."""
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

    def _side_file(self, name: str) -> File | None:
        entry = self._beside.get(name)
        return file_at(entry) if isinstance(entry, str) else entry


def files_in(folder: str) -> dict[str, str | File]:
    try:
        return {name.removesuffix(".gz"): folder + os.sep + name for name in os.listdir(folder)}
    except OSError as error:
        raise unreadable(folder, error) from error


def file_at(path: str) -> File:
    try:
        return File(path, os.stat(path).st_size)
    except OSError as error:
        raise unreadable(path, error) from error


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
