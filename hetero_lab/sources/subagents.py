"""Joins the transcript file of each subagent to the session that started it."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from hetero_lab._util.errors import UnreadableError
from hetero_lab.sources.files import File, file_at
from hetero_lab.sources.session import Session

_ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_NAMED_BY_ID = re.compile(rf"({_ID})\.jsonl(?:\.gz)?")
_MAY_HAVE_A_PARENT = re.compile(r"(?:agent|rollout)-.+\.jsonl(?:\.gz)?")
_PARENT_IN_PATH = re.compile(rf"({_ID})[\\/]subagents[\\/]")
_PARENT_IN_TEXT = re.compile(
    rf'"(?:parent_thread_id|isSidechain": ?true, ?"(?:.{{,500}}?")?sessionId)": ?"({_ID})"'.encode()
)
_DAY = re.compile(r"[\\/]\d{4}[\\/]\d\d[\\/]\d\d$")
_TIME = re.compile(rb'"timestamp": ?"([^"]*)"')
_HEADER_BYTES = 4096
_FIRST_RECORD_BYTES = 1 << 17


def with_subagents(sessions: list[Session]) -> list[Session]:
    """Append each subagent's file to its parent's. Without its parent, it stays a session."""
    loose = {s.path: s.stdout for s in sessions if s.side_files is None and not s.problem}
    by_id = defaultdict(list)
    for path in loose:
        if own := _NAMED_BY_ID.search(os.path.basename(path)):
            by_id[own[1]].append(path)
    if not by_id:
        return sessions
    patterns = {p for paths in by_id.values() for path in paths for p in _places_of_kin(path)}
    for path in {path for pattern in patterns for path in glob.glob(pattern, recursive=True)}:
        with suppress(UnreadableError):
            if path not in loose:
                loose[path] = file_at(path)
                if own := _NAMED_BY_ID.search(os.path.basename(path)):
                    by_id[own[1]].append(path)
    children = defaultdict(list)
    for path, file in loose.items():
        if copies := by_id.get(_parent_id(file)):
            nearest = max(copies, key=lambda copy: _closeness(copy, path))
            children[nearest].append(path)
    families = {s.path: _descendants(s.path, children) for s in sessions}
    joined = set().union(*families.values())
    for session in sessions:
        if (family := families[session.path]) and session.path not in joined:
            rest = sorted((loose[path] for path in family), key=_started)
            session.stdout = session.stdout._replace(rest=tuple(rest))
    return [session for session in sessions if session.path not in joined]


def _places_of_kin(path: str) -> Iterator[str]:
    folder, name = os.path.split(path)
    if name.startswith("rollout-"):  # a subagent may start on a later day
        day = _DAY.search(folder)
        days = [glob.escape(folder[: day.start()]), "*", "*", "*"] if day else [glob.escape(folder)]
        yield os.path.join(*days, "rollout-*.jsonl*")
    else:
        own_folder = glob.escape(os.path.join(folder, name.partition(".")[0]))
        yield os.path.join(own_folder, "subagents", "**", "agent-*.jsonl*")
        yield os.path.join(glob.escape(folder), "agent-*.jsonl*")


def _parent_id(file: File) -> str:
    if not _MAY_HAVE_A_PARENT.fullmatch(os.path.basename(file.path)):
        return ""
    if in_path := _PARENT_IN_PATH.search(file.path):
        return in_path[1]
    in_text = _PARENT_IN_TEXT.search(_start(file, _HEADER_BYTES).partition(b"\n")[0])
    return in_text[1].decode() if in_text else ""


def _closeness(path: str, other: str) -> int:
    return sum(a == b for a, b in zip(path.split(os.sep), other.split(os.sep), strict=False))


def _descendants(path: str, children: dict[str, list[str]]) -> set[str]:
    """Files that name each other as parent have none, so that all of them stay sessions."""
    found: set[str] = set()
    waiting = [path]
    while waiting:
        new = set(children.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return set() if path in found else found


def _started(file: File) -> tuple[bytes, str]:
    """In this order, the call that starts a subagent is read before the subagent's lines."""
    time = _TIME.search(_start(file, _FIRST_RECORD_BYTES))
    return time[1] if time else b"", file.path


def _start(file: File, size: int) -> bytes:
    with suppress(UnreadableError):  # it is reported when the session is read
        return file.start_of(size)
    return b""
