"""A trace as people really save it reads like the clean one."""

import gzip
import json
import textwrap
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assistant, codes, errors, init, result, sample_events, write_lines

import hetero_lab as hl
from hetero_lab._util import limits
from hetero_lab.sources import files
from hetero_lab.sources.app_output import objects_of
from hetero_lab.sources.records import RecordReader, parse_plain

EVENTS = sample_events("cjk-emoji")
LINES = [json.dumps(event, ensure_ascii=False, separators=(",", ":")) for event in EVENTS]
PRETTY = [json.dumps(event, indent=2) for event in EVENTS]


def stamped(text):
    lines = text.split("\n")
    return "\n".join(f"2027-01-02T09:00:{n % 60:02}.{n}Z {line}" for n, line in enumerate(lines))


def wrapped(line):
    return "\n".join(line[at : at + 120] for at in range(0, len(line), 120))


FORMS = {
    "bom": ("\n".join(LINES), "utf-8-sig"),
    "utf-16": ("\r\n".join(LINES), "utf-16"),
    "utf-16-be without a mark": ("\n".join(LINES), "utf-16-be"),
    "utf-32": ("\n".join(LINES), "utf-32"),
    "carriage returns": ("\r".join(LINES), "utf-8"),
    "doubled carriage returns": ("\r\r\n".join(LINES) + "\r\r\n", "utf-8"),
    "blank lines": ("\n \n".join(LINES), "utf-8"),
    "indented": (textwrap.indent("\n".join(LINES), "\t", lambda line: line[0] == "{"), "utf-8"),
    "no separator": ("".join(LINES), "utf-8"),
    "one-line array": (json.dumps(EVENTS), "utf-8"),
    "array, an event a line": ("[" + ",\n".join(LINES) + "]", "utf-8"),
    "pretty array": (json.dumps(EVENTS, indent=4), "utf-8"),
    "cuddled array": ("[" + ", ".join(PRETTY) + "]", "utf-8"),
    "pretty": ("\n".join(PRETTY), "utf-8"),
    "prefix": ("\n".join(f"[12:00] [INFO] agent {{stdout}}: {line}" for line in LINES), "utf-8"),
    "suffix": ("\n".join(f"\x1b[36mdebug\x1b[0m {line} +2ms" for line in LINES), "utf-8"),
    "server-sent": ("\n\n".join(f"data: {line}" for line in LINES), "utf-8"),
    "prefix before pretty": ("\n".join(f"[INFO] event: {text}" for text in PRETTY), "utf-8"),
    "pretty in a CI log": (stamped("\n".join(f"event {text}" for text in PRETTY)), "utf-8"),
    "pretty array in a CI log": (stamped(json.dumps(EVENTS, indent=2)), "utf-8"),
    "wrapped by a terminal": ("\n".join(map(wrapped, LINES)), "utf-8"),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return hl.load(write_lines(tmp_path_factory.mktemp("clean") / "t.jsonl", LINES))


@pytest.mark.parametrize("form", FORMS)
def test_form(form, clean, tmp_path):
    text, encoding = FORMS[form]
    (tmp_path / "t.txt").write_bytes(text.encode(encoding))
    traces = hl.load(tmp_path / "t.txt")
    assert traces.adapted.drop("line").equals(clean.adapted.drop("line"))
    assert traces.cooccur("message.id").equals(clean.cooccur("message.id"))
    assert traces.cooccur("result", by="result").equals(clean.cooccur("result", by="result"))
    assert codes(traces) == []


def test_line_is_the_one_an_editor_shows(tmp_path):
    text = "\nwarning\n" + PRETTY[0] + "\nnoise {here}\n\n" + PRETTY[1]
    (tmp_path / "t.log").write_text(text)
    traces = hl.load(tmp_path / "t.log")
    after = 3 + PRETTY[0].count("\n")
    assert traces.raw["line", "text"].rows() == [
        (2, "warning"),
        (3, PRETTY[0]),
        (after + 1, "noise {here}"),
        (after + 3, PRETTY[1]),
    ]
    assert traces.select("type")["line"].equals(traces.raw["line"])


@given(st.integers(0, len(LINES) - 1), st.floats(0, 0.99))
def test_a_splice_anywhere_is_recovered_and_blames_only_raw(clean, tmp_path_factory, index, where):
    line = LINES[index]
    at = max(int(len(line) * where), 1)
    intruder = '{"type":"rate_limit_event","rate_limit_info":{"status":"allowed"}}'
    lines = [*LINES[:index], line[:at] + intruder, line[at:], *LINES[index + 1 :]]
    traces = hl.load(write_lines(tmp_path_factory.mktemp("splice") / "t.jsonl", lines))
    assert errors(traces) == [("line-spliced", index + 1)]
    assert traces.tool_calls["call_id", "outcome"].equals(clean.tool_calls["call_id", "outcome"])
    assert traces.cooccur("rate_limit_info", by="status")["events"].to_list() == [
        1,
        len(LINES),
    ]


def test_a_torn_line_does_not_swallow_its_neighbours(tmp_path):
    for form in (LINES, PRETTY, [f"[log] {line}" for line in LINES]):
        lines = [*form[:4], form[4][:70], *form[5:]]
        traces = hl.load(write_lines(tmp_path / "t.jsonl", lines))
        assert traces.raw["type"].count() == len(LINES) - 1
        assert set(codes(traces)) == {"line-unparsed"}


def test_noise_that_holds_json_stays_noise(tmp_path):
    lines = [*LINES[:3], 'Error: request failed {"code":7}', "42", '"text"', *LINES[3:]]
    traces = hl.load(write_lines(tmp_path / "t.jsonl", lines))
    assert traces.raw.filter(traces.raw["type"].is_null())["line"].to_list() == [4, 5, 6]
    assert codes(traces) == ["line-unparsed"]


def test_an_emoji_cut_between_two_deltas_is_no_fault(tmp_path):
    def stream(event):
        return {"type": "stream_event", "event": event}

    halves = [{"type": "text_delta", "text": text} for text in ("Hi \ud83d", "\ude00!")]
    lines = [
        init(),
        stream({"type": "message_start", "message": {"id": "m"}}),
        *(stream({"type": "content_block_delta", "delta": delta}) for delta in halves),
        assistant("m", "Hi 😀!"),
        stream({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        result("Hi 😀!"),
    ]
    traces = hl.load(write_lines(tmp_path / "t.jsonl", lines))
    assert codes(traces) == []
    assert traces.messages["content"].to_list() == ["Hi 😀!"]
    assert traces.select("event.delta.text")["event.delta.text"].count() == 2


def test_a_50_mb_line_works(tmp_path):
    image = {"type": "user", "message": {"content": [{"type": "image", "data": "A" * 50_000_000}]}}
    traces = hl.load(write_lines(tmp_path / "t.jsonl", [init(), image, result()]))
    assert traces.sessions["ending", "lines"].row(0) == ("completed", 3)


def test_limits_are_refused_with_file_and_line(tmp_path, monkeypatch):
    def nested(depth):
        return '{"type":"user","a":' + "[" * depth + "]" * depth + "}"

    deep = hl.load(write_lines(tmp_path / "ok.jsonl", [init(), nested(limits.NESTING - 1)]))
    assert deep.fields()["path"].str.len_chars().max() == len("a" + "[]" * (limits.NESTING - 2))
    assert deep.select("a")["a"].count() == 1
    with pytest.raises(hl.TraceError, match=r"deep\.jsonl:2: .* nests deeper"):
        _ = hl.load(write_lines(tmp_path / "deep.jsonl", [init(), nested(100_000)])).raw
    monkeypatch.setattr(limits, "LINE_BYTES", limits.MIB)
    with pytest.raises(hl.TraceError, match=r"long\.jsonl:3: .* longer than the limit"):
        _ = hl.load(write_lines(tmp_path / "long.jsonl", [init(), init(), "x" * 2_000_000])).raw


def test_bombs_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.MIB)
    content = b"{}\n" * 1_000_000
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.jsonl", content)
    for name in ("a.jsonl.gz", "a.zip"):
        with pytest.raises(hl.TraceError, match=f"{name}: unpacks to more than the limit"):
            hl.load(tmp_path / name)


def test_a_torn_line_full_of_quoted_json_is_read_in_linear_time(tmp_path):
    torn = '{"type":"user","text":"' + '\\"' * 1_000_000
    traces = hl.load(write_lines(tmp_path / "t.jsonl", [*LINES[:4], torn, *LINES[4:]]))
    assert traces.findings["code", "line"].rows() == [("line-unparsed", 5)]


def test_a_stray_brace_is_not_taken_for_part_of_a_prefix(tmp_path):
    lines = [f"[12:00] out: {line}" for line in [*LINES[:4], '{{"type":"us', *LINES[4:]]]
    assert hl.load(write_lines(tmp_path / "t.log", lines)).raw["type"].count() == len(LINES)


def test_events_after_a_long_build_log_are_found(clean, tmp_path):
    write_lines(tmp_path / "ci.log", ["npm warn deprecated"] * 20_000 + LINES)
    assert hl.load(tmp_path).adapted["data"].equals(clean.adapted["data"])


SENT = [{"type": "start"}, {"type": "text", "delta": "data: é\u2028", "in": {"type": "x"}}]
DATA = [*(json.dumps(event, ensure_ascii=False) for event in SENT), "[DONE]"]
BODY = "".join(f"data: {data}\n\n" for data in DATA)
HEADERS = 'HTTP/2 200\ncontent-type: text/event-stream\nnel: {"max_age":1}\n\n'
HAR_ENTRY = {"response": {"content": {"mimeType": "text/event-stream", "text": BODY}}}
TWO_BODIES = {
    "curl": BODY * 2,
    "curl -i": (HEADERS + BODY).replace("\n", "\r\n") * 2,
    "no space": BODY.replace("\ndata: ", "\ndata:") * 2,
    "fields": ("retry: 5\n" + BODY.replace("\ndata:", '\n: {"a":1}\nid: 7\nevent: e\ndata:')) * 2,
    "pasted": BODY.strip() + "\n" + BODY.strip(),
    "pasted on one line": BODY.strip() * 2,
    "no blank lines": BODY.replace("\n\n", "\n") * 2,
    "several data lines": BODY.replace('"in": {"type": "x"}', '"in":\ndata: {"type": "x"}\ndata: ')
    * 2,
    "timestamps": "".join(f"09:00:01 data: {data}\n\n" for data in DATA) * 2,
    "named": BODY.replace('data: {"type": "start"}', "event: start\ndata: {}") * 2,
    "colours": "".join(f"\x1b[32mdata: {data}\x1b[0m\n\n" for data in DATA) * 2,
    "wrapped": BODY.replace('"delta"', '"del\nta"') * 2,
    "curl -v": ('* Connected\n< nel: {"max_age":1}\n< \n{ [5 bytes data]\n' + BODY) * 2,
    "network panel": "".join(f"message\t{data}\t09:00:01.123\n" for data in DATA) * 2,
    "har": json.dumps({"log": {"entries": [HAR_ENTRY, {"response": {}}, HAR_ENTRY]}}, indent=2),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", TWO_BODIES)
def test_server_sent_events_as_people_save_them(form, encoding, tmp_path):
    (tmp_path / "e.sse").write_bytes(TWO_BODIES[form].encode(encoding))
    found = list(objects_of(str(tmp_path / "e.sse"), may_end_torn=False))
    assert found == [*SENT, {"type": "[DONE]"}] * 2


def test_a_damaged_server_sent_event_is_refused_unless_it_is_the_last(tmp_path):
    path = tmp_path / "e.sse"
    path.write_text(BODY + 'data: {"type":"te', encoding="utf-8")
    assert len(list(objects_of(str(path), may_end_torn=True))) == 3
    path.write_text(BODY + 'data: {"type":"te\n\n' + BODY, encoding="utf-8")
    with pytest.raises(hl.TraceError, match=r"e\.sse:7: .* breaks off"):
        list(objects_of(str(path), may_end_torn=True))


@pytest.mark.parametrize("prefix", ["[2026-03-01T10:00:00.000Z] [INFO] ", "out: ", "12:00\t"])
def test_a_logger_may_cut_a_line_anywhere(prefix, tmp_path):
    event = result('{"tin": "large"}  and \\ é more')
    line = json.dumps(event)
    for at in range(2, len(line)):
        for repeated in (prefix, ""):
            lines = [prefix + LINES[0], prefix + line[:at], repeated + line[at:], prefix + LINES[0]]
            path = write_lines(tmp_path / "t.log", lines)
            assert [record[1] for record in framed(path)] == [EVENTS[0], event, EVENTS[0]], at


def framed(path, quick=parse_plain, part_size=1 << 30):
    found, before = [], 0
    for part in files.file_at(str(path)).split(part_size):
        reader = RecordReader()
        for batch in reader.read_all(part, quick):
            for index, value in enumerate(batch.values):
                line, flaw = before + batch.lines[index], batch.flaws.get(index)
                found.append((line, value, batch.texts[index], flaw))
        before += reader.lines
    return found


WHOLE = '{"type":"a","n":[{"type":"b"},{"c":1}]}'
PIECES = [
    *(WHOLE, '{"id":1,"result":{}}', '{"code":7}', "{}", '{"type":"a","n":' + "9" * 5000 + "}"),
    *('{"type":"a","n":[{"c":1}', '{"c":2}]}', '{"type":"a","t":"cut', 'off"}', "{", "}", "[", "]"),
    *("warning: slow", "[log] ", ",", " ", "\r", "\f", "\u2028", "\x1b[0m", '"', "\\", '"\\ud83d"'),
]
TEXTS = st.lists(
    st.just(WHOLE) | st.lists(st.sampled_from(PIECES), max_size=3).map("".join), max_size=40
)


@settings(max_examples=300)
@given(TEXTS, st.integers(4, 200), st.integers(400, 700))
def test_framing_has_one_definition(tmp_path_factory, lines, block_size, part_size):
    path = tmp_path_factory.getbasetemp() / "framing.jsonl"
    path.write_bytes("\n".join([WHOLE, *lines]).encode())
    expected = framed(path, quick=lambda *_: None)
    with pytest.MonkeyPatch.context() as patch:
        assert framed(path, part_size=part_size) == expected
        patch.setattr(files, "_BLOCK_BYTES", block_size)
        assert framed(path) == expected
    found = {(line, json.dumps(value)) for line, value, *_ in expected}
    for number, line in enumerate(lines, 2):
        if line == WHOLE:
            assert (number, json.dumps(json.loads(WHOLE))) in found


@pytest.mark.parametrize("torn", ['{"type":"user","text":"cut', '{"type":"user","n":[1'])
@pytest.mark.parametrize("shape", ["%s%s", '%s "said" %s', 'note "x" %s, %s +2ms'])
def test_whole_events_after_a_torn_line_are_not_left_as_noise(tmp_path, torn, shape):
    reply = '{"id":1,"result":{}}'
    path = write_lines(tmp_path / "t.jsonl", [WHOLE, WHOLE, torn, shape % (reply, WHOLE), WHOLE])
    found = [value for line, value, *_ in framed(path) if line == 4]
    assert found == [json.loads(reply), json.loads(WHOLE)]


def test_two_broken_lines_are_never_joined_into_events(tmp_path):
    lines = [WHOLE, '{"type":"a","n":[{"c":1}', '{"c":2}]}', WHOLE + "," + WHOLE]
    assert [line for line, value, *_ in framed(write_lines(tmp_path / "t", lines)) if value][
        -2:
    ] == [4, 4]
