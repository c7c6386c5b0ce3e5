"""A tick is given only for what was compared, and the headline says what was not."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    assistant,
    errors,
    init,
    result,
    run_cli,
    sample,
    sample_events,
    unified_events,
    write_dump,
    write_lines,
)

import hetero_lab as hl
from hetero_lab.adapters.builtin import ClaudeCodeAdapter

HEALTHY = "parallel-tools"


def verdict(traces):
    return traces.sessions["verdict", "verdict_reason"].row(0)


def texts(name):
    return (sample(name) / "stdout.jsonl").read_text().splitlines()


def body(text, *, ends=True):
    """One response in the AI SDK's vocabulary."""
    parts = [{"type": "text-start"}, {"type": "text-delta", "delta": text}, {"type": "text-end"}]
    deltas = [part | {"id": "t"} for part in parts if text]
    return [{"type": "start"}, *deltas, *[{"type": "finish", "finishReason": "stop"}] * ends]


def run_saying(text, session="s1"):
    return [init(session), assistant(f"m_{session}", text), result(text)]


def test_only_the_apps_own_events_and_rows_clear_the_way_to_the_ui(tmp_path):
    replay = hl.load(sample(HEALTHY))
    dump = write_dump(tmp_path / "dump.json", unified_events(HEALTHY))
    rows = [{"id": "msg_user", "role": "user"}, *map(json.loads, replay.messages["data"])]
    plugins = [
        {"id": row["id"], "toolCallId": row["tool_call_id"], **row["plugin"]}
        for row in rows
        if row["role"] == "tool"
    ]
    tables = {"messages": rows, "messagePlugins": plugins}
    (export := tmp_path / "rows.json").write_text(json.dumps({"data": tables}))
    assert "To judge your own code" in repr(replay)
    for options in ({}, {"adapted": dump}, {"rows": export}, {"adapter": ClaudeCodeAdapter}):
        traces = hl.load(sample(HEALTHY), **options)
        assert not errors(traces) and "hydration" not in repr(traces)
    assert "hydration" in repr(hl.load(sample(HEALTHY), adapted=dump, rows=export))


def test_a_failed_run_is_quoted_and_sends_nobody_further(tmp_path):
    dump = write_dump(tmp_path / "dump.json", unified_events("overloaded-terminal"))
    traces = hl.load(sample("overloaded-terminal"), adapted=dump)
    reason, status = traces.turns["reason", "status"].row(0)
    assert status == 529 and "HTTP 529" in repr(traces) and reason[:20] in repr(traces)
    assert "still looks wrong" not in repr(traces)


def test_an_earlier_failure_is_not_hidden_by_a_later_success():
    traces = hl.load(sample("two-prompts-first-fails"))
    first, last = traces.turns["ending"]
    assert last == "completed" != first
    assert f"1 {first}, 1 completed" in repr(traces) and "Turn 1 failed" in repr(traces)


@given(st.sampled_from([HEALTHY, "codex-shell-steps"]), st.data())
def test_a_trace_that_is_cut_anywhere_gets_no_tick(tmp_path_factory, name, data):
    content = (sample(name) / "stdout.jsonl").read_bytes().rstrip()
    file = tmp_path_factory.mktemp("cut") / "t.jsonl"
    file.write_bytes(content[: data.draw(st.integers(content.index(b"\n"), len(content) - 1))])
    traces = hl.load(file)
    assert verdict(traces)[0] != "holds" and verdict(traces)[1]
    assert "✓" not in repr(traces)


@given(st.data())
def test_a_torn_line_anywhere_gets_no_tick(tmp_path_factory, data):
    lines = texts(HEALTHY)
    at = data.draw(st.integers(0, len(lines) - 1))
    lines[at] = lines[at][: data.draw(st.integers(12, len(lines[at]) - 3))]
    traces = hl.load(write_lines(tmp_path_factory.mktemp("torn") / "t.jsonl", lines))
    assert verdict(traces)[0] != "holds"


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[1:].replace("{", ""),
        lambda line: line.replace('"type":"', '"type":"x_', 1),
        lambda line: line.replace('"type":"', '"kind":"', 1),
    ],
)
def test_a_trace_whose_middle_is_not_understood_gets_no_tick(tmp_path, damage):
    first, *middle, last = texts(HEALTHY)
    traces = hl.load(write_lines(tmp_path / "t.jsonl", [first, *map(damage, middle), last]))
    assert verdict(traces)[0] != "holds"


def test_one_lost_piece_is_enough_to_take_the_tick_away(tmp_path):
    lines = texts(HEALTHY)
    renamed = [line.replace('{"type":"user"', '{"type":"human"') for line in lines]
    headless = [line[12:] if n == 50 else line for n, line in enumerate(lines)]
    for damaged in (renamed, [*lines[:9], '"text":"lost"}]}', *lines[9:]], headless):
        assert verdict(hl.load(write_lines(tmp_path / "t.jsonl", damaged)))[0] != "holds"


