"""`tap` writes a stand-in for a CLI. It runs the real one and records both directions.

A run has three processes besides the CLI:

- The *stand-in* is the app's child. It reports the signals that it gets, and ends as the CLI did.
- The *recorder* starts the CLI and copies its streams. It is outside the app's process group, so
  that after any SIGKILL it can still kill the CLI and finish the trace.
- The *witness* stays in that group, as the CLI does. A signal that it got too was sent to the whole
  group, so the CLI has it already and must not get it twice.

This module is imported on each run, so it uses only the standard library.
"""

import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from select import select
from socket import socket, socketpair
from threading import Event, Thread
from typing import NoReturn

from hetero_lab._util.errors import TraceError, looked_in
from hetero_lab.capture import folder as traces

_MARK = "# This stand-in was written by `hetero-lab tap`, format 1."
# -I and -S keep the app's folder, its PYTHON* variables and all packages out of the process.
_SCRIPT = f"""#!/bin/sh
{_MARK}
[ -x {{python}} ] && [ -f {{module}} ] || exec {{cli}} "$@"
exec {{python}} -IS -c {{code}} {{packages}} {{cli}} {{root}} {{agent}} "${{{{LC_CTYPE-}}}}" "$@"
"""
_CODE = f"import sys; sys.path += sys.argv[1:2]; from {__name__} import run; run(*sys.argv[2:])"

_PROBE_OPTIONS = {"--version", "-V", "--help", "-h", "--list-models"}
_PROBE_COMMANDS = {
    *("version", "help", "about", "status", "whoami", "doctor", "debug", "features", "models"),
    *("auth", "login", "logout", "config", "mcp", "plugin", "completion", "update", "upgrade"),
}
_RESUMED = r"(?:^|\0)(?:--resume|--session|resume)[=\0](\w[\w-]*)"
_PASSED_SIGNALS = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "WINCH")
_DRAIN_SECONDS = 1  # how long the exit waits for an app that does not read the last output
_CANNOT_RUN = 127
_SEEN = b"+"


def install(cli: str, root: Path | None = None) -> tuple[Path, Path]:
    """Write the stand-in. Return its path, and the root under which its traces will be."""
    from hashlib import sha256
    from shlex import quote
    from shutil import which

    from hetero_lab.capture.record import agent_of

    traces.refuse_on_windows("tap")
    if not (found := which(os.path.expanduser(cli))):
        where = looked_in(cli) if os.sep in cli else " on PATH"
        raise TraceError(f"{cli}: no such executable{where}.")
    real = Path(found).absolute()  # a link stays a link, as updates of the CLI move it
    try:
        with suppress(PermissionError), real.open("rb") as file:
            if _MARK.encode() in file.read(200):
                raise TraceError(f"{real} is a stand-in already. Give the path of the real CLI.")
        root = traces.make_root(root, Path.cwd())
        # The Claude Agent SDK would give a name that ends in .js or .ts to Node.
        name = real.name.removesuffix(real.suffix if real.suffix[1:].isalpha() else "")
        words = {"python": sys.executable, "module": __file__, "code": _CODE, "cli": real}
        words |= {
            "packages": Path(__file__).parents[2],
            "root": root,
            "agent": agent_of(name) or "",
        }
        script = os.fsencode(_SCRIPT.format_map({k: quote(str(v)) for k, v in words.items()}))
        # It is kept apart from the traces, so that deleting them does not break the app.
        data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share").absolute()
        key = sha256(os.fsencode(f"{real}\0{root}")).hexdigest()[:8]
        stand_in = data / "hetero-lab/taps" / key / name
        stand_in.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        traces.write_whole(stand_in, script, mode=0o700)
    except OSError as error:
        raise TraceError(f"Cannot write {error.filename}: {error.strerror}.") from error
    return stand_in, root


def run(cli: str, root: str, agent: str, lc_ctype: str, *args: str) -> NoReturn:
    """Be the stand-in, for one run of the CLI."""
    os.environ.pop("LC_CTYPE", None)  # Python sets it when it starts in the C locale
    os.environ.update({"LC_CTYPE": lc_ctype} if lc_ctype else {})
    argv, folder = [cli, *args], None
    if _is_run(args):
        with suppress(OSError):  # then the run goes on without a trace
            for stream in (0, 1, 2):
                os.fstat(stream)  # a closed stream cannot be copied
            meta = {"command": cli, "args": args, "cwd": os.getcwd()}
            meta |= {"agentType": agent} if agent else {}
            if resumed := re.search(_RESUMED, "\0".join(args)):
                meta["resumeSessionId"] = resumed[1]
            group = agent or Path(cli).name
            folder = traces.start_trace(traces.make_root(Path(root), Path()), group, meta)
    if folder:
        _stand_in(argv, folder)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(cli, argv)
    except OSError as error:
        os.write(2, os.fsencode(f"{cli}: {error.strerror}\n"))
        os._exit(_CANNOT_RUN)


def _is_run(args: tuple[str, ...]) -> bool:
    """A probe such as `--version` is not recorded, and neither is a chat in the terminal."""
    options = args[: args.index("--")] if "--" in args else args
    if args == ("-v",) or _PROBE_OPTIONS.intersection(options) or _PROBE_COMMANDS & {*args[:1]}:
        return False
    return not (os.isatty(0) and os.isatty(1)) or any("json" in arg for arg in options)


