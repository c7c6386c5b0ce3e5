"""These tests compare co-occurrence, field statistics and selection with a naive walk."""

import gzip
import json
import random
import warnings
from collections import Counter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import sample, write_lines
from walk import label, places, written

import hetero_lab as hl
from hetero_lab._util import limits
from hetero_lab.fields import projection

KEYS = ["type", "status", "info", "a.b", "名", 'q"']
# Strings that look like keys and structure, to fool a search that does not parse.
SCALARS = st.sampled_from(
    [None, True, False, 0, 429, 1.5, "", "x", "429", '"info":{', "}{", "\x1b"]
)
JSON = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)
RECORDS = st.lists(st.dictionaries(st.sampled_from(KEYS), JSON, min_size=1), min_size=1, max_size=8)


def at(found, path):
    return [value for record in found for place, value in places(record) if place == path]


def grouped(record, field, by):
    """Return the field's values for each label of `by`, within the arrays that both go through."""
    depth = max(
        (n for n in range(len(field) + 1) if field[:n] == by[:n] and None in field[n - 1 : n]),
        default=0,
    )
    groups = {}
    for element in elements(record, field[:depth]):
        values, labels = (
            at(element, rest) if rest else element for rest in (field[depth:], by[depth:])
        )
        for group in {label(value) for value in labels} or {None}:
            groups.setdefault(group, []).extend(values)
    return groups


def elements(record, path):
    """Return `[element]` for each element at the path, and `[]` for each dead end."""
    found = [[record]]
    for step in path:
        found = [inner for outer in found for inner in [[v] for v in at(outer, (step,))] or [[]]]
    return found


@st.composite
def files(draw):
    """Records, among many that hold none of the keys, spelled in one of several ways."""
    records = draw(RECORDS) + [{"other": 1}] * draw(st.sampled_from([0, 200]))
    separators = draw(st.sampled_from([(",", ":"), (" , ", " : ")]))
    ascii_only, escape_keys = draw(st.booleans()), draw(st.booleans())
    lines = [json.dumps(r, separators=separators, ensure_ascii=ascii_only) for r in records]
    if escape_keys:
        lines = [line.replace('"status"', '"st\\u0061tus"') for line in lines]
    if draw(st.booleans()):
        records, lines = [None, *records], ['noise "status": 1', *lines]
    return records, lines


@settings(max_examples=150)
@given(files(), st.data())
def test_equal_to_a_naive_walk(tmp_path_factory, file, data):
    records, lines = file
    traces = hl.load(write_lines(tmp_path_factory.mktemp("walk") / "t.jsonl", lines))
    census = Counter(path for record in records for path in {p for p, _ in places(record)})
    assert dict(traces.fields()["path", "events"].rows()) == {
        written(p): n for p, n in census.items()
    }

    field, by = (data.draw(st.sampled_from(sorted(census, key=str))) for _ in range(2))
    expected = {}
    for record in records:
        for group, values in grouped(record, field, by).items():
            filled = [value for value in values if value is not None]
            expected.setdefault(group, Counter()).update(
                events=1,
                present=bool(filled),
                null=bool(values and not filled),
                absent=not values,
                empty=bool(filled) and all(value in ("", [], {}) for value in filled),
            )
    table = traces.cooccur(written(field), by=f".{written(by)}").drop("sessions")
    assert {row[0]: list(row[1:]) for row in table.rows()} == {
        group: list(counts.values()) for group, counts in expected.items()
    }

    column = traces.select(written(field))[written(field)]
    as_text = pl.String in (column.dtype, getattr(column.dtype, "inner", None))
    for record, cell in zip(records, column.to_list(), strict=True):
        values = [label(v) if as_text and v is not None else v for v in at([record], field)]
        assert cell == ((values if None in field else values[0]) if values else None)


@pytest.fixture(scope="module")
def samples():
    return hl.load(hl.samples())


def test_a_bare_name_is_a_child_then_a_sibling_then_the_top_level(samples):
    assert samples.cooccur("rate_limit_info", by="status").columns[0] == "rate_limit_info.status"
    assert (
        samples.cooccur("rate_limit_info.resetsAt", by="status").columns[0]
        == "rate_limit_info.status"
    )
    assert samples.cooccur("rate_limit_info", by=".status").columns[0] == "status"
    assert samples.cooccur("message.usage", by=["subtype", "@agent"]).columns[:2] == [
        "subtype",
        "@agent",
    ]
    assert samples.cooccur("rate_limit_info").row(0)[0] == "rate_limit_event"


