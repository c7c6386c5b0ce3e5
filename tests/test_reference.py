"""Against ground truth, LobeHub's own output, known faults and traces that others published."""

import gzip
import json
from collections import Counter
from pathlib import Path

import polars as pl
import pytest
from support import codes, errors, write_lines

import hetero_lab as hl

DATA = Path(__file__).parent / "data"
NOW = "2026-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def recorded(shared):
    return hl.load(shared / "recorded", now=NOW)


@pytest.fixture(scope="module", params=["samples", "recorded"])
def known(request):
    """Traces, and by session their truth, the tokens sent and LobeHub's output."""
    if request.param == "samples":
        truth = json.loads((DATA / "truth.json").read_text())
        outputs = json.loads(gzip.decompress((DATA / "lobehub-outputs.json.gz").read_bytes()))
        traces = hl.load([hl.samples() / "claude-code", hl.samples() / "codex"], now=NOW)
        return traces, {key.split("/")[1]: truth[key] | outputs[key] for key in outputs}
    shared, entries = request.getfixturevalue("shared"), {}
    for key, entry in json.loads((shared / "recorded/truth.json").read_text()).items():
        folder = shared / "lobehub/outputs" / key
        is_streamed = key.startswith("claude") and "no-partials" not in key
        entries[key.split("/")[1]] = {
            "expected": entry["expected"],
            "output_tokens": {
                sent["id"]: sent["usage"]["output_tokens"]
                for sent in (entry["requests"] if is_streamed else ())
                if sent["agent"] == "main" and sent["outcome"] == "complete" and sent["stream"]
            },
            "adapted": list(map(json.loads, (folder / "adapted.jsonl").read_bytes().splitlines())),
            "messages": json.loads((folder / "rows.json").read_text())["messages"],
        }
    return request.getfixturevalue("recorded"), entries


@pytest.fixture(scope="module", params=["samples", "all"])
def pairs(request):
    """Each pair's traces, with what is expected of its raw side."""
    if request.param == "samples":
        root, file = hl.samples(), DATA / "truth.json"
    else:
        root = request.getfixturevalue("shared") / "pairs"
        file = root / "truth.json"
    truth = json.loads(file.read_text())
    keys = [key for key in truth if "turns" in truth[key]["expected"]]
    assert len(keys) == (3 if request.param == "samples" else 99)
    traces = hl.load([root / key for key in keys])
    names = {Path(path).parent: name for name, path in traces.sessions["session", "path"].rows()}
    return traces, {names[root / key]: truth[key]["expected"] for key in keys}


def test_endings_steps_and_calls_are_true(known):
    traces, truth = known
    steps = traces.steps.filter(scope="main", state="complete")
    calls = traces.tool_calls.filter(scope="main")
    found = {
        session: {
            "ending": ending,
            "main_steps": len(steps.filter(session=session)),
            "main_tool_calls": len(calls.filter(session=session)),
        }
        for session, ending in traces.sessions["session", "ending"].rows()
    }
    assert found == {session: entry["expected"] for session, entry in truth.items()}


def test_streamed_steps_have_the_tokens_that_the_model_sent(known):
    traces, truth = known
    sent = {id: count for entry in truth.values() for id, count in entry["output_tokens"].items()}
    steps = traces.steps.filter(pl.col("message_id").is_in(list(sent)))
    assert len(steps) > (250 if len(truth) > 60 else 150)
    assert steps["output_tokens"].to_list() == [sent[id] for id in steps["message_id"]]
    assert traces["no-partials"].steps["output_tokens"].is_null().all()


def test_frames_equal_lobehubs_output(known):
    def without_process_error(row):
        stand_in = row.get("error", {}).get("message", "").startswith("Agent ")
        return row | {"error": "process"} if stand_in else row

    traces, truth = known
    for session, entry in truth.items():
        # LobeHub's output was made without the usage of a thread's earlier run.
        alone = traces.sessions.filter(session=session)["path"].item()
        frames = hl.load(alone, now=NOW) if "resume" in session else traces
        adapted = frames.adapted.filter(session=session)["line", "type", "step_index", "data"]
        assert [(*row[:3], json.loads(row[3])) for row in adapted.rows()] == [
            (event["line"], event["type"], event["stepIndex"], event["data"])
            for event in entry["adapted"]
        ], session
        messages = map(json.loads, frames.messages.filter(session=session)["data"])
        assert list(map(without_process_error, messages)) == list(
            map(without_process_error, entry["messages"])
        )