def _stand_in(argv: list[str], folder: Path) -> NoReturn:
    passed = {signal.Signals[f"SIG{name}"] for name in _PASSED_SIGNALS}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, passed)  # the helpers inherit this
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # or there would be no exit status to wait for
    recorder = _fork(lambda line: _record(line, argv, folder, set(mask)))
    for stream in (0, 1, 2):
        os.close(stream)  # the app sees a stream end when the CLI closes it
    witness = _fork(lambda line: _witness(line, recorder))

    def pass_signals() -> None:
        with suppress(OSError):
            while True:
                number = bytes([signal.sigwait(passed)])
                witness.send(number)
                if witness.recv(1) != _SEEN:
                    recorder.send(number)

    Thread(target=pass_signals, daemon=True).start()
    returncode = int(recorder.recv(16) or -signal.SIGKILL)
    if returncode < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the crash was the CLI's, not ours
        if -returncode != signal.SIGKILL:
            signal.signal(-returncode, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-returncode})
        signal.raise_signal(-returncode)
    os._exit(returncode)


def _fork(work: Callable[[socket], None]) -> socket:
    """Start a helper process. A connection between the two closes when either of them ends."""
    ours, theirs = socketpair()
    if os.fork() == 0:
        try:
            ours.close()
            work(theirs)
        finally:
            os._exit(0)
    theirs.close()
    return ours


def _witness(line: socket, inherited: socket) -> None:
    inherited.close()
    while asked := line.recv(1):
        if is_pending := asked[0] in signal.sigpending():
            signal.sigwait({asked[0]})
        line.send(_SEEN if is_pending else b"-")


def _record(line: socket, argv: list[str], folder: Path, mask: set[int]) -> None:
    group = os.getpgrp()
    os.setpgid(0, 0)
    # A terminal cannot be read from outside the group, so the CLI reads it directly.
    pipes = {stream: os.pipe() for stream in (0, 1, 2) if stream or not os.isatty(0)}
    cli_ends = {stream: ends[stream > 0] for stream, ends in pipes.items()}
    try:
        pid = os.posix_spawn(
            argv[0],
            argv,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, end, stream) for stream, end in cli_ends.items()],
            setpgroup=group,
            setsigmask=mask,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        with suppress(OSError):
            os.write(2, os.fsencode(f"{argv[0]}: {error.strerror}\n"))
            traces.write_start_failure(folder, f"Cannot start {argv[0]}: {error.strerror}.", error)
        line.send(b"%d" % _CANNOT_RUN)
        return
    for end in cli_ends.values():
        os.close(end)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})  # so that we may write to a terminal

    has_exited, announce_exit = os.pipe()
    if 0 in pipes:
        _Copy(0, pipes[0][1], folder / traces.STDIN, has_exited).start()
    outputs = [_Copy(pipes[n][0], n, folder / traces.STREAMS[n], has_exited) for n in (1, 2)]
    for output in outputs:
        output.start()

    def deliver_signals() -> None:
        while True:
            number = line.recv(1) or bytes([signal.SIGKILL])  # the stand-in was killed
            if select([has_exited], [], [], 0)[0]:
                return  # the id may be another process's by now
            with suppress(OSError):
                os.kill(pid, number[0])
            if number[0] == signal.SIGKILL:
                return

    Thread(target=deliver_signals, daemon=True).start()
    returncode = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    os.close(announce_exit)
    for output in outputs:
        output.drained.wait(_DRAIN_SECONDS)
    with suppress(OSError):
        traces.write_exit(folder, returncode)
    with suppress(OSError):
        line.send(b"%d" % returncode)
    for output in outputs:
        output.join()  # a child of the CLI may still hold the stream


class _Copy(Thread):
    """A thread copies one stream to the trace and to its reader, as the bytes arrive."""

    def __init__(self, source: int, target: int, file: Path, has_exited: int) -> None:
        super().__init__(daemon=True)
        self._source, self._reader, self._has_exited = source, target, has_exited
        self._file: Path | None = file
        self.drained = Event()  # all that the CLI wrote before its exit has been passed on

    def run(self) -> None:
        with suppress(OSError):  # the reader has left; closing the source tells the writer so
            while chunk := self._read():
                self._keep(chunk)
                while chunk:
                    select([], [self._reader], [])  # the app's end may be non-blocking
                    with suppress(BlockingIOError):
                        chunk = chunk[os.write(self._reader, chunk) :]
        os.close(self._source)
        os.close(self._reader)
        self.drained.set()

    def _read(self) -> bytes:
        if self._source not in select([self._source, self._has_exited], [], [])[0]:
            self.drained.set()
            select([self._source], [], [])
        return os.read(self._source, 1 << 16)

    def _keep(self, chunk: bytes) -> None:
        """After a failed write the file stops growing, so that it never has a gap."""
        if not self._file:
            return
        try:
            with self._file.open("ab") as file:
                file.write(chunk)
        except OSError as error:
            stopped, self._file = self._file, None
            with suppress(OSError), stopped.with_name(traces.STDERR).open("a") as log:
                log.write(f"\nhetero-lab tap: {stopped.name} is incomplete: {error.strerror}\n")
