"""Turns, requests to the host, threads, and successes that did not do the work."""

import json
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    assistant,
    init,
    result,
    sample,
    sample_events,
    tool_result,
    tool_use,
    write_lines,
)

import hetero_lab as hl
from hetero_lab.pipeline.reading import Reading
from hetero_lab.sources.discovery import find_sessions

HANDSHAKE = {"id": 0, "result": {"userAgent": "app/0.177.4"}}
CODEX = [{"type": "thread.started", "thread_id": "t"}, {"type": "turn.started"}]


@pytest.fixture
def load(tmp_path):
    def load(*events, stdin=None, exit=None):
        for name, lines in (("stdin.txt", stdin), ("exit.json", exit and [exit])):
            if lines:
                write_lines(tmp_path / name, lines)
        return hl.load(write_lines(tmp_path / "stdout.jsonl", events))

    return load


def raw(traces):
    return traces.findings.filter(layer="raw")["code", "line"].rows()


def system(subtype, **fields):
    return {"type": "system", "subtype": subtype, **fields}


def asks(request_id, call_id, tool="Bash"):
    request = {"subtype": "can_use_tool", "tool_name": tool, "tool_use_id": call_id}
    return {"type": "control_request", "request_id": request_id, "request": request}


def answers(request_id, behavior):
    body = {"subtype": "success", "request_id": request_id, "response": {"behavior": behavior}}
    return {"type": "control_response", "response": body}


def note(method, thread="main", **params):
    return {"method": method, "params": {"threadId": thread, **params}}


def begins(turn="u", thread="main"):
    return note("turn/started", thread, turn={"id": turn})


def ends(turn="u", thread="main", status="completed"):
    return note("turn/completed", thread, turn={"id": turn, "status": status})


def says(text, thread="main"):
    return note("item/completed", thread, item={"type": "agentMessage", "id": text, "text": text})


def command(method, **fields):
    return note(method, item={"type": "commandExecution", "id": "c", "command": "ls", **fields})