def test_allowed_requests_carry_a_window_too(samples):
    table = samples.cooccur("rate_limit_info.resetsAt", by="status")
    rows = {row[0]: row[1:] for row in table["rate_limit_info.status", "present", "absent"].rows()}
    assert rows["allowed"][0] > 0
    assert rows["rejected"] == (1, 1)
    assert table["events"].sum() == len(samples.raw)
    cell = {"rate_limit_info.status": "rejected"}
    lines = samples.lines_behind("rate_limit_info.resetsAt", "status", cell, "present")
    assert lines.rows() == [(sample("quota-rejected").name, 25)]


def test_a_path_that_occurs_nowhere_says_where_to_look(samples):
    with pytest.raises(hl.TraceError, match=r"Near matches: rate_limit_info\b"):
        samples.cooccur("rate_limt_info")
    with pytest.raises(hl.TraceError, match=r"does occur at: rate_limit_info\.resetsAt"):
        samples.select("resetsAt")
    with pytest.raises(hl.TraceError, match="@ending"):
        samples.cooccur("type", by="@endign")
    with pytest.raises(hl.TraceError, match="not a path"):
        samples.cooccur("message.content[0]")


def test_absent_null_and_empty_are_kept_apart(tmp_path):
    lines = [{"a": None, "b": 1}, {"a": "", "b": 1}, {"a": [], "b": 2}, {"b": 2}, "noise"]
    traces = hl.load(write_lines(tmp_path / "t.jsonl", lines))
    assert traces.cooccur("a").row(0) == (None, 5, 2, 1, 2, 2, 1)
    states = traces.select("a", states=True)["a:state"]
    assert states.to_list() == ["null", "empty", "empty", "absent", "absent"]
    table = traces.crosstab("a", "b")
    assert table["All"].to_dict() == {"": 1, "(absent)": 2, "[]": 1, "null": 1, "All": 5}
    assert table.loc["All"].to_dict() == {"(absent)": 1, "1": 2, "2": 2, "All": 5}


def test_the_last_of_two_equal_keys_wins(tmp_path):
    traces = hl.load(write_lines(tmp_path / "t.jsonl", ['{"item":{"id":"a","id":"b"}}']))
    assert traces.select("item.id")["item.id"].item() == "b"


def test_keys_named_like_our_columns(tmp_path):
    traces = hl.load(write_lines(tmp_path / "t.jsonl", [{"line": 7, "events": 1, "@ending": 2}]))
    assert traces.select("line", '["@ending"]').row(0) == ("t", 1, 7, 2)
    assert traces.cooccur("line", by="events").columns[:2] == [".events", "events"]


def test_maps_do_not_explode_the_census(samples, tmp_path):
    paths = samples.fields()["path"]
    assert "modelUsage.*.costUSD" in paths
    assert not paths.str.contains("claude-").any()
    assert samples.select("modelUsage.*.costUSD").dtypes[-1] == pl.List(pl.Float64)
    words = [{"by": {f"w{n:x}z": {"n": 1}, "same": {"n": 2}}} for n in range(500)]
    ids = [{"calls": {f"toolu_01aWaW4W642kDRmh75R{n}": 1}} for n in range(3)]
    census = hl.load(write_lines(tmp_path / "t.jsonl", words + ids)).fields()
    assert census["path", "events"].rows() == [
        *(("by", 500), ("by.*", 500), ("by.*.n", 500), ("calls", 3), ("calls.*", 3))
    ]


def test_a_name_with_a_number_in_it_is_no_id(samples):
    paths = samples.fields()["path"]
    assert "modelUsage.*.cacheCreationEphemeral5mInputTokens" in paths
    assert not paths.str.ends_with("*.*").any()


def test_a_star_is_any_key_also_beside_named_keys(tmp_path):
    named, numbered = {"m": {"foo": {"s": "a"}}}, {"m": {"123": {"s": "b"}}}
    traces = hl.load(write_lines(tmp_path / "t.jsonl", [named, named, numbered]))
    events = dict(traces.fields()["path", "events"].rows())
    assert events == {"m": 3, "m.*": 3, "m.*.s": 3, "m.foo": 2, "m.foo.s": 2}
    assert traces.cooccur("m.*.s")["present"].sum() == 3


def test_stars_within_stars_do_not_explode_the_census(tmp_path):
    nested = 1
    for _ in range(25):
        nested = {"123": 1, "a": nested}
    assert len(hl.load(write_lines(tmp_path / "t.jsonl", [{"m": nested}])).fields()) < 25**2


