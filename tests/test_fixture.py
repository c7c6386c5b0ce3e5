"""Minimising and scrubbing a trace into a fixture."""

import json
import random
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from fixture_adapters import faulty
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    assistant,
    codes,
    errors,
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
    again = hl.load(fixture.files[0], adapter=faulty.ParsesResults)
    assert [code for code, _ in errors(again)] == ["text-duplicated"]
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


@settings(max_examples=15)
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
    assert "Run the test once" in repr(fixture)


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
    assert "Minimising" in done.stderr
    assert "vitest run fixtures/ending-wrong/ending-wrong.test.ts" in done.stdout
    again = run_cli("fixture", RECOVERED, "--out", "fixtures/ending-wrong", cwd=tmp_path)
    assert again.returncode == 2
    assert "--overwrite" in again.stderr


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("method", "failing_call"), [("write_bytes", 2), ("replace", 4)])
def test_a_failed_overwrite_leaves_the_old_fixture(tmp_path, monkeypatch, method, failing_call):
    hl.load(sample("read-image")).fixture(out=tmp_path, lines=(1, 30))
    before, real, calls = contents(tmp_path), getattr(Path, method), iter(range(1, 100))

    def failing(path, *given):
        if next(calls) == failing_call:
            raise OSError(28, "No space left on device")
        return real(path, *given)

    monkeypatch.setattr(Path, method, failing)
    with pytest.raises(hl.TraceError, match="No space left"):
        hl.load(RECOVERED).fixture(out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("only", [None, "stdout.jsonl", "meta.json"])
def test_nothing_is_written_into_a_real_recording(tmp_path, only):
    for path in sample("read-image").iterdir():
        if only in (None, path.name):
            shutil.copy(path, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(hl.TraceError, match="holds a real recording"):
        hl.load(RECOVERED).fixture(out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_fault_under_500_nested_subagents(tmp_path):
    lines, parent = [init()], None
    for depth in range(500):
        call = tool_use(f"toolu_{depth}", "Agent", description="Dig", prompt="Go deeper")
        lines.append(assistant(f"m{depth}", call, parent_tool_use_id=parent))
        parent = call["id"]
    lines.append(assistant("last", "kumquat", parent_tool_use_id=parent))
    for depth in reversed(range(500)):
        above = f"toolu_{depth - 1}" if depth else None
        lines.append(tool_result(f"toolu_{depth}") | {"parent_tool_use_id": above})
    trace = write_lines(tmp_path / "t.jsonl", [*lines, result()])
    tries = []

    def counted(agent_type, now):
        tries.append(agent_type)
        assert len(tries) < 30, "the chain of subagents is needed whole, so it needs no trying"
        return faulty.LosesResults(agent_type, now=now)

    fixture = hl.load(trace, adapter=counted).fixture("tool-result-lost", tmp_path / "out")
    assert (fixture.lines_after, fixture.kept) == (1002, [])


def test_an_input_nested_500_deep(tmp_path):
    nested = "[" * 500 + '{"private": "private"}' + "]" * 500
    call = json.dumps(assistant("m1", tool_use("t1", data="HERE"))).replace('"HERE"', nested)
    trace = write_lines(tmp_path / "t.jsonl", [init(), call, tool_result("t1"), result()])
    fixture = hl.load(trace, adapter=faulty.LosesResults).fixture(out=tmp_path / "out")
    assert fixture.finding == "tool-result-lost"
    assert "private" not in fixture.files[0].read_text()


@pytest.mark.parametrize("code", [None, "tool-result-lost"])
def test_a_range_that_tests_nothing_is_refused(tmp_path, code):
    lines = [init(), assistant("m1", "hi"), assistant("m2", tool_use("t1")), tool_result("t1")]
    trace = write_lines(tmp_path / "t.jsonl", [*lines, result()])
    with pytest.raises(hl.TraceError, match="would test nothing"):
        hl.load(trace).fixture(code, tmp_path / "out", lines=(1, 2 if code else 1))
    assert not (tmp_path / "out").exists()


def test_a_fault_that_needs_another_sessions_state_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(faulty.RemembersCalls, "seen", set())
    lines = [init(), assistant("m1", tool_use("t1")), tool_result("t1"), result()]
    paths = [write_lines(tmp_path / f"{name}.jsonl", lines) for name in "ab"]
    traces = hl.load(paths, adapter=faulty.RemembersCalls)
    with pytest.raises(hl.TraceError, match="keep state between sessions"):
        traces.fixture("tool-result-lost", tmp_path / "out")


PRIVATE = re.compile(r"shop|cart\b|pricing|/home/|/tmp/|(?!0{8})[0-9a-f]{8}-[0-9a-f]{4}-|_01\w{20}")
SCRIPTS = ("parallel-tools", "permission-denied", "todo-plan", "subagent", "failing-tools")


def assert_private(fixture):
    for path in fixture.files:
        if not path.name.endswith(".ts"):  # a test names the adapter's path
            assert not PRIVATE.search(path.read_text(encoding="utf-8")), (fixture.session, path)
    assert not any(map(PRIVATE.search, fixture.kept)), fixture


def test_any_protocol_is_scrubbed_and_keeps_its_facts(shared, tmp_path):
    folders = [*shared.glob("agents/*"), *shared.glob("pairs/*")]
    traces = [p for f in sorted(folders) for s in SCRIPTS for p in sorted(f.glob(f"*-{s}"))[:1]]
    traces += sorted(shared.glob("lobehub/other-inputs/*/*/stdout.jsonl"))
    agents = set()
    for number, trace in enumerate(random.Random(0).sample(traces, 40)):
        original = hl.load(trace)
        if original.tool_calls.is_empty():
            continue
        whole = (1, original.sessions["lines"].item())
        fixture = original.fixture(out=tmp_path / str(number), lines=whole)
        assert_private(fixture)
        again = hl.load(fixture.files[0])
        joins = ("step", "call_line", "result_line", "outcome")
        assert again.tool_calls[joins].equals(original.tool_calls[joins]), trace
        assert again.sessions["agent", "ending"].equals(original.sessions["agent", "ending"])
        agents.add(again.sessions["agent"].item())
    assert len(agents) >= 6


def with_markers(value, choose):
    """Some strings get the marker at either end, and some objects get it as a key."""
    if isinstance(value, str) and choose.random() < 0.1:
        return choose.choice([f"{value} {MARKER}", f"{value}{MARKER}", f"{MARKER}{value}"])
    if isinstance(value, dict):
        more = {MARKER: {"type": MARKER}} if choose.random() < 0.1 else {}
        return {
            k: v if "session" in k else with_markers(v, choose) for k, v in value.items()
        } | more
    return [with_markers(child, choose) for child in value] if isinstance(value, list) else value


def test_no_allow_list_lets_other_text_through_unreported(shared, tmp_path):
    choose = random.Random(0)
    traces = sorted(
        [*shared.glob("agents/*/*-failing-tools"), *shared.glob("pairs/*/*-failing-tools")]
    )
    for number, trace in enumerate(traces):
        for name in ("stdout.jsonl", "stdin.txt"):
            lines = (trace / name).read_text().splitlines() if (trace / name).exists() else []
            values = [with_markers(json.loads(v), choose) for v in lines[:40] if v.startswith("{")]
            write_lines(tmp_path / f"in{number}" / name, values)
        traces = hl.load(tmp_path / f"in{number}/stdout.jsonl", adapter=faulty.Crashes)
        if traces.steps.is_empty():  # a marker has hit the only message, so the range is refused
            continue
        end = traces.turns.filter(run=traces.turns["run"].min())["last_line"].max() or 1
        fixture = traces.fixture("adapter-crashed", tmp_path / f"out{number}", lines=(1, end))
        written = "".join(path.read_text(encoding="utf-8") for path in fixture.files)
        assert MARKER not in written or MARKER in "".join(fixture.kept), trace
    assert len(list(tmp_path.glob("out*"))) > 6


def test_a_fault_of_length_in_a_json_result_keeps_nothing(tmp_path):
    content = json.dumps({"private_key": "private", "other_private_key": [1, 2]}, indent=2)
    lines = [init(), assistant("m1", tool_use("t1")), tool_result("t1", content), result()]
    traces = hl.load(write_lines(tmp_path / "t.jsonl", lines), adapter=faulty.DropsLongText)
    assert traces.fixture("tool-result-lost", tmp_path / "out").kept == []


def test_a_defect_in_any_vocabulary_gives_a_private_fixture(shared, tmp_path):
    written = set()
    for app in sorted(path for path in shared.glob("pairs/*") if path.is_dir()):
        for events in sorted(app.glob("*/.app/events.*")):
            traces = hl.load(events.parents[1], adapted=events)
            if traces.sessions["broken_layer"].item() == "adapter":
                fixture = traces.fixture(out=tmp_path / app.name)
                assert_private(fixture)
                assert fixture.line in [*fixture.source_lines, None]
                assert "load your adapter" in repr(fixture)
                written.add(app.name)
                break
    assert len(written) >= 4