def total(tokens, last):
    counts = {"total": tokens, "last": last}
    usage = {key: {"inputTokens": n, "outputTokens": n // 10} for key, n in counts.items()}
    return note("thread/tokenUsage/updated", tokenUsage=usage)


def test_a_run_killed_in_its_second_turn_is_cut_off(load):
    traces = load(
        *(init(), assistant("m1", "Hi."), result("Hi.", total_cost_usd=0.5)),
        *(init(), assistant("m2", tool_use("a"))),
    )
    assert traces.sessions["ending"].item() == "cut_off"
    assert traces.turns["ending", "first_line", "last_line"].rows() == [
        ("completed", 1, 3),
        ("cut_off", 4, 5),
    ]


def test_a_turn_that_a_resume_follows_keeps_its_own_ending(load):
    traces = load(
        *(init(), assistant("m1", tool_use("a"))),
        *(init(), assistant("m2", "Back."), result("Back.")),
    )
    assert traces.turns["ending"].to_list() == ["cut_off", "completed"]
    assert raw(traces) == [("no-ending", 2), ("tool-unanswered", 2)]


def test_a_late_line_or_a_compaction_opens_no_turn(load):
    traces = load(
        *(init(), assistant("m1", tool_use("a", "Agent")), tool_result("a")),
        *(system("status", status="compacting"), init(), assistant("m2", "Hi."), result("Hi.")),
        *(assistant("s1", "Late.", parent_tool_use_id="a"), system("session_state_changed")),
        exit={"code": 143},
    )
    assert (traces.turns["ending"].to_list(), raw(traces)) == (["completed"], [])


def test_turns_that_tasks_began():
    held = hl.load(sample("subagent-background")).turns
    assert held["origin", "last_line", "output_tokens"].rows() == [
        ("prompt", 83, 127),
        ("task", 84, 29),
    ]
    assert held["cost_usd"].to_list() == [0.1238778, None]


def test_a_failed_first_turn_is_no_recovered_error():
    traces = hl.load(sample("two-prompts-first-fails"))
    assert traces.turns["ending", "status"].rows() == [("overloaded", 529), ("completed", None)]
    assert "error-recovered" not in traces.findings["code"]


def test_cost_is_each_turns_own(load):
    turns = [(init(), result(total_cost_usd=cost)) for cost in (0.05, 0.06, 0, 0.1, 0.02)]
    traces = load(*(event for turn in turns for event in turn))
    assert traces.turns["cost_usd"].to_list() == [0.05, 0.01, 0, 0.04, 0.02]


def test_an_id_may_come_again_in_another_turn(load):
    first = (init(), assistant("m1", tool_use("a")), result(""))
    traces = load(*first, init(), assistant("m2", tool_use("a")), tool_result("a"), result(""))
    assert traces.tool_calls["outcome"].to_list() == ["unanswered", "ok"]
    assert raw(traces) == [("tool-unanswered", 2)]


@pytest.mark.parametrize("text", ["The server said 401 Unauthorized.", "You've hit your limit."])
def test_the_models_words_are_no_cause(load, text):
    traces = load(init(), assistant("m1", text), result(text, is_error=True))
    assert traces.sessions["ending"].item() == "failed"


@pytest.mark.parametrize(
    ("error", "text", "ending"),
    [
        ("authentication_failed", "Rate limit", "auth"),
        ("billing_error", "No.", "usage_limit"),
        ("server_error", "API Error: Connection error.", "network"),
        ("server_error", "Oops.", "overloaded"),
        ("rate_limit", "Slow down.", "throttled"),
        ("model_not_found", "Please run /login", "failed"),
    ],
)
def test_an_error_field_outranks_wording(load, error, text, ending):
    traces = load(init(), assistant("m1", text, error=error), result(text, is_error=True))
    assert traces.turns["ending", "reason"].row(0) == (ending, text)


@pytest.mark.parametrize(
    ("stdin", "later", "answer"),
    [
        ([answers("q", "allow")], [], "allowed"),
        ([answers("q", "deny")], [], "denied"),
        (None, [answers("q", "deny")], "denied"),
        ([answers("other", "allow")], [], "unanswered"),
        (None, [], None),
        ([{"type": "user"}], [tool_result("a")], "allowed"),
        (None, [tool_result("a", is_error=True)], None),
        (
            None,
            [tool_result("a", is_error=True), result(permission_denials=[{"tool_use_id": "a"}])],
            "denied",
        ),
        (None, [{"type": "control_cancel_request", "request_id": "q"}], "unanswered"),
    ],
)
def test_claudes_requests_and_their_answers(load, stdin, later, answer):
    traces = load(init(), assistant("m1", tool_use("a")), asks("q", "a"), *later, stdin=stdin)
    assert traces.requests["request_id", "kind", "call_id", "line", "answer"].rows() == [
        ("q", "permission", "a", 3, answer)
    ]
    blames_host = "the host to answer permission request q, line 3" in repr(traces)
    assert blames_host == (answer in ("unanswered", None) and not later)


@pytest.mark.parametrize("place", ["stdin", "merged", "envelope", "absent"])
def test_the_ids_of_the_two_sides_are_kept_apart(load, place):
    """The server's request 1 is open while it answers the host's request 1."""
    approval = note("item/commandExecution/requestApproval", itemId="c") | {"id": 1}
    talk = [
        ("out", {"id": 0, "method": "initialize"}),
        ("in", HANDSHAKE),
        *(("in", event) for event in (begins(), command("item/started"), approval)),
        ("out", {"id": 1, "method": "thread/name/set"}),
        ("in", {"id": 1, "result": {}}),
        ("out", {"id": 1, "result": {"decision": "decline"}}),
    ]
    lines = {
        "merged": [message for _, message in talk],
        "envelope": [{"dir": side, "msg": message} for side, message in talk],
    }.get(place, [message for side, message in talk if side == "in"])
    stdin = [message for side, message in talk if side == "out" and place == "stdin"]
    traces = load(*lines, stdin=stdin)
    assert traces.requests["answer"].item() == ("unanswered" if place == "absent" else "denied")
    assert traces.sessions["runs"].item() == 1


@pytest.mark.parametrize(
    ("method", "ending", "turns"),
    [("turn/start", "failed", 1), ("thread/resume", "resume_failed", 0), (None, "failed", 0)],
)
def test_an_error_response_is_a_failure(load, method, ending, turns):
    error = {"id": 1, "error": {"code": -32600, "message": "not today"}}
    traces = load(HANDSHAKE, error, stdin=method and [{"id": 1, "method": method}])
    assert (traces.sessions["ending"].item(), len(traces.turns)) == (ending, turns)
    assert "not today" in repr(traces)
    assert raw(traces) == []


def test_a_refused_side_request_fails_no_turn(load):
    error = {"id": 1, "error": {"message": "no such skill"}}
    stdin = [{"id": 1, "method": "skills/list"}]
    traces = load(HANDSHAKE, begins(), says("Hi."), ends(), error, stdin=stdin)
    assert (traces.turns["ending"].item(), raw(traces)) == ("completed", [("run-context", 5)])


def test_an_app_servers_turns_share_a_run_and_have_their_own_usage(load):
    first = (begins("u1"), says("One."), total(500, last=100), ends("u1"))
    second = (begins("u2"), says("Two."), total(700, 200), says("Three."), total(1000, 300))
    traces = load(HANDSHAKE, *first, *second, ends("u2"))
    assert traces.turns["turn", "input_tokens", "output_tokens"].rows() == [
        (1, 100, 10),
        (2, 500, 50),
    ]
    assert traces.steps["first_line"].to_list() == [3, 7, 9]
    assert traces.findings.filter(severity="error").is_empty()
    assert raw(traces) == []
    assert load(HANDSHAKE, *first, HANDSHAKE, *first).sessions["runs"].item() == 2


def test_child_threads_are_scopes_and_side_threads_are_left_out(load):
    spawn = {"type": "collabAgentToolCall", "id": "s", "tool": "spawnAgent"}
    traces = load(
        *(HANDSHAKE, begins(), note("item/started", item=spawn)),
        {"method": "thread/started", "params": {"thread": {"id": "title", "ephemeral": True}}},
        *(begins("t", "title"), begins("k", "kid"), says("Title", "title"), says("Found.", "kid")),
        note("item/completed", item=spawn | {"status": "completed", "receiverThreadIds": ["kid"]}),
        *(ends("k", "kid", "failed"), ends("t", "title"), says("Done."), ends()),
    )
    assert traces.raw["scope"].to_list()[4:9] == ["side", "s", "side", "s", "main"]
    assert traces.steps["scope"].to_list() == ["main", "s", "main"]
    assert traces.turns["ending", "last_line"].rows() == [("completed", 13)]


def test_steering_begins_a_step(load):
    steer = note("item/started", item={"type": "userMessage", "id": "um"})
    assert len(load(begins(), says("One."), steer, says("Two."), ends()).steps) == 2
    assert len(load(begins(), says("One."), says("Two."), ends()).steps) == 1


def test_calls_that_ran_on_the_server(load):
    failure = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    blocks = [
        {"type": "server_tool_use", "id": "a", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "a", "content": failure},
        {"type": "mcp_tool_use", "id": "b", "name": "find", "input": {}},
        {"type": "mcp_tool_result", "tool_use_id": "b", "content": "Rye", "is_error": False},
        {"type": "hologram"},
    ]
    traces = load(init(), *(assistant("m1", block) for block in blocks), result(""))
    assert traces.tool_calls["call_id", "outcome"].rows() == [("a", "error"), ("b", "ok")]
    assert raw(traces) == [("unknown-event", 6)]


def test_a_reused_message_id_is_found_without_deltas_too(load):
    def reply(block, tokens):
        line = assistant("same", block)
        line["message"]["usage"] = {"input_tokens": tokens}
        return line

    one = (init(), reply(tool_use("a"), 10), tool_result("a"))
    assert raw(load(*one, reply("Done.", 10), result("Done."))) == []
    traces = load(*one, reply("Done.", 25), result("Done."))
    assert (len(traces.steps), raw(traces)) == (2, [("event-misleading", 4)])
    assert traces.findings.filter(severity="error").is_empty()


def test_a_block_printed_twice_is_the_raw_layers_fault(load):
    twice = load(init(), assistant("m1", "Hi."), assistant("m1", "Hi."), result("Hi."))
    assert raw(twice) == [("event-misleading", 3)]
    again = (assistant("m1", "Hi."), assistant("m1", tool_use("a")), tool_result("a"))
    assert raw(load(init(), *again, assistant("m1", "Hi."), result("Hi.Hi."))) == []


def test_a_retracted_message(load):
    refused = assistant("m1", tool_use("a"), uuid="u1")
    traces = load(init(), refused, assistant("m2", "Hi.", supersedes=["u1"]), result("Hi."))
    assert traces.steps["state"].to_list() == ["retracted", "complete"]
    assert raw(traces) == [("run-context", 3)]


@pytest.mark.parametrize(
    ("events", "found"),
    [
        ([init() | {"mcp_servers": [{"name": "db", "status": "failed"}]}], ("work-undone", 1)),
        ([init() | {"mcp_servers": [{"name": "db", "status": "pending"}]}], None),
        ([init() | {"tools": ["StructuredOutput"]}], ("work-undone", 3)),
        ([init(), system("hook_response", outcome="error", exit_code=1)], ("work-undone", 2)),
        ([init(), system("hook_response", outcome="error", exit_code=2)], None),
        ([init(), system("compact_boundary")], ("run-context", 2)),
        ([init(), assistant("m1", "First. ")], ("run-context", 4)),
    ],
)
def test_a_success_that_did_not_do_the_work(load, events, found):
    assert raw(load(*events, assistant("m1", "Hi."), result("Hi."))) == ([found] if found else [])


def test_a_success_that_ends_on_an_error_or_in_mid_sentence(load):
    text = "API Error: 500"
    ended = load(init(), assistant("m1", text, error="server_error"), result(text))
    assert raw(ended) == [("work-undone", 3)]
    cut = load(init(), assistant("m1", "The"), result("The", stop_reason="max_tokens"))
    assert raw(cut) == [("work-undone", 3)]


def test_a_late_item_opens_no_turn_but_one_of_a_new_turn_does(load):
    first = (HANDSHAKE, begins(), says("One."), total(10, 10), ends())
    assert load(*first, says("Late.")).turns["ending"].to_list() == ["completed"]
    second = says("Two.")
    second["params"]["turnId"] = "u2"
    assert load(*first, second, ends("u2")).turns["first_line"].to_list() == [2, 6]


def test_a_success_without_a_model_message(load):
    assert raw(load(init(), result("", num_turns=0))) == [("work-undone", 2)]
    assert raw(load(init(), result("", num_turns=0, local_command="clear"))) == []
    assert raw(load(*CODEX, {"type": "turn.completed"})) == [("work-undone", 3)]


@pytest.mark.filterwarnings("ignore:Broken JSON")
@pytest.mark.parametrize("name", ["read-image", "codex-shell-steps", "two-prompts-first-fails"])
def test_damage_that_leaves_too_little_is_an_error(load, name):
    events = sample_events(name)
    lines = list(map(json.dumps, events))
    last = max(at for at, e in enumerate(events) if e["type"] in ("result", "turn.completed"))
    torn_end = load(*lines[:last], lines[last][:60], *lines[last + 1 :])
    assert torn_end.findings.filter(severity="error")["code", "line"].row(0) == (
        "line-unparsed",
        last + 1,
    )
    torn = [line if at % 3 == 0 else line[:20] for at, line in enumerate(lines)]
    renamed = [e if at % 3 == 0 else e | {"type": "new"} for at, e in enumerate(events)]
    for damaged in (torn, renamed):
        assert ("session-unreadable", 2) in raw(load(*damaged))
        assert load(*damaged).sessions["verdict"].item() != "holds"


def test_a_flood_of_a_new_kind_is_an_error_only_if_no_run_is_left(load):
    flood = [{"type": "heartbeat"}] * 9
    assert load(init(), *flood, result()).sessions["verdict"].item() == "broken"
    whole = load(init(), *flood, assistant("m1", "Hi."), result("Hi."))
    assert whole.sessions["verdict"].item() == "not checked"


def test_like_findings_are_folded(load):
    traces = load(init(), *(assistant("m1", tool_use(f"a{n}")) for n in range(20)), result(""))
    assert raw(traces) == [("tool-unanswered", 2)]
    assert "and 14 more" in traces.findings.filter(layer="raw")["message"].item()


def test_a_growing_todo_list_takes_linear_memory(load):
    def peak(count):
        events = [init()]
        for n in range(count):
            events.append(assistant(f"m{n}", tool_use(f"a{n}", "TaskCreate", subject=f"Task {n}")))
            events.append(tool_result(f"a{n}", f"Task #{n} created successfully"))
        traces = load(*events)
        tracemalloc.start()
        assert len(traces.raw) == len(events)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)
    assert peak(3000) < 5 * peak(750)


def test_reading_line_by_line_gives_the_same_facts(shared):
    """Follow settles the reader after each part, which must leave no trace."""

    def summary(reading):
        facts = reading.facts_of(0)
        return (
            [(t.origin, t.first_line, t.last_line, t.end, t.usage) for t in facts.turns],
            [(s.scope, s.first_line, s.last_line, s.state, s.woken_by) for s in facts.steps],
            [(request.id, request.answer) for request in facts.requests],
            facts.notices,
        )

    for session in find_sessions([shared / "pairs", sample("subagent-background")]):
        stepwise, file, start = Reading(session), session.stdout, 0
        for line in Path(session.path).read_bytes().split(b"\n")[:-1]:
            list(stepwise.read(file._replace(start=start, end=start + len(line) + 1)))
            start += len(line) + 1
            if stepwise.readers:
                stepwise.facts_of(0)
        list(stepwise.finish())
        assert summary(stepwise) == summary(Reading.whole(session)), session.path


def _paths(value, path=()):
    children = value.items() if isinstance(value, dict) else ()
    children = enumerate(value) if isinstance(value, list) else children
    for key, child in children:
        yield (*path, key)
        yield from _paths(child, (*path, key))


TALKS = [
    [
        *(init(), assistant("m1", "Hi.", tool_use("a", "Agent")), asks("q", "a")),
        *(answers("q", "allow"), system("task_started", task_id="t", tool_use_id="a")),
        *(tool_result("a"), system("task_notification", task_id="t"), init()),
        *(assistant("m2", "No.", error="unknown"), result(is_error=True), result()),
    ],
    [
        *(HANDSHAKE, begins(), command("item/started"), says("Hi."), total(10, 10)),
        note("item/commandExecution/requestApproval", itemId="c") | {"id": 0},
        note("error", error={"message": "x", "codexErrorInfo": {"a": {"httpStatusCode": 500}}}),
        *(note("turn/plan/updated", plan=[{"step": "a"}]), {"id": 4, "error": {"message": "x"}}),
        *(command("item/completed", exitCode=0), says("Yes.", "kid"), ends()),
    ],
    sample_events("codex-todo-list"),
]


@given(data=st.data())
def test_any_order_and_any_value_gives_turns_that_end(tmp_path_factory, data):
    talk = data.draw(st.sampled_from(TALKS))
    events = json.loads(json.dumps(data.draw(st.lists(st.sampled_from(talk), min_size=1))))
    for _ in range(data.draw(st.integers(0, 4))):
        holder = data.draw(st.sampled_from(events))
        *parents, key = data.draw(st.sampled_from(list(_paths(holder))))
        for parent in parents:
            holder = holder[parent]
        holder[key] = data.draw(st.sampled_from([None, "", 7, True, [], {}, [[]], {"a": {}}]))
    traces = hl.load(write_lines(tmp_path_factory.mktemp("any") / "t.jsonl", events))
    assert traces.turns["ending"].null_count() == 0
    assert (traces.turns["first_line"] <= traces.turns["last_line"]).all()
    assert not traces.findings["message"].str.contains("Traceback|Error:.*object").any()
