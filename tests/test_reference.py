"""Against ground truth, LobeHub's own output, known faults and traces that others published."""

import json

import polars as pl
import pytest
from support import codes, errors, write_lines

import hetero_lab as hl


@pytest.fixture(scope="module")
def recorded(shared):
    return hl.load(shared / "recorded", now="2026-01-01T00:00:00Z")


@pytest.fixture(scope="module")
def truth(shared):
    entries = json.loads((shared / "recorded/truth.json").read_text())
    return {key.split("/")[1]: entry | {"key": key} for key, entry in entries.items()}


def test_endings_steps_and_calls_are_true(recorded, truth):
    steps = recorded.steps.filter(scope="main", state="complete")
    calls = recorded.tool_calls.filter(scope="main")
    found = {
        session: {
            "ending": ending,
            "main_steps": len(steps.filter(session=session)),
            "main_tool_calls": len(calls.filter(session=session)),
        }
        for session, ending in recorded.sessions["session", "ending"].rows()
    }
    assert found == {session: entry["expected"] for session, entry in truth.items()}


def test_streamed_steps_have_the_tokens_that_the_model_sent(recorded, truth):
    sent = {
        request["id"]: request["usage"]["output_tokens"]
        for session, entry in truth.items()
        if entry["key"].startswith("claude") and "no-partials" not in session
        for request in entry["requests"]
        if request["agent"] == "main" and request["outcome"] == "complete" and request["stream"]
    }
    steps = recorded.steps.filter(pl.col("message_id").is_in(list(sent)))
    assert len(steps) > 250
    assert steps["output_tokens"].to_list() == [sent[id] for id in steps["message_id"]]
    assert recorded["no-partials"].steps["output_tokens"].is_null().all()


def test_frames_equal_lobehubs_output(shared, recorded, truth):
    def without_process_error(row):
        stand_in = row.get("error", {}).get("message", "").startswith("Agent ")
        return row | {"error": "process"} if stand_in else row

    for session, entry in truth.items():
        folder = shared / "lobehub/outputs" / entry["key"]
        expected = [json.loads(x) for x in (folder / "adapted.jsonl").read_bytes().splitlines()]
        adapted = recorded.adapted.filter(session=session)["line", "type", "step_index", "data"]
        assert [(*row[:3], json.loads(row[3])) for row in adapted.rows()] == [
            (event["line"], event["type"], event["stepIndex"], event["data"]) for event in expected
        ], session
        rows = json.loads((folder / "rows.json").read_text())["messages"]
        messages = map(json.loads, recorded.messages.filter(session=session)["data"])
        assert list(map(without_process_error, messages)) == list(map(without_process_error, rows))


def test_only_the_known_defects_are_errors(shared, recorded):
    found = recorded.findings.filter(severity="error")["session", "code", "line"].rows()
    broken = "20270102-165913-codex-disconnect-recovered"
    assert found == [(broken, "ending-wrong", 7), (broken, "write-lost", 7)]
    with_reasoning = recorded.raw.filter(subtype="reasoning")["session"]
    assert set(recorded.findings.filter(code="tool-call-invented")["session"]) == set(
        with_reasoning
    )
    assert errors(hl.load(shared / "public")) == []


def test_text_between_two_calls_repeats_the_first(shared, tmp_path):
    cases = map(
        json.loads, (shared / "lobehub/vectors/claude-code.jsonl").read_bytes().splitlines()
    )
    calls = next(case for case in cases if case["id"] == "claude-code-152")["calls"]
    trace = write_lines(tmp_path / "t.jsonl", [call["raw"] for call in calls if "raw" in call])
    assert [code for code, _ in errors(hl.load(trace))] == ["tool-call-repeated"]


def test_public_traces(shared):
    sessions = hl.load(shared / "public").sessions
    found = {
        name.split("__")[-1] + "@" + path.split("/")[-2]: tuple(rest)
        for name, path, *rest in sessions["session", "path", "agent", "ending", "tool_calls"].rows()
    }
    expected = {
        "partial-tool-use@claude": ("claude-code", "completed", 2),
        "partial-interrupt@claude": ("claude-code", "interrupted", 0),
        "hooks-subagent@claude": ("claude-code", "completed", 1),
        "kill-during-ask@claude": ("claude-code", "cut_off", 1),
        "v1-stream@claude": ("claude-code", "cut_off", 1),
        "failure-bogus-model@codex": ("codex", "failed", 0),
        "interrupt-sigint@codex": ("codex", "cut_off", 1),
        "golden@codex": ("codex", "completed", 2),
        "tool-use.jsonl@codex-app-server": ("codex", "completed", 1),
        "pong@opencode": ("opencode", None, None),
        "tool-use.jsonl@grok": (None, None, None),
    }
    assert {name: found.get(name) for name in expected} == expected
    unchecked = sessions.filter(pl.col("ending").is_null())
    assert unchecked["verdict"].to_list() == ["not checked"] * 2


def test_every_fault_is_found_in_its_layer_and_place(shared):
    for case in json.loads((shared / "faults/cases.json").read_text()):
        given = {key: shared / "faults" / case[key] for key in ("adapted", "rows") if key in case}
        traces = hl.load(shared / "recorded" / case["trace"], **given)
        assert traces.sessions["broken_layer"].item() == case["layer"], case["id"]
        found = errors(traces)
        if case["layer"] is None:
            assert found == [], case["id"]
            continue
        first, last = case["lines"]
        assert any(code == case["code"] and first <= line <= last for code, line in found), case
        if case["origin"] == "injected":
            assert len(found) == 1, case["id"]


def test_a_dump_or_export_of_another_run_is_refused(shared, recorded):
    cases = json.loads((shared / "faults/cases.json").read_text())
    for case in (case for case in cases if case["layer"] is None):
        for key in ("adapted", "rows"):
            others = [path for path in recorded.sessions["path"] if case["trace"] not in path]
            with pytest.raises(hl.TraceError, match="another run"):
                hl.load(others, **{key: shared / "faults" / case[key]})


@pytest.mark.filterwarnings("ignore:Broken JSON")
def test_messy_files_read_like_the_clean_one(shared):
    expected = {
        "stderr-merged.log": ["line-unparsed"],
        "new-event.jsonl": ["unknown-event"],
        "spliced.jsonl": ["line-spliced"],
        "torn-tail.jsonl": ["line-unparsed"],
    }
    files = [path for path in (shared / "messy").iterdir() if path.name != "README.md"]
    assert len(files) == 20
    present = hl.load(shared / "messy/clean.jsonl").cooccur("message.id")["present"].sum()
    for path in files:
        traces = hl.load(path)
        assert traces.sessions["agent", "ending"].row(0) == ("claude-code", "completed"), path
        assert len(traces.steps) == 3, path
        assert traces.tool_calls["outcome"].to_list() == ["ok"] * 3, path
        assert traces.cooccur("message.id")["present"].sum() == present, path
        assert codes(traces) == expected.get(path.name, []), path