def test_pairs_have_their_endings_and_turns(pairs):
    traces, truth = pairs
    for session, expected in truth.items():
        ending, endings = expected["ending"], expected["turns"]
        if "`refused` is fair" in expected.get("note", ""):  # a content filter
            ending, endings = "refused", ["refused"]
        assert traces.sessions.filter(session=session)["ending", "runs"].row(0) == (ending, 1)
        turns = traces.turns.filter(session=session)
        assert turns.filter(origin="prompt")["ending"].to_list() == endings, session
        ended = turns.filter(pl.col("ending") != "cut_off")
        lines = [
            ended.filter(origin=origin)["last_line"].to_list() for origin in ("prompt", "task")
        ]
        assert lines[0] == expected["turn_end_lines"][: len(endings)], session
        assert lines[1] == expected.get("unprompted_turn_end_lines", []), session


def test_pairs_have_their_steps_and_calls(pairs):
    traces, truth = pairs
    for session, expected in truth.items():
        calls = traces.tool_calls.filter(pl.col("name") != "todo_list", session=session)
        main = calls.filter(scope="main")
        assert Counter(main["outcome"]) == Counter(c["outcome"] for c in expected["tool_calls"])
        assert set(main["call_id", "call_line", "result_line", "outcome"].rows()) >= {
            (call["id"], call["line"], call.get("result_line"), call["outcome"])
            for call in expected["tool_calls"]
            if "line" in call
        }, session
        assert len(calls) - len(main) == expected["subagent_tool_calls_shown"], session
        states = Counter(traces.steps.filter(session=session, scope="main")["state"])
        # `codex exec` marks no steps, and its plan counts as a call that one can follow.
        has_inferred_plan = "todo-plan" in session and "main_steps_inferred" not in expected
        extra = has_inferred_plan and "infer one more step" in expected.get("note", "")
        assert states["complete"] == expected["main_steps"] + extra, session
        assert states["abandoned"] == expected["main_steps_abandoned"], session


def test_pairs_have_their_requests(pairs):
    traces, truth = pairs
    answers = {"allow": "allowed", "accept": "allowed", None: "unanswered"}
    for session, expected in truth.items():
        requests = traces.requests.filter(session=session)
        asked = requests.filter(pl.col("kind") != "other")
        assert asked["request_id", "kind", "call_id", "line", "answer"].rows() == [
            (
                *(str(one["request_id"]), one["asks_for"], one["call_id"], one["line"]),
                "answered" if one["asks_for"] == "input" else answers.get(one["answer"], "denied"),
            )
            for one in expected["requests_to_host"]
        ], session
        assert len(requests) - len(asked) == expected.get("hook_callbacks", 0), session


def test_a_pair_that_succeeds_has_no_raw_warning_that_its_truth_does_not_explain(pairs):
    traces, truth = pairs
    raw = traces.findings.filter(layer="raw")
    assert "unknown-event" not in raw["code"]
    for session, expected in truth.items():
        explained = {
            "message-abandoned": expected["main_steps_abandoned"],
            "tool-unanswered": "stops the subagent in its call" in expected.get("note", ""),
            "ending-contradicts": set(expected["turns"]) != {"completed"},
        }
        warned = raw.filter(pl.col("severity") != "info", session=session)["code"]
        if expected["ending"] == "completed":
            assert [code for code in warned if not explained.get(code)] == [], session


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
        "pong@opencode": ("opencode", "completed", 0),
        "tool-use.jsonl@grok": ("grok", "completed", 1),
    }
    assert {name: found.get(name) for name in expected} == expected
    assert sessions["ending"].null_count() == 0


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
