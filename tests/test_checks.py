"""Correct output, broken at a random place, is blamed on the right layer and step."""

import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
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
    unified_events,
    write_dump,
    write_lines,
)

import hetero_lab as hl
from hetero_lab.adapters.builtin import ClaudeCodeAdapter

CLAUDE = ["parallel-tools", "parallel-tools-no-partials", "task-tools", "cjk-emoji"]
WITH_SUBAGENTS = ["subagents-parallel", "subagent-background", "v2.0-todos-subagent"]
CODEX = ["codex-shell-steps", "codex-todo-list", "codex-v0.77-mixed"]
HEALTHY = [*CLAUDE, *WITH_SUBAGENTS, *CODEX]


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    path = tmp_path_factory.mktemp("dump") / "dump.json"
    return lambda name, events: hl.load(sample(name), adapted=write_dump(path, events))


def is_text(event):
    data = event["data"]
    return (data.get("content") or data.get("reasoning") or "").strip() and "chunkType" in data


def is_result(event):
    return event["type"] == "tool_result" and event["data"]["content"] != "Completed reasoning."


def is_boundary(event):
    return event["data"].get("newStep")


def pick(data, names, wanted):
    name = data.draw(st.sampled_from(names))
    events = unified_events(name)
    return name, events, data.draw(st.sampled_from([i for i, e in enumerate(events) if wanted(e)]))


def assert_blamed(traces, code, line, *, alone=True):
    """The finding is in the adapter layer, in the step or at the call that was broken."""
    assert traces.sessions["broken_layer"].item() == "adapter"
    spans = traces.steps["first_line", "last_line"].rows()
    spans += traces.tool_calls.drop_nulls("result_line")["call_line", "result_line"].rows()
    around = [range(first, last + 1) for first, last in spans if first <= line <= last]
    found = errors(traces)
    assert any(c == code and any(at in span for span in around) for c, at in found), found
    assert len(found) == 1 or not alone, found


@given(st.data())
def test_dropped_text(judge, data):
    name, events, at = pick(data, HEALTHY, is_text)
    line = events.pop(at)["line"]
    assert_blamed(judge(name, events), "text-lost", line)


@given(st.data())
def test_doubled_text(judge, data):
    name, events, at = pick(data, HEALTHY, is_text)
    events.insert(at, events[at])
    assert_blamed(judge(name, events), "text-duplicated", events[at]["line"])


@given(st.data())
def test_dropped_result(judge, data):
    name, events, at = pick(data, HEALTHY, is_result)
    line = events[at]["line"] - ("Todo list" in events.pop(at)["data"]["content"])
    assert_blamed(judge(name, events), "tool-result-lost", line)


@given(st.data())
def test_result_under_another_id(judge, data):
    name, events, at = pick(data, [*CLAUDE, *WITH_SUBAGENTS, "codex-shell-steps"], is_result)
    events[at]["data"]["toolCallId"] += "x"
    assert_blamed(judge(name, events), "tool-result-unknown", events[at]["line"])


@given(st.data())
def test_flipped_or_emptied_result(judge, data):
    name, events, at = pick(data, [*CLAUDE, "codex-shell-steps"], is_result)
    shown = events[at]["data"]
    assume(shown["content"])
    change, code = data.draw(
        st.sampled_from(
            [
                ({"isError": not shown["isError"]}, "tool-outcome-wrong"),
                ({"content": ""}, "tool-result-empty"),
            ]
        )
    )
    shown.update(change)
    assert_blamed(judge(name, events), code, events[at]["line"])


@given(st.data())
def test_call_never_announced(judge, data):
    name, events, at = pick(data, CLAUDE, lambda event: event["type"] == "tool_start")
    lost = events[at]["data"]["toolCalling"]
    for event in events:
        if "toolsCalling" in event["data"]:
            event["data"]["toolsCalling"] = [c for c in event["data"]["toolsCalling"] if c != lost]
    assert_blamed(judge(name, events), "tool-call-lost", events[at]["line"])


