"""The transcripts that Claude Code and Codex keep on disk."""

import json
import shutil

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import errors, tool_result, tool_use, write_lines

import hetero_lab as hl

PARENT, CHILD, GRANDCHILD = (f"0000000{n}-0000-7000-8000-000000000000" for n in (1, 2, 3))


@pytest.fixture(scope="module")
def recordings(shared):
    truths = json.loads((shared / "agents/truth.json").read_text())
    found = {shared / "agents" / name: t for name, t in truths.items() if "expected_native" in t}
    assert len(found) == 36
    return found


def test_endings_steps_calls_and_outcomes_are_true(recordings):
    for folder, truth in recordings.items():
        traces, expected = hl.load(folder / "native"), truth["expected_native"]
        agent = f"{folder.parent.name}-transcript"
        assert traces.sessions["agent", "ending"].rows() == [(agent, expected["ending"])], folder
        steps = traces.steps.filter(state="complete")
        assert len(steps.filter(scope="main")) == expected["main_steps"], folder
        calls = traces.tool_calls.filter(scope="main")["call_id", "name", "step", "outcome"].rows()
        keys = ("id", "name", "message", "outcome")
        assert calls == [tuple(map(call.get, keys)) for call in expected["tool_calls"]], folder
        spawned = pl.col("scope").is_in(traces.tool_calls["call_id"].to_list())
        assert len(steps.filter(spawned)) == truth["subagent_messages"], folder
        assert len(traces.tool_calls.filter(spawned)) == truth["subagent_tool_calls"], folder
        assert errors(traces) == [], folder


def test_a_cut_codex_transcript_is_never_completed(recordings, tmp_path):
    for folder in recordings:
        if folder.parent.name == "codex" and folder.name.endswith("sequential-tools"):
            lines = next(folder.rglob("rollout-*")).read_bytes().splitlines(keepends=True)
            for kept in range(1, len(lines)):
                (tmp_path / f"{folder.name}-{kept}.jsonl").write_bytes(b"".join(lines[:kept]))
    assert set(hl.load(tmp_path).sessions["ending"]) == {"cut_off"}


def test_usage_is_what_the_server_sent(recordings):
    for folder, truth in recordings.items():
        if "second-turn" not in folder.name:  # its file holds the earlier run too
            sent = [
                request["usage"]["output_tokens"]
                for request in truth["requests"]
                if request["agent"] == "main" and request["outcome"] == "complete"
            ]
            steps = hl.load(folder / "native").steps.filter(scope="main", state="complete")
            assert steps["output_tokens"].to_list() == sent, folder


def test_a_session_is_the_same_by_file_folder_and_archive(recordings, tmp_path):
    for folder in (folder for folder, truth in recordings.items() if truth["subagents"]):
        whole = hl.load(folder / "native")
        packed = hl.load(shutil.make_archive(tmp_path / folder.name, "zip", folder / "native"))
        for other in (hl.load(whole.sessions["path"].item()), packed):
            assert other.raw.equals(whole.raw)
        assert len(hl.load(folder)) == 1
        assert whole.select("type")["line", "type"].equals(whole.raw["line", "type"])
        assert whole.cooccur("type", by="@scope")["present"].sum() == len(whole.raw)
        assert whole.fields().filter(path="type")["events"].item() == len(whole.raw)


def said(text, **extra):
    message = {"role": "user", "content": text}
    return {"parentUuid": "p", "sessionId": PARENT, "type": "user", "message": message, **extra}


def reply(message_id, content, stop="end_turn", **extra):
    content = {"type": "text", "text": content} if isinstance(content, str) else content
    message = {"id": message_id, "model": "m", "content": [content], "stop_reason": stop}
    return said("") | {"type": "assistant", "message": message, **extra}


def test_turns_of_an_interactive_claude_session(tmp_path):
    lines = [
        {"type": "summary", "summary": "Tax", "leafUuid": "u"},
        said("One", uuid="u1"),
        reply("m1", "Hm."),
        said("Stop hook feedback", isMeta=True),
        reply("m2", "Done.", uuid="u2"),
        said("One", uuid="u1"),  # written again
        said("<command-name>/model</command-name>"),
        said("<local-command-stdout>Set</local-command-stdout>"),
        said("Two"),
        reply("m3", tool_use("c1"), "tool_use"),
        said("") | tool_result("c1", "stopped", is_error=True),
        said("[Request interrupted by user for tool use]"),
        said("<command-name>/review</command-name>"),
        reply("m4", "No.", "refusal"),
        said("<task-notification>done</task-notification>"),
        reply("m5", "Prompt is too long", isApiErrorMessage=True, error="invalid_request"),
        said("<command-name>/exit</command-name>"),
    ]
    traces = hl.load(write_lines(tmp_path / "t.jsonl", lines))
    assert traces.turns["first_line", "origin", "ending"].rows() == [
        (2, "prompt", "completed"),
        (9, "prompt", "interrupted"),
        (13, "prompt", "refused"),
        (15, "task", "too_long"),
    ]


