"""An open session is read whole, or bit by bit while it grows."""

import gc
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from weakref import WeakSet

from hetero_lab._util.errors import UnreadableError
from hetero_lab._util.parallel import bulk_work
from hetero_lab._util.progress import progress
from hetero_lab.pipeline.analysis import Analysis, Memory, judge
from hetero_lab.pipeline.setup import Setup
from hetero_lab.pipeline.verdict import Summary
from hetero_lab.sources.discovery import find_sessions
from hetero_lab.sources.files import ChangedError, File, file_at
from hetero_lab.sources.session import Session
from hetero_lab.widgets.answers import Answers
from hetero_lab.widgets.index import SessionIndex
from hetero_lab.widgets.stream import Stream
from hetero_lab.wire.outcome import Exit

_TAIL_BYTES = 1 << 16
_SLOW_TO_READ = 16 << 20
_LARGE = 4 << 20
_QUIET_SECONDS = 3
_QUICK_SECONDS = 0.025
_REST = 9  # times as long as the work took, so that it gets a tenth of the time at most

_versions = count(1)
_large_sessions: "WeakSet[OpenSession]" = WeakSet()


class Pace:
    """This spaces out work that grows with the session. Quick work may be repeated at once."""

    def __init__(self) -> None:
        self._next = self._began = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def __enter__(self) -> None:
        self._began = time.monotonic()

    def __exit__(self, *_: object) -> None:
        now = time.monotonic()
        if now - self._began > _QUICK_SECONDS:
            self._next = max(self._next, now + _REST * (now - self._began))


class _Pass:
    """This is one pass over the file. Once it is finished, it cannot take more lines."""

    def __init__(self, session: Session, setup: Setup, memory: Memory | None = None) -> None:
        self.stream = Stream()
        self.analysis = Analysis(
            session, setup, history=True, on_records=self.stream.take, memory=memory
        )
        self.read_to = 0

    def read(self, session: Session) -> None:
        self.analysis.reading.refresh(session)
        part = session.stdout._replace(start=self.read_to)
        if part.size > _SLOW_TO_READ:
            with progress("Reading", part.size):
                self.analysis.read(part)
        else:
            self.analysis.read(part)
        self.read_to = part.end

    @property
    def awaits_a_line(self) -> bool:
        """It does while a turn is open. Before the agent is known, lines are held back."""
        readers = self.analysis.reading.readers
        turns = readers[-1].facts().turns if readers else []
        return bool(readers) and not (turns and turns[-1].terminal)