def test_a_session_that_fails_half_way_is_left_out_whole(tmp_path):
    lines = "".join(f'{{"only":{n},"y":true,"text":"{n:0100}"}}\n' for n in range(5000))
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(lines.encode())[:-200])
    for name in "ac":
        write_lines(tmp_path / f"{name}.jsonl", [{"y": name == "a"}])
    traces = hl.load(tmp_path)
    with pytest.warns(UserWarning, match="Left out"):
        assert traces.fields()["path", "events"].rows() == [("y", 2)]
    with pytest.warns(UserWarning, match="Left out"):
        assert traces.audit("y", "y", at="ending").table["count"].sum() == 2


@pytest.mark.parametrize("ask", [hl.Traces.fields, lambda traces: traces.cooccur("a")])
def test_broken_json_is_not_passed_over_in_silence(tmp_path, ask):
    lines = [{"a": 1}, "noise", '{"a":2,}', {"a": 3}, '{"a":4']
    with pytest.warns(UserWarning, match=r"Broken JSON has no fields: t:3 \(and 1 more"):
        ask(hl.load(write_lines(tmp_path / "t.jsonl", lines)))


def test_the_census_describes_a_path(samples):
    census = samples.fields()
    row = census.filter(path="api_error_status").row(0, named=True)
    assert row["types"] == ["null", "number"]
    assert row["kinds"][0] == "result/success"
    assert row["values"][:2] == ["null", "429"]
    example = samples.raw.filter(session=row["session"], line=row["line"])
    assert "api_error_status" in example["text"].item()
    assert census.filter(path="uuid")["distinct"].item() is None


GOOD = [
    b'{"type":"a","info":{"status":"ok","n":1},"list":[{"n":1},{"s":"x"}]}',
    b'{"type":"b","other":"a text with }{ and \\"info\\": in it"}',
    b'{"other":{"type":"c"},"n":[1,2.5e3,-0.0,true,null]}',
]
ODD = [
    b'{"type":"b"}warning: slow{"type":"b"}',
    b'{"type":"b"} {"type":"b"}',
    b'{"type":"b"},{"type":"b"}',
    b'{"type":"b","x":[{"y":1}\n{"y":2}]}',
    b'{"type":"b","x":{"y":1}',
    b'{"info":{"status":"first"},"info":{"n":2},"type":"a","type":"b"}',
    b'{"info":{"status":"\\ud83d"},"type":"\\udc00\\ud83d\\ude00"}',
    b'{"other":"\\ud83d","\\ud83d":1}',
    b'{"info":{"status":"\xff\xfe"},"other":"\xc3","\xff":"key"}',
    b'{"info":{"n":9007199254740993}}',
    b'{"info":{"n":18446744073709551615},"other":1e999}',
    b'{"info":{"n":-1e999},"other":1e999}',
    b'{"info":{"n":123456789012345678901234567890}}',
    b'{"info":{"n":1.0},"list":[{"n":1E2},7,null,[]]}',
    b'{ "\\u0069nfo" :\t{ "status" : [' + b" " * 60 + b"] } }",
    b'{"info":{' + b" " * 60 + b"}}",
    b'{"info":"text","list":{"n":1}}',
    b'{"other":"\x1b[31mred"}',
    b'{"other":NaN}',
    b'{"other":01}',
    b"{}",
    b"",
    b'{"other":' + b"[" * (limits.NESTING - 1) + b"]" * (limits.NESTING - 1) + b"}",
    b'{"other":' + b'[{"a":' * limits.NESTING + b"1" + b"},1]" * limits.NESTING + b"}",
]
DAMAGE = [b"", b'"', b"\\", b"\\u", b"{", b"}", b"[", b"]", b",", b":", b"\n", b"\r", b"\t", b"\0"]
DAMAGE += [b"-", b".", b"0", b"e", b"+", b" ", b"\x0c", b"\x7f", b"\xff", b"}\n{", b"\xef\xbb\xbf"]


def answers(path):
    """Return all that the field calls say of a file, with their warnings and errors."""
    questions = [
        lambda t: t.select("type", states=True),
        lambda t: t.select("info.status", "info.n", "list[].n", "list[].s", states=True),
        lambda t: t.cooccur("info", by="status"),
        lambda t: t.cooccur("list[].n", by="s"),
        lambda t: t.select('["\ufffd"]'),
    ]
    found = []
    for ask in questions:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                found.append(ask(hl.load(path)).rows())
            except hl.TraceError as error:
                found.append(str(error))
        found.append({str(warning.message) for warning in caught})
    return found


