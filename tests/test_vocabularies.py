"""An app that is not LobeHub is judged in its own vocabulary, for what that can express."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assistant, errors, init, result, tool_result, tool_use, write_lines

import hetero_lab as hl
from hetero_lab import shown
from tests.mutations import places, value_at

TURN = [
    init(),
    assistant("m1", "Looking."),
    assistant("m1", tool_use("toolu_a", command="ls")),
    tool_result("toolu_a", "cart.py"),
    assistant("m2", "One file."),
    result("One file."),
]
FAILED_TURN = [init(), result("API Error: 529 Overloaded", is_error=True, api_error_status=529)]


def ai_sdk(first="Looking.", given="ls", output="cart.py", last="One file.", end="stop"):
    def text(part, words):
        delta = {"type": "text-delta", "id": part, "delta": words}
        return [{"type": "text-start", "id": part}, delta, {"type": "text-end", "id": part}]

    call = {"toolCallId": "toolu_a", "toolName": "Bash"}
    ends = {
        "stop": [{"type": "finish", "finishReason": "stop"}],
        "error": [{"type": "error", "errorText": "Overloaded"}],
    }
    return [
        {"type": "start"},
        *text("0", first),
        {"type": "tool-input-available", **call, "input": {"command": given}},
        {"type": "tool-output-available", **call, "output": output},
        *text("1", last),
        *ends.get(end, []),
    ]


def ag_ui(first="Looking.", given="ls", output="cart.py", last="One file.", end="stop"):
    call = {"toolCallId": "toolu_a"}
    ends = {"stop": [{"type": "RUN_FINISHED"}], "error": [{"type": "RUN_ERROR", "message": "x"}]}
    return [
        {"type": "RUN_STARTED"},
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "1", "delta": first},
        {"type": "TOOL_CALL_START", **call, "toolCallName": "Bash", "parentMessageId": "1"},
        {"type": "TOOL_CALL_ARGS", **call, "delta": json.dumps({"command": given})},
        {"type": "TOOL_CALL_END", **call},
        {"type": "TOOL_CALL_RESULT", **call, "messageId": "r", "content": output},
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "2", "delta": last},
        *ends.get(end, []),
    ]


def acp(first="Looking.", given="ls", output="cart.py", last="One file.", end="stop"):
    def update(kind, **fields):
        params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
        return {"jsonrpc": "2.0", "method": "session/update", "params": params}

    ends = {
        "stop": [{"jsonrpc": "2.0", "id": 3, "result": {"stopReason": "end_turn"}}],
        "error": [{"jsonrpc": "2.0", "id": 3, "error": {"code": -32603, "message": "x"}}],
    }
    return [
        update("agent_message_chunk", content={"type": "text", "text": first}),
        update("tool_call", toolCallId="toolu_a", title="List", rawInput={"command": given}),
        update("tool_call_update", toolCallId="toolu_a", status="completed", rawOutput=output),
        update("agent_message_chunk", content={"type": "text", "text": last}),
        *ends.get(end, []),
    ]


APPS = pytest.mark.parametrize("app", [ai_sdk, ag_ui, acp])


@pytest.fixture
def judge(tmp_path):
    def load(events, lines=TURN, **options):
        trace = write_lines(tmp_path / "trace.jsonl", lines)
        return hl.load(trace, adapted=write_lines(tmp_path / "app.jsonl", events), **options)

    return load


@APPS
def test_a_correct_app_holds_without_a_persistence_layer(judge, app):
    traces = judge(app())
    assert (traces.sessions["verdict"].item(), len(traces.findings)) == ("holds", 0)
    assert (len(traces.adapted), len(traces.messages)) == (len(app()), 0)
    assert "Persistence" not in repr(traces)


@APPS
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"first": ""}, ("text-lost", 2)),
        ({"given": "rm -rf /"}, ("tool-call-wrong", 3)),
        ({"output": "WRONG"}, ("tool-result-wrong", 4)),
        ({"last": "One file.One file."}, ("text-duplicated", 5)),
        ({"end": None}, ("ending-wrong", 6)),
        ({"end": "error"}, ("ending-wrong", 6)),
    ],
)
def test_a_fault_is_found_at_its_line(judge, app, fault, expected):
    assert errors(judge(app(**fault))) == [expected]


@APPS
def test_each_turn_is_judged(judge, app):
    failure, success = app(end="error")[-1:], app()[-1:]
    opening = [] if app is acp else app()[:1]
    assert errors(judge([*opening, *failure, *app()], [*FAILED_TURN, *TURN])) == []
    for hidden in ([*opening, *success], opening, []):
        assert errors(judge([*hidden, *app()], [*FAILED_TURN, *TURN])) == [("ending-wrong", 2)]


@APPS
@pytest.mark.parametrize("saved", ["first", "second"])
def test_one_response_of_two_is_checked_and_earns_no_tick(judge, app, saved):
    other = [init(), assistant("m3", "Something else entirely."), result()]
    traces = judge(app(), [*TURN, *other] if saved == "first" else [*other, *TURN])
    assert (errors(traces), traces.sessions["verdict"].item()) == ([], "not checked")


@APPS
def test_an_adapter_is_recognised_by_its_events(tmp_path, app):
    class Adapter:
        def adapt(self, raw):
            return app(output="WRONG") if raw["type"] == "result" else []

        def flush(self):
            return []

    traces = hl.load(write_lines(tmp_path / "trace.jsonl", TURN), adapter=Adapter)
    assert errors(traces) == [("tool-result-wrong", 4)]


def test_text_that_joins_an_earlier_part_is_shown_above_the_call(judge):
    events = [e | {"id": "0"} if "id" in e else e for e in ai_sdk()]
    del events[6], events[3]
    assert errors(judge(events)) == [("order-wrong", 3)]


def test_a_step_that_is_reset_takes_its_text_back(judge):
    start, *rest = ai_sdk()
    false_start = [{"type": "start-step"}, *ai_sdk("Wrong words.")[1:4], {"type": "reset-step"}]
    assert errors(judge([start, *false_start, *rest])) == []
    assert errors(judge([start, *false_start[:-1], *rest])) == [("text-duplicated", 2)]


@pytest.mark.parametrize(
    ("last", "expected"),
    [("One file.", []), ("Two files.", [("text-lost", 5)]), (None, [("text-lost", 5)])],
)
def test_a_snapshot_replaces_what_was_streamed(judge, last, expected):
    messages = [
        {"id": "old", "role": "assistant", "content": "From an earlier run."},
        {"id": "u", "role": "user", "content": "What is there?"},
        {"id": "1", "role": "assistant", "content": "Looking."},
        *([{"id": "2", "role": "assistant", "content": last}] if last else []),
    ]
    *streamed, end = ag_ui()
    snapshot = {"type": "MESSAGES_SNAPSHOT", "messages": messages}
    assert errors(judge([*streamed, snapshot, end])) == expected


def test_a_subagent_may_have_an_id_of_the_apps(judge):
    lines = [
        init(),
        assistant("m1", tool_use("spawn", "Agent", description="Count", prompt="Count the files.")),
        assistant("c1", "There is one.", parent_tool_use_id="spawn"),
        tool_result("spawn", "There is one."),
        result(),
    ]
    started = {"type": "SUBAGENT_STARTED", "subagentRunId": "run-7", "name": "counter"}
    said = {"type": "TEXT_MESSAGE_CHUNK", "messageId": "c", "delta": "There is one."}
    for scope, expected in [({"subagentRunId": "run-7"}, []), ({}, [("subagent-leak", 3)])]:
        events = [{"type": "RUN_STARTED"}, started, said | scope, {"type": "RUN_FINISHED"}]
        assert errors(judge(events, lines)) == expected


OWN_EVENTS = [
    {"kind": "say", "text": "Looking."},
    {"kind": "run", "id": "toolu_a", "tool": "shell", "args": {"command": "ls"}},
    {"kind": "ran", "id": "toolu_a", "output": "cart.py"},
    {"kind": "say", "text": "One file."},
    {"kind": "done"},
]


def translate(event):
    match event["kind"]:
        case "say":
            return shown.Text(event["text"])
        case "run":
            return [shown.ToolCall(event["id"], event["tool"], event["args"])]
        case "ran":
            return shown.ToolResult(event["id"], event["output"])
        case "done":
            return shown.TurnEnd()


def test_your_own_vocabulary(judge):
    assert judge(OWN_EVENTS, vocabulary=translate).sessions["verdict"].item() == "holds"
    assert errors(judge(OWN_EVENTS[1:], vocabulary=translate)) == [("text-lost", 2)]
    assert judge(OWN_EVENTS, vocabulary=f"{__file__}:translate").sessions["verdict"][0] == "holds"


@pytest.mark.parametrize(
    ("vocabulary", "message"),
    [
        ("vercel", "is not a known vocabulary. Give lobehub, acp, ai-sdk, ag-ui"),
        (f"{__file__}:absent", "has no function absent"),
        (lambda event: event["absent"], r"failed on the event \{.*KeyError"),
        (lambda event: [event], "must give events of hetero_lab.shown, not dict"),
        (lambda event: shown.Text(None), r"Expected `str`, got `null` - at `\$.text`"),
        (lambda event: shown.TurnEnd("done"), "Invalid enum value 'done'"),
    ],
)
def test_a_vocabulary_that_cannot_work_is_named(judge, vocabulary, message):
    with pytest.raises(hl.TraceError, match=message):
        repr(judge(OWN_EVENTS, vocabulary=vocabulary))


def faults(traces):
    return traces.findings.filter(layer="adapter")["code", "severity", "line"].rows()


def whole_messages(event):
    """One event of this app holds all parts of a message."""
    for said in map(translate, event["parts"]):
        yield from said if isinstance(said, list) else [said]


def test_one_event_may_hold_a_whole_message(judge):
    lines = [*TURN[:4], assistant("m2", "Zebras."), assistant("m2", "Apes."), result("Apes.")]
    say, run, ran, _, done = OWN_EVENTS
    zebras, apes = ({"kind": "say", "text": text} for text in ("Zebras.", "Apes."))
    for last, expected in [([zebras, apes], []), ([zebras], [("text-lost", "error", 6)])]:
        events = [{"parts": parts} for parts in ([say, run], [ran], last, [done])]
        assert faults(judge(events, lines, vocabulary=whole_messages)) == expected


THINKING = [
    init(),
    assistant("m", {"type": "thinking", "thinking": "Hm, easy."}),
    assistant("m", "Four."),
    result("Four."),
]


def test_an_app_may_send_nothing_but_a_snapshot(judge):
    messages = [
        {"id": "r", "role": "reasoning", "content": "Hm, easy."},
        {"id": "a", "role": "assistant", "content": "Four."},
    ]
    snapshot = {"type": "MESSAGES_SNAPSHOT", "messages": messages}
    events = [{"type": "RUN_STARTED"}, snapshot, snapshot, {"type": "RUN_FINISHED"}]
    assert faults(judge(events, THINKING)) == []


def test_reasoning_that_is_shown_as_text_is_one_finding(judge):
    events = [e for e in acp("Hm, easy.", last="Four.") if "toolCallId" not in json.dumps(e)]
    (message,) = judge(events, THINKING).findings["message"]
    assert message.endswith('the reasoning "Hm, easy." is shown as text.')


def test_text_that_is_held_back_until_the_end_is_one_finding(judge):
    first, *others, end = acp()
    assert faults(judge([*others, first, end])) == [("order-wrong", "error", 2)]


def test_own_ids_are_joined_after_many_calls_that_are_left_out(judge):
    inside = {"parent_tool_use_id": "spawn"}
    lines = [init(), assistant("m0", tool_use("spawn", "Agent", prompt="Count."))]
    for n in range(40):
        lines += [assistant(f"c{n}", tool_use(f"t{n}", command="ls"), **inside)]
        lines += [tool_result(f"t{n}", "other") | inside]
    lines += [tool_result("spawn", "Forty."), *TURN[1:4], assistant("m2", tool_use("b", "Clock"))]
    lines += [tool_result("b", "noon"), result("")]

    def call(own_id, tool, given, output):
        run = {"kind": "run", "id": own_id, "tool": tool, "args": given}
        return [run, {"kind": "ran", "id": own_id, "output": output}]

    for command, expected in [("ls", []), ("rm", [("tool-call-wrong", "error", 85)])]:
        events = [
            *call("1", "Agent", {"prompt": "Count."}, "Forty."),
            OWN_EVENTS[0],
            *call("2", "Bash", {"command": command}, "cart.py"),
            *call("3", "Clock", {}, "noon"),
            OWN_EVENTS[-1],
        ]
        assert faults(judge(events, lines, vocabulary=translate)) == expected


def test_a_stop_does_not_excuse_what_came_long_before_it(judge):
    stop = result("", is_error=True, terminal_reason="aborted_tools")
    lines = [*TURN[:4], assistant("m2", tool_use("toolu_b", command="sleep 9")), stop]
    first_step, abort = ai_sdk()[:6], {"type": "abort"}
    in_doubt = ("tool-call-lost", "warning", 5)
    assert faults(judge([*first_step, abort], lines)) == [in_doubt]
    lost = faults(judge([*first_step[:4], abort], lines))
    assert sorted(lost) == [("tool-call-lost", "error", 3), in_doubt]


def test_a_request_that_nobody_is_asked_leaves_the_chat_stuck(tmp_path):
    def judge(events, lines):
        write_lines(tmp_path / "run/stdin.txt", [{"type": "user", "message": {"content": "Hi"}}])
        write_lines(tmp_path / "run/stdout.jsonl", lines)
        return hl.load(tmp_path / "run", adapted=write_lines(tmp_path / "app.jsonl", events))

    body = {"subtype": "can_use_tool", "tool_use_id": "toolu_a"}
    lines = [*TURN[:3], {"type": "control_request", "request_id": "0", "request": body}]
    params = {"sessionId": "s", "toolCall": {"toolCallId": "toolu_a"}}
    asked = {"jsonrpc": "2.0", "id": 0, "method": "session/request_permission", "params": params}
    assert errors(judge([*acp()[:2], asked], lines)) == []
    assert errors(judge(acp()[:2], lines)) == [("metadata-lost", 4)]
    # The request's id is in this call's id by chance.
    made_up = json.loads(json.dumps(acp()[1]).replace("toolu_a", "call_10"))
    assert [code for code, _ in errors(judge([*acp()[:2], made_up, asked], lines))] == [
        "tool-call-invented"
    ]


def test_a_run_may_pause_for_an_approval(judge):
    before, after = ag_ui()[:5], ag_ui()[5:]
    pause = {"type": "RUN_FINISHED", "outcome": {"type": "interrupt"}}
    function = {"name": "Bash", "arguments": '{"command": "ls"}'}
    messages = [
        {"id": "1", "role": "assistant", "content": "Looking."},
        {"id": "c", "role": "assistant", "toolCalls": [{"id": "toolu_a", "function": function}]},
        {"id": "2", "role": "assistant", "content": "One file."},
    ]
    after.insert(-1, {"type": "MESSAGES_SNAPSHOT", "messages": messages})
    assert judge([*before, pause, before[0], *after]).sessions["verdict"].item() == "holds"
    first_only = judge([*before, pause])
    assert (errors(first_only), first_only.sessions["verdict"].item()) == ([], "not checked")
    assert errors(judge([*ag_ui()[:-1], pause])) == [("ending-wrong", 6)]


def test_nothing_closes_after_the_body_has_ended(judge):
    *content, finish = ai_sdk()
    assert faults(judge([*content, finish, {"type": "[DONE]"}])) == []
    assert faults(judge([*content, {"type": "[DONE]"}, finish])) == [("event-flawed", "warning", 6)]


def test_a_delta_that_the_client_refuses_is_reported_once(judge):
    start, opening, *rest = ai_sdk()
    assert faults(judge([start, *rest])) == [("text-lost", "error", 2)]
    stray = {"type": "tool-input-delta", "toolCallId": "toolu_a", "inputTextDelta": ""}
    assert faults(judge([start, opening, *rest[:2], stray, *rest[2:]])) == [
        ("event-flawed", "warning", 2)
    ]


@pytest.mark.parametrize(
    ("change", "is_fair"),
    [
        ({}, True),
        ({"aggregated_output": "cart.py\npricing.py\n(+2 lines)"}, True),
        ({"status": "failed"}, False),
        ({"exit_code": None}, False),
    ],
)
def test_an_item_that_is_passed_on_whole_must_be_the_wires(judge, change, is_fair):
    item = {"id": "toolu_a", "type": "command_execution", "command": "ls", "status": "completed"}
    item |= {"aggregated_output": "cart.py\npricing.py\nstock.py\ntax.py\n", "exit_code": 0}
    lines = [
        {"type": "thread.started", "thread_id": "t"},
        {"type": "turn.started"},
        {"type": "item.completed", "item": item},
        {"type": "turn.completed"},
    ]
    found = faults(judge(ai_sdk("", output=item | change, last=""), lines))
    assert found == ([] if is_fair else [("tool-result-wrong", "warning", 3)])


@APPS
@given(st.data())
def test_values_of_any_type_crash_no_check(tmp_path_factory, app, data):
    events, folder = app(), tmp_path_factory.mktemp("odd")
    for _ in range(4):
        event = data.draw(st.sampled_from(events))
        *path, key = data.draw(st.sampled_from(list(places(event))))
        odd = data.draw(st.sampled_from(["null", "true", "1.5", '""', '"{"', "[[]]", '{"id":[]}']))
        value_at(event, path)[key] = json.loads(odd)
    trace, dump = write_lines(folder / "t.jsonl", TURN), write_lines(folder / "a.jsonl", events)
    with suppress(hl.TraceError):
        assert hl.load(trace, adapted=dump).sessions["verdict"].item()
