import json
import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from replaying import (
    NOW,
    ODD_VALUES,
    SHORT_SAMPLES,
    adapt,
    adapt_trace,
    execute,
    json_lines,
    mistyped,
    places,
    sample,
)

from hetero_lab._util.values import dumps
from hetero_lab.lobehub.adapters.sign_in import GUIDES
from hetero_lab.lobehub.persistence.executor import Executor
from hetero_lab.lobehub.persistence.reducer import MainReducer
from hetero_lab.lobehub.persistence.writer import auth_guide_applies

STREAMS = [adapt_trace(folder).events for folder in SHORT_SAMPLES]


def event(kind, **data):
    return {"type": kind, "stepIndex": 0, "data": data}


def in_full(intent, earlier):
    """An intent without the shorthands for text and tools that came earlier."""
    if intent["kind"] == "streamContent":
        key = intent["messageId"], intent.pop("field")
        earlier[key] = ("" if intent.pop("replace") else earlier.get(key, "")) + intent.pop("piece")
        intent[key[1]] = earlier[key]
    elif intent["kind"] == "persistToolBatch":
        kept = earlier.get(intent["assistantMessageId"], [])[: intent.pop("kept")]
        intent["tools"] = [tool | {"isNew": False} for tool in kept] + intent["tools"]
        earlier[intent["assistantMessageId"]] = intent["tools"]
    return intent


def test_reducer_vectors(shared):
    for case in json_lines(shared / "lobehub/vectors/persistence.jsonl"):
        reducer, earlier = MainReducer(streams=True), {}
        for step in case["steps"]:
            intents = [in_full(intent, earlier) for intent in reducer.reduce(step["event"])]
            assert intents == step["intents"], case["id"]


def assert_same_database(executor, expected, name):
    assert list(executor.messages.values()) == expected["messages"], name
    assert list(executor.threads.values()) == expected["threads"], name
    assert [[w.operation, w.row_id] for w in executor.writes] == expected["writes"], name


def test_executor_vectors(shared):
    for case in json_lines(shared / "lobehub/vectors/rows.jsonl"):
        executor = execute(case["events"], case["agent"], history=True)
        assert_same_database(executor, case, case["id"])
        # None stands for an ending that the app made up.
        forwarded = [seq for seq in case["forwarded"] if seq is not None]
        assert executor.forwarded == forwarded, case["id"]
        assert [w.row_id for w in executor.lost_writes] == case.get("lostWrites", []), case["id"]
        assert execute(case["events"], case["agent"]).messages == executor.messages, case["id"]


def test_recorded_traces_give_the_rows_that_lobehub_gave(shared):
    expectations = sorted(shared.glob("lobehub/outputs/*/*/rows.json"))
    assert expectations
    for path in expectations:
        agent, expected = path.parent.parent.name, json.loads(path.read_bytes())
        folder = shared / "recorded" / agent / path.parent.name
        clean = json.loads((folder / "exit.json").read_bytes())["code"] == 0
        failure = None if clean else "Agent exited with code 1"
        executor = execute(adapt_trace(folder).events, agent, failure, history=True)
        assert_same_database(executor, expected, folder.name)


def test_sign_in_guides_are_lobehubs(shared):
    for agent, known in json.loads((shared / "lobehub/vectors/agents.json").read_bytes()).items():
        guide = GUIDES[agent]
        assert guide.pattern == "|".join(known["authPatterns"]).replace("\\/", "/")
        assert (guide.command, guide.message) == (known["command"], known["authMessage"])
        assert guide.docs_url == known["authDocsUrl"]


def test_sign_in_patterns_depend_on_the_agent():
    assert auth_guide_applies("claude-code-sdk", "Not logged in")
    assert not auth_guide_applies("codex", "Not logged in")
    assert not auth_guide_applies("something-new", "401")


