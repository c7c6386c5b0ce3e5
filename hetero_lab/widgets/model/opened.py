"""Reading one session for the views: whole, or bit by bit while it grows."""

import gc
import os
from dataclasses import replace
from itertools import count

from hetero_lab._util.errors import UnreadableError
from hetero_lab._util.parallel import bulk_work
from hetero_lab._util.progress import progress
from hetero_lab.pipeline.analysis import Analysis
from hetero_lab.pipeline.setup import Setup
from hetero_lab.pipeline.tables import Summary
from hetero_lab.sources.discovery import find_sessions
from hetero_lab.sources.files import File
from hetero_lab.sources.session import Session, file_at
from hetero_lab.widgets.model.snapshot import Snapshot
from hetero_lab.widgets.model.stream import Stream
from hetero_lab.wire.outcome import Exit

_TAIL_BYTES = 1 << 16
_LARGE = 16 << 20
_versions = count(1)


class OpenSession:
    def __init__(self, session: Session, setup: Setup, *, following: bool) -> None:
        self.following = following
        self.session = session
        self._setup = setup
        self._restart(session)

    @property
    def can_grow(self) -> bool:
        stdout = self.session.stdout
        return stdout.content is None and not stdout.path.endswith(".gz")

    def catch_up(self) -> bool:
        """Read what has been written since. True if there was anything."""
        if not self.can_grow:
            return False
        now = self._as_on_disk()
        is_replaced = self._identity != _identity(now) or now.size < self.session.size
        has_exited = Exit.of(now).recorded != Exit.of(self.session).recorded
        if not (is_replaced or has_exited or now.size != self._size_seen):
            return False
        if is_replaced or self._is_finished:
            self._restart(now)
        else:
            self._advance(now)
        return True

    def _as_on_disk(self) -> Session:
        if self.session.side_files is None:
            return replace(self.session, stdout=file_at(self.session.path), problem=None)
        return replace(find_sessions(self.session.path)[0], name=self.session.name)

    def _restart(self, session: Session) -> None:
        self._stream = Stream()
        self._analysis: Analysis | None = None
        self._identity = _identity(session)
        self._read_to = 0
        self._advance(session)

    def _advance(self, session: Session) -> None:
        is_over = not (self.following and self.can_grow) or Exit.of(session).recorded
        self.version, self._size_seen = next(_versions), session.size
        try:
            end = session.size if is_over else _end_of_whole_lines(session.stdout, self._read_to)
            self.session = replace(session, stdout=session.stdout._replace(end=end))
            with bulk_work():
                self.snapshot = self._read(self.session, is_over)
                if session.size > _LARGE:
                    _age_all_objects()
        except UnreadableError as error:
            self.session, self._is_finished = session, True
            self.snapshot = Snapshot(Summary.unreadable(session, str(error)), Stream(), [])

    def _read(self, session: Session, is_over: bool) -> Snapshot:
        analysis = self._analysis = self._analysis or Analysis(
            session, self._setup, history=True, on_records=self._stream.take
        )
        analysis.reading.refresh(session)
        part = session.stdout._replace(start=self._read_to)
        if part.size > _LARGE:
            with progress("Reading", part.size):
                analysis.read(part)
        else:
            analysis.read(part)
        self._read_to = part.end
        # Lines are held back until the agent is known. They are few: show them, and start over.
        self._is_finished = is_over or not analysis.reading.readers
        if self._is_finished:
            analysis.finish()
        analysis.judge()
        return Snapshot(Summary.of(analysis), self._stream, analysis.judged)


def _age_all_objects() -> None:
    """Or the collector would walk the millions just made, and stall a key for a second."""
    gc.freeze()
    gc.unfreeze()


def _identity(session: Session) -> int | None:
    try:
        return os.stat(session.path).st_ino
    except OSError:
        return None


def _end_of_whole_lines(file: File, start: int) -> int:
    for end in range(file.end, start, -_TAIL_BYTES):
        tail = file._replace(start=max(end - _TAIL_BYTES, start), end=end)
        if (newline := tail.read().rfind(b"\n")) >= 0:
            return tail.start + newline + 1
    return start