@pytest.mark.parametrize("seed", range(len(ODD) + 40))
def test_skipping_keys_gives_what_parsing_every_line_gives(tmp_path, monkeypatch, seed):
    chance, path = random.Random(seed), tmp_path / "t.jsonl"
    if seed < len(ODD):
        odd = ODD[seed]
    else:
        line = chance.choice(GOOD)
        cut = chance.randrange(1, len(line))
        odd = line[:cut] + chance.choice(DAMAGE) + line[cut + chance.randrange(2) :]
    lines = [GOOD[0], b'{"\xef\xbf\xbd":1}', *GOOD[1:] * 20]
    lines.insert(chance.randrange(1, len(lines)), odd)
    path.write_bytes(b"".join(line + [b"\n", b"\r\n"][seed % 5 == 4] for line in lines))
    quick = answers(path)
    monkeypatch.setattr(projection._Projector, "from_plain", lambda *block: None)
    assert quick == answers(path)


def test_two_lines_joined_by_a_warning_are_two_records(tmp_path):
    lines = (sample("long-session") / "stdout.jsonl").read_text().splitlines()
    lines[50:52] = ["warning: slow".join(lines[50:52])]
    traces = hl.load(write_lines(tmp_path / "t.jsonl", lines))
    assert traces.cooccur("rate_limit_info", by="status")["events"].sum() == len(lines) + 1
    assert traces.cooccur("type")["events"].sum() == len(traces.raw)


def test_nesting_past_the_limit_is_refused_in_a_key_that_is_not_asked_for(tmp_path):
    deep = "[" * limits.NESTING + "]" * limits.NESTING
    lines = [{"info": 1}, *[{"b": "x" * 1000}] * 5000, f'{{"b":{deep}}}']
    with pytest.raises(hl.TraceError, match=":5002: this line nests deeper"):
        hl.load(write_lines(tmp_path / "t.jsonl", lines)).cooccur("info", by=".info")


@pytest.mark.parametrize("numbers", [[2**53, 2**53 + 1, 0.5], [2**63, 2**63 + 1, 1]])
def test_large_integers_stay_apart(tmp_path, numbers):
    traces = hl.load(write_lines(tmp_path / "t.jsonl", [{"n": n} for n in numbers]))
    assert traces.select("n")["n"].to_list() == list(map(str, numbers))


def test_paths_under_one_array_are_paired_by_element(tmp_path):
    text, bash = {"type": "text", "text": "hi"}, {"type": "tool_use", "name": "Bash"}
    lines = [{"type": "a", "content": blocks} for blocks in ([text, bash, bash], [text], [])]
    traces = hl.load(write_lines(tmp_path / "t.jsonl", lines))
    table = traces.cooccur("content[].name", by="type")["content[].type", "present", "absent"]
    assert table.rows() == [("tool_use", 1, 0), ("text", 0, 2), (None, 0, 1)]
    cell = {"content[].type": "text"}
    assert traces.lines_behind("content[].name", "type", cell).is_empty()
    assert traces.lines_behind("content[].name", "type", cell, "absent")["line"].to_list() == [1, 2]
    both = traces.cooccur("type", by=["content[].type", "content[].name"])
    assert ("text", "Bash") not in both["content[].type", "content[].name"].rows()
    crossed = traces.crosstab("content[].name", "content[].type")
    assert crossed.loc["Bash"].to_dict() == {"(absent)": 0, "text": 0, "tool_use": 1, "All": 1}
    assert crossed.loc["(absent)", "All"] == 3
    assert traces.select("content[].type", "content[].name").row(0)[2:] == (
        ["text", "tool_use", "tool_use"],
        [None, "Bash", "Bash"],
    )


def test_a_bare_name_needs_no_second_reading(tmp_path, monkeypatch):
    lines = [{"type": "limit", "info": {"status": "ok", "at": 1}}, *[{"type": "a", "b": 1}] * 500]
    traces = hl.load(write_lines(tmp_path / "t.jsonl", lines))
    traces.cooccur("info.at", by="status")
    traces.cooccur("b", by=".type")
    monkeypatch.setattr(projection._Projector, "from_plain", None)
    assert traces.cooccur("info.at", by="type").row(0)[:3] == ("limit", 1, 1)
    assert traces.cooccur("info", by="type").row(0)[:3] == ("limit", 1, 1)