def test_a_vocabulary_that_the_events_are_not_in_is_refused(tmp_path):
    dump = write_dump(tmp_path / "dump.json", unified_events(HEALTHY))
    for options in ({"adapted": dump}, {"adapter": ClaudeCodeAdapter}):
        with pytest.raises(hl.TraceError, match="vocabulary lobehub, not acp"):
            repr(hl.load(sample(HEALTHY), vocabulary="acp", **options))


def test_noise_around_a_whole_trace_takes_no_tick_away(tmp_path):
    lines = ["npm warn deprecated"] * 500 + texts(HEALTHY)
    traces = hl.load(write_lines(tmp_path / "ci.log", lines))
    assert verdict(traces) == ("holds", None)
    assert "1 warning: line-unparsed" in repr(traces)


def test_the_reason_is_printed_without_warnings_too(tmp_path):
    shutil.copytree(sample(HEALTHY), live := tmp_path / "live")
    (live / "exit.json").unlink()
    write_lines(live / "stdout.jsonl", texts(HEALTHY)[:30])
    assert "still in progress" in run_cli("check", live, "--errors-only").stdout
    many = run_cli("check", live, sample("sigkill-mid-tool"), sample(HEALTHY), "--errors-only")
    assert "still in progress" in many.stdout and "was cut off" in many.stdout
    assert "2 not fully checked" in many.stdout.splitlines()[-1]
    data = run_cli("check", live, "--errors-only", "-f", "json")
    assert json.loads(data.stdout) == [] and "still in progress" in data.stderr


def test_a_short_dump_is_partly_checked(tmp_path):
    dump = write_dump(tmp_path / "dump.json", unified_events(HEALTHY)[:3])
    traces = hl.load(sample(HEALTHY), adapted=dump)
    assert verdict(traces)[0] != "holds"
    assert repr(traces).count("✓") == 1


def test_declined_sessions_are_named_in_the_last_line():
    paths = [sample(HEALTHY), sample("codex-shell-steps"), sample("sigkill-mid-tool")]
    mine = "hetero_lab.adapters.builtin:ClaudeCodeAdapter"
    for more in ([], ["--errors-only"]):
        run = run_cli("check", *paths, "--adapter", mine, *more)
        assert run.returncode == 0
        assert "declined 1 of 3 sessions (1 codex)" in run.stdout.splitlines()[-1]
        assert run.stdout.count("declined") <= 2


class SaysItAll:
    """An adapter for the AI SDK, which notes what it is fed."""

    fed = []  # noqa: RUF012

    def adapt(self, raw):
        self.fed.append(raw)
        item = raw.get("item") or {}
        if raw.get("type") == "item.completed" and item["type"] == "agent_message":
            return body(item["text"], ends=False)[1:]
        return {"turn.started": body("")[:1], "turn.completed": body("")[1:]}.get(raw["type"], [])

    def flush(self):
        return []


def codex_session(folder, text):
    item = {"id": "item_0", "type": "agent_message", "text": text}
    lines = [
        {"type": "thread.started", "thread_id": folder.name},
        {"type": "turn.started"},
        {"type": "item.completed", "item": item},
        {"type": "turn.completed"},
    ]
    write_lines(folder / "stdout.jsonl", lines)
    write_lines(folder / "meta.json", [{"agentType": "codex", "model": "gpt", "args": ["exec"]}])
    return lines


def test_another_apps_adapter_gets_plain_lines_and_holds_without_rows(tmp_path):
    lines = codex_session(tmp_path / "a", "Rye."), codex_session(tmp_path / "b", "Spelt.")
    SaysItAll.fed.clear()
    traces = hl.load(tmp_path, adapter=SaysItAll)
    assert traces.sessions["verdict", "adapter_origin"].rows() == [("holds", "your code")] * 2
    assert SaysItAll.fed[-8:] == [*lines[0], *lines[1]]
    assert traces.messages.is_empty() and "Persistence" not in repr(traces[0])
    assert json.loads(traces[0].adapted["data"][0]) == {"type": "start"}
    SaysItAll.fed.clear()
    assert not errors(hl.load(tmp_path, adapter=SaysItAll, vocabulary="ai-sdk"))
    assert SaysItAll.fed == [*lines[0], *lines[1]]


def test_events_in_no_known_vocabulary_get_one_message(tmp_path):
    code = "class Mine:\n adapt = lambda self, raw: [{'op': 'say'}]\n flush = lambda self: []"
    (mine := tmp_path / "mine.py").write_text(code)
    traces = hl.load(sample(HEALTHY), adapter=mine)
    assert traces.findings.is_empty() and "no known vocabulary" in verdict(traces)[1]
    assert run_cli("check", sample(HEALTHY), "--adapter", mine).returncode == 2
    with pytest.raises(hl.TraceError, match="known vocabularies"):
        hl.load(sample(HEALTHY), adapted=write_lines(tmp_path / "d.jsonl", [{"op": "say"}]))