def test_no_field_of_a_vector_crashes_the_executor_when_its_type_changes(shared):
    choose = random.Random(0)
    for case in json_lines(shared / "lobehub/vectors/rows.jsonl"):
        spots = list(places(case["events"]))
        for holder, key in choose.sample(spots, min(len(spots), 20)):
            original, holder[key] = holder[key], choose.choice(ODD_VALUES)
            execute(case["events"], case["agent"], choose.choice([None, "died"]), history=True)
            holder[key] = original


@given(mistyped(STREAMS), st.sampled_from([None, "died"]))
def test_mistyped_events_give_json_rows_and_are_left_alone(events, process_error):
    before = json.dumps(events)
    executor = execute(events, "claude-code", process_error, history=True)
    dumps([executor.messages, executor.threads, executor.history.rows_at(len(events) // 2)])
    assert json.dumps(events) == before


@given(st.sampled_from(STREAMS), st.integers(1, 9))
def test_batch_size_changes_nothing(events, size):
    whole, batched = execute(events, history=True), Executor("claude-code", now=NOW, history=True)
    for start in range(0, len(events), size):
        batched.feed(events[start : start + size])
    batched.finish()
    assert (batched.writes, batched.forwarded) == (whole.writes, whole.forwarded)


def test_runs_in_one_file_get_distinct_ids():
    events = adapt_trace(sample("subagents-parallel")).events
    first = execute(events)
    second = execute(events, first_id=first.next_id)
    assert len(second.threads) == 2
    assert first.created_by.keys().isdisjoint(second.created_by)


def test_an_error_that_overtakes_its_row_is_lost_but_shown():
    events = [event("stream_start", newStep=True), event("error", message="boom")]
    (lost,) = execute(events).lost_writes
    assert (lost.row_id, lost.seq, lost.patch["error"]["message"]) == ("msg_1", 1, "boom")
    executor = execute(events, history=True)
    assert "error" not in executor.messages["msg_1"]
    assert executor.history.row_at("msg_1", 1)["error"]["message"] == "boom"


def test_an_intervention_marks_its_tool_row():
    events = [
        event("stream_chunk", chunkType="tools_calling", toolsCalling=[{"id": "a"}]),
        event("agent_intervention_request", toolCallId="a"),
        event(
            "agent_intervention_response", toolCallId="a", cancelled=True, cancelReason="timeout"
        ),
    ]
    history = execute(events, history=True).history
    marks = [history.row_at("msg_1", seq).get("pluginIntervention") for seq in range(3)]
    assert marks == [None, {"status": "pending"}, {"status": "rejected"}]


@pytest.mark.parametrize("name", ["parallel-tools", "subagents-parallel", "codex-todo-list"])
def test_the_window_shows_what_stopping_at_that_event_would_save(name):
    events = adapt_trace(sample(name)).events
    history = execute(events, history=True).history

    def visible(rows):
        fields = ("content", "reasoning", "tools", "pluginState", "threadId")
        return {row["id"]: [row.get(field) for field in fields] for row in rows}

    for seq in range(-1, len(events)):
        saved = execute(events[: seq + 1]).messages.values()
        assert visible(history.rows_at(seq, last=1000)) == visible(saved)
        assert history.rows_at(seq, last=2) == history.rows_at(seq, last=1000)[-2:]


def test_the_window_shows_a_thread_at_work():
    events = adapt_trace(sample("subagents-parallel")).events
    executor = execute(events, history=True)
    created = executor.created_by["thd_1"]
    assert executor.history.row_at("thd_1", created - 1) is None
    assert executor.history.row_at("thd_1", created)["status"] == "processing"
    assert executor.history.row_at("thd_1", len(events))["status"] == "active"


def test_a_step_with_thousands_of_tools_stays_quick():
    item = {"type": "command_execution", "command": "ls", "status": "completed"}
    lines = [{"type": "item.completed", "item": item | {"id": f"i{n}"}} for n in range(4000)]
    started = time.process_time()
    executor = execute(adapt(lines, "codex").events, "codex")
    assert time.process_time() - started < 3
    assert [tool["result_msg_id"] for tool in executor.messages["msg_0"]["tools"]] == [
        f"msg_{n}" for n in range(1, 4001)
    ]