class OpenSession:
    """While a file grows, one pass stays open and reads only the new bytes.

    Some checks need a finished run. So when the file seems complete, but has no exit record to
    prove it, a second pass gives the verdict that `check` would give.
    """

    answers: Answers

    def __init__(
        self, session: Session, setup: Setup, memory: Memory | None, *, following: bool
    ) -> None:
        self.session, self.version = session, next(_versions)
        self._setup, self._pace = setup, Pace()
        self._live: _Pass | None = None
        self._is_live_shown = False
        self._finished_at: int | None = None  # the size that the last finished pass read
        self._exit = Exit()  # as that pass saw it
        self._earlier_fault: Summary | None = None
        self._state: tuple[object, ...] | None = None
        if following and self.can_grow:
            self.catch_up()
        else:
            with self._reading(session):
                self._finish(_Pass(session, setup, memory), session)

    @property
    def can_grow(self) -> bool:
        stdout = self.session.stdout
        return stdout.content is None and not stdout.path.endswith(".gz")

    def catch_up(self) -> None:
        """Reads what has been written since, and checks it if the time for that has come."""
        if not self.can_grow:
            return
        state = state_of(self.session)
        is_same_beside = self._state and state[1:] == self._state[1:]
        if is_same_beside and not (self._pace.is_due or self.session.stdout.rest):
            now = replace(self.session, stdout=file_at(self.session.path))  # which is quicker
        else:
            now = as_on_disk(self.session)
        state = now.size, *state[1:]
        try:
            self.session.stdout.start_of(1)
        except ChangedError:  # it has not just grown
            self._live = self._earlier_fault = self._state = self._finished_at = None
            self._pace = Pace()
        is_changed, self._state = state != self._state, state
        with self._reading(now):
            if now.stdout.rest:  # new lines in several files cannot be told by one position
                self._live = None
                if not self._has_read(now) and self._pace.is_due:
                    self._finish(_Pass(now, self._setup), now)
            elif is_changed and not self._has_read(now):
                self._read_on(now)
            if self._live:
                self._check_if_due(self._live, now)

    def _has_read(self, now: Session) -> bool:
        """Pressing Follow changes nothing until there is something new."""
        is_finished = not self._live and self._finished_at == now.size
        return is_finished and self._exit == Exit.of(now)

    def close(self) -> None:
        if self in _large_sessions:
            _large_sessions.remove(self)
            del self.answers
            self._live = None
            _collect_frozen()
            if _large_sessions:
                gc.freeze()

    @contextmanager
    def _reading(self, now: Session) -> Iterator[None]:
        try:
            with bulk_work():
                yield
        except UnreadableError as error:
            self._live = self._finished_at = None
            self._show(SessionIndex(Summary.unreadable(now, str(error)), Stream(), []), now)

    def _read_on(self, now: Session) -> None:
        is_new = self._live is None
        live = self._live = self._live or _Pass(now, self._setup)
        if Exit.of(now).recorded:
            self._live = None
            self._finish(live, now)
            return
        self.session = _up_to(now, _end_of_whole_lines(now.stdout, live.read_to))
        live.read(self.session)
        if self._is_live_shown and not is_new:
            index = self.answers.index
            index.catch_up([judge(run) for run in live.analysis.runs[len(index.runs) :]])
        elif self._finished_at is None or self._finished_at < live.read_to:
            if live.analysis.runs:
                self._check(live)
            elif is_new:
                self._finish(_Pass(now, self._setup), self.session)
        self.answers.session, self.version = self.session, next(_versions)

    def _check_if_due(self, live: _Pass, now: Session) -> None:
        is_quiet = time.time() - os.path.getmtime(now.path) > _QUIET_SECONDS
        complete_at = None if live.awaits_a_line else live.read_to
        if is_quiet and not now.is_live_trace:  # no exit record will ever come
            complete_at = now.size
        if complete_at is not None:
            is_first = self._finished_at is None and is_quiet
            if complete_at != self._finished_at and (self._pace.is_due or is_first):
                self._finish(_Pass(now, self._setup), _up_to(now, complete_at))
        elif self._is_live_shown and self._pace.is_due and self.answers.index.has_unchecked_lines:
            self._check(live)

    def _check(self, live: _Pass) -> None:
        with self._pace:
            live.analysis.judge()
            summary = Summary.of(live.analysis)
            if self._earlier_fault and not summary.verdict.first_error:
                summary = self._earlier_fault._replace(overview=summary.overview)
            self._show(SessionIndex(summary, live.stream, live.analysis.judged), self.session)
        self._is_live_shown = True

    def _finish(self, whole: _Pass, session: Session) -> None:
        with self._pace:
            whole.read(session)
            whole.analysis.finish()
            whole.analysis.judge()
            summary = Summary.of(whole.analysis)
            self._show(SessionIndex(summary, whole.stream, whole.analysis.judged), session)
        self._is_live_shown, self._finished_at, self._exit = False, session.size, Exit.of(session)
        # An open pass cannot see all that this one does. But more lines can repair a torn end.
        is_lasting = summary.verdict.broken_layer not in (None, "raw")
        self._earlier_fault = summary if is_lasting else None

    def _show(self, index: SessionIndex, session: Session) -> None:
        self.answers = Answers(index, session)
        self.session, self.version = session, next(_versions)
        if session.size > _LARGE:  # or the collector would walk it all, and stall a key
            if self in _large_sessions:
                _collect_frozen()
            _large_sessions.add(self)
            gc.freeze()


def _collect_frozen() -> None:
    gc.unfreeze()
    gc.collect()


def as_on_disk(session: Session) -> Session:
    return replace(find_sessions(session.path)[0], name=session.name)


def state_of(session: Session) -> tuple[object, ...]:
    """This changes when the process writes to any of its files, and when it exits."""
    sizes = {}
    with suppress(OSError):  # whoever reads the session next says what is wrong
        for file in os.scandir(session.folder) if session.folder else ():
            if file.path != session.path:
                sizes[file.name] = file.stat().st_size
    return session.size, sizes


def _up_to(session: Session, end: int) -> Session:
    return replace(session, stdout=session.stdout._replace(end=end))


def _end_of_whole_lines(file: File, start: int) -> int:
    for end in range(file.end, start, -_TAIL_BYTES):
        tail = file._replace(start=max(end - _TAIL_BYTES, start), end=end)
        if (newline := tail.read().rfind(b"\n")) >= 0:
            return tail.start + newline + 1
    return start
