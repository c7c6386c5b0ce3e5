"""Wire facts: what the CLI really did."""

import shutil

import pytest
from support import (
    assistant,
    codes,
    errors,
    init,
    result,
    sample,
    sample_events,
    tool_result,
    tool_use,
    write_lines,
)

import hetero_lab as hl

REJECTED = {"status": "rejected", "resetsAt": 1, "rateLimitType": "five_hour"}


@pytest.fixture
def load(tmp_path):
    def load(*events, **side_files):
        for name, content in side_files.items():
            write_lines(tmp_path / name.replace("_", "."), [content])
        return hl.load(write_lines(tmp_path / "stdout.jsonl", events))

    return load


def test_the_samples_cover_every_ending_that_a_cli_prints():
    assert set(hl.load(hl.samples()).sessions["ending"]) == {
        *("completed", "usage_limit", "throttled", "overloaded", "network", "auth"),
        *("max_turns", "interrupted", "resume_failed", "cut_off"),
    }


@pytest.mark.parametrize(
    ("text", "extra", "limit", "ending"),
    [
        ("API Error: Connection error.", {}, None, "network"),
        ("API Error: Connection error.", {}, REJECTED, "network"),
        ("Request timed out", {}, None, "network"),
        ('API Error: 500 {"type":"api_error"}', {}, None, "overloaded"),
        ('API Error: 429 {"type":"rate_limit_error"}', {}, None, "throttled"),
        ("API Error: Rate limit reached", {"api_error_status": 429}, None, "throttled"),
        ("API Error: Rate limit reached", {"api_error_status": 429}, REJECTED, "usage_limit"),
        ("Claude AI usage limit reached|1798916400", {}, None, "usage_limit"),
        ("5-hour limit reached ∙ resets 7pm", {}, None, "usage_limit"),
        ("Invalid API key · Please run /login", {}, None, "auth"),
        ("API Error: 400 prompt is too long", {}, REJECTED, "too_long"),
        ("API Error: 400 line 401 is bad", {}, None, "failed"),
        ("API Error: 400 the disk is overloaded", {}, None, "failed"),
        ("API Error: 502 session not found", {}, None, "overloaded"),
        ("Tool output limit reached", {}, None, "failed"),
        ("Your org is out of usage · contact your admin", {}, None, "usage_limit"),
        ("Your usage allocation has been disabled by your admin", {}, None, "usage_limit"),
        ("Unauthorized", {"terminal_reason": "prompt_too_long"}, None, "too_long"),
        ("Rate limit", {"stop_reason": "refusal", "is_error": False}, None, "refused"),
        ("", {"subtype": "error_max_budget_usd"}, REJECTED, "failed"),
        ("", {"startup_failure_reason": "resume_target_not_found"}, None, "resume_failed"),
        ("", {"subtype": "error_max_turns", "is_error": False}, None, "max_turns"),
        ("", {"subtype": "error_during_execution"}, None, "failed"),
    ],
)
def test_claude_endings(load, text, extra, limit, ending):
    before = [{"type": "rate_limit_event", "rate_limit_info": limit}] if limit else []
    traces = load(init(), *before, result(text, **{"is_error": True} | extra))
    assert traces.sessions["ending"].item() == ending


@pytest.mark.parametrize(
    ("message", "stderr", "ending"),
    [
        ("We're currently experiencing high demand", "", "overloaded"),
        ("unexpected status 503 Service Unavailable", "", "overloaded"),
        ("turn failed", "ERROR codex_api: error=http 502 Bad Gateway", "overloaded"),
        ("turn failed", "ERROR rmcp: MCP server: connection refused", "failed"),
        ('{"status":401,"error":{"message":"no"}}', "", "auth"),
    ],
)
def test_codex_endings(load, message, stderr, ending):
    failed = {"type": "turn.failed", "error": {"message": message}}
    traces = load({"type": "turn.started"}, failed, stderr_log=stderr)
    assert traces.sessions["ending"].item() == ending


def test_the_last_terminal_event_wins(load):
    failure = result("API Error: 529", is_error=True)
    assert load(init(), failure, init(), result()).sessions["ending"].item() == "completed"


def test_step_states_and_usage():
    steps = hl.load(sample("stream-dropped-retried")).steps
    assert steps["state", "output_tokens", "echoed_output_tokens"].rows() == [
        ("complete", 48, 5),
        ("abandoned", None, None),
        ("complete", 61, 3),
        ("complete", 27, 2),
    ]
    assert hl.load(sample("quota-rejected")).steps["state"].to_list() == ["complete", "synthetic"]


def test_a_result_between_two_blocks_is_no_boundary(load):
    traces = load(
        *(init(), assistant("m1", tool_use("a")), tool_result("a", is_error=True)),
        *(assistant("m1", tool_use("b")), result()),
    )
    assert traces.tool_calls["step", "call_line", "result_line", "outcome"].rows() == [
        (1, 2, 3, "error"),
        (1, 4, None, "unanswered"),
    ]


def test_scopes(load):
    traces = hl.load(sample("subagents-parallel"))
    spawners = traces.tool_calls.filter(scope="main")["call_id"]
    assert set(traces.steps["scope"]) == set(traces.raw["scope"]) == {"main", *spawners}
    heartbeat = {"type": "tool_progress", "parent_tool_use_id": "a"}
    assert set(load(init(), heartbeat).raw["scope"]) == {"main"}


