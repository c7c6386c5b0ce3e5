"""The widgets, from Python."""

import json
import shutil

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


@pytest.fixture(scope="module")
def samples():
    return hl.load(hl.samples())


def chat_at(widget, line, **given):
    answer = widget.ask("moments", line=line, **given)
    return [json.loads(answer["bubbles"][at]) for at in answer["moments"][0]["chat"]["bubbles"]]


def test_it_opens_on_the_first_error(samples):
    bench = samples.explore()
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
    stepper, rows = samples["long-session"].stepper(), []
    while page := stepper.ask("lines", start=len(rows))["rows"]:
        rows += page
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


def start_live_trace(root, name, lines):
    folder = shutil.copytree(sample("parallel-tools"), root / "claude-code" / name)
    (folder / "exit.json").unlink()
    (folder / "stdout.jsonl").write_bytes(b"".join(lines))
    (root / ".last-live-trace").write_text(str(folder))
    return folder / "stdout.jsonl"


def test_follow_reads_only_new_whole_lines_and_stops_when_closed(tmp_path):
    lines = (sample("parallel-tools") / "stdout.jsonl").read_bytes().splitlines(keepends=True)
    stdout = start_live_trace(tmp_path, "one", lines[:60])
    bench = hl.load(stdout.parent).explore(follow=True)
    with stdout.open("r+b") as file:  # were this line read again, it would now be noise
        file.seek(len(b"".join(lines[:30])))
        file.write(b"#")
        file.seek(0, 2)
        file.write(b"".join(lines[60:100]) + lines[100][:9])
    assert bench.ask("news")["lastLine"] == 100
    assert "line-unparsed" not in [row["code"] for row in bench.ask("findings")["rows"]]
    bench.close()
    assert not bench.follow


def test_follow_moves_to_the_latest_live_trace(tmp_path):
    lines = (sample("parallel-tools") / "stdout.jsonl").read_bytes().splitlines(keepends=True)
    start_live_trace(tmp_path, "one", lines[:5])
    bench = hl.load(tmp_path).explore(follow_latest=True)
    assert bench.ask("news")["session"] == "one"
    start_live_trace(tmp_path, "two", lines[:9])
    assert (bench.ask("news")["lastLine"], bench.session) == (9, "two")