def test_a_dump_of_several_runs_is_shared_among_them(tmp_path):
    said = ["The first answer is rye.", "The second one is spelt."]
    first, second = (run_saying(text, f"s{n}") for n, text in enumerate(said))
    both = write_lines(tmp_path / "both.jsonl", first + second)
    apart = [write_lines(tmp_path / f"{n}.jsonl", run) for n, run in enumerate((first, second))]
    dump = write_lines(tmp_path / "dump.txt", body(said[0]) + body(said[1]))
    for paths in (both, apart):
        assert set(hl.load(paths, adapted=dump).sessions["verdict"]) == {"holds"}
    for path in apart:
        assert "5 events that fit no run" in verdict(hl.load(path, adapted=dump))[1]
    write_lines(dump, body(said[0]))
    assert verdict(hl.load(both, adapted=dump)) == (
        "not checked",
        "The dump covers only 1 of the 2 runs.",
    )
    assert hl.load(apart, adapted=dump).sessions["adapter_origin"].to_list() == [
        "app",
        "not checked",
    ]
    write_lines(dump, body(said[0]) + body(""))
    assert errors(hl.load(both, adapted=dump)) == [("text-lost", 5)]


def test_another_runs_events_in_a_dump_are_left_out_with_a_warning(tmp_path):
    dump = write_dump(tmp_path / "d.json", unified_events("read-image") + unified_events(HEALTHY))
    for name in ("read-image", HEALTHY):
        with pytest.warns(UserWarning, match="belong to a run that is not loaded"):
            assert verdict(hl.load(sample(name), adapted=dump))[0] == "holds"


@pytest.mark.parametrize(
    "events",
    [
        body(""),
        body("Something that the model never said."),
        body("The answer is rye.") + body("Made up after the end.", ends=False)[1:],
        body("The answer is rye.") * 2,
    ],
)
def test_a_broken_apps_dump_reaches_the_checks(tmp_path, events):
    trace = write_lines(tmp_path / "t.jsonl", run_saying("The answer is rye."))
    traces = hl.load(trace, adapted=write_lines(tmp_path / "dump.txt", events))
    assert traces.sessions["broken_layer"].item() == "adapter"


def test_rows_need_lobehubs_events(tmp_path):
    trace = write_lines(tmp_path / "t.jsonl", run_saying("Rye."))
    dump = write_lines(tmp_path / "dump.txt", body("Rye."))
    with pytest.raises(hl.TraceError, match="Rows and reducers are LobeHub's"):
        hl.load(trace, adapted=dump, rows=dump)
    assert "as `adapted`" in repr(hl.load(dump))


def test_a_reload_reaches_what_was_narrowed_and_a_failed_one_changes_nothing(tmp_path):
    for name in "ab":
        write_lines(tmp_path / f"{name}.jsonl", sample_events(HEALTHY)[:-1])
    traces = hl.load(tmp_path)
    one = traces["a"]
    assert verdict(one)[0] == "not checked"
    write_lines(tmp_path / "a.jsonl", sample_events(HEALTHY))
    traces.reload()
    assert verdict(one)[0] == "holds"
    (tmp_path / "a.jsonl").unlink()
    with pytest.raises(hl.TraceError, match="no longer exists"):
        one.reload()
    assert verdict(one)[0] == "holds"


def test_the_cases_print_what_they_must(shared):
    for case in json.loads((shared / "cases/cases.json").read_text()):
        folder, expected = shared / "cases" / case["id"], case["expect"]
        if "prints" in expected:
            printed = repr(hl.load(folder / "stdout.jsonl"))
            assert all(words in printed for words in expected["prints"]), case["id"]


@pytest.mark.parametrize("name", [HEALTHY, "codex-shell-steps"])
def test_a_trace_that_begins_in_the_middle_of_a_run_gets_no_tick(tmp_path, name):
    events = sample_events(name)
    last_answer = max(
        at for at, e in enumerate(events) if e["type"] in ("assistant", "item.completed")
    )
    status, reason = verdict(hl.load(write_lines(tmp_path / "t.jsonl", events[last_answer:])))
    assert status == "not checked"
    assert "middle of a run" in reason


def test_each_body_of_a_long_dump_goes_to_its_own_run_in_any_order(tmp_path):
    answers = [f"The answer to question {number} is {number**2}." for number in range(60)]
    lines = [
        line
        for number, text in enumerate(answers)
        for line in (
            init(f"s{number}"),
            assistant(f"m{number}", {"type": "text", "text": text}),
            result(text),
        )
    ]
    dump = write_lines(tmp_path / "d.jsonl", [e for text in answers[::-1] for e in body(text)])
    traces = hl.load(write_lines(tmp_path / "t.jsonl", lines), adapted=dump)
    assert verdict(traces) == ("holds", None)