@given(st.data())
def test_subagent_event_without_its_scope(judge, data):
    def is_scoped_content(event):
        return "subagent" in event["data"] and event["type"] in ("stream_chunk", "tool_result")

    name, events, at = pick(data, WITH_SUBAGENTS, is_scoped_content)
    del events[at]["data"]["subagent"]
    assert_blamed(judge(name, events), "subagent-leak", events[at]["line"])


@given(st.data())
def test_main_text_in_a_subagents_scope(judge, data):
    name, events, at = pick(
        data, WITH_SUBAGENTS, lambda e: is_text(e) and "subagent" not in e["data"]
    )
    events[at]["data"]["subagent"] = {"parentToolCallId": "toolu_other"}
    assert_blamed(judge(name, events), "subagent-leak", events[at]["line"])


@given(st.data())
def test_dropped_boundary(judge, data):
    name, events, at = pick(data, [*CLAUDE, *WITH_SUBAGENTS, "codex-todo-list"], is_boundary)
    line = events.pop(at)["line"]
    assert_blamed(judge(name, events), "step-missing", line)


@given(st.data())
def test_moved_boundary(judge, data):
    name, events, at = pick(data, [*CLAUDE, "codex-todo-list"], is_boundary)
    first_content = next(i for i in range(at, len(events)) if events[i]["type"] == "stream_chunk")
    line = events[at]["line"]
    events.insert(first_content, events.pop(at))
    assert_blamed(judge(name, events), "step-missing", line, alone=False)


@given(st.data())
def test_added_boundary(judge, data):
    name, events, at = pick(data, [*CLAUDE, *WITH_SUBAGENTS], lambda e: "chunkType" in e["data"])
    assume("subagent" not in events[at]["data"])
    line = events[at]["line"]
    events.insert(at, {"type": "stream_start", "data": {"newStep": True}})
    assert_blamed(judge(name, events), "step-extra", line)


@given(st.data())
def test_wrong_usage(judge, data):
    def is_step_usage(event):
        return event["data"].get("phase") == "turn_metadata" and "subagent" not in event["data"]

    name, events, at = pick(data, ["parallel-tools", *WITH_SUBAGENTS, *CODEX], is_step_usage)
    events[at]["data"]["usage"]["totalOutputTokens"] += data.draw(st.sampled_from([-1, 1]))
    assert_blamed(judge(name, events), "usage-wrong", events[at]["line"])


@given(st.data())
def test_stale_todos(judge, data):
    def has_todos(event):
        return event["type"] == "tool_result" and "todos" in event["data"].get("pluginState", {})

    name, events, at = pick(data, ["todo-write", "task-tools"], has_todos)
    items = events[at]["data"]["pluginState"]["todos"]["items"]
    items[0]["status"] = "todo" if items[0]["status"] != "todo" else "completed"
    assert_blamed(judge(name, events), "todos-stale", events[at]["line"])


@given(st.sampled_from([*HEALTHY, "stream-dropped-retried", "quota-rejected"]), st.randoms())
def test_harmless_changes_raise_no_error(judge, name, random):
    changed = []
    for event in unified_events(name):
        data = event["data"]
        key = {"text": "content", "reasoning": "reasoning"}.get(data.get("chunkType"))
        last = changed[-1]["data"] if changed else {}
        if key and "subagent" not in data and last.keys() == data.keys() and random.random() < 0.5:
            last[key] += data[key]
        elif key and (cut := random.randrange(len(data[key]))):
            changed += [
                event | {"data": data | {key: part}} for part in (data[key][:cut], data[key][cut:])
            ]
        else:
            changed.append(event | {"data": data | ({"extra": 1} if random.random() < 0.2 else {})})
        if random.random() < 0.05:
            changed.append({"type": "background_task", "data": {"content": "x"}})
    assert errors(judge(name, changed)) == []


@pytest.mark.parametrize("name", ["stream-dropped-retried", "allowed-then-connection-reset"])
def test_text_of_an_abandoned_or_synthetic_message_may_be_left_out(judge, name):
    steps = hl.load(sample(name)).steps
    first, last = steps.filter(steps["state"] != "complete")["first_line", "last_line"].row(0)
    events = [event for event in unified_events(name) if not first <= event["line"] <= last]
    assert errors(judge(name, events)) == []


