"""Shrinking and scrubbing a trace into a fixture."""

import json
import tempfile
from pathlib import Path

import pytest
from fixture_adapters import faulty
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    assistant,
    codes,
    init,
    result,
    run_cli,
    sample,
    sample_events,
    tool_result,
    tool_use,
    unified_events,
    write_dump,
    write_lines,
)

import hetero_lab as hl

RECOVERED = sample("codex-disconnect-recovered")
MARKER = "zq7marker"


def lines_of(fixture):
    return [json.loads(line) for line in fixture.files[0].read_bytes().splitlines()]


def saying(tmp_path, text, adapter, ending="done"):
    trace = write_lines(tmp_path / "trace.jsonl", [init(), assistant("m1", text), result(ending)])
    return hl.load(trace, adapter=adapter)


def test_a_recovered_disconnect_takes_a_few_lines(tmp_path):
    fixture = hl.load(RECOVERED).fixture("ending-wrong", tmp_path)
    assert len(lines_of(fixture)) == fixture.lines_after <= 6
    original = sample_events("codex-disconnect-recovered")
    kinds = [original[line - 1]["type"] for line in fixture.source_lines]
    assert kinds == [line["type"] for line in lines_of(fixture)]
    assert kinds == ["thread.started", "turn.started", "error", "turn.completed"]
    again = hl.load(tmp_path)
    assert "ending-wrong" in codes(again)
    assert again.sessions["ending"].to_list() == ["completed"]
    assert fixture.kept == []


def test_the_long_session_shrinks_to_one_call(tmp_path):
    traces = hl.load(sample("long-session"), adapter=faulty.LosesResults)
    line = traces.findings.filter(code="tool-result-lost")["line"][-1]
    fixture = traces.fixture("tool-result-lost", tmp_path, line=line)
    assert fixture.lines_before > 5000
    assert fixture.lines_after == 4
    assert line in fixture.source_lines
    assert codes(hl.load(tmp_path / "stdout.jsonl")) == []


@pytest.mark.parametrize(
    ("flawed", "code"),
    [
        ([tool_result("toolu_none")], "result-without-call"),
        (["Warning: /home/someone is not writable"], "line-unparsed"),
        ([assistant("m2", tool_use("toolu_x"))], "tool-unanswered"),
    ],
)
def test_a_raw_finding_has_a_fixture_but_no_test(tmp_path, flawed, code):
    trace = write_lines(tmp_path / "t.jsonl", [init(), assistant("m1", "hi"), *flawed, result()])
    fixture = hl.load(trace).fixture(code, tmp_path / "out")
    assert codes(hl.load(fixture.files[0])) == [code]
    assert "someone" not in fixture.files[0].read_text()
    assert fixture.test is None
    assert "There is no test" in repr(fixture)


def test_only_the_word_that_matters_is_kept_and_it_is_shown(tmp_path):
    traces = saying(tmp_path, "my password is kumquat and no other", faulty.ChokesOnAWord)
    fixture = traces.fixture("adapter-crashed", tmp_path / "out")
    assert fixture.kept == ["kumquat"]
    assert '"kumquat"' in repr(fixture)
    assert "password" not in fixture.files[0].read_text()


def test_a_fault_of_length_keeps_no_words(tmp_path):
    fixture = saying(tmp_path, "private " * 9, faulty.DropsLongText).fixture(out=tmp_path / "out")
    assert (fixture.finding, fixture.kept) == ("text-lost", [])
    assert "private" not in fixture.files[0].read_text()


def test_scrubbing_causes_no_crash_of_its_own(tmp_path):
    traces = saying(tmp_path, "hello", faulty.ParsesResults, ending='{"private": 1}')
    fixture = traces.fixture("text-duplicated", tmp_path / "out")
    assert codes(hl.load(fixture.files[0], adapter=faulty.ParsesResults)) == ["text-duplicated"]
    assert "private" not in fixture.files[0].read_text()


def test_the_clis_own_words_for_a_failure_stay(tmp_path):
    fixture = hl.load(sample("codex-usage-limit")).fixture(out=tmp_path, lines=(1, 7))
    assert "hit your usage limit" in lines_of(fixture)[-1]["error"]["message"]
    assert "chatgpt.com" not in fixture.files[0].read_text()


@st.composite
def marked_runs(draw):
    """The marker is in every text, id, path, name and data key, and on the allow-list's keys."""
    text = st.builds(f"{{}}{MARKER}{{}}".format, st.text(max_size=4), st.text(max_size=4))
    key = text | st.sampled_from(["type", "status", "name", "command", "id", "code", "timestamp"])
    data = st.recursive(
        text, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(key, inner, max_size=2)
    )
    call, message = f"toolu_{draw(text)}", f"msg_{draw(text)}"
    pieces, given = draw(st.lists(text, min_size=1, max_size=3)), {draw(text): draw(data)}
    spelt = json.dumps(given)
    cut = draw(st.integers(0, len(spelt)))

    def streamed(kind, **more):
        return {"type": "stream_event", "event": {"type": kind, **more}}

    def delta(index, kind, **more):
        return streamed("content_block_delta", index=index, delta={"type": kind, **more})

    lines = [
        init(draw(text)) | {"cwd": f"/home/{MARKER}", "model": draw(text), "tools": [draw(text)]},
        streamed("message_start", message={"id": message}),
        *(delta(0, "text_delta", text=piece) for piece in pieces),
        assistant(message, "".join(pieces)),
        *(delta(1, "input_json_delta", partial_json=part) for part in (spelt[:cut], spelt[cut:])),
        assistant(message, tool_use(call, f"mcp__{draw(text)}") | {"input": given}),
        streamed("message_delta", usage={"output_tokens": 5, draw(text): draw(data)}),
        f"{MARKER}: not JSON",
        {"type": draw(text), draw(text): draw(data)},
        tool_result(call, draw(text)) | {"tool_use_result": draw(data), draw(text): draw(data)},
        result(f"API Error: {draw(text)}", modelUsage={draw(text): draw(data)}),
    ]
    meta = {"agentType": "claude-code", "args": [draw(text)], "cwd": MARKER, "model": MARKER}
    return lines, meta


