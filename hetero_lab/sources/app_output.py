"""Reads the JSON objects in a file of the app's: its events, or an export of its rows."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress

import orjson

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import Object, as_object, loads, objects_in
from hetero_lab.sources.files import File, drain, file_at, is_pipe
from hetero_lab.sources.framing import COLOUR, Flaw
from hetero_lab.sources.records import read_records

_PROBE_BYTES = 1 << 16
# A data line may follow a timestamp, curl's progress meter, or the end of the body before it.
_DATA = re.compile(r'(?!:|id:|event:)(?:[^{"]*?[\s\ufeff])??data: ?(.*)')
# Comments, the other fields, and what `curl -v` says. `curl -i` puts headers after the status.
_NO_EVENT = re.compile(r":|(?:id|retry):|[*<>] ")
_STATUS = re.compile(r"HTTP/[\d.]+ \d{3}\b")
_DONE = re.compile(r"(?m)(?:(?<=^data: )|(?<=^data:))\[DONE\](?=data:|event:|id:)")
# Chrome's EventStream tab copies as rows of id, event name, data and time.
_ROW = re.compile(r"(?:[^\t{]*\t)?([\w.-]+)\t(.*)\t[\d:.]+\s*")


def objects_of(path: str, *, may_end_torn: bool) -> Iterator[Object]:
    """Yield the objects of JSON, JSON Lines, server-sent events, or the event streams of a HAR.

    `data: [DONE]` becomes `{"type": "[DONE]"}`. A damaged object is refused, because leaving it
    out would look like something that the app lost.
    """
    file = drain(path) if is_pipe(path) else file_at(path)
    if _is_event_stream(file.start_of(_PROBE_BYTES).decode(errors="replace")):
        file = _as_json_lines(path, file.text())
    for value in _objects(file, may_end_torn):
        if entries := objects_in(as_object(value.get("log")).get("entries")):
            for body in filter(_is_event_stream, map(_response_body, entries)):
                yield from _objects(_as_json_lines(path, body), may_end_torn)
        else:
            yield value


def _objects(file: File, may_end_torn: bool) -> Iterator[Object]:
    torn, found = None, False
    for records in read_records(file):
        for index, value in enumerate(records.values):
            if records.flaws.get(index) is Flaw.TORN:
                torn = torn or records.lines[index]
            if value is None:
                continue  # the CLI's stderr passes through `lh hetero exec`
            if torn:
                raise _damaged(file.path, torn)
            found = True
            yield value
    if torn and not (may_end_torn and found):
        raise _damaged(file.path, torn)


def _is_event_stream(text: str) -> bool:
    lines = COLOUR.sub("", text[:_PROBE_BYTES]).splitlines()
    data = [match[1] for line in lines if (match := _DATA.match(line))]
    sent = sum(payload.lstrip().startswith(("{", "[DONE]")) for payload in data)
    sent += sum(bool(_ROW.fullmatch(line)) for line in lines)
    return sent > sum(line.lstrip("[ ").startswith(('{"', '"')) for line in lines)


def _as_json_lines(path: str, body: str) -> File:
    """Put each event's data on the line where it starts, so that messages name the right line."""
    lines = re.split(r"\r\n|\r|\n", _DONE.sub("[DONE]\n", COLOUR.sub("", body)))
    payloads = [""] * len(lines)
    name, held, in_headers = "", list[int](), False
    for index, line in enumerate([*lines, ""]):
        if row := _ROW.fullmatch(line):
            payloads[index] = _event(row[1], row[2]) or row[2]
        elif data := _DATA.match(line):
            payloads[index] = data[1]
            held.append(index)
        elif line.startswith("event:") or not line.strip():
            whole = _event(name, "\n".join(payloads[at] for at in held))
            for at in held:  # if they are not one event, the blank lines between them were lost
                payloads[at] = "" if whole else _event(name, payloads[at]) or payloads[at]
            if whole:
                payloads[held[0]] = whole
            name, held = line.removeprefix("event:").strip(), []
            in_headers = False
        elif in_headers or _STATUS.match(line):
            in_headers = True
        elif not _NO_EVENT.match(line):  # a line that a terminal wrapped, or a JSON response
            payloads[index] = line
    content = "\n".join(payloads).encode(errors="replace")
    return File(path, len(content), content=content)


def _event(name: str, data: str) -> str | None:
    """Return the data as one line of JSON. The event's name stands in for a missing `type`."""
    if data.strip() == "[DONE]":
        return '{"type":"[DONE]"}'
    with suppress(ValueError, RecursionError):
        if isinstance(value := loads(data), dict):
            line = data.replace("\n", " ").strip()
            if name in ("", "message") or "type" in value:
                return line
            return f'{{"type":{orjson.dumps(name).decode()}{"," * bool(value)}{line[1:]}'
    return None


def _response_body(entry: Object) -> str:
    content = as_object(as_object(entry.get("response")).get("content"))
    text = str(content.get("text") or "")
    if "event-stream" not in str(content.get("mimeType")):
        return ""
    if content.get("encoding") == "base64":
        with suppress(ValueError):
            return base64.b64decode(text).decode(errors="replace")
    return text


def _damaged(path: str, line: int) -> TraceError:
    return TraceError(
        f"{path}:{line}: the object that starts here breaks off, or is not valid JSON, so the file "
        "is damaged. Save it again."
    )
