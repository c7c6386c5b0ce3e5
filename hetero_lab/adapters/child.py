"""The user's code runs in a process that can neither hang us nor outlive us.

An adapter in any language is such a process: raw lines go in, and events come out.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO, Any

from hetero_lab._util.errors import TraceError, looked_in
from hetero_lab._util.javascript import iso_time
from hetero_lab._util.limits import LINE_BYTES, MIB
from hetero_lab._util.values import as_count, dumps, excerpt, loads
from hetero_lab.adapters.contract import (
    LONG_EVENT,
    AdapterSource,
    Crash,
    Instance,
    Order,
    Repeats,
    add_event,
)

_VARIABLE = "HETERO_LAB_TIMEOUT"
_LONGEST = 1e6
_PIPE_BYTES = 1 << 16
_SHOWN_LOG_LINES = 1000
_REPLIES_AHEAD = 32  # of long ones, which would fill the memory faster than they are parsed
# What a command may print, in bytes of memory.
_SPARE_OUTPUT, _OUTPUT_PER_INPUT, _COST_OF_AN_EVENT = 64 * MIB, 30, 300
_POLL_SECONDS = 0.1  # Windows cannot interrupt a longer wait with Ctrl-C


class Stalled(BaseException):
    """It is not an Exception, so that the user's own `except Exception` lets it through."""


def timeout_seconds() -> float:
    """This is the timeout, in seconds."""
    text = os.environ.get(_VARIABLE) or "20"
    try:
        seconds = float(text)
    except ValueError:
        raise TraceError(f"{_VARIABLE} must be a number of seconds, not {text!r}") from None
    return seconds if 0 < seconds < _LONGEST else _LONGEST


def hang_report(label: str, where: str) -> str:
    return (
        f"{label} hangs {where}: no progress for {timeout_seconds():g} s."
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
    tick, recent = timeout_seconds() / 4, [progress()]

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
        """It never blocks. None closes its stdin."""
        for chunk in chunks:
            self._pipes.requests.put(chunk)

    def receive(self, where: str) -> bytes | None:
        """This returns the next reply, or None after its exit. `where` says what it works on."""
        pipes = self._pipes
        pipes.last_progress = time.monotonic()
        while True:
            try:
                return pipes.replies.get(timeout=_POLL_SECONDS)
            except Empty:
                # Something that it started may be holding the pipe open.
                if self._process.poll() is not None:
                    self._stop()
            if time.monotonic() - pipes.last_progress > timeout_seconds():
                raise self._failure(hang_report(self._label, where))

    def exit_code(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_seconds())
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
    """The threads hold this and not the Child, so that a forgotten Child can be collected."""

    def __init__(self) -> None:
        self.requests: SimpleQueue[bytes | None] = SimpleQueue()
        self.replies: SimpleQueue[bytes | None] = SimpleQueue()
        self.log: deque[str] = deque(maxlen=15)
        self.last_progress = time.monotonic()
        self.is_stopped = False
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
            for line in iter(partial(stream.readline, LINE_BYTES), b""):
                if marker and line.startswith(marker):
                    self.replies.put(line)
                    is_long = len(line) > LONG_EVENT
                    while is_long and self.replies.qsize() > _REPLIES_AHEAD and not self.is_stopped:
                        time.sleep(0.001)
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
    pipes.is_stopped = True
    pipes.requests.put(None)


class CommandSource(AdapterSource):
    def __init__(self, command: str | Sequence[str]) -> None:
        words = words_of(command) if isinstance(command, str) else [os.fspath(w) for w in command]
        if not words:
            raise TraceError("The adapter command is empty.")
        self.label = command if isinstance(command, str) else shlex.join(words)
        program = shutil.which(os.path.expanduser(words[0]))
        if program is None:
            raise TraceError(
                f"{words[0]}: no such program{looked_in(words[0]) * (os.sep in words[0])}"
            )
        self._command = [os.path.abspath(program), *words[1:]]

    def instance(self, order: Order) -> Instance:
        if order.read_log:
            raise TraceError(
                "What a command reads cannot be watched. Give the adapter as a Python class, or as"
                " a JavaScript or TypeScript module."
            )
        return _Process(self.label, self._command, order)


def words_of(command: str) -> list[str]:
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if os.name == "nt":
        words.escape = ""  # backslashes separate folders
    try:
        return list(words)
    except ValueError as error:
        raise TraceError(f"{command}: {str(error).lower()}") from None


class _Process:
    """It runs at `finish`: a program may hold its output back until its input ends."""

    def __init__(self, label: str, command: list[str], order: Order) -> None:
        self._label, self._command, self._order = label, command, order
        self._input: list[bytes] = []
        self._lines: list[int | None] = []
        self._progress = "before any event named its line"
        self._reached = 0  # the furthest line of its input that an event has named
        self._repeats = Repeats()

    def feed(self, values: Sequence[Any], lines: Sequence[int | None]) -> None:
        self._input.append("".join(dumps(value) + "\n" for value in values).encode())
        self._lines += lines

    def finish(self, *, flush: bool = True, validate: bool = False) -> None:
        spawn = self._order.spawn
        environment = {
            "HETERO_LAB_AGENT_TYPE": spawn.adapter_type,
            "HETERO_LAB_NOW": iso_time(spawn.now),
            "HETERO_LAB_MODEL": self._order.initial_model or "",
        }
        child = Child(self._label, self._command, b"{", environment)
        try:
            child.send([*self._input, None])
            self._collect(child)
            if child.exit_code() != 0:
                raise child.death(self._progress)
        finally:
            child.stop()

    def _collect(self, child: Child) -> None:
        """A program that prints for ever is never silent, so its output has limits of its own."""
        lines, size, self._input = len(self._lines), sum(map(len, self._input)), []
        room, wait = (
            _SPARE_OUTPUT + _OUTPUT_PER_INPUT * size,
            timeout_seconds() * (1 + lines / 1000),
        )
        replies, last_progress = 0, time.monotonic()
        while reply := child.receive(self._progress):
            reached, repeats = self._reached, self._repeats.found
            self._take(reply)
            replies += 1
            room -= _COST_OF_AN_EVENT + (len(reply) if repeats == self._repeats.found else 0)
            if replies <= 2 * lines or self._reached > reached:
                last_progress = time.monotonic()
            elif room < 0 or time.monotonic() - last_progress > wait:
                raise TraceError(
                    f"{self._label} does not stop printing {self._progress}: it was stopped after "
                    f"{replies:,} events for {lines:,} lines. It must exit when its input ends. "
                    f"If it is only slow, set {_VARIABLE} to more seconds."
                )

    def _take(self, reply: bytes) -> None:
        output = self._order.output
        try:
            event = loads(reply)
        except (ValueError, RecursionError):
            text = excerpt(reply.decode(errors="replace").strip())
            output.crashes.append(
                Crash(None, f"The adapter printed a line that is not JSON: {text}")
            )
            return
        if len(reply) > LONG_EVENT:
            event = self._repeats.shared(event)
        number = event.pop("line") if as_count(event.get("line")) else 0
        line = self._lines[number - 1] if 0 < number <= len(self._lines) else None
        if line is not None:
            self._progress = f"after line {line}"
            self._reached = max(self._reached, number)
        if isinstance(event.get("crash"), str):
            output.crashes.append(Crash(line, event["crash"]))
        else:
            add_event(output, event, line)