def test_text_between_two_calls_of_one_message_repeats_the_first(tmp_path):
    blocks = [assistant("m", block) for block in (tool_use("a"), "And then:", tool_use("b"))]
    lines = [init(), *blocks, tool_result("a"), tool_result("b"), result()]
    assert errors(hl.load(write_lines(tmp_path / "t.jsonl", lines))) == [("tool-call-repeated", 4)]


def test_a_recovered_error_fails_the_run_and_its_write_is_lost():
    traces = hl.load(sample("codex-disconnect-recovered"))
    assert errors(traces) == [("ending-wrong", 7), ("write-lost", 7)]
    assert "tool-call-invented" in codes(traces)
    assert "adapter, line 7: A run that succeeded is shown as failed" in repr(traces)


@pytest.mark.parametrize(
    ("name", "last_event", "severity"),
    [
        ("overloaded-terminal", {"type": "error", "data": {"code": "auth_required"}}, "error"),
        ("overloaded-terminal", {"type": "error", "data": {"message": "x"}}, "warning"),
        ("throttle-429-no-window", {"type": "error", "data": {"code": "rate_limit"}}, "error"),
        ("quota-rejected", {"type": "error", "data": {"code": "overloaded"}}, "error"),
        ("max-turns", {"type": "agent_runtime_end", "data": {}}, "error"),
        ("max-turns", {"type": "error", "data": {"message": "x"}}, "warning"),
        ("max-turns", {"type": "error", "data": {"message": "Maximum number of turns"}}, None),
        ("sigint-mid-tool", {"type": "agent_runtime_end", "data": {}}, "error"),
    ],
)
def test_endings(judge, name, last_event, severity):
    found = judge(name, [*unified_events(name)[:-1], last_event]).findings
    assert set(found.filter(code="ending-wrong")["severity"]) == {severity} - {None}


def test_a_failure_captured_without_its_exit_code_breaks_no_layer(tmp_path):
    trace = write_lines(tmp_path / "t.jsonl", sample_events("overloaded-terminal"))
    assert errors(hl.load(trace)) == []


def test_a_throw_is_one_finding_at_its_line():
    class Careless(ClaudeCodeAdapter):
        def adapt(self, raw):
            return super().adapt(raw) if raw["type"] != "user" else raw["no such key"]

    traces = hl.load(sample("parallel-tools"), adapter=Careless)
    assert errors(traces) == [("adapter-crashed", traces.raw.filter(type="user")["line"][0])]
    assert "KeyError: 'no such key'" in traces.findings["message"][0]
    assert traces.sessions["adapter_origin"].item() == "your code"


def test_an_unknown_protocol_gets_the_checks_that_need_no_wire_facts(tmp_path):
    class Echo:
        def adapt(self, raw):
            return [raw["emit"]]

        def flush(self):
            return []

    calling = {"chunkType": "tools_calling", "toolsCalling": [{"id": "a", "apiName": "x"}]}
    lines = [
        {"emit": {"type": "stream_chunk", "data": calling}},
        {"emit": {"type": "tool_result", "data": {"toolCallId": "a", "content": "ok"}}},
    ]
    traces = hl.load(write_lines(tmp_path / "t.jsonl", lines), adapter=Echo)
    assert (traces.sessions["verdict"].item(), len(traces.messages)) == ("not checked", 2)
    write_lines(tmp_path / "t.jsonl", [lines[0], json.dumps(lines[1]).replace('"a"', '"b"')])
    assert errors(traces.reload()) == [("tool-result-unknown", 2)]


def test_a_run_of_another_agent_in_the_same_file_is_not_passed_as_healthy(tmp_path):
    events = sample_events("read-image") + sample_events("codex-shell-steps")
    assert errors(hl.load(write_lines(tmp_path / "t.jsonl", events))) == [
        ("session-unreadable", 36)
    ]


def test_a_killed_run_earns_no_tick_and_says_what_it_was_waiting_for():
    verdict = repr(hl.load(sample("sigkill-mid-tool")))
    assert "layers hold" not in verdict
    assert "waiting for the result of the" in verdict


