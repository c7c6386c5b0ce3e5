"""Read environment snapshots. They hold credentials, so no error quotes their content."""

import codecs
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import loads

Snapshot = Mapping[str, object] | str | os.PathLike[str]

_DECLARES = re.compile(r"(?:\s|#.*)*+(?:export|declare|typeset)[ \t]")
_QUOTED = r"""\$'(?:[^'\\]|\\.)*+'|'[^']*+'|"(?:[^"\\]|\\.)*+"|\\."""
_SHELL_TOKEN = re.compile(
    rf"""\#[^\n]*|(?P<end>[\n;])|(?P<word>(?:{_QUOTED}|[^ \t\n;'"\\])++)|(?P<unclosed>['"])""",
    re.DOTALL,
)
_C_ESCAPE = re.compile(rb"\\([0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2}|.)", re.DOTALL)


def read_snapshot(snapshot: Snapshot, role: str) -> Mapping[str, object]:
    """Names and values from a mapping, or a file of JSON or of `env`, `env -0` or `export -p`."""
    if isinstance(snapshot, Mapping):
        return snapshot
    if not isinstance(snapshot, str | os.PathLike):
        raise TraceError(f"The {role} snapshot must be a dict or a path.")
    path = os.fspath(snapshot)
    try:
        content = Path(path).expanduser().read_bytes()
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", "not a path")
        if re.search(r"[=\n{]", path):  # the snapshot itself, given in place of its path
            path, problem = "the text given", "it is no file. Save it to one, or pass a dict"
    else:
        try:
            return _parse(content.decode(json.detect_encoding(content), "replace"))
        except ValueError as error:
            problem = str(error)
    # Raised out here so that it does not carry the first error, and the content with it.
    raise TraceError(f"Cannot read the {role} snapshot from {path}: {problem}.")


def _parse(text: str) -> Mapping[str, object]:
    if not text.strip():  # `env | grep LOBEHUB_` in a clean shell
        return {}
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            if isinstance(parsed := loads(text), dict):
                return parsed
        raise ValueError("it starts like JSON, but is not one JSON object")
    if "\0" in text:
        return _assignments(text.split("\0"))
    text = text.replace("\r\n", "\n")
    if _DECLARES.match(text):
        return dict(_exported(text))
    # Nothing marks where a value of several lines ends. Its first line is all that is surely its.
    return _assignments(text.split("\n"))


def _assignments(entries: list[str]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not equals or not re.fullmatch(r"\S+", name):
            continue
        if variables.setdefault(name, value) != value and re.fullmatch("LOBEHUB_[A-Z_]+", name):
            raise ValueError(
                f"{name} has two values, one perhaps a line of another variable. Use `env -0`"
            )
    if not variables:
        raise ValueError("it is neither JSON nor the output of `env` or `export -p`")
    return variables


def _exported(text: str) -> Iterator[tuple[str, str]]:
    for command, *words in _statements(text):
        flags = "".join(word for word in words if word.startswith("-"))
        if command == "export" or (command in ("declare", "typeset") and "x" in flags):
            for word in words:
                name, equals, value = word.partition("=")
                if equals:
                    yield name, value


def _statements(text: str) -> Iterator[list[str]]:
    """Shell words, unquoted. `shlex` knows neither $'…' nor the escapes of `declare -x`."""
    words: list[str] = []
    for token in _SHELL_TOKEN.finditer(text + "\n"):
        if token["unclosed"]:
            raise ValueError("a quote is never closed")
        if token["word"]:
            words.append(re.sub(_QUOTED, _unquoted, token["word"], flags=re.DOTALL))
        elif token["end"] and words:
            yield words
            words = []


def _unquoted(match: re.Match[str]) -> str:
    part = match[0]
    match part[0]:
        case "$":
            return _C_ESCAPE.sub(_unescaped, part[2:-1].encode()).decode(errors="replace")
        case '"':
            return re.sub(r'\\([$`"\\])', r"\1", part[1:-1])
        case "'":
            return part[1:-1]
    return part[1:].strip("\n")


def _unescaped(match: re.Match[bytes]) -> bytes:
    if match[1] in (b"e", b"E"):
        return b"\x1b"
    if len(match[1]) > 1 or match[1] in b"01234567abfnrtv\\'\"":
        return codecs.decode(match[0], "unicode_escape").encode("latin-1")
    return match[0]
