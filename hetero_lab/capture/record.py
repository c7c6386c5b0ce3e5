"""Run a coding-agent CLI and keep what it prints, in the live-trace layout."""

import os
import signal
import subprocess
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from queue import Empty, SimpleQueue

import orjson

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import Object, well_formed
from hetero_lab.capture.launch import LAUNCHERS
from hetero_lab.sources.latest import PROJECT_ROOT
from hetero_lab.sources.session import POINTER, STDOUT

IGNORE_EVERYTHING = b"*\n"


@dataclass(frozen=True)
class Exit:
    code: int | None
    signal: str | None


@dataclass(frozen=True, repr=False)  # `env` holds secrets
class Recording:
    """A trace folder that is laid out, and the process that will fill it."""

    folder: Path
    argv: list[str]
    cwd: Path
    env: Mapping[str, str]

    def run(self) -> Exit:
        """Run the CLI to its end, passing stop signals on to it, and record how it ended."""
        with _caught_stop_signals() as stops:
            process = self._spawn()
            while process.poll() is None:
                with suppress(Empty, ProcessLookupError):
                    os.killpg(process.pid, stops.get(timeout=0.05))
            ended = _exit_of(process.returncode)
            _write_json(
                self.folder / "exit.json",
                {"code": ended.code, "finishedAt": _iso(datetime.now(UTC)), "signal": ended.signal},
            )
        return ended

    def _spawn(self) -> subprocess.Popen[bytes]:
        # The CLI writes to the files itself: nothing is buffered, and no pipe can fill up.
        # In a session of its own it gets Ctrl-C once, from us, and not from the terminal too.
        try:
            with (
                (self.folder / "stdin.txt").open("rb") as stdin,
                (self.folder / STDOUT).open("ab") as stdout,
                (self.folder / "stderr.log").open("ab") as stderr,
            ):
                return subprocess.Popen(
                    self.argv,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=self.cwd,
                    env={**os.environ, "PWD": str(self.cwd), **self.env},
                    start_new_session=True,
                )
        except OSError as error:
            message = f"Cannot start {self.argv[0]}: {error.strerror}."
            _write_json(
                self.folder / "process-error.json",
                {"message": well_formed(message), "name": type(error).__name__},
            )
            raise TraceError(f"{message} Install it, or give its path with --command.") from error


def prepare(
    agent: str,
    prompt: str,
    *,
    extra_args: Sequence[str] = (),
    command: str | None = None,
    resume: str | None = None,
    cwd: Path = Path(),
    root: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Recording:
    """Lay out a new trace folder and point `.last-live-trace` at it. Nothing runs yet."""
    if agent not in LAUNCHERS:
        raise TraceError(f"Cannot record {agent}: choose {' or '.join(LAUNCHERS)}.")
    if not prompt.strip():
        raise TraceError("The prompt is empty.")
    cwd = cwd.resolve()
    if not cwd.is_dir():
        raise TraceError(f"{cwd}: no such working directory.")

    launcher = LAUNCHERS[agent]
    command = command or launcher.program
    if os.sep in command:  # relative to where it was typed, not to `cwd`
        command = str(Path(command).absolute())
    args = launcher.args(extra_args, resume)
    stdin = launcher.stdin(well_formed(prompt)).encode()
    env = env or {}
    started, session_id = datetime.now(UTC), str(uuid.uuid4())
    meta: Object = {
        "agentType": agent,
        "args": [well_formed(arg) for arg in args],
        "attachments": [],
        "command": well_formed(command),
        "createdAt": _iso(started),
        "cwd": well_formed(str(cwd)),
        "envKeys": sorted(map(well_formed, env)),
        "sessionId": session_id,
        "stderrFile": "stderr.log",
        "stdinBytes": len(stdin),
        "stdinFile": "stdin.txt",
        "stdoutFile": STDOUT,
    }
    if resume:
        meta["agentSessionId"] = meta["resumeSessionId"] = well_formed(resume)

    root = (root or cwd / PROJECT_ROOT).resolve()
    folder = root / agent / f"{started.astimezone():%Y%m%d-%H%M%S}-{session_id}"
    try:
        _make_private(root, folder)
        _write_json(folder / "meta.json", meta)
        (folder / "stdin.txt").write_bytes(stdin)
        (folder / "stderr.log").touch()
        (folder / STDOUT).touch()
        _write_whole(root / POINTER, os.fsencode(folder) + b"\n")
    except OSError as error:
        raise TraceError(f"Cannot write a trace under {root}: {error.strerror}.") from error
    return Recording(folder, [command, *args], cwd, env)


def _make_private(root: Path, folder: Path) -> None:
    """Create `folder` out of reach of git and of other users."""
    root.mkdir(parents=True, exist_ok=True)
    ignore = root / ".gitignore"
    # A root that holds other things, such as a repository, is not ours to lock or to hide.
    if root.name == PROJECT_ROOT or not any(root.iterdir()):
        root.chmod(0o700)
        if not ignore.exists():
            _write_whole(ignore, IGNORE_EVERYTHING)
    folder.mkdir(mode=0o700, parents=True)
    if not ignore.exists() or ignore.read_bytes() != IGNORE_EVERYTHING:
        (folder / ".gitignore").write_bytes(IGNORE_EVERYTHING)


@contextmanager
def _caught_stop_signals() -> Iterator[SimpleQueue[int]]:
    """Signals to pass on. Ctrl-\\ becomes a kill, for a CLI that will not stop."""
    stops: SimpleQueue[int] = SimpleQueue()

    def catch(number: int, _frame: object) -> None:
        stops.put(signal.SIGKILL if number == signal.SIGQUIT else number)

    previous = {
        number: signal.signal(number, catch)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield stops
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _exit_of(returncode: int) -> Exit:
    if returncode >= 0:
        return Exit(returncode, None)
    names = {known.value: known.name for known in signal.Signals}
    return Exit(None, names.get(-returncode, f"SIG{-returncode}"))


def _iso(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _write_json(path: Path, value: Object) -> None:
    layout = orjson.OPT_INDENT_2 | orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE
    _write_whole(path, orjson.dumps(value, option=layout))


def _write_whole(path: Path, content: bytes) -> None:
    """Someone who follows the run never sees half of the file."""
    draft = path.with_name(f".{uuid.uuid4()}.tmp")
    draft.write_bytes(content)
    draft.replace(path)