def test_a_block_repeated_after_its_call_is_blamed_on_its_step(judge):
    events = unified_events("max-turns")
    texts = [e for e in events if e["stepIndex"] == 0 and e["data"].get("chunkType") == "text"]
    whole = {"chunkType": "text", "content": "".join(e["data"]["content"] for e in texts)}
    at = next(i for i, event in enumerate(events) if event["type"] == "stream_end")
    events.insert(at, {"type": "stream_chunk", "data": whole})
    assert_blamed(judge("max-turns", events), "text-duplicated", texts[0]["line"])


@pytest.mark.parametrize("name", ["parallel-tools", "stream-dropped-retried"])
def test_an_error_that_the_adapter_made_up_is_one_finding(judge, name):
    events = [*unified_events(name)[:-1], {"type": "error", "data": {"message": "x"}}]
    assert [code for code, _ in errors(judge(name, events))] == ["ending-wrong"]


def test_a_synthetic_message_that_is_left_out_hides_no_fault(judge):
    name = "throttle-429-no-window"
    events = unified_events(name)
    assert [code for code, _ in errors(judge(name, events[:-1]))] == ["ending-wrong"]
    usage = next(event for event in events if event["data"].get("phase") == "turn_metadata")
    usage["data"]["usage"]["totalOutputTokens"] += 1
    assert_blamed(judge(name, events), "usage-wrong", usage["line"])


def test_a_deleted_todo_must_go(judge):
    events = unified_events("task-tools")
    results = [event for event in events if event["type"] == "tool_result"]
    at = next(i for i, event in enumerate(results) if "deleted" in event["data"]["content"])
    results[at]["data"]["pluginState"] = results[at - 1]["data"]["pluginState"]
    assert_blamed(judge("task-tools", events), "todos-stale", results[at]["line"])


def test_two_calls_of_one_message_with_one_id(tmp_path):
    first = tool_use("a") | {"input": {"command": "ls"}}
    for second, expected in [(first, []), (first | {"input": {"command": "pwd"}}, [3])]:
        lines = [init(), assistant("m", first), assistant("m", second), tool_result("a"), result()]
        found = errors(hl.load(write_lines(tmp_path / "t.jsonl", lines)))
        assert found == [("call-id-reused", line) for line in expected]


def test_a_subagent_that_reuses_the_id_of_its_spawn_breaks_only_the_raw_layer(tmp_path):
    calls = hl.load(sample("subagents-parallel")).tool_calls
    inner, spawn = calls.filter(calls["scope"] != "main")["call_id", "scope"].row(0)
    lines = [json.dumps(e).replace(inner, spawn) for e in sample_events("subagents-parallel")]
    found = errors(hl.load(write_lines(tmp_path / "t.jsonl", lines)))
    assert [code for code, _ in found] == ["call-id-reused"]


@pytest.mark.parametrize(
    ("name", "mark"), [("task-tools", "Task #1 created"), ("codex-todo-list", "turn.completed")]
)
def test_a_splice_is_not_blamed_on_later_todos(tmp_path, name, mark):
    lines = [json.dumps(event) for event in sample_events(name)]
    at = next(i for i, line in enumerate(lines) if mark in line)
    lines[at] = f'{lines[at][:12]}{{"type":"keep_alive"}}\n{lines[at][12:]}'
    assert errors(hl.load(write_lines(tmp_path / "t.jsonl", lines))) == [("line-spliced", at + 1)]


def changed(name, change):
    """The sample's events, after `change(type, data)` has edited each or returned False for it."""
    return [e for e in unified_events(name) if change(e["type"], e["data"]) is not False]


def every_call(**fields):
    def change(_, data):
        for call in data.get("toolsCalling", ()):
            call.update(fields)

    return change


def every(kind, **fields):
    return lambda found, data: data.update(fields) if found == kind else None


def without(kind):
    return lambda found, data: found != kind