@settings(max_examples=25)
@given(marked_runs(), st.sampled_from(["tool-result-lost", "text-duplicated", None]))
def test_no_written_file_holds_any_of_the_users_text(run, code):
    lines, meta = run
    with tempfile.TemporaryDirectory() as temporary:
        folder, out = Path(temporary, MARKER), Path(temporary, "out")
        write_lines(folder / "stdout.jsonl", lines)
        write_lines(folder / "meta.json", [meta])
        write_lines(folder / "exit.json", [{"code": 0, "signal": MARKER}])
        for name in ("stderr.log", "stdin.txt"):
            write_lines(folder / name, [MARKER])
        adapter = {"tool-result-lost": faulty.LosesResults, "text-duplicated": faulty.DoublesText}
        traces = hl.load(folder, adapter=adapter.get(code))
        fixture = traces.fixture(code, out, lines=None if code else (1, len(lines)))
        assert fixture.kept == []
        assert sorted(out.iterdir()) == sorted(fixture.files)
        for path in fixture.files:
            assert MARKER not in path.name + path.read_text(encoding="utf-8")


def test_scrubbing_keeps_ids_joined_and_deltas_adding_up(tmp_path):
    traces = hl.load(sample("parallel-tools"))
    fixture = traces.fixture(out=tmp_path, lines=(1, traces.sessions["lines"][0]))
    scrubbed = hl.load(fixture.files[0])
    assert codes(scrubbed) == []
    joins = ("name", "step", "call_line", "result_line", "outcome")
    assert scrubbed.tool_calls[joins].equals(traces.tool_calls[joins])
    assert scrubbed.adapted["type"].equals(traces.adapted["type"])
    assert not set(scrubbed.tool_calls["call_id"]) & set(traces.tool_calls["call_id"])


def test_a_range_gains_what_makes_it_a_run(tmp_path):
    traces = hl.load(sample("parallel-tools-no-partials"))
    call, answer = traces.tool_calls["call_line", "result_line"].row(0)
    fixture = traces.fixture(out=tmp_path, lines=(answer, answer))
    assert fixture.source_lines == [1, call, answer, fixture.lines_before]


def test_a_finding_in_a_dump_is_exported_as_its_step(tmp_path):
    events = unified_events("parallel-tools")
    lost = next(event for event in events if event["type"] == "tool_result")
    dump = write_dump(tmp_path / "dump.json", [event for event in events if event is not lost])
    fixture = hl.load(sample("parallel-tools"), adapted=dump).fixture(out=tmp_path / "out")
    assert fixture.finding == "tool-result-lost"
    assert lost["line"] in fixture.source_lines
    assert fixture.lines_after < fixture.lines_before / 2
    assert "cannot be made again" in repr(fixture)


@pytest.mark.parametrize("name", ["stdout.jsonl", "exit.json", "out.test.ts"])
def test_nothing_is_overwritten_unasked(tmp_path, name):
    mine = write_lines(tmp_path / "out" / name, ["mine"])
    other = write_lines(tmp_path / "out" / "notes.txt", ["mine"])
    with pytest.raises(hl.TraceError, match="already exists"):
        hl.load(RECOVERED).fixture(out=mine.parent)
    assert {path: path.read_text() for path in mine.parent.iterdir()} == dict.fromkeys(
        (mine, other), "mine\n"
    )
    fixture = hl.load(RECOVERED).fixture(out=mine.parent, overwrite=True)
    assert set(mine.parent.iterdir()) == {*fixture.files, other}


def test_the_trace_itself_is_never_overwritten(tmp_path):
    write_lines(tmp_path / "stdout.jsonl", sample_events("codex-disconnect-recovered"))
    with pytest.raises(hl.TraceError, match="holds the trace itself"):
        hl.load(tmp_path).fixture(out=tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        ({"finding": "ending-rong"}, "There are: ending-wrong"),
        ({"finding": "text-lost"}, "no text-lost here"),
        ({"finding": "ending-wrong", "line": 2}, "Try line 7"),
        ({"lines": (5, 2)}, "is no range"),
        ({"lines": (50, 60)}, "hold no record"),
    ],
)
def test_a_request_that_cannot_be_met_writes_nothing(tmp_path, asked, complaint):
    with pytest.raises(hl.TraceError, match=complaint):
        hl.load(RECOVERED).fixture(out=tmp_path / "out", **asked)
    assert not (tmp_path / "out").exists()


def test_the_command_writes_once(tmp_path):
    done = run_cli("fixture", RECOVERED, "--finding", "ending-wrong", cwd=tmp_path)
    assert done.returncode == 0
    assert "Shrinking" in done.stderr
    assert "vitest run fixtures/ending-wrong/ending-wrong.test.ts" in done.stdout
    again = run_cli("fixture", RECOVERED, "--out", "fixtures/ending-wrong", cwd=tmp_path)
    assert again.returncode == 2
    assert "--overwrite" in again.stderr
