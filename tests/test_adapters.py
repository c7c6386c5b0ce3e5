import json
import pickle
import random
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from replaying import (
    NOW,
    ODD_VALUES,
    SHORT_SAMPLES,
    adapt,
    adapt_trace,
    json_lines,
    mistyped,
    places,
    record_reads,
    sample,
)

from hetero_lab._util.javascript import rest_after, stringify
from hetero_lab._util.values import dumps
from hetero_lab.adapters.builtin import BUILT_IN_TYPES, BuiltIn, create_adapter
from hetero_lab.adapters.contract import Spawn
from hetero_lab.lobehub.host import start

SHORT_TRACES = [json_lines(folder / "stdout.jsonl") for folder in SHORT_SAMPLES]


def perform(adapter, call):
    return {
        "adapt": lambda: adapter.adapt(call.get("raw")),
        "flush": lambda: adapter.flush(),
        "configureModel": lambda: adapter.configure_model(call["model"]),
        "interruptForTransportFailure": lambda: adapter.interrupt_for_transport_failure(),
    }[call["op"]]()


@pytest.mark.parametrize("adapter_type", BUILT_IN_TYPES)
def test_conformance_vectors(shared, adapter_type):
    for case in json_lines(shared / f"lobehub/vectors/{adapter_type}.jsonl"):
        names = {
            "initialModel": "initial_model",
            "initialCumulativeUsage": "initial_cumulative_usage",
        }
        options = {names[key]: value for key, value in case.get("options", {}).items()}
        now = datetime.fromisoformat(case["now"]) if "now" in case else NOW
        adapter, before = create_adapter(adapter_type, now=now, **options), json.dumps(case)
        # Compared at the end, so that a later change to an emitted event shows.
        emitted = [perform(adapter, call) for call in case["calls"]]
        assert emitted == [call["events"] for call in case["calls"]], case["id"]
        assert adapter.session_id == case.get("sessionId", adapter.session_id), case["id"]
        assert json.dumps(case) == before, case["id"]


def test_recorded_traces_give_what_lobehub_gave(shared):
    expectations = sorted(shared.glob("lobehub/outputs/*/*/adapted.jsonl"))
    assert expectations
    for path in expectations:
        output = adapt_trace(shared / "recorded" / path.parent.parent.name / path.parent.name)
        events = [{"line": n, **e} for n, e in zip(output.lines, output.events, strict=True)]
        assert events == json_lines(path), path.parent.name


@pytest.mark.parametrize("adapter_type", BUILT_IN_TYPES)
def test_no_field_of_a_vector_crashes_an_adapter_when_its_type_changes(shared, adapter_type):
    choose = random.Random(0)
    for case in json_lines(shared / f"lobehub/vectors/{adapter_type}.jsonl"):
        values = [call.get("raw") for call in case["calls"]]
        spots = list(places(values))
        for holder, key in choose.sample(spots, min(len(spots), 40)):
            original, holder[key] = holder[key], choose.choice(ODD_VALUES)
            dumps(adapt(values, adapter_type).events)
            holder[key] = original


@given(mistyped(SHORT_TRACES), st.sampled_from(BUILT_IN_TYPES))
def test_mistyped_traces_give_json_events_and_are_left_alone(values, adapter_type):
    before = json.dumps(values)
    output = adapt(values, adapter_type)
    assert all(isinstance(event["data"], dict) for event in json.loads(dumps(output.events)))
    assert json.dumps(values) == before


@pytest.mark.parametrize(
    ("name", "code"),
    [("quota-rejected", "rate_limit"), ("allowed-then-connection-reset", "overloaded")],
)
def test_a_reset_window_alone_is_no_usage_limit(name, code):
    assert adapt_trace(sample(name)).events[-1]["data"]["code"] == code


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ([1.0, -0.0, 1.5, 1e21, 1e20, 1e-7, -1.5e-6], f"[1,0,1.5,1e+21,{10**20},1e-7,-0.0000015]"),
        (2**63 + 1, "9223372036854776000"),
        ({"b": 1, "10": [], "2": {}, "01": None}, '{"2":{},"10":[],"b":1,"01":null}'),
        (["é", "\ud83d"], '["é","\\ud83d"]'),
    ],
)
def test_json_text_is_javascripts(value, text):
    assert stringify(value) == text


def test_json_text_of_any_depth_and_pretty():
    deep = []
    for _ in range(2000):
        deep = [deep]
    assert stringify(deep) == "[" * 2001 + "]" * 2001
    assert stringify({"a": [0.5, {}]}, pretty=True) == json.dumps({"a": [0.5, {}]}, indent=2)


def test_deltas_that_split_an_emoji_still_match_their_block():
    assert rest_after("a😀b", ["a\ud83d", "\ude00"]) == "b"
    assert rest_after("a😀b", ["x"]) == ""


def test_unknown_agents_have_no_adapter_and_the_source_pickles():
    assert start(pickle.loads(pickle.dumps(BuiltIn())), Spawn("opencode", NOW)) is None


def test_host_tells_codex_its_model():
    known = {"meta": {"model": "asked"}, "verified_model": {"verifiedModel": "served"}}
    output = adapt([{"type": "turn.started"}], "codex", **known)
    assert [event["data"]["model"] for event in output.events] == ["asked", "served", "served"]
    assert output.lines == [None, None, 1]


@pytest.mark.parametrize(("failed", "last"), [(False, "agent_runtime_end"), (True, "error")])
def test_host_ends_an_sdk_run_unless_it_failed(failed, last):
    output = adapt([{"type": "result", "is_error": failed}], "claude-code-sdk")
    assert [event["type"] for event in output.events][2:] == [last]


def test_host_gives_each_app_server_turn_its_own_notifications_and_adapter():
    def edge(method, turn):
        params = {"threadId": "ours", "turn": {"id": turn, "status": "completed"}}
        return {"method": method, "params": params}

    def delta(text, thread="ours", turn="1"):
        params = {"threadId": thread, "turnId": turn, "itemId": "m", "delta": text}
        return {"method": "item/agentMessage/delta", "params": params}

    values = [edge("turn/started", "1"), delta("a"), delta("b", thread="other")]
    values += [delta("c", turn="0"), {"id": 7, **delta("d")}, edge("turn/completed", "1")]
    values += [edge("turn/started", "2"), delta("e", turn="2")]
    events = adapt(values, "codex-app-server", meta={"model": "gpt"}).events
    assert [e["data"]["content"] for e in events if e["type"] == "stream_chunk"] == ["a", "e"]
    assert [e["data"]["model"] for e in events if e["type"] == "stream_start"] == ["gpt", "gpt"]


def reads_of(name):
    values = json_lines(sample(name) / "stdout.jsonl")
    kinds = [value.get("subtype") or value["type"] for value in values]
    return record_reads(BuiltIn(), Spawn("claude-code", NOW), values, kinds), values, kinds


def test_reads_show_that_the_retry_limit_is_asked_for_by_the_wrong_name():
    reads, values, kinds = reads_of("overloaded-terminal")
    assert any("max_retries" in value for value in values)
    assert reads.missed["api_retry", ("max_attempts",)] == kinds.count("api_retry")
    assert reads.found["api_retry", ("attempt",)] == kinds.count("api_retry")
    assert ("api_retry", ("max_retries",)) not in reads.found
    assert ("api_retry", ()) not in reads.whole


def test_reads_count_a_serialised_subtree_as_whole():
    reads, _, _ = reads_of("parallel-tools")
    assert ("assistant", ("message", "content", None, "input")) in reads.whole
    assert ("assistant", ("message",)) not in reads.whole