@pytest.mark.parametrize(
    ("change", "code", "severity"),
    [
        (every_call(apiName="Write"), "tool-call-wrong", "error"),
        (every_call(apiName=""), "tool-call-wrong", "error"),
        (every_call(arguments="{}"), "tool-call-wrong", "error"),
        (every("tool_result", content="WRONG"), "tool-result-wrong", "error"),
        (without("tool_end"), "tool-unclosed", "error"),
        (without("agent_runtime_end"), "ending-wrong", "error"),
        (without("step_complete"), "usage-lost", "warning"),
        (every("stream_start", sessionId="another"), "metadata-wrong", "error"),
        (every("stream_start", model="gpt-2"), "metadata-wrong", "error"),
        (every("stream_start", sessionId=None), "metadata-lost", "warning"),
        (every("tool_end", isSuccess=False), "tool-outcome-wrong", "warning"),
    ],
)
def test_a_fault_in_every_event_of_a_kind_is_one_finding(judge, change, code, severity):
    found = judge("parallel-tools", changed("parallel-tools", change)).findings
    assert found["code", "severity"].rows() == [(code, severity)]


def test_each_result_under_the_call_before(judge):
    events = unified_events("codex-shell-steps")
    results = [e["data"] for e in events if is_result(e)]
    contents = [data["content"] for data in results]
    for data, content in zip(results[1:], contents, strict=False):
        data["content"] = content
    assert {code for code, _ in errors(judge("codex-shell-steps", events))} == {"tool-result-wrong"}


@given(st.data())
def test_a_result_that_is_cut_without_a_mark(judge, data):
    name, events, at = pick(data, CLAUDE, lambda e: is_result(e) and len(e["data"]["content"]) > 40)
    events[at]["data"]["content"] = " ".join(events[at]["data"]["content"].split(" ")[:-2])
    assert errors(judge(name, events))[0][1] == events[at]["line"]


def test_text_that_is_held_back_until_after_the_calls(judge):
    events = unified_events("parallel-tools")
    first_step = [e for e in events if e["stepIndex"] == 0]
    held = sorted(first_step, key=lambda event: event["data"].get("chunkType") == "text")
    found = errors(judge("parallel-tools", [*held, *events[len(held) :]]))
    assert [code for code, _ in found] == ["order-wrong"]


def test_an_adapter_that_hides_the_failure_of_the_first_turn(tmp_path):
    class Hides(ClaudeCodeAdapter):
        def adapt(self, raw):
            return [event for event in super().adapt(raw) if event["type"] != "error"]

    failure = result("API Error: 529 Overloaded", is_error=True, api_error_status=529)
    lines = [init(), failure, init(), assistant("m", "Hello."), result("Hello.")]
    trace = write_lines(tmp_path / "t.jsonl", lines)
    assert errors(hl.load(trace)) == []
    assert errors(hl.load(trace, adapter=Hides)) == [("ending-wrong", 2)]


def test_a_buffer_that_is_never_emptied(judge):
    events, so_far = unified_events("codex-shell-steps"), ""
    for event in filter(is_result, events):
        event["data"]["content"] = so_far = so_far + event["data"]["content"]
    assert {code for code, _ in errors(judge("codex-shell-steps", events))} == {"tool-result-wrong"}


@pytest.mark.parametrize(
    ("shown", "is_fair"),
    [
        ({"command": "cat  'My File.txt'", "cwd": "/tmp"}, True),
        ({"cmd": "cat 'My File.txt'"}, True),
        ({"command": "cat 'My Fi…"}, True),
        ({"command": "cat 'My Fi"}, False),
        ({"command": "cat 'my file.txt'"}, False),
        ({"command": "cat 'My File.txt' && rm -rf /"}, False),
        ({"command": "c…"}, False),
        ({"command": "ls", "was": "cat 'My File.txt'"}, False),
    ],
)
def test_an_input_may_be_reformatted_but_not_changed(tmp_path, shown, is_fair):
    class App(ClaudeCodeAdapter):
        def adapt(self, raw):
            return super().adapt(assistant("m", tool_use("a", **shown)) if raw == call else raw)

    call = assistant("m", tool_use("a", command="cat 'My File.txt'"))
    trace = write_lines(tmp_path / "t.jsonl", [init(), call, tool_result("a"), result()])
    assert errors(hl.load(trace, adapter=App)) == ([] if is_fair else [("tool-call-wrong", 2)])


def findings_with(judge, name, change):
    """What the change adds to the sample's own findings."""
    known = set(judge(name, unified_events(name)).findings["message"])
    found = judge(name, changed(name, change)).findings.filter(layer="adapter")
    return [row for row in found.iter_rows(named=True) if row["message"] not in known]


