"""Finds the sessions in what the user names."""

# Plain strings and os.path: with thousands of sessions, pathlib would cost more than the reading.

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from pathlib import Path

from hetero_lab._util.errors import TraceError, looked_in
from hetero_lab._util.limits import MIB
from hetero_lab._util.values import Object
from hetero_lab.sources.files import (
    STDIN,
    File,
    drain,
    file_at,
    is_archive,
    is_pipe,
    members,
    unreadable,
)
from hetero_lab.sources.framing import has_event_shape
from hetero_lab.sources.latest import follow_pointer, latest_live_trace
from hetero_lab.sources.records import no_records, read_records
from hetero_lab.sources.session import POINTER, STDOUT, Session, Unlisted
from hetero_lab.sources.subagents import with_subagents

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike] | None
Entries = dict[str, str | File]

_SKIPPED_FOLDERS = {".git", ".venv", ".dumps", ".ipynb_checkpoints", "node_modules", "__MACOSX"}
_PARTS_OF_A_SESSION = {".app", "native"}  # the app's own output, and the CLI's own transcripts
_UNLISTED = Unlisted()
_JSON_LINES = (".jsonl", ".ndjson")
_MAYBE_A_CAPTURE = (".json", ".log", ".txt", ".out")
_LAST_MESSAGE = ".last.txt"  # the model's answer, which may well quote events
_SEARCHED_BYTES = 8 * MIB  # a CI log installs and builds before the agent starts
_ATTEMPT = re.compile(r"(attempt-[\w-]+)\.stdout\.jsonl")
_EVENT_KEY = re.compile(rb'"(?:type|method|role)"\s*:\s*"')
# All sessions of a load share this many bytes of checksum, by which a later change is seen.
_CHECKSUM_BYTES = 8 * MIB
_LEAST_WINDOW = 512


