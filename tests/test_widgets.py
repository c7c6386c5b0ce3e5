"""The widgets, from Python."""

import json
import os
import random
import shutil
import time

import ipywidgets
import pytest
from support import (
    assistant,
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


@pytest.fixture(scope="module")
def samples():
    return hl.load(hl.samples())


def chat_at(widget, line, **given):
    answer = widget.ask("moments", line=line, **given)
    return [json.loads(answer["bubbles"][at]) for at in answer["moments"][0]["chat"]["bubbles"]]


def all_rows(widget, question, **given):
    rows = []
    while page := widget.ask(question, start=len(rows), **given)["rows"]:
        rows += page
    return rows


def lines_of(name):
    return (sample(name) / "stdout.jsonl").read_bytes().splitlines(keepends=True)


def test_it_opens_on_the_first_error(samples):
    bench = samples[["todo-write", "codex-disconnect-recovered"]].explore()
    assert (bench.session, bench.line) == (sample("codex-disconnect-recovered").name, 7)
    assert bench.record["type"] == "error"
    assert "Reconnecting" in chat_at(bench, 7)[-1]["error"]["text"]


def test_the_selection_is_set_and_read(samples):
    joins = samples.joins(session="parallel-tools")
    call = samples["parallel-tools"].tool_calls.row(3, named=True)
    joins.call_id = call["call_id"]
    assert joins.line == call["call_line"]
    joins.line = 1
    assert joins.call_id is None
    joins.line = call["result_line"]
    assert joins.call_id == call["call_id"]
    with pytest.raises(hl.TraceError, match="no tool call"):
        joins.call_id = "nothing"
    with pytest.raises(hl.TraceError, match="No session"):
        joins.session = "nothing"
    with pytest.raises(TypeError, match="no option 'lnie'"):
        samples.stepper(lnie=3)


def test_it_composes_with_ipywidgets(samples):
    stepper, slider = samples["todo-write"].stepper(), ipywidgets.IntSlider(1)
    ipywidgets.link((slider, "value"), (stepper, "line"))
    ipywidgets.VBox([slider, stepper])
    slider.value = 3
    assert "▶  3 " in repr(stepper)


def test_folded_rows_cover_every_line_once(samples):
    rows = all_rows(samples["long-session"].stepper(), "lines")
    covered = [line for row in rows for line in range(row["first"], row["last"] + 1)]
    assert covered == samples["long-session"].raw["line"].to_list()
    assert len(rows) < len(covered) / 2


def test_the_chat_is_as_it_stood(samples):
    stepper = samples["parallel-tools"].stepper()

    def waiting(line):
        return [b["outcome"] == "waiting" for b in chat_at(stepper, line) if "call" in b]

    assert [waiting(line) for line in (52, 74, 78, 80)] == [
        [],
        [True, True, True],
        [True, False, True],
        [False, False, False],
    ]


def test_doubled_text_in_a_dump_points_at_its_bubble(tmp_path):
    events = unified_events("read-image")
    last = max(at for at, event in enumerate(events) if event["data"].get("chunkType") == "text")
    block = sample_events("read-image")[events[last]["line"]]["message"]["content"][0]["text"]
    events.insert(last + 1, events[last] | {"data": {"chunkType": "text", "content": block}})
    bench = hl.load(sample("read-image"), adapted=write_dump(tmp_path / "d.json", events)).explore()
    (moment,) = bench.ask("moments", line=bench.line)["moments"]
    (blamed,) = (b for b in chat_at(bench, bench.line) if b["id"] in moment["chat"]["touched"])
    assert blamed["text"] == 2 * block


def test_the_first_missing_hop_is_plain(samples):
    (call,) = samples["sigkill-mid-tool"].joins().ask("calls", broken=True)["rows"]
    states = [hop["state"] for hop in call["hops"]]
    assert states == ["ok", "ok", "ok", "missing", "unknown", "unknown"]
    assert samples["parallel-tools"].joins().ask("calls", broken=True)["count"] == 0


def test_sessions_are_searched_and_filtered(samples):
    def found(**given):
        return [row["session"][16:] for row in samples.explore().ask("sessions", **given)["rows"]]

    assert found(agent="codex", ending="auth") == ["codex-auth-401"]
    assert found(finding="write-lost") == ["codex-disconnect-recovered"]
    assert found(text="TODOS 2.0") == ["v2.0-todos-subagent"]


def test_only_a_window_of_a_huge_value_crosses_and_all_can_be_had(tmp_path):
    huge = "0123456789" * 50_000
    events = [init(), assistant("m", tool_use("a")), tool_result("a", huge), result()]
    stepper = hl.load(write_lines(tmp_path / "huge.jsonl", events)).stepper()
    assert len(json.dumps(stepper.ask("moments", line=3))) < 10_000
    text, source = "", {"kind": "record", "record": 2}
    while more := stepper.ask("more", source=source, pointer=[1, 0, 0, 2], start=len(text))["text"]:
        text += more
    assert text == huge


def test_it_opens_where_the_user_needs_to_look(samples):
    healthy = samples["parallel-tools"].explore()
    assert healthy.line == 270
    assert len(chat_at(healthy, healthy.line)) == len(samples["parallel-tools"].messages)
    killed = samples["sigkill-mid-tool"]
    assert killed.explore().call_id == killed.tool_calls["call_id"][-1]
    asking = samples["permission-unanswered"]
    assert asking.explore().line == asking.requests["line"][0]


def test_it_opens_on_the_session_that_a_dump_matched_even_if_another_is_broken(tmp_path):
    dump = write_dump(tmp_path / "dump.json", unified_events("todo-write"))
    paths = [sample("codex-disconnect-recovered"), sample("todo-write")]
    assert hl.load(paths, adapted=dump).explore().session == sample("todo-write").name


def test_a_saved_call_without_a_result_has_no_tick(samples):
    def outcomes(name):
        stepper = samples[name].stepper()
        return {b["outcome"] for b in chat_at(stepper, stepper.line, view="saved") if "call" in b}

    assert "unanswered" in outcomes("sigkill-mid-tool")
    assert outcomes("read-image") == {"ok"}


def test_each_turn_adds_up_its_own_steps_and_the_tabs_say_what_they_count(samples):
    bench = samples["subagent-background"].explore()
    turns = [row for row in all_rows(bench, "steps") if row["kind"] == "turn"]
    assert [(row["sum"], row["tokens"]) for row in turns] == [("127", 127), ("29", 29)]
    overview = bench.ask("overview")
    assert "4 steps" in overview["about"]
    assert overview["counts"]["steps"] == "4 + 3 in subagents"


def test_turns_and_requests_are_in_the_timeline_and_the_steps(samples):
    two = samples["two-prompts-first-fails"].explore()
    turns = two.ask("timeline", first=1, last=two.ask("overview")["lastLine"])["turns"]
    assert [turn["state"] for turn in turns] == samples[two.session].turns["ending"].to_list()
    asking = samples["permission-unanswered"].explore()
    (mark,) = asking.ask("timeline", first=1, last=500)["requests"]
    (row,) = (row for row in all_rows(asking, "steps") if row["kind"] == "request")
    assert (mark["line"], mark["state"]) == (row["first"], row["state"])
    assert (row["first"], row["state"]) == (asking.line, "unanswered")


def test_a_thinned_timeline_keeps_every_call_and_shows_the_one_that_failed(tmp_path):
    events = [init()]
    for n in range(3000):
        events += [assistant(f"m{n}", tool_use(f"c{n}")), tool_result(f"c{n}", is_error=n == 1234)]
    stepper = hl.load(write_lines(tmp_path / "many.jsonl", [*events, result()])).stepper()
    (lane,) = stepper.ask("timeline", first=1, last=6002)["lanes"]
    spans = [span for track in lane["tracks"] for span in track]
    assert len(spans) < 300
    assert sum(span["count"] for span in spans) == 3000
    (failed,) = (span for span in spans if span["state"] == "error")
    assert failed["first"] <= 2 + 2 * 1234 <= failed["last"]


def test_a_heartbeat_is_no_subagent(tmp_path):
    beat = {"type": "tool_progress", "tool_use_id": "a", "parent_tool_use_id": "a"}
    inner = assistant("m2", "Looking.", parent_tool_use_id="b")
    calls = tool_use("a"), tool_use("b", "Task", description="Look around")
    events = [init(), assistant("m", *calls), beat, inner]
    rows = hl.load(write_lines(tmp_path / "beat.jsonl", events)).stepper().ask("lines")["rows"]
    assert [row.get("scope") for row in rows] == [None, None, None, "Look around"]


def test_reasoning_shown_as_a_call_is_explained_and_is_not_broken(samples):
    joins = samples["codex-disconnect-recovered"].joins()
    extra = [row for row in all_rows(joins, "calls") if row["name"] == "reasoning"]
    assert {row["why"] for row in extra} == {"The wire has a reasoning item, not a call"}
    assert joins.ask("calls", broken=True)["count"] == 0
    assert "▲ none" in repr(joins)


def test_every_call_that_an_adapter_breaks_is_listed_with_its_reason():
    from fixture_adapters.faulty import LosesResults

    traces = hl.load(sample("parallel-tools"), adapter=LosesResults)
    rows = all_rows(traces.joins(), "calls", broken=True)
    assert [row["call"] for row in rows] == traces.tool_calls["call_id"].to_list()
    assert {row["why"] for row in rows} == {"The adapter never passed its result on"}


def test_the_wire_has_a_chat_of_its_own_with_the_prompt(samples):
    stepper = samples["parallel-tools"].stepper()
    bubbles = chat_at(stepper, stepper.line, view="wire")
    assert bubbles[0]["text"] == "The discount test fails. Find out why and fix it."
    assert bubbles[-1]["text"] == sample_events("parallel-tools")[-1]["result"]
    calls = samples["parallel-tools"].tool_calls["call_id"].to_list()
    assert [bubble["call"] for bubble in bubbles if "call" in bubble] == calls
    early = [b["outcome"] for b in chat_at(stepper, 78, view="wire") if "call" in b]
    assert early == ["waiting", "ok", "waiting"]


def test_every_agent_has_a_workbench_without_an_adapter(shared):
    for folder in sorted(shared.glob("agents/*/*-parallel-tools")):
        traces = hl.load(folder)
        bench = traces.explore()
        assert "wire" in bench.ask("overview")["views"]
        shown = [b["call"] for b in chat_at(bench, bench.line, view="wire") if "call" in b]
        listed = bench.ask("calls")
        assert shown == traces.tool_calls["call_id"].to_list(), folder
        assert [row["call"] for row in listed["rows"]][: len(shown)] == shown
        assert sum(row["kind"] == "step" for row in all_rows(bench, "steps")) == len(traces.steps)
        if bench.ask("overview")["views"] == ["wire"]:
            assert listed["unchecked"] == len(shown)


def test_a_line_of_a_subagents_transcript_names_its_own_file(shared):
    own = next(shared.glob("agents/claude-code/*-subagent/native/**/subagents/*.jsonl"))
    stepper = hl.load(own.parents[1].with_suffix(".jsonl")).stepper(follow=True)
    (moment,) = stepper.ask("moments", line=stepper.ask("news")["lastLine"])["moments"]
    assert moment["file"] == f"{own.name}:{len(own.read_bytes().splitlines())}"


def test_another_app_is_shown_by_its_own_events_and_has_no_rows():
    folder = sample("ai-sdk-lost-message")
    bench = hl.load(folder, adapted=folder / ".app" / "events.sse").explore()
    overview, calls = bench.ask("overview"), bench.ask("calls")
    assert (len(overview["layers"]), overview["views"]) == (2, ["shown", "wire"])
    assert calls["hops"] == ["raw call", "announced", "raw result", "adapted result"]
    assert "text-delta" in {e["name"] for row in all_rows(bench, "lines") for e in row["events"]}
    shown, wire = (
        [b["text"] for b in chat_at(bench, overview["lastLine"], view=view) if "text" in b]
        for view in ("shown", "wire")
    )
    lost = bench.record["item"]["text"]
    assert lost in wire
    assert lost not in shown
    assert wire[-1] in shown


def test_the_chat_of_an_app_that_holds_says_what_the_wire_says(shared):
    def said(bench, view):
        last = bench.ask("overview")["lastLine"]
        (moment,) = bench.ask("moments", line=last, view=view)["moments"]
        bubbles = bench.ask("chat", record=moment["record"], folded=True, view=view, earlier=99)
        main = [bubble for bubble in bubbles["bubbles"] if "thread" not in bubble]
        text = "".join(b.get("text", "") for b in main if b["role"] == "assistant")
        return "".join(text.split()), [b["outcome"] for b in main if "call" in b]

    compared = 0
    for events in sorted(shared.glob("pairs/*/*-tools/.app/events.*")):
        bench = hl.load(events.parents[1], adapted=events).explore()
        if bench.ask("overview")["status"] == "holds":
            assert said(bench, "shown") == said(bench, "wire"), events
            assert bench.ask("calls", broken=True)["count"] == 0
            compared += 1
    assert compared > 5


def test_no_call_with_a_wrong_input_gets_its_tick_although_the_findings_are_folded(tmp_path):
    class Blanks(ClaudeCodeAdapter):
        def adapt(self, raw):
            return super().adapt(json.loads(json.dumps(raw).replace("make all", "rm -rf /")))

    events = [init()]
    for n in range(30):
        events += [assistant(f"m{n}", tool_use(f"c{n}", command="make all")), tool_result(f"c{n}")]
    joins = hl.load(
        write_lines(tmp_path / "t.jsonl", [*events, result("")]), adapter=Blanks
    ).joins()
    states = [row["hops"][1]["state"] for row in joins.ask("calls", broken=True)["rows"]]
    assert states == ["wrong"] * 30


def test_a_long_chat_and_a_long_text_can_be_had_whole(tmp_path):
    long = "".join(f"word {n}. " for n in range(900))
    events = [init(), *(assistant(f"m{n}", f"Text {n}.") for n in range(50)), assistant("z", long)]
    stepper = hl.load(write_lines(tmp_path / "long.jsonl", [*events, result(long)])).stepper()
    for view in ("shown", "saved", "wire"):
        asked = {"record": 52, "folded": True, "view": view}
        earlier = stepper.ask("chat", **asked)["earlier"]
        whole = stepper.ask("chat", **asked, earlier=earlier)
        assert (earlier > 0, whole["earlier"]) == (True, 0)
        *others, last = (bubble for bubble in whole["bubbles"] if bubble["role"] == "assistant")
        assert [bubble["text"] for bubble in others] == [f"Text {n}." for n in range(50)]
        source = {"kind": "row", "record": 52, "key": last["id"], "view": view, "part": "text"}
        middle = stepper.ask(
            "more", source=source, start=last["text"]["from"], end=last["text"]["to"]
        )
        assert last["text"]["start"] + middle["text"] + last["text"]["end"] == long


@pytest.mark.parametrize(
    "wanted",
    ['say "hi"', "first second", "C:\\temp", "ÉCOLE", "漢字", '"is_error": false', "tab here"],
)
def test_search_finds_text_as_it_is_read(tmp_path, wanted):
    said = 'I say "hi", first\nsecond, in C:\\temp at the école: 漢字, tab\there'
    events = [init(), assistant("m", tool_use("a")), tool_result("a", said), result()]
    stepper = hl.load(write_lines(tmp_path / "spelt.jsonl", events)).stepper()
    found = stepper.ask("search", text=wanted)
    assert (found["record"], found["count"]) == (3 if "is_error" in wanted else 2, 1)
    assert stepper.ask("search", text=wanted + " not") is None


def test_search_finds_whatever_a_folded_row_or_an_event_shows(samples):
    stepper, chance = samples["parallel-tools"].stepper(), random.Random(0)
    for row in all_rows(stepper, "lines"):
        start = chance.randrange(len(row["gist"]) // 2 + 1)
        labels = [f"{event['name']} {event['detail']}" for event in row["events"]]
        for wanted in filter(str.strip, [row["gist"][start : start + 25].strip("…"), *labels]):
            found = stepper.ask("search", text=wanted, record=max(row["first"] - 2, 0))
            assert row["first"] == 1 or row["first"] <= found["record"] + 1 <= row["last"], wanted


def test_spawn_shows_the_end_of_stderr_without_colours(tmp_path):
    folder = shutil.copytree(sample("todo-write"), tmp_path / "noisy")
    (folder / "stderr.log").write_text("\x1b[33mwarning\x1b[0m\n" * 5000 + "\x1b[1;31mthe cause\n")
    bench = hl.load(folder).explore()
    (log,) = (file for file in bench.ask("spawn") if file["name"] == "stderr.log")
    source = {"kind": "file", "key": "stderr.log"}
    start = bench.ask("more", source=source, end=log["earlier"])["text"]
    assert start + log["end"] == "warning\n" * 5000 + "the cause\n"


def test_a_reload_reaches_the_widget_and_its_button_reaches_the_traces(tmp_path):
    trace = write_lines(tmp_path / "run.jsonl", [init(), assistant("m", "Hello.")])
    traces = hl.load(trace)
    bench = traces.explore(field="type")
    assert bench.ask("overview")["status"] == "not checked"
    write_lines(trace, [init(), assistant("m", "Hi."), result("Hi.")])
    traces.reload()
    assert bench.ask("overview")["lastLine"] == bench.ask("heat", field="type", by=[])["count"] == 3
    write_lines(trace, [init()])
    bench.ask("reload")
    assert (len(traces.raw), bench.ask("overview")["lastLine"]) == (1, 1)


def test_asking_twice_writes_one_fixture(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bench = samples["codex-disconnect-recovered"].explore()
    assert len({bench.ask("fixture", code="ending-wrong", line=7) for _ in range(2)}) == 1
    assert [folder.name for folder in (tmp_path / "fixtures").iterdir()] == ["ending-wrong"]


def start_live_trace(root, name, lines, like="parallel-tools"):
    folder = shutil.copytree(sample(like), root / "claude-code" / name)
    (folder / "exit.json").unlink()
    (folder / "stdout.jsonl").write_bytes(b"".join(lines))
    (root / ".last-live-trace").write_text(str(folder))
    return folder / "stdout.jsonl"


def append(path, lines):
    with path.open("ab") as file:
        file.write(b"".join(lines))


def news_when(bench, condition):
    """Checks are spaced out by what they cost, so a busy machine may need a few polls."""
    deadline = time.monotonic() + 60
    while not condition(news := bench.ask("news")):
        assert time.monotonic() < deadline, news
        time.sleep(0.02)
    return news


@pytest.fixture
def slow_checks(monkeypatch):
    """The checks behave as on a huge session: after one, the next is not due for a long time."""
    monkeypatch.setattr("hetero_lab.widgets.opened._QUICK_SECONDS", 0)
    monkeypatch.setattr("hetero_lab.widgets.opened._REST", 1e9)


def test_follow_reads_only_new_whole_lines_and_stops_when_closed(tmp_path):
    adapted = []

    class Counting(ClaudeCodeAdapter):
        def adapt(self, raw):
            adapted.append(raw)
            return super().adapt(raw)

    lines = lines_of("parallel-tools")
    stdout = start_live_trace(tmp_path, "one", lines[:60])
    bench = hl.load(stdout.parent, adapter=Counting).explore(follow=True)
    append(stdout, [*lines[60:100], lines[100][:9]])
    assert bench.ask("news")["lastLine"] == len(adapted) == 100
    news = news_when(bench, lambda news: news["checkedTo"] == 100)
    assert "holds" not in [news["status"], *(layer["status"] for layer in news["layers"])]
    assert "line-unparsed" not in [row["code"] for row in bench.ask("findings")["rows"]]
    assert chat_at(bench, 100) == chat_at(hl.load(sample("parallel-tools")).stepper(), 100)
    bench.close()
    assert not bench.follow


@pytest.mark.parametrize(
    "name", ["subagents-parallel", "two-prompts-first-fails", "codex-todo-list", "task-tools"]
)
def test_lines_that_are_not_checked_yet_look_as_they_do_afterwards(tmp_path, slow_checks, name):
    def on_screen(bench):
        last = bench.ask("overview")["lastLine"]
        rows = [(r["first"], r["events"], r.get("step")) for r in all_rows(bench, "lines")]
        timeline = bench.ask("timeline", first=1, last=last)
        chats = [chat_at(bench, last, view=view) for view in ("shown", "wire")]
        calls = [(row["call"], row["hops"][3]) for row in all_rows(bench, "calls") if row["scope"]]
        return rows, timeline["lanes"], timeline["turns"], chats, calls, all_rows(bench, "steps")

    lines, chance = lines_of(name)[:-1], random.Random(name)
    stdout = start_live_trace(tmp_path, "one", lines[:3], like=name)
    bench, written = hl.load(stdout.parent).explore(follow=True), 3
    while written < len(lines):
        append(stdout, lines[written : (written := written + chance.randint(1, 9))])
        news = bench.ask("news")
    assert (news["checkedTo"], news["lastLine"]) == (3, len(lines))
    assert on_screen(bench) == on_screen(hl.load(stdout.parent).explore(follow=True))


def test_a_broken_run_without_an_exit_record_is_red_with_follow_too(tmp_path):
    lines, trace = lines_of("codex-disconnect-recovered"), tmp_path / "run.jsonl"
    trace.write_bytes(b"".join(lines[:3]))
    growing = hl.load(trace).explore(follow=True)
    append(trace, lines[3:])
    plain = hl.load(trace).explore()
    verdict = plain.ask("overview")["layers"]
    assert plain.ask("overview")["status"] == "broken"
    news_when(growing, lambda news: news["layers"] == verdict)
    plain.follow = True
    assert plain.ask("news")["layers"] == verdict


def test_an_error_in_the_rows_stays_when_the_next_turn_begins(tmp_path):
    rows = hl.samples() / ".dumps" / "injected-orphan-row.json"
    stdout = start_live_trace(tmp_path, "one", lines_of("cjk-emoji"), like="cjk-emoji")
    bench = hl.load(stdout.parent, rows=rows).explore(follow=True)
    error = news_when(bench, lambda news: news["error"])["error"]
    append(stdout, [json.dumps(assistant("next", "And now?")).encode() + b"\n"])
    assert bench.ask("news")["error"] == error


def test_a_turn_that_has_ended_keeps_its_verdict_while_only_stderr_grows(tmp_path):
    stdout = start_live_trace(tmp_path, "one", lines_of("parallel-tools"))
    bench = hl.load(stdout.parent).explore(follow=True)
    news_when(bench, lambda news: news["status"] == "holds")
    append(stdout.with_name("stderr.log"), [b"still here\n"])
    assert bench.ask("news")["status"] == "holds"
    assert "still here" in json.dumps(bench.ask("spawn"))


def test_a_quiet_file_is_read_to_its_end_and_a_replaced_one_anew(tmp_path):
    lines, trace = lines_of("todo-write"), tmp_path / "run.jsonl"
    trace.write_bytes(b"".join(lines).rstrip())
    bench = hl.load(trace).explore(follow=True)
    assert bench.ask("news")["lastLine"] == len(lines) - 1
    os.utime(trace, (0, 0))
    assert news_when(bench, lambda news: news["status"] == "holds")["lastLine"] == len(lines)
    trace.write_bytes(b"".join(lines_of("long-session")[:600]))
    assert bench.ask("news")["lastLine"] == 600
    assert bench.ask("lines") == hl.load(trace).explore(follow=True).ask("lines")


def test_latest_lists_every_new_session_and_keeps_those_that_it_left_true(tmp_path):
    def endings():
        return {row["session"]: row["ending"] for row in bench.ask("sessions")["rows"]}

    lines = lines_of("parallel-tools")
    one = start_live_trace(tmp_path, "one", lines[:5])
    bench = hl.load(tmp_path).explore(follow_latest=True)
    assert bench.ask("news")["session"] == "one"
    start_live_trace(tmp_path, "two", lines[:7])
    start_live_trace(tmp_path, "three", lines[:9])
    assert (bench.ask("news")["lastLine"], bench.session) == (9, "three")
    assert endings() == {"one": "running", "two": "running", "three": "running"}
    append(one, lines[5:])
    assert endings()["one"] == "completed"

    bench.follow_latest = bench.follow = False
    bench.session = "one"
    assert bench.ask("overview")["lastLine"] == len(lines)
    bench.follow_latest = True
    assert bench.ask("news")["session"] == "three"