@pytest.mark.parametrize(
    ("name", "change", "severity", "words"),
    [
        ("max-turns", every_call(apiName="undefined"), "error", "which is no name"),
        ("quota-rejected", every("error", rateLimitInfo={}), "warning", "no reset time"),
        ("quota-rejected", every("error", rateLimitInfo={"resetsAt": 5}), "warning", "time 5,"),
        (
            "overloaded-terminal",
            every("stream_retry", attempt=7, maxAttempts=9, errorStatus=529),
            "warning",
            "shown with the counter at 7",
        ),
    ],
)
def test_a_wrong_label_is_named(judge, name, change, severity, words):
    (finding,) = findings_with(judge, name, change)
    assert (finding["severity"], words in finding["message"]) == (severity, True)


def test_a_retry_needs_its_counter_and_its_status(judge):
    name = "overloaded-terminal"
    assert "metadata-lost" in codes(judge(name, unified_events(name)))
    complete = changed(name, every("stream_retry", maxAttempts=2, errorStatus=529))
    assert "metadata-lost" not in codes(judge(name, complete))


@pytest.mark.parametrize(
    ("name", "tool", "fair", "wrong"),
    [
        ("codex-shell-steps", "command_execution", "Bash", "Write"),
        ("v2.0-todos-subagent", "TodoWrite", "todo_list", "Write"),
        ("v2.0-todos-subagent", "Task", "Agent", "TodoWrite"),
    ],
)
def test_a_tool_may_be_renamed_but_not_as_another_kind(judge, name, tool, fair, wrong):
    def rename(to):
        def change(_, data):
            for call in data.get("toolsCalling", ()):
                call["apiName"] = to if call["apiName"] == tool else call["apiName"]

        return [found["code"] for found in findings_with(judge, name, change)]

    assert (rename(fair), rename(wrong)) == ([], ["tool-call-wrong"])


def test_one_call_that_is_named_unlike_its_fellows(judge):
    calls = hl.load(sample("codex-shell-steps")).tool_calls.filter(name="command_execution")

    def rename(_, data):
        for call in data.get("toolsCalling", ()):
            if call["apiName"] == "command_execution":
                call["apiName"] = "Browser" if call["id"] == calls["call_id"][0] else "Terminal"

    (finding,) = findings_with(judge, "codex-shell-steps", rename)
    assert (finding["severity"], finding["line"]) == ("warning", calls["call_line"][0])


def test_a_death_of_the_cli_needs_some_words(judge):
    def ending_with(message):
        events = [*unified_events("sigkill-mid-tool"), {"type": "error", "data": message}]
        return judge("sigkill-mid-tool", events).findings.filter(code="ending-wrong")["severity"]

    assert list(ending_with({"message": "The agent died."})) == []
    assert list(ending_with({})) == ["warning"]


def test_two_subagents_in_one_thread_are_one_finding(judge):
    events = unified_events("subagents-parallel")
    first, *others = (e["data"]["subagent"] for e in events if "subagent" in e["data"])
    for scope in others:
        scope["parentToolCallId"] = first["parentToolCallId"]
    assert [code for code, _ in errors(judge("subagents-parallel", events))] == ["subagent-leak"]


def test_a_hint_is_about_its_own_cause(judge):
    found = hl.load(sample("codex-disconnect-recovered")).findings.filter(code="ending-wrong")
    assert found["hint"].item().count("followed by success") == 1
    (no_reason,) = findings_with(judge, "max-turns", every("error", message="x"))
    assert no_reason["hint"] == "Pass the CLI's own words on to the user."


def test_a_step_that_cannot_be_compared_earns_no_tick(shared):
    traces = hl.load(shared / "cases/message-id-reused/stdout.jsonl")
    assert (errors(traces), traces.sessions["verdict"].item()) == ([], "not checked")


@pytest.mark.parametrize(
    "change",
    [every_call(identifier="codex"), every("tool_end", payload={"toolCalling": {"id": "other"}})],
)
def test_an_event_that_breaks_lobehubs_contract_is_a_warning(judge, change):
    found = judge("parallel-tools", changed("parallel-tools", change)).findings
    assert found["code", "severity"].rows() == [("event-flawed", "warning")]