def test_a_finding_leads_to_the_file_and_line_of_a_killed_subagent(tmp_path):
    spawn = tool_use("c1", "Agent", prompt="Look", description="d")
    write_lines(tmp_path / f"{PARENT}.jsonl", [said("Go"), reply("m1", spawn, "tool_use")])
    own = {"isSidechain": True, "agentId": "a1"}
    lines = [said("Look", **own), reply("m2", "Found.", **own), '{"parentUuid":"p","mess']
    child = write_lines(tmp_path / PARENT / "subagents/agent-a1.jsonl", lines)
    traces = hl.load(tmp_path)
    assert traces.steps["scope", "first_line"].rows() == [("main", 2), ("c1", 4)]
    assert traces.turns["ending", "last_line"].rows() == [("cut_off", 2)]
    assert f"line 3 of {child}" in traces.findings.filter(code="line-unparsed")["message"].item()
    assert hl.load(child).steps["scope", "first_line"].rows() == [("main", 2)]
    child.write_text("{}\n")
    with pytest.raises(hl.TraceError, match=r"agent-a1.*reload"):
        _ = traces.raw


def item(kind, of="response_item", **payload):
    return {"type": of, "payload": {"type": kind, **payload}}


def rollout(thread, parent=None, child=None):
    lines = [
        {"type": "session_meta", "payload": {"id": thread, "parent_thread_id": parent}},
        item("task_started", "event_msg", turn_id=thread),
    ]
    if child:
        call_id = f"spawn-{child[7]}"
        lines += [
            item("function_call", name="spawn_agent", arguments="{}", call_id=call_id),
            item("function_call_output", call_id=call_id, output=json.dumps({"agent_id": child})),
        ]
    return [
        *lines,
        item("message", role="assistant", content=[{"type": "output_text", "text": "Done."}]),
        item("task_complete", "event_msg", last_agent_message="Done."),
    ]


def test_nested_and_forked_codex_subagents_of_a_later_day(tmp_path):
    day, parent = tmp_path / "sessions/2027/01", rollout(PARENT, child=CHILD)
    named = write_lines(day / f"04/rollout-1-{PARENT}.jsonl", parent)
    header, *own = rollout(CHILD, PARENT, GRANDCHILD)
    write_lines(day / f"05/rollout-2-{CHILD}.jsonl", [header, *parent[:3], *own])
    write_lines(day / f"05/rollout-3-{GRANDCHILD}.jsonl", rollout(GRANDCHILD, CHILD))
    for traces in (hl.load(named), hl.load(tmp_path)):
        assert traces.steps["scope"].to_list() == [*["main"] * 2, *["spawn-2"] * 2, "spawn-3"]
        assert traces.turns["ending"].to_list() == ["completed"]
        assert errors(traces) == []


@pytest.mark.parametrize(
    ("output", "outcome"),
    [
        ("Exit code: 2\nWall time: 0 seconds\nOutput:\n", "error"),
        ('{"output":"","metadata":{"exit_code":1}}', "error"),
        ("Exit code: 0\nWall time: 0 seconds\nOutput:\nExit code: 1\naborted by user", "ok"),
        ("Chunk ID: 1\nWall time: 9 seconds\nProcess running with session ID 7\nOutput:\n", "ok"),
    ],
)
def test_only_the_words_of_codex_make_an_output_an_error(tmp_path, output, outcome):
    call = item("function_call", name="shell", arguments="{}", call_id="c")
    lines = [*rollout(PARENT)[:2], call, item("function_call_output", call_id="c", output=output)]
    assert hl.load(write_lines(tmp_path / "t.jsonl", lines)).tool_calls["outcome"].item() == outcome


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


@given(st.randoms(use_true_random=False))
def test_values_of_any_type_are_survived(recordings, tmp_path_factory, random):
    files = sorted((random.choice(sorted(recordings)) / "native").rglob("*.jsonl"))
    lines = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    lines = [line for line in lines if len(str(line)) < 3000 and random.random() < 0.9]
    for line in lines[1:]:
        holder, key = random.choice(list(places(line)))
        holder[key] = random.choice([None, 1, "", [], [{}], {}, {"a": []}, True])
    path = write_lines(tmp_path_factory.getbasetemp() / "damaged.jsonl", [*lines, {}])
    traces = hl.load(path)
    assert len(traces.raw) == len(lines) + 1
    assert traces.sessions["lines"].item() == len(lines) + 1
