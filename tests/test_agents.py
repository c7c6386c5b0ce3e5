"""Each agent's wire is read as its ground truth has it, and the user's adapter is driven for it."""

import json
import shutil
from collections import Counter

import agent_adapters
import pytest
from support import errors, write_lines

import hetero_lab as hl
from hetero_lab.pipeline.catalog import CODES
from hetero_lab.wire.registry import PROTOCOLS

ADAPTERS = agent_adapters.__file__


def sample(name):
    return next(hl.samples().glob(f"other-agents/*/*-{name}"))


def lines_of(folder):
    return [json.loads(line) for line in (folder / "stdout.jsonl").read_bytes().splitlines()]


def reading_of(traces):
    """The session's row, its main steps and its main calls, by path."""
    steps = traces.steps.filter(scope="main").partition_by("session", as_dict=True)
    calls = traces.tool_calls.filter(scope="main").partition_by("session", as_dict=True)
    return {
        session["path"]: {
            **session,
            "states": list(steps[key]["state"]) if key in steps else [],
            "calls": calls[key].rows(named=True) if key in calls else [],
        }
        for session in traces.sessions.rows(named=True)
        for key in [(session["session"],)]
    }


def read_both_ways(root, names, tmp_path):
    """Each trace is read from its folder, and from a copy of its stdout alone."""
    bare = {name: tmp_path / f"{name.replace('/', '-')}.jsonl" for name in names}
    for name, file in bare.items():
        shutil.copyfile(root / name / "stdout.jsonl", file)
    whole = reading_of(hl.load([root / name for name in names]))
    alone = reading_of(hl.load([file for file in bare.values() if file.stat().st_size]))
    return {
        name: (whole[str(root / name / "stdout.jsonl")], alone.get(str(bare[name])))
        for name in names
    }


def assert_equals_truth(found, expected):
    states = found["states"]
    assert states.count("complete") == expected["main_steps"]
    assert states.count("abandoned") == expected["main_steps_abandoned"]
    assert len(found["calls"]) == expected["main_tool_calls"]
    by_id = {call["call_id"]: call for call in found["calls"]}
    for meant, in_order in zip(expected["tool_calls"], found["calls"], strict=True):
        call = by_id[meant["id"]] if meant["id"] else in_order
        assert call["outcome"] in (meant["outcome"], meant.get("true_outcome"))
        assert states[: call["step"]].count("complete") == meant["message"]


@pytest.mark.parametrize(
    "agent",
    ["claude-acp", "codex-acp", "opencode-acp", "gemini-acp", "opencode", "pi", "gemini-cli"],
)
def test_recordings_equal_their_ground_truth(shared, tmp_path, agent):
    truth = json.loads((shared / "agents/truth.json").read_bytes())
    names = [name for name in truth if name.startswith(f"{agent}/")]
    assert len(names) > 15
    for name, (whole, alone) in read_both_ways(shared / "agents", names, tmp_path).items():
        expected = truth[name]["expected"]
        for found in filter(None, (whole, alone)):
            assert (name, found["agent"]) == (name, agent)
            assert found["transport"] == ("acp" if agent.endswith("-acp") else None)
            assert_equals_truth(found, expected)
        assert (name, whole["ending"]) == (name, expected["ending"])
        # This error names no cause, and only stdin.txt shows that it answers a load.
        is_mute = name.startswith("opencode-acp") and name.endswith("resume-unknown-id")
        assert not alone or alone["ending"] == ("failed" if is_mute else expected["ending"])


def test_lobehubs_other_agents_equal_their_expectations(shared, tmp_path):
    root = shared / "lobehub/other-inputs"
    truth = json.loads((root / "expected.json").read_bytes())
    # Only process-error.json tells of the death, and only stdin.txt that no prompt followed.
    need_side_files = ("grok-build/two-rounds-then-died", "trae/text-after-response")
    for name, (whole, alone) in read_both_ways(root, list(truth), tmp_path).items():
        agent, expected = name.split("/")[0].removesuffix("-acp"), truth[name]
        assert (whole["agent"], alone["agent"]) == (agent, "acp" if agent == "trae" else agent)
        assert (name, whole["ending"]) == (name, expected["ending"])
        assert alone["ending"] == ("cut_off" if name in need_side_files else expected["ending"])
        for found in (whole, alone):
            calls = [{"id": call["call_id"], "outcome": call["outcome"]} for call in found["calls"]]
            assert calls == expected["main_tool_calls"]


