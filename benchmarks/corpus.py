"""Corpora of any size, built from the sample traces with fresh ids."""

import random
import re
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from string import ascii_lowercase
from typing import Any, NamedTuple

import orjson

import hetero_lab as hl
from benchmarks.peers import stdout_files

MB = 1_000_000

_WORD = re.compile(r"(?:[A-Za-z_<][\w.>-]{0,39})?")
_AMOUNT_KEYS = ("tokens", "Tokens", "_ms", "Ms", "usd", "USD", "utilization", "At", "_delta")
_PROSE_KEYS = ("text", "thinking")
_MARK = b"\x00" * 6
_ID_START = re.compile(rb'((?:msg_|toolu_|req_)\w{4}(?=\w{20})|"uuid":"|"thread_id":")\w{6}')
_SESSION_ID_START = re.compile(rb'(?<="session_id":")\w{6}')


class Template(NamedTuple):
    folder: Path
    stdout: bytes  # with a mark in each id

    @classmethod
    def of(cls, folder: Path) -> "Template":
        stdout = (folder / "stdout.jsonl").read_bytes()
        return cls(folder, _ID_START.sub(lambda found: found[1] + _MARK, stdout))


def templates(pattern: str) -> list[Template]:
    return [Template.of(folder) for folder in sorted(hl.samples().glob(pattern))]


def _fresh(text: bytes, number: int) -> bytes:
    return text.replace(_MARK, b"%06x" % number)


def _fresh_session(stdout: bytes, number: int) -> bytes:
    return _fresh(_SESSION_ID_START.sub(_MARK, stdout), number)


def _varied(stdout: bytes, number: int) -> bytes:
    """Fresh ids, other letters in all prose, and random amounts. Deltas still add up."""
    chance = random.Random(number)
    letters = "".join(chance.sample(ascii_lowercase, len(ascii_lowercase)))
    cipher = str.maketrans(ascii_lowercase, letters)

    def varied(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: varied(inner, name) for name, inner in value.items()}
        if isinstance(value, list):
            return [varied(inner, key) for inner in value]
        if isinstance(value, str):
            is_prose = key in _PROSE_KEYS or not _WORD.fullmatch(value)
            if key.endswith(("id", "Id", "type", "method")):
                return value
            return value.translate(cipher) if is_prose else value
        is_amount = type(value) in (int, float) and key.endswith(_AMOUNT_KEYS)
        return value + chance.randint(0, int(value)) if is_amount and value > 0 else value

    events = map(orjson.loads, _fresh_session(stdout, number).splitlines())
    return b"".join(orjson.dumps(varied(event, "")) + b"\n" for event in events)


def _write_sessions(
    root: Path, sessions: Iterable[Template], renew: Callable[[bytes, int], bytes] = _varied
) -> Path:
    for number, (source, stdout) in enumerate(sessions):
        folder = root / source.parent.name / f"{number:05}-{source.name}"
        folder.mkdir(parents=True)
        for file in filter(Path.is_file, source.iterdir()):
            shutil.copyfile(file, folder / file.name)
        (folder / "stdout.jsonl").write_bytes(renew(stdout, number))
    return root


def write_sessions(root: Path, size: int, pattern: str = "claude-code/*") -> Path:
    """The matching samples in a random order, until there are `size` bytes."""
    sessions, written = [], 0
    for template in cycle(templates(pattern)):
        if written >= size:
            break
        written += len(template.stdout)
        sessions.append(template)
    random.Random(0).shuffle(sessions)
    return _write_sessions(root, sessions)


def write_long_session(path: Path, lines: int) -> Path:
    """The long sample's steps, over and over, between one init and one result."""
    long = Template.of(next(hl.samples().glob("claude-code/*-long-session")))
    first, *steps, last = long.stdout.splitlines(keepends=True)
    body = b"".join(steps)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(_fresh(first, 0))
        for number in islice(count(), max(round(lines / len(steps)), 1)):
            file.write(_fresh(body, number))
        file.write(_fresh(last, 0))
    return path


def write_huge_lines(root: Path, size: int, sessions: int) -> Path:
    """The image sample, with its one picture grown until the sessions hold `size` bytes."""
    image = Template.of(next(hl.samples().glob("claude-code/*-read-image")))
    result = next(line for line in image.stdout.splitlines() if b'"type":"image"' in line)
    event = orjson.loads(result.replace(_MARK, b"000000"))
    data = event["message"]["content"][0]["content"][0]["source"]["data"].encode()
    grown = b"QUJD" * (size // sessions // image.stdout.count(data) // 4)
    limits = b'{"type":"rate_limit_event","rate_limit_info":{"status":"allowed"}}\n'
    stdout = image.stdout.replace(data, grown) + limits
    return _write_sessions(root, [image._replace(stdout=stdout)] * sessions, _fresh_session)


_WRITERS: dict[str, Callable[[Path], Path]] = {
    "main": partial(write_sessions, size=250 * MB),
    "tenth": partial(write_sessions, size=25 * MB),
    "ten-times": partial(write_sessions, size=2500 * MB),
    "codex": partial(write_sessions, size=25 * MB, pattern="codex/*"),
    "other-agents": partial(write_sessions, size=50 * MB, pattern="other-agents/*/*"),
    "huge-lines": partial(write_huge_lines, size=250 * MB, sessions=10),
    "one-session": partial(write_long_session, lines=660_000),
    "long": partial(write_long_session, lines=5_830),
    "longer": partial(write_long_session, lines=58_300),
}


class Corpora:
    """Each is written when it is first asked for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __getitem__(self, name: str) -> Path:
        path = self._folder / name
        return path if path.exists() else _WRITERS[name](path)

    def describe(self, name: str) -> str:
        files = stdout_files(self[name])
        size = sum(file.stat().st_size for file in files)
        lines = sum(file.read_bytes().count(b"\n") for file in files)
        sort = {"codex": "tiny Codex ", "other-agents": "ACP, opencode, Pi and Gemini "}.get(
            name, ""
        )
        sessions = f"{len(files):,} {sort}sessions" if len(files) > 1 else "one session"
        return f"{sessions} ({size / MB:,.0f} MB, {lines:,} lines)"
