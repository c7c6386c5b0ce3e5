"""What the app really did: its event dumps and row exports."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import codes, errors, sample, sample_events, unified_events, write_dump, write_lines

import hetero_lab as hl

NAMES = [
    "subagents-parallel",
    "todo-write",
    "quota-rejected",
    "codex-todo-list",
    "codex-usage-limit",
]


@pytest.mark.parametrize(
    ("dump", "name", "expected"),
    [
        ("network-as-quota.jsonl", "allowed-then-connection-reset", ("ending-wrong", 42)),
        ("image-result-empty.json", "read-image", ("tool-result-empty", 20)),
        ("tool-reference-empty.jsonl", "todo-write", ("tool-result-empty", 13)),
        ("stop-as-error.json", "sigint-mid-tool", ("ending-wrong", 49)),
        ("codex-failure-silent.jsonl", "codex-auth-401", ("ending-wrong", 6)),
        ("codex-quota-generic.json", "codex-usage-limit", ("ending-wrong", 7)),
    ],
)
def test_past_bugs_are_found_among_all_samples(dump, name, expected):
    traces = hl.load(hl.samples(), adapted=hl.samples() / ".dumps" / f"past-{dump}")
    from_app = traces.sessions.filter(adapter_origin="app")
    assert from_app["session", "broken_layer"].rows() == [(sample(name).name, "adapter")]
    assert expected in errors(traces[from_app["session"].item()])


@pytest.mark.parametrize("name", NAMES)
def test_a_line_is_the_true_one_or_null(tmp_path, name):
    events = unified_events(name)
    traces = hl.load(sample(name), adapted=write_dump(tmp_path / "d.json", events))
    pairs = [(e["line"], line) for e, line in zip(events, traces.adapted["line"], strict=True)]
    assert all(line in (true, None) for true, line in pairs)
    assert sum(line is not None for _, line in pairs) > 0.6 * len(pairs)
    assert errors(traces) == []


def test_the_older_shape_gives_every_line(tmp_path):
    events = unified_events("read-image")
    entries = [
        {"rawLine": raw, "adaptedEvents": [e for e in events if e["line"] == line]}
        for line, raw in enumerate(sample_events("read-image"), 1)
    ]
    (tmp_path / "d.json").write_text(json.dumps(entries, indent=2), encoding="utf-16")
    traces = hl.load(sample("read-image"), adapted=tmp_path / "d.json")
    assert traces.adapted["line"].to_list() == [event["line"] for event in events]


def test_what_the_host_changes_is_no_fault(tmp_path):
    events = unified_events("read-image")
    for event in events:
        if event["type"] == "tool_result":
            event["data"] |= {"content": "![image/png](https://files.example/1)", "pluginState": {}}
        if event["type"] == "stream_start":
            event["data"]["assistantMessage"] = {"id": "msg_x"}
    lines = ["stderr passes through", *events]
    assert (
        codes(hl.load(sample("read-image"), adapted=write_lines(tmp_path / "d.log", lines))) == []
    )


@given(st.sampled_from(["sigint-mid-tool", "subagent-background", "codex-shell-steps"]), st.data())
def test_a_dump_that_ends_at_stop_is_checked_as_far_as_it_goes(tmp_path_factory, name, data):
    events = unified_events(name)
    kept = events[: data.draw(st.integers(1, len(events) - 1))]
    dump = write_dump(tmp_path_factory.mktemp("stop") / "d.json", kept)
    traces = hl.load(sample(name), adapted=dump)
    has_ended = any(event["type"] == "agent_runtime_end" for event in kept)
    assert has_ended or traces.sessions["verdict"].item() != "holds"
    shows_more = any(e["type"] in ("stream_chunk", "tool_result") for e in events[len(kept) :])
    if shows_more or name == "sigint-mid-tool":
        assert errors(traces) == []
        assert "dump-incomplete" in codes(traces)


def test_files_that_are_not_this_runs_output_are_refused(tmp_path):
    dump = write_dump(tmp_path / "d.json", unified_events("codex-usage-limit"))
    export = write(tmp_path, account_export(rows_of("codex-usage-limit")))
    for other in ("codex-shell-steps", "codex-auth-401", "max-turns"):
        for given_ in ({"adapted": dump}, {"rows": export}):
            with pytest.raises(hl.TraceError, match="another run"):
                hl.load(sample(other), **given_)
    with pytest.raises(hl.TraceError, match="no app events"):
        hl.load(sample("max-turns"), adapted=sample("max-turns") / "stdout.jsonl")
    with pytest.raises(hl.TraceError, match="no message rows"):
        hl.load(sample("max-turns"), rows=dump)


def rows_of(name):
    """As the database would hold them: after the prompt, with ids of their own."""
    text = json.dumps([json.loads(row) for row in hl.load(sample(name)).messages["data"]])
    for kind in ("msg", "thd"):
        for digit in "0123456789u":
            if (kind, digit) != ("msg", "0"):
                text = text.replace(f'"{kind}_{digit}', f'"{name}_{kind}_{digit}')
    rows = json.loads(text.replace('"msg_0"', f'"{name}_seed"'))
    return [{"id": f"{name}_msg_user", "role": "user", "content": "prompt"}, *rows]


def account_export(rows):
    inline = ("tool_call_id", "plugin", "pluginState")
    messages = [{k: v for k, v in row.items() if k not in inline} for row in rows]
    plugins = [{"id": r["id"], "toolCallId": r["tool_call_id"]} for r in rows if "plugin" in r]
    return {"mode": "postgres", "data": {"messages": messages, "messagePlugins": plugins}}


def topic_export(rows):
    shown = [row for row in rows if not row.get("threadId") and row["content"] != "..."]
    return {"version": "2.0", "messages": [{k: v for k, v in r.items() if v} for r in shown]}


def topic_view(rows):
    keys = ("id", "role", "content", "parentId", "threadId", "tools")
    messages = [{key: row.get(key) for key in keys} for row in rows]
    return {"topic": {}, "pagination": {"total": len(rows)}, "messages": messages}


def simple_export(rows):
    keys = ("role", "content", "tool_call_id", "tools")
    return [{k: row[k] for k in keys if k in row} for row in topic_export(rows)["messages"]]


def write(folder, export):
    (folder / "rows.json").write_text(json.dumps(export, indent=1))
    return folder / "rows.json"


@pytest.mark.parametrize("shape", [account_export, topic_export, topic_view, simple_export])
def test_each_run_is_found_among_others_and_omissions_are_no_fault(tmp_path, shape):
    names = ["codex-resume-first-turn", "codex-shell-steps", "subagents-parallel", "task-tools"]
    export = write(tmp_path, shape([row for name in names for row in rows_of(name)]))
    for name in names:
        traces = hl.load(sample(name), rows=export)
        assert errors(traces) == []
        assert traces.sessions["persistence_origin"].item() == "app"
        assert traces.tool_calls.filter(scope="main")["row_id"].is_not_null().all()
        assert shape is simple_export or traces.messages["id"].str.starts_with(name).all()


def test_one_page_of_a_topic_is_no_fault(tmp_path):
    rows = rows_of("parallel-tools")
    for page in (rows[:6], rows[5:]):
        export = write(tmp_path, topic_view(page) | {"pagination": {"total": len(rows)}})
        assert errors(hl.load(sample("parallel-tools"), rows=export)) == []


def unlist(rows, row):
    parent = next(other for other in rows if other["id"] == row["parentId"])
    parent["tools"] = [tool for tool in parent["tools"] if tool["id"] != row["tool_call_id"]]


def unlink(rows, row):
    tools = (tool for other in rows for tool in other.get("tools", ()))
    del next(tool for tool in tools if tool["id"] == row["tool_call_id"])["result_msg_id"]


@pytest.mark.parametrize("shape", [account_export, topic_export, topic_view])
@pytest.mark.parametrize(
    ("code", "damage"),
    [
        ("tool-row-orphan", unlist),
        ("result-link-missing", unlink),
        ("tool-row-missing", list.remove),
        ("tool-row-unfilled", lambda rows, row: row.update(content="")),
    ],
)
def test_damaged_rows(tmp_path, shape, code, damage):
    rows = rows_of("parallel-tools")
    row = [row for row in rows if row["role"] == "tool"][4]
    damage(rows, row)
    traces = hl.load(sample("parallel-tools"), rows=write(tmp_path, shape(rows)))
    assert traces.findings["code", "call_id"].rows() == [(code, row["tool_call_id"])]
    assert traces.sessions["broken_layer"].item() == "persistence"


@pytest.mark.parametrize("role", ["tool", "assistant"])
def test_a_subagents_row_without_its_thread(tmp_path, role):
    rows = rows_of("subagents-parallel")
    del next(row for row in rows if row.get("threadId") and row["role"] == role)["threadId"]
    traces = hl.load(sample("subagents-parallel"), rows=write(tmp_path, account_export(rows)))
    assert codes(traces) == ["subagent-row-in-main"]


def test_a_damaged_dump_or_export_is_refused_at_its_line(tmp_path):
    name, file = "codex-todo-list", tmp_path / "damaged.json"
    rows = [json.dumps(row) for row in rows_of(name)]
    events = [json.dumps(event) for event in unified_events(name)]
    for option, lines, line in [
        ("rows", [*rows[:2], rows[2][:30], *rows[3:]], 3),
        ("rows", ['{"messages": [' + ",".join(rows)], 1),
        ("adapted", [*events[:2], events[2][:30], *events[3:]], 3),
        ("adapted", ['[{"event": ' + events[0][:30]], 1),
    ]:
        with pytest.raises(hl.TraceError, match=rf"damaged\.json:{line}: "):
            hl.load(sample(name), **{option: write_lines(file, lines)})


@pytest.mark.parametrize("dump", ["past-stop-as-error.json", "past-network-as-quota.jsonl"])
def test_a_dump_given_as_the_trace_is_named(dump):
    traces = hl.load(hl.samples() / ".dumps" / dump)
    assert traces.sessions["agent", "verdict"].row(0) == ("unified-events", "not checked")
    assert "as `adapted`" in repr(traces)


def message_list(rows):
    return [row for row in rows if not row.get("threadId")]


@pytest.mark.parametrize("shape", [account_export, topic_export, message_list])
@pytest.mark.parametrize("parent", [None, "parallel-tools_msg_user"])
def test_a_tool_row_with_no_assistant_above_it(tmp_path, shape, parent):
    rows = rows_of("parallel-tools")
    [row for row in rows if row["role"] == "tool"][4]["parentId"] = parent
    traces = hl.load(sample("parallel-tools"), rows=write(tmp_path, shape(rows)))
    assert codes(traces) == ["tool-row-orphan"]


def test_a_page_that_goes_on_after_a_call_must_have_its_row(tmp_path):
    rows = [row for row in rows_of("read-image") if row["role"] != "tool"]
    traces = hl.load(sample("read-image"), rows=write(tmp_path, message_list(rows)))
    assert codes(traces) == ["tool-row-missing"]


@pytest.mark.parametrize("shape", [account_export, topic_view])
def test_any_row_of_a_thread_is_known_without_it(tmp_path, shape):
    rows = rows_of("subagents-parallel")
    for stray in (row for row in rows if row.get("threadId")):
        export = shape([row | {"threadId": None} if row is stray else row for row in rows])
        traces = hl.load(sample("subagents-parallel"), rows=write(tmp_path, export))
        assert codes(traces) == ["subagent-row-in-main"]


@pytest.mark.parametrize("shape", [account_export, topic_export])
def test_the_rows_of_a_run_that_said_nothing_are_accepted(tmp_path, shape):
    export = write(tmp_path, shape(rows_of("codex-auth-401")))
    assert errors(hl.load(sample("codex-auth-401"), rows=export)) == []


def test_a_dump_whose_short_texts_are_doubled_is_not_refused(tmp_path):
    name = "codex-resume-first-turn"
    events = [e for e in unified_events(name) for _ in range(1 + ("chunkType" in e["data"]))]
    traces = hl.load(sample(name), adapted=write_dump(tmp_path / "d.json", events))
    assert [code for code, _ in errors(traces)] == ["text-duplicated"]


def test_the_older_shape_shows_that_a_last_line_gave_no_event(tmp_path):
    raw = sample_events("read-image")[:20]
    events = [event for event in unified_events("read-image") if event["line"] < 20]
    entries = [
        {"rawLine": value, "adaptedEvents": [e for e in events if e["line"] == line]}
        for line, value in enumerate(raw, 1)
    ]
    traces = hl.load(write_lines(tmp_path / "t.jsonl", raw), adapted=write(tmp_path, entries))
    assert errors(traces) == [("tool-result-lost", 20)]


def test_rows_that_lost_all_their_text_reach_the_checks(tmp_path, shared):
    trace = next(shared.glob("recorded/*/*-codex-subagent"))
    rows = [json.loads(row) for row in hl.load(trace).messages["data"]]
    rows = [row | {"content": ""} if row["role"] == "assistant" else row for row in rows]
    traces = hl.load(trace, rows=write(tmp_path, account_export(rows)))
    assert traces.sessions["broken_layer"].item() == "persistence"