def test_raw_findings(load):
    traces = load(
        *(init(), assistant("m1", tool_use("a")), tool_result("x")),
        *(assistant("m2", tool_use("a")), {"type": "novel"}, {"type": "novel"}),
    )
    assert traces.findings["code", "line"].rows() == [
        ("result-without-call", 3),
        ("call-id-reused", 4),
        ("tool-unanswered", 4),
        ("no-ending", 6),
        ("unknown-event", 5),
    ]
    assert "waiting for the result of the Bash call a" in traces.findings["message"][3]
    assert codes(hl.load(sample("stream-dropped-retried"))) == [
        "message-abandoned",
        "metadata-lost",
        "error-recovered",
    ]
    assert codes(hl.load(sample("sigint-mid-tool"))) == ["ending-contradicts"]


@pytest.mark.parametrize(
    "names",
    [
        ("codex-todo-list", "codex-usage-limit", "codex-shell-steps"),
        ("read-image", "read-image"),
        ("sigkill-mid-tool", "parallel-tools-no-partials"),
    ],
)
def test_runs_appended_to_one_file_are_judged_apart(load, names):
    together = load(*(event for name in names for event in sample_events(name)))
    apart = [hl.load(sample(name)) for name in names]
    assert errors(together) == []
    assert together.sessions["runs", "ending"].row(0) == (len(names), "completed")
    for frame in ("steps", "tool_calls", "adapted", "messages"):
        assert len(getattr(together, frame)) == sum(len(getattr(one, frame)) for one in apart)
    assert together.messages["id"].is_unique().all()
    assert together.tool_calls["row_id"].is_unique().all()


def test_a_resumed_thread_shows_its_own_usage_if_the_earlier_run_is_loaded(load):
    first, second = sample("codex-resume-first-turn"), sample("codex-resume-second-turn")
    alone = hl.load(second)
    assert alone.sessions["own_output_tokens"].item() is None
    assert "usage-cumulative" in codes(alone)
    total, own = hl.load([second, first]).sessions["output_tokens", "own_output_tokens"]
    assert own.to_list() == [total[0] - total[1], total[1]]
    appended = load(
        *sample_events("codex-resume-first-turn"), *sample_events("codex-resume-second-turn")
    )
    assert appended.sessions["own_output_tokens"].item() == own[0]
    narrowed = hl.load([first, second])["second-turn"]
    assert narrowed.sessions["own_output_tokens"].item() == own[0]
    message = narrowed.findings.filter(code="usage-cumulative")["message"].item()
    assert f"{total[0]} output tokens" in message
    assert message.endswith(f" and {own[0]}.")


def test_a_second_copy_of_a_run_is_no_earlier_run(load):
    twice = load(*sample_events("codex-resume-second-turn") * 2)
    assert twice.sessions["own_output_tokens"].item() is None


@pytest.mark.parametrize(
    ("meta", "agent", "transport"),
    [
        ({"agentType": "claude-code", "args": ["sdk-stream"]}, "claude-code", "claude-sdk"),
        ({"agentType": "qoder"}, "qoder", None),
        ({"agentType": "codebuddy"}, "codebuddy", None),
        ({"agentType": "codex"}, "claude-code", None),  # the lines know better
    ],
)
def test_profiles_of_claude_code(tmp_path, meta, agent, transport):
    folder = shutil.copytree(sample("parallel-tools"), tmp_path / "run")
    write_lines(folder / "meta.json", [meta])
    sessions = hl.load(folder).sessions["agent", "transport", "steps", "verdict"]
    assert sessions.row(0) == (agent, transport, 6, "holds")


def test_codebuddy_ids_mark_no_boundaries(load):
    traces = load(
        *(init(), assistant("r1", "Looking."), assistant("t1", tool_use("a")), tool_result("a")),
        *(assistant("r2", "Done."), result()),
        meta_json={"agentType": "codebuddy"},
    )
    assert (traces.steps["first_line"].to_list(), errors(traces)) == ([2, 5], [])


def test_codex_app_server(load):
    def note(method, thread="th", **params):
        return {"method": method, "params": {"threadId": thread, "turnId": "t", **params}}

    command = {"type": "commandExecution", "id": "c", "command": "ls"}
    limit = {"message": "No more.", "codexErrorInfo": "usageLimitExceeded"}
    traces = load(
        {"id": 3, "result": {}},
        note("turn/started", turn={"id": "t"}),
        note("item/started", item=command),
        note("item/agentMessage/delta", "another", itemId="x", delta="not ours"),
        note("item/completed", item=command | {"status": "failed", "exitCode": 2}),
        note("item/reasoning/textDelta", itemId="r", delta="Hm."),
        note("item/agentMessage/delta", itemId="m", delta="It fa"),
        note("item/completed", item={"type": "agentMessage", "id": "m", "text": "It failed."}),
        note("turn/completed", turn={"id": "t", "status": "failed", "error": limit}),
    )
    assert traces.sessions["agent", "ending", "steps"].row(0) == ("codex", "usage_limit", 2)
    assert traces.tool_calls["name", "outcome"].rows() == [("command_execution", "error")]
    assert codes(traces) == ["run-context"]
    assert "another" in traces.findings["message"].item()


def test_other_json_lines_are_not_called_healthy(load):
    traces = load({"level": "info"})
    assert traces.sessions["agent", "ending", "verdict"].row(0) == (None, None, "not checked")
    assert "not checked" in repr(traces).lower()
    assert (len(traces.raw), len(traces.adapted), len(traces.fields())) == (1, 0, 1)


def test_a_failed_resume_after_a_killed_run_is_a_run_of_its_own(tmp_path):
    failed = result("", session_id="s2", num_turns=0, is_error=True)
    failed["errors"] = ["No conversation found with session ID: s2"]
    lines = [init(), assistant("m1", tool_use("t1")), failed]
    turns = hl.load(write_lines(tmp_path / "t.jsonl", lines)).turns
    assert turns["run", "ending"].rows() == [(0, "cut_off"), (1, "resume_failed")]
