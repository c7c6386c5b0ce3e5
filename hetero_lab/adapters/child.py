"""The user's code runs in a process that can neither hang us nor outlive us."""

import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO

from hetero_lab._util.errors import TraceError

_VARIABLE = "HETERO_LAB_TIMEOUT"
_LONGEST = 1e6
_PIPE_BYTES = 1 << 16
_SHOWN_LOG_LINES = 1000
_POLL_SECONDS = 0.1  # Windows cannot interrupt a longer wait with Ctrl-C


class Stalled(BaseException):
    """Not an Exception, so that the user's own `except Exception` lets it through."""


def patience() -> float:
    """In seconds."""
    text = os.environ.get(_VARIABLE) or "20"
    try:
        seconds = float(text)
    except ValueError:
        raise TraceError(f"{_VARIABLE} must be a number of seconds, not {text!r}") from None
    return seconds if 0 < seconds < _LONGEST else _LONGEST


def hang_report(label: str, where: str) -> str:
    return (
        f"{label} hangs {where}: no progress for {patience():g} s."
        f" If it is only slow, set {_VARIABLE} to more seconds."
    )


@contextmanager
def interrupting_stalls(progress: Callable[[], object]) -> Iterator[None]:
    """Raise Stalled in the block once `progress()` has stopped changing.

    Only a signal can interrupt running Python code, so this does nothing on Windows and in threads.
    """
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return
    tick, recent = patience() / 4, [progress()]

    def check(*_: object) -> None:
        recent[:] = [*recent[-4:], progress()]
        if recent.count(recent[-1]) == 5:
            raise Stalled

    other_handler = signal.signal(signal.SIGALRM, check)
    other_timer = signal.setitimer(signal.ITIMER_REAL, tick, tick)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *other_timer)
        signal.signal(signal.SIGALRM, other_handler or signal.SIG_DFL)


class Child:
    """Its stdout lines that start with `marker` are replies. All else that it prints is a log."""

    def __init__(
        self,
        label: str,
        command: Sequence[str],
        marker: bytes,
        environment: Mapping[str, str],
        folder: Path | None = None,
    ) -> None:
        self._label = label
        try:
            self._process = process = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, **environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # so that whatever it starts can be ended with it
            )
        except OSError as error:
            raise TraceError(f"{label}: cannot start {command[0]}: {error.strerror}") from None
        self._pipes = pipes = _Pipes()
        self._stop = weakref.finalize(self, _stop, process, pipes)
        self._readers = [
            Thread(target=pipes.read, args=(process.stdout, marker), daemon=True),
            Thread(target=pipes.read, args=(process.stderr, None), daemon=True),
        ]
        for thread in (
            Thread(target=pipes.write, args=(process.stdin,), daemon=True),
            *self._readers,
        ):
            thread.start()

    @property
    def is_stopped(self) -> bool:
        return not self._stop.alive

    def stop(self) -> None:
        self._stop()
        for reader in self._readers:
            reader.join(1)

    def send(self, chunks: Iterable[bytes | None]) -> None:
        """Never blocks. None closes its stdin."""
        for chunk in chunks:
            self._pipes.requests.put(chunk)

    def receive(self, where: str) -> bytes | None:
        """The next reply; None once it has exited. `where` says what it is working on."""
        pipes = self._pipes
        pipes.last_progress = time.monotonic()
        while True:
            try:
                return pipes.replies.get(timeout=_POLL_SECONDS)
            except Empty:
                # Something that it started may be holding the pipe open.
                if self._process.poll() is not None:
                    self._stop()
            if time.monotonic() - pipes.last_progress > patience():
                raise self._failure(hang_report(self._label, where))

    def exit_code(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience())
        return self._process.returncode

    def death(self, where: str) -> TraceError:
        code = self.exit_code()
        if code is None:
            return self._failure(f"{self._label} closed its stdout {where}.")
        how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        return self._failure(f"{self._label} {how} {where}.")

    def _failure(self, report: str) -> TraceError:
        self.stop()
        log = "\n".join(list(self._pipes.log))
        return TraceError(f"{report}\nIts last output:\n{log}" if log else report)


class _Pipes:
    """The threads' side, apart from Child so that a forgotten Child is collected and stopped."""

    def __init__(self) -> None:
        self.requests: SimpleQueue[bytes | None] = SimpleQueue()
        self.replies: SimpleQueue[bytes | None] = SimpleQueue()
        self.log: deque[str] = deque(maxlen=15)
        self.last_progress = time.monotonic()
        self._logged = 0

    def write(self, stdin: IO[bytes]) -> None:
        with suppress(OSError), stdin:  # its death is reported by the reader
            for chunk in iter(self.requests.get, None):
                for start in range(0, len(chunk), _PIPE_BYTES):
                    stdin.write(chunk[start : start + _PIPE_BYTES])
                    stdin.flush()
                    self.last_progress = time.monotonic()

    def read(self, stream: IO[bytes], marker: bytes | None) -> None:
        with stream:
            for line in stream:
                if marker and line.startswith(marker):
                    self.replies.put(line)
                elif line.strip():
                    self._show(line[:4000].decode(errors="replace").rstrip())
        if marker:
            self.replies.put(None)

    def _show(self, line: str) -> None:
        self.log.append(line)
        self._logged += 1
        if self._logged <= _SHOWN_LOG_LINES + 1:
            shown = line if self._logged <= _SHOWN_LOG_LINES else "(further output is not shown)"
            with suppress(OSError, ValueError):  # a reader that died would block the process
                sys.stderr.write(shown + "\n")


def _stop(process: "subprocess.Popen[bytes]", pipes: _Pipes) -> None:
    if sys.platform == "win32":
        if process.poll() is None:
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    pipes.requests.put(None)