def find_sessions(
    paths: Paths, is_event: Callable[[Object], bool] = has_event_shape
) -> list[Session]:
    """A log or JSON file in a folder is a session if `is_event` accepts one of its records."""
    if paths is None:
        paths = latest_live_trace()
    named = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not named:
        raise TraceError("The list of paths is empty.")
    sessions: dict[str, Session] = {}
    for path in named:
        found = {
            session.path: session
            for session in _named(os.path.abspath(os.path.expanduser(path)), os.fspath(path))
            if not isinstance(session, _Doubtful) or _is_a_capture(session.stdout, is_event)
        }
        if not found:
            raise TraceError(f"{path}: holds no session folder and no JSON Lines file")
        sessions |= found
    window = max(_CHECKSUM_BYTES // (2 * len(sessions)), _LEAST_WINDOW)
    for session in sessions.values():
        _fix_on_disk(session, window)
    unique = with_subagents([s for s in sessions.values() if _link_target(s) not in sessions])
    if len(unique) == 1:
        _refuse_if_unreadable(unique[0])
    _make_names_unique(unique)
    return unique


class _Doubtful(Session):
    """Notes, settings and event dumps share their suffixes with captures."""


def _named(path: str, as_typed: str) -> Iterator[Session]:
    if as_typed == STDIN or is_pipe(path):
        piped = drain(as_typed if as_typed == STDIN else path)
        yield Session(os.path.basename(piped.path), piped)
    elif os.path.lexists(path):
        yield from _at(path, chosen=True)
    elif re.search(r"[*?\[]", as_typed):
        pattern = os.path.expanduser(as_typed)
        matches = sorted(glob.glob(pattern, recursive=True, include_hidden=True))
        if not matches:
            raise TraceError(
                f"{as_typed}: no such file, and nothing matches it as a pattern"
                + looked_in(as_typed)
            )
        for match in matches:
            yield from _at(os.path.abspath(match), chosen=not pattern.endswith("*"))
    else:
        raise TraceError(f"{as_typed}: no such file or folder{looked_in(as_typed)}")


def _at(path: str, *, chosen: bool) -> Iterator[Session]:
    """A file that was `chosen` is a trace whatever its name."""
    folder, name = os.path.split(path)
    if os.path.isdir(path):
        yield from _walk(path, {os.path.realpath(path)})
    elif name == POINTER:
        if chosen:
            yield from _at(os.path.abspath(follow_pointer(Path(path))), chosen=True)
    elif _is_session_stdout(name.removesuffix(".gz")):
        beside = _sessions_in(folder, _list(folder)[0], loose=False)
        yield from (session for session in beside if session.path == path)
    elif not is_pipe(path):  # one that a pattern happens to match would hang us
        yield from _loose(name, path, chosen=chosen)


def _walk(folder: str, seen: set[str]) -> Iterator[Session]:
    """`seen` holds the real paths of the trees that are walked, so that no link repeats one."""
    try:
        if session := _finished_trace_in(folder):
            yield session
            return
        files, folders = _list(folder)
    except TraceError as error:
        yield Session(os.path.basename(folder), File(folder, 0), problem=str(error))
        return
    yield from _sessions_in(folder, files, loose=True)
    is_session = any(_is_session_stdout(name.removesuffix(".gz")) for name in files)
    for entry in folders:
        if is_session and entry.name in _PARTS_OF_A_SESSION:
            continue
        if entry.is_symlink():
            target = os.path.realpath(entry.path)
            is_loop = Path(folder).resolve().is_relative_to(target)
            if is_loop or not seen.isdisjoint([target, *map(str, Path(target).parents)]):
                continue
            seen.add(target)
        yield from _walk(entry.path, seen)


def _finished_trace_in(folder: str) -> Session | None:
    """Recognise the usual case, which needs no listing."""
    inside = folder + os.sep
    # The exit record is seen before stdout is measured: once it is there, the size is final.
    for name in ("exit.json", "meta.json", STDOUT):
        if not os.access(inside + name, os.F_OK):
            return None
    return _session(folder.rpartition(os.sep)[2], inside + STDOUT, _UNLISTED)


def _list(folder: str) -> tuple[Entries, list[os.DirEntry[str]]]:
    files: Entries = {}
    folders = []
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise unreadable(folder, error) from error
    for entry in entries:
        if entry.is_symlink():
            # A broken link is kept, to be reported; a link to a pipe or device would hang us.
            is_folder = os.path.isdir(entry.path)
            is_file = os.path.isfile(entry.path) or not os.path.exists(entry.path)
        else:
            is_file = entry.is_file()
            is_folder = not is_file and entry.is_dir()
        if is_file:
            files[entry.name] = entry.path
        elif is_folder and entry.name not in _SKIPPED_FOLDERS:
            folders.append(entry)
    return files, folders


def _sessions_in(folder: str, entries: Entries, *, loose: bool) -> Iterator[Session]:
    files = {name.removesuffix(".gz"): entry for name, entry in entries.items()}
    outputs = [name for name in files if _is_session_stdout(name)]
    for output in outputs:
        name, beside = os.path.basename(folder), files
        if attempt := _ATTEMPT.fullmatch(output):
            name += f"/{attempt[1]}" if len(outputs) > 1 else ""
            stderr = files.get(f"{attempt[1]}.stderr.log")
            beside = files | {"stderr.log": stderr} if stderr else files
        yield _session(name, files[output], beside)
    if outputs and "meta.json" in files:
        return
    if "meta.json" in files and ("exit.json" in files or "stderr.log" in files):
        yield _session(os.path.basename(folder), os.path.join(folder, STDOUT), files)
    elif loose:
        for name, entry in entries.items():
            plain_name = name.removesuffix(".gz")
            is_side_file = outputs and plain_name.endswith(("stdin.txt", "stderr.log"))
            if not (is_side_file or plain_name == "stdin.txt" or _is_session_stdout(plain_name)):
                yield from _loose(name, entry, chosen=False)


def _loose(name: str, entry: str | File, *, chosen: bool) -> Iterator[Session]:
    plain_name = name.removesuffix(".gz")
    kind = plain_name.lower()
    if is_archive(name):
        yield from _in_archive(_session(os.path.splitext(plain_name)[0], entry, None))
    elif chosen or (kind.endswith(_JSON_LINES) and not name.startswith("._")):
        yield _session(os.path.splitext(plain_name)[0], entry, None)
    elif kind.endswith(_MAYBE_A_CAPTURE) and not (
        name.startswith("._") or kind.endswith(_LAST_MESSAGE)
    ):
        yield _Doubtful(**vars(_session(os.path.splitext(plain_name)[0], entry, None)))


def _in_archive(archive: Session) -> Iterator[Session]:
    if archive.stdout.content is not None:
        archive.problem = f"{archive.path}: is an archive inside an archive; unpack the outer one"
    folders: defaultdict[str, Entries] = defaultdict(dict)
    try:
        for member in [] if archive.problem else members(archive.stdout):
            folder, name = member.path.rsplit("/", 1)
            if _SKIPPED_FOLDERS.isdisjoint(folder.removeprefix(archive.path).split("/")):
                folders[folder][name] = member
    except TraceError as error:
        archive.problem = str(error)
    if archive.problem:
        yield archive
    parts = {
        f"{folder}/{part}"
        for folder, files in folders.items()
        if any(_is_session_stdout(name.removesuffix(".gz")) for name in files)
        for part in _PARTS_OF_A_SESSION
    }
    for folder in sorted(folders):
        if parts.isdisjoint(accumulate(folder.split("/"), "{}/{}".format)):
            yield from _sessions_in(folder, dict(sorted(folders[folder].items())), loose=True)


def _session(name: str, entry: str | File, side_files: Entries | Unlisted | None) -> Session:
    """A file on disk is measured later, by `_fix_on_disk`."""
    return Session(
        _printable(name), File(entry, 0) if isinstance(entry, str) else entry, side_files
    )


def _fix_on_disk(session: Session, window: int) -> None:
    if session.stdout.content is None and not session.problem:
        try:
            session.stdout = file_at(session.path, window)
        except TraceError as error:
            session.problem = str(error)


def _is_session_stdout(name: str) -> bool:
    return name == STDOUT or (name.startswith("attempt-") and bool(_ATTEMPT.fullmatch(name)))


def _is_a_capture(file: File, is_event: Callable[[Object], bool]) -> bool:
    try:
        file = file_at(file.path) if file.content is None else file
        if not any(map(_EVENT_KEY.search, file.head(_SEARCHED_BYTES))):
            return False
        read = 0
        for records in read_records(file.clipped(_SEARCHED_BYTES)):
            if any(map(is_event, filter(None, records.values))):
                return True
            if (read := read + records.size) > _SEARCHED_BYTES:  # gzip cannot be clipped
                break
    except TraceError:
        return True  # it is reported when it is read, and not passed over
    return False


def _link_target(session: Session) -> str | None:
    """The target of a loose link, such as `latest.jsonl`, must not be counted twice."""
    if session.side_files is not None or session.problem or not os.path.islink(session.path):
        return None
    return os.path.normpath(os.path.join(os.path.dirname(session.path), os.readlink(session.path)))


def _refuse_if_unreadable(session: Session) -> None:
    if session.problem:
        raise TraceError(session.problem)
    if session.side_files is None and not any(
        value is not None for records in read_records(session.stdout) for value in records.values
    ):
        raise no_records(session.stdout)


def _make_names_unique(sessions: list[Session]) -> None:
    """Where names clash, use as much of the path as tells them apart."""
    depth = 0
    while clashing := {name for name, n in Counter(s.name for s in sessions).items() if n > 1}:
        depth += 1
        for session in sessions:
            if session.name in clashing:
                parts = Path(session.path).parts
                is_folder = parts[-1] == STDOUT and depth < len(parts)
                session.name = _printable("/".join((parts[:-1] if is_folder else parts)[-depth:]))


def _printable(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="backslashreplace").decode()
