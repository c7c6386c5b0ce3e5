"""An app that is not LobeHub is judged in its own vocabulary, for what that can express."""

import json

import pytest
from support import assistant, errors, init, result, tool_result, tool_use, write_lines

import hetero_lab as hl
from hetero_lab import shown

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
        ("vercel", "is no vocabulary. Give lobehub, acp, ai-sdk, ag-ui"),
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