def response(request_id, **result):
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def update(kind, session="s", **fields):
    params = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
    return {"jsonrpc": "2.0", "method": "session/update", "params": params}


def chunk(text, **fields):
    return update("agent_message_chunk", content={"type": "text", "text": text}, **fields)


def request(request_id, method, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


HELLO = response(1, protocolVersion=1)
OPENED = response(2, sessionId="s", models={"currentModelId": "m"})
DONE = response(3, stopReason="end_turn")
ONE_PROMPT = [{"type": "text", "text": "Hi"}]


def trace(folder, agent, lines, stdin=(), **side_files):
    write_lines(folder / "stdout.jsonl", lines)
    write_lines(folder / "stdin.txt", stdin)
    for name, content in {"meta": {"agentType": agent}, "exit": {}, **side_files}.items():
        (folder / f"{name.replace('_', '-')}.json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(
    ("name", "ending", "status"),
    [
        ("opencode-529", "overloaded", 529),
        ("gemini-503", "overloaded", 503),  # the status is only in the exit code
        ("claude-acp-529", "overloaded", 529),
        ("codex-acp-503", "overloaded", 503),
        ("opencode-acp-529", "overloaded", None),
        ("gemini-acp-503", "overloaded", 503),
        ("pi-529-retried", "completed", None),
    ],
)
def test_one_failure_on_each_wire(name, ending, status):
    assert hl.load(sample(name)).turns["ending", "status"].rows() == [(ending, status)]


def test_a_status_that_misleads_is_corrected_and_reported():
    traces = hl.load(sample("opencode-hidden-failures"))
    assert traces.tool_calls["outcome"].to_list() == ["error", "error", "error", "ok", "error"]
    assert traces.findings["code", "line"].row(0) == ("event-misleading", 3)
    assert "ending-contradicts" in hl.load(sample("codex-acp-503")).findings["code"]


@pytest.mark.parametrize("agent", ["opencode", "pi", "gemini-cli", "claude-acp", "codex-acp"])
def test_usage_equals_what_the_server_sent(shared, agent):
    (folder,) = (shared / "agents" / agent).glob("????????-??????-sequential-tools")
    truth = json.loads((shared / "agents/truth.json").read_bytes())[f"{agent}/{folder.name}"]
    sent = Counter()
    for served in truth["requests"]:
        sent.update({key: n for key, n in served["usage"].items() if isinstance(n, int)})
    inputs = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    given = sum(sent[key] for key in (*inputs, "promptTokenCount"))
    output = sent["output_tokens"] + sent["candidatesTokenCount"] + sent["thoughtsTokenCount"]
    traces = hl.load(folder)
    assert traces.turns["input_tokens", "output_tokens"].rows() == [(given, output)]
    assert traces.sessions["input_tokens", "output_tokens"].rows() == [(given, output)]


def test_replayed_history_is_no_part_of_the_run():
    traces = hl.load(sample("opencode-acp-history"))
    assert traces.tool_calls["name"].to_list() == ["bash"]
    assert traces.turns["cost_usd"].to_list() == [None]  # the session's cost includes the history


def test_a_child_session_is_the_scope_of_the_call_that_started_it():
    calls = hl.load(sample("claude-acp-child-session")).tool_calls
    spawn = "toolu_01VzrZfE4WOc8Ac0bYJE58TZ"
    assert calls["scope", "name"].rows() == [(spawn, "Read"), (spawn, "Bash"), ("main", "Bash")]


@pytest.mark.parametrize(
    ("stated", "source", "transport"),
    [
        ("devin", "codex-acp-503", "acp"),
        ("codex", "codex-acp-503", "acp"),
        ("kilo", "opencode-529", None),
    ],
)
def test_another_agent_keeps_its_name_and_gets_the_protocol(tmp_path, stated, source, transport):
    traces = hl.load(trace(tmp_path, stated, lines_of(sample(source))))
    found = traces.sessions["agent", "transport", "ending", "tool_calls", "adapter_origin"]
    assert found.rows() == [(stated, transport, "overloaded", 1, "not checked")]


@pytest.mark.parametrize("name", ["codex-acp-503", "opencode-529", "pi-529-retried", "gemini-503"])
def test_runs_appended_to_one_file_are_read_apart(tmp_path, name):
    text = (sample(name) / "stdout.jsonl").read_text()
    (tmp_path / "two.jsonl").write_text(2 * text)
    once, twice = hl.load(sample(name)), hl.load(tmp_path / "two.jsonl")
    assert twice.turns["ending"].to_list() == 2 * once.turns["ending"].to_list()
    assert twice.sessions["runs", "steps"].row(0) == (2, 2 * once.sessions["steps"][0])
    assert not errors(twice)


@pytest.mark.parametrize(
    ("first", "ending"),
    [
        ("resume-first-turn", "completed"),
        ("permission-denied", "completed"),
        ("sigkill-mid-tool", "cut_off"),
        ("throttle-429", "throttled"),
    ],
)
@pytest.mark.parametrize(
    ("second", "last"), [("resume-second-turn", "completed"), ("overloaded-terminal", "overloaded")]
)
def test_runs_of_one_opencode_session_are_read_apart(shared, tmp_path, first, ending, second, last):
    runs = (next(shared.glob(f"agents/opencode/*-{name}")) for name in (first, second))
    lines = [line | {"sessionID": "ses_1"} for run in runs for line in lines_of(run)]
    turns = hl.load(write_lines(tmp_path / "two.jsonl", lines)).turns
    assert turns["run", "ending"].rows() == [(0, ending), (1, last)]


def test_a_cut_opencode_trace_is_no_success_although_the_process_exited_0(shared, tmp_path):
    lines = lines_of(next(shared.glob("agents/opencode/*-sequential-tools")))
    for kept in range(1, len(lines)):
        trace(tmp_path / str(kept), "opencode", lines[:kept], exit={"code": 0})
    assert set(hl.load(tmp_path).sessions["ending"]) == {"cut_off"}


@pytest.mark.parametrize("agent", ["claude-acp", "codex-acp", "opencode-acp", "gemini-acp"])
@pytest.mark.parametrize("run", ["first", "second"])
def test_an_acp_file_may_lack_its_handshake(shared, tmp_path, agent, run):
    folder = next(shared.glob(f"agents/{agent}/*-resume-{run}-turn"))
    traces = hl.load(write_lines(tmp_path / "tail.jsonl", lines_of(folder)[1:]))
    found = traces.sessions["agent", "ending", "steps", "tool_calls"]
    assert found.rows() == [(agent, "completed", 2, 1)]


@pytest.mark.parametrize(
    ("status", "ending"), [(401, "auth"), (429, "throttled"), (500, "overloaded")]
)
def test_a_status_outside_the_errors_words_decides_the_ending(tmp_path, status, ending):
    *lines, result = lines_of(sample("gemini-503"))
    result["error"]["message"] = "[API Error: No.]"
    trace(tmp_path / "a", "gemini-cli", [*lines, result], exit={"code": status % 256})
    failed = {"id": 3, "error": {"code": status, "message": "No."}}
    trace(tmp_path / "b", "devin", [HELLO, OPENED, failed])
    traces = hl.load(tmp_path)
    assert traces.turns["ending", "status"].rows() == 2 * [(ending, status)]
    assert traces.sessions["ending"].to_list() == 2 * [ending]


def test_groks_output_without_a_client(shared, tmp_path):
    (file,) = shared.glob("public/grok/*")
    lines = file.read_text().splitlines()
    traces = hl.load(write_lines(tmp_path / "two.jsonl", [*lines, *lines[:-1]]))
    assert hl.load(file).sessions["agent", "model"].rows() == [("grok", "grok-4.5")]
    assert traces.turns["ending", "input_tokens"].rows() == [
        ("completed", 18917),
        ("cut_off", None),
    ]
    assert traces.steps["output_tokens"].to_list() == 2 * [56, 28]
    assert traces.tool_calls["name", "outcome"].rows() == 2 * [("read_file", "ok")]
    assert traces.findings["code"].to_list() == ["no-ending"]


def test_a_prompt_without_any_answer_is_a_turn_that_was_cut_off(tmp_path):
    sent = [request(n, "session/prompt", prompt=ONE_PROMPT) for n in (3, 4)]
    folder = trace(tmp_path, "devin", [HELLO, OPENED, chunk("Hello"), DONE], sent)
    assert hl.load(folder).turns["ending"].to_list() == ["completed", "cut_off"]


def test_late_text_stays_in_its_step(tmp_path):
    lines = [HELLO, OPENED, chunk("Hel"), DONE, chunk("lo")]
    traces = hl.load(trace(tmp_path, "trae", lines, [ONE_PROMPT]))
    assert traces.sessions["ending", "steps"].rows() == [("completed", 1)]
    assert traces.findings.is_empty()


def test_updates_are_live_if_no_response_ends_the_setup(tmp_path):
    lines = [HELLO, update("tool_call", toolCallId="c", title="Read", status="completed"), DONE]
    assert hl.load(trace(tmp_path, "trae", lines)).tool_calls["outcome"].to_list() == ["ok"]


@pytest.mark.parametrize(("chosen", "answer"), [("cancel", "denied"), ("go", "allowed")])
def test_a_log_of_both_directions_gives_the_answer_by_its_kind(tmp_path, chosen, answer):
    options = [
        {"optionId": "go", "kind": "allow_once"},
        {"optionId": "cancel", "kind": "reject_once"},
    ]
    lines = [
        *(request(1, "initialize"), HELLO, request(2, "session/new"), OPENED),
        request(3, "session/prompt", prompt=ONE_PROMPT),
        update("tool_call", toolCallId="c", title="Run"),
        request(3, "session/request_permission", toolCall={"toolCallId": "c"}, options=options),
        response(3, outcome={"outcome": "selected", "optionId": chosen}),
        update("tool_call_update", toolCallId="c", status="failed"),
        DONE,
    ]
    traces = hl.load(write_lines(tmp_path / "log.jsonl", lines))
    assert traces.requests["kind", "call_id", "answer"].rows() == [("permission", "c", answer)]
    assert traces.turns["first_line", "last_line", "ending"].rows() == [(5, 10, "completed")]


def fed_to_the_adapter(paths):
    """All that the host gives an adapter, and the names of the other methods that it calls."""
    fed = []

    class Listener:
        def __init__(self, initial_cumulative_usage=None):
            fed.extend(filter(None, [initial_cumulative_usage]))

        def adapt(self, raw):
            fed.append(raw)
            return [{"type": "stream_start", "stepIndex": 0, "data": {}}]

        def flush(self):
            fed.append("flush")
            return []

        def validate_completion(self):
            fed.append("validate")
            return []

    assert len(hl.load(paths, adapter=Listener).adapted)
    return fed


def bare(line):
    return line["params"]["update"]


def test_trae_gets_bare_updates_without_history_and_late_ones_before_the_end(tmp_path):
    loaded = response(2, models={"currentModelId": "m"})
    lines = [HELLO, chunk("old"), loaded, chunk("new"), DONE, chunk("late")]
    folder = trace(tmp_path, "trae", lines, meta={"agentType": "trae", "resumeSessionId": "s"})
    assert fed_to_the_adapter(folder) == [
        {"type": "session_configured", "model": "m"},
        {"type": "trae_session", "sessionId": "s", "model": "m"},
        bare(chunk("new")),
        bare(chunk("late")),
        {"type": "trae_prompt_completed", "stopReason": "end_turn"},
        "flush",
    ]


def test_cursor_gets_requests_as_questions_and_a_death_as_an_error(tmp_path):
    asked = request("r", "session/request_permission", toolCall={"toolCallId": "c", "title": "Run"})
    died = {"message": "Cursor ACP exited unexpectedly (code 1, signal null)"}
    folder = trace(tmp_path, "cursor", [HELLO, OPENED, asked], process_error=died)
    opening, question, answer, *closing = fed_to_the_adapter(folder)
    assert opening == {"type": "cursor_session", "sessionId": "s"}
    assert (question["title"], answer["status"]) == ("askUserQuestion", "completed")
    assert question["toolCallId"] == answer["toolCallId"] == "cursor-permission-r-c"
    assert closing == [{"type": "cursor_error", **died}, "flush"]


def test_grok_gets_whole_messages_and_no_flush_after_an_error(tmp_path):
    lines = [HELLO, OPENED, chunk("old", _meta={"isReplay": True}), chunk("new")]
    live = [HELLO, OPENED, chunk("new")]
    failed = {"id": 3, "error": {"code": -32603, "message": "No"}}
    good, bad = (
        trace(tmp_path / str(n), "grok-build", [*lines, end])
        for n, end in enumerate((DONE, failed))
    )
    assert fed_to_the_adapter(good) == [*live, DONE, "flush"]
    assert fed_to_the_adapter(bad) == [*live, failed | {"requestMethod": "session/prompt"}]


@pytest.mark.parametrize(("code", "closing"), [(0, ["flush", "validate"]), (1, ["flush"])])
def test_completion_is_validated_only_after_exit_0(tmp_path, code, closing):
    init = {"type": "system", "subtype": "init", "session_id": "T-1"}
    assert fed_to_the_adapter(trace(tmp_path, "amp", [init], exit={"code": code})) == [
        init,
        *closing,
    ]


def test_a_resumed_codex_run_gets_the_total_of_the_run_before():
    first, second = sorted(hl.samples().glob("codex/*-resume-*-turn"))
    total = lines_of(first)[-1]["usage"]
    fed = fed_to_the_adapter([first, second])
    (baseline,) = (raw["initialCumulativeUsage"] for raw in fed if "initialCumulativeUsage" in raw)
    assert baseline["totalInputTokens"] == total["input_tokens"]
    assert baseline["inputCachedTokens"] == total["cached_input_tokens"]
    assert baseline["totalOutputTokens"] == total["output_tokens"]


def test_the_app_server_host_keeps_to_its_own_thread_and_passes_its_total_on(tmp_path):
    def note(method, thread, turn=None, **params):
        edge = {"turn": {"id": turn, "status": "completed"}} if turn else {}
        return {"method": method, "params": {"threadId": thread, **edge, **params}}

    threads = [{"id": "main"}, {"id": "title", "ephemeral": True}]
    usage = {"total": {"inputTokens": 7, "outputTokens": 3}}
    lines = [
        {"id": 1, "result": {"userAgent": "codex/0.177.4"}},
        *({"method": "thread/started", "params": {"thread": thread}} for thread in threads),
        note("turn/started", "title", "t"),
        note("turn/started", "main", "1"),
        note("thread/tokenUsage/updated", "main", tokenUsage=usage),
        note("turn/completed", "main", "1"),
        note("turn/started", "main", "2"),
    ]
    fed = [raw for raw in fed_to_the_adapter(trace(tmp_path, "codex", lines)) if raw != "flush"]
    threads_fed = [raw["params"].get("threadId") for raw in fed if "params" in raw]
    assert threads_fed == [None, None, "main", "main", "main", "main"]
    assert [raw["totalTokens"] for raw in fed if "totalTokens" in raw] == [10]


def test_right_adapters_get_no_errors(shared):
    folders = [
        shared / "agents/opencode",
        shared / "agents/gemini-cli",
        shared / "lobehub/other-inputs",
    ]
    traces = hl.load(folders, adapter=ADAPTERS)
    assert (traces.sessions["adapter_origin"] == "your code").sum() == 65
    found = traces.findings.filter(severity="error")["session", "code"].unique()
    # Grok's host does not flush when the agent dies, so no adapter can close the call.
    found = found.remove(session="two-rounds-then-died", code="tool-unclosed")
    # These adapters know no todos or subagents, and one trace holds a result without a call.
    assert sorted(found.rows()) == [
        ("20270104-152646-todo-plan", "todos-stale"),
        ("subagent-then-cut", "subagent-leak"),
        ("tools-duplicate-orphan", "result-without-call"),
    ]


def test_diff_and_reads_take_an_adapter_for_another_agent():
    folder, wrong = sample("opencode-hidden-failures"), f"{ADAPTERS}:TrustsTheStatus"
    mended = hl.load(folder, adapter=ADAPTERS)
    fixed = mended.diff(hl.load(folder, adapter=wrong)).fixed
    assert fixed["code", "line"].rows() == [("tool-outcome-wrong", 3), ("tool-outcome-wrong", 9)]
    assert "part.state.metadata" in hl.load(folder, adapter=wrong).reads(everything=True)["path"]
    assert "part.state.metadata" not in mended.reads(everything=True)["path"]


@pytest.mark.parametrize(
    "name",
    [
        "agents/opencode/*-sequential-tools",
        "agents/gemini-cli/*-sequential-tools",
        "lobehub/other-inputs/amp/real-excerpt",
        "lobehub/other-inputs/trae/tool-progress",
        "lobehub/other-inputs/grok-build/full-turn",
    ],
)
def test_a_fixture_keeps_the_agent_and_the_finding(shared, tmp_path, name):
    (folder,) = shared.glob(name)
    wrong = f"{ADAPTERS}:losing_results"
    traces = hl.load(folder, adapter=wrong)
    fixture = traces.fixture("tool-result-lost", tmp_path / "out")
    assert fixture.lines_after < fixture.lines_before
    cut = hl.load(tmp_path / "out", adapter=wrong)
    assert cut.sessions["agent", "ending"].equals(traces.sessions["agent", "ending"])
    assert "tool-result-lost" in cut.findings["code"]
    assert not errors(hl.load(tmp_path / "out", adapter=ADAPTERS))


def test_reads_names_a_bare_updates_paths_as_the_trace_has_them(tmp_path):
    call = update("tool_call", toolCallId="c", title="Read", raw_input={"path": "a"})
    traces = hl.load(trace(tmp_path, "trae", [HELLO, OPENED, call, DONE]), adapter=ADAPTERS)
    assert traces.reads()["status", "path", "near"].rows() == [
        ("never occurs", "params.update.rawInput", "params.update.raw_input"),
        ("never read", "params.update.raw_input", "params.update.rawInput"),
    ]


def test_an_app_may_show_the_content_of_a_call_in_place_of_its_raw_output(tmp_path):
    class Relay:
        def adapt(self, raw):
            return [raw]

        def flush(self):
            return []

    content = [{"type": "content", "content": {"type": "text", "text": "Mug\nTeapot"}}]
    output = {"output": "<path>a.txt</path>\n1: Mug\n2: Teapot"}
    call = update(
        "tool_call",
        toolCallId="c",
        title="read",
        status="completed",
        content=content,
        rawOutput=output,
    )
    traces = hl.load(trace(tmp_path, "devin", [HELLO, OPENED, call, DONE]), adapter=Relay)
    assert traces.sessions["verdict", "adapter_origin"].rows() == [("holds", "your code")]


@pytest.mark.parametrize(
    ("code", "ending"), [(0, "completed"), (1, "auth"), (143, "cut_off"), (None, "cut_off")]
)
def test_kimis_ending_comes_from_its_exit_code_and_its_log(tmp_path, code, ending):
    trace(tmp_path, "kimi-code", [{"role": "assistant", "content": "Hi"}], exit={"code": code})
    (tmp_path / "stderr.log").write_text("error: 401 Unauthorized\n")
    assert hl.load(tmp_path).sessions["ending"].to_list() == [ending]


def test_each_hint_is_for_a_finding_that_exists():
    assert {code for protocol in PROTOCOLS for code in protocol.hints} <= CODES.keys()
