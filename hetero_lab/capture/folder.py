"""`record` and `tap` write a private trace folder, in the layout of LobeHub's live traces.

A stand-in imports this module on each run, so it uses only the standard library.
"""

import json
import os
import signal
import sys
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from hetero_lab._util.errors import TraceError

STDIN, STDOUT, STDERR = STREAMS = ("stdin.txt", "stdout.jsonl", "stderr.log")

_PROJECT_ROOT = ".heerogeneous-tracing"  # LobeHub spells it this way
_IGNORE_EVERYTHING = b"*\n"


def refuse_on_windows(command: str) -> None:
    if sys.platform == "win32":
        raise TraceError(f"`{command}` needs Linux or macOS. On Windows, run it in WSL.")


def make_root(root: Path | None, project: Path) -> Path:
    """Create the folder that holds the traces, out of reach of git and of other users."""
    root = (root or project / _PROJECT_ROOT).resolve()
    root.mkdir(parents=True, exist_ok=True)
    # A root that holds other things, such as a repository, is not ours to lock or to hide.
    if root.name == _PROJECT_ROOT or not any(root.iterdir()):
        root.chmod(0o700)
        if not (root / ".gitignore").exists():
            write_whole(root / ".gitignore", _IGNORE_EVERYTHING)
    return root


def start_trace(root: Path, agent: str, meta: Mapping[str, object], stdin: bytes = b"") -> Path:
    """Lay out a new trace folder, and point `.last-live-trace` at it."""
    started, session_id = datetime.now(UTC), str(uuid.uuid4())
    folder = root / agent / f"{started.astimezone():%Y%m%d-%H%M%S}-{session_id}"
    folder.mkdir(mode=0o700, parents=True)
    ignore = root / ".gitignore"
    if not ignore.is_file() or ignore.read_bytes() != _IGNORE_EVERYTHING:
        (folder / ".gitignore").write_bytes(_IGNORE_EVERYTHING)
    files = {"stdinFile": STDIN, "stdoutFile": STDOUT, "stderrFile": STDERR, "attachments": []}
    _write_json(
        folder / "meta.json", {**meta, **files, "createdAt": _iso(started), "sessionId": session_id}
    )
    (folder / STDIN).write_bytes(stdin)
    (folder / STDERR).touch()
    (folder / STDOUT).touch()
    write_whole(root / ".last-live-trace", os.fsencode(folder) + b"\n")
    return folder


def write_exit(folder: Path, returncode: int) -> None:
    """Record how the CLI ended. As in `subprocess`, a negative code is a signal."""
    code, ended_by = (returncode, None) if returncode >= 0 else (None, signal_name(-returncode))
    finished = _iso(datetime.now(UTC))
    _write_json(folder / "exit.json", {"code": code, "finishedAt": finished, "signal": ended_by})


def write_start_failure(folder: Path, message: str, error: OSError) -> None:
    _write_json(folder / "process-error.json", {"message": message, "name": type(error).__name__})


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"SIG{number}")


def write_whole(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Replace a file in one step, so that a reader never sees half of it."""
    draft = path.with_name(f".{uuid.uuid4()}.tmp")
    try:
        draft.touch(mode)
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _iso(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _write_json(path: Path, value: Mapping[str, object]) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=2, sort_keys=True)
    write_whole(path, f"{text}\n".encode(errors="replace"))
