"""The user's adapter as Python, and as a command."""

import importlib
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from replaying import NOW, adapt, adapt_trace, json_lines, record_reads, sample
from support import assistant, errors, init, result, tool_result, tool_use, write_lines

import hetero_lab as hl
from hetero_lab._util.errors import TraceError
from hetero_lab.adapters.builtin import (
    BuiltIn,
    ClaudeCodeAdapter,
    CodexAdapter,
    CodexAppServerAdapter,
)
from hetero_lab.adapters.choose import adapter_source
from hetero_lab.adapters.contract import Spawn
from hetero_lab.lobehub.host import start

CLAUDE = Spawn("claude-code", NOW)
SAYS = """
class Mine:
    def adapt(self, raw):
        return [{{"type": {word}}}]
    def flush(self):
        return []
"""


def types(output):
    return [event["type"] for event in output.events]


class Scripted:
    """Does what each line says."""

    def __init__(self):
        self.seen = []

    def adapt(self, raw):
        print("adapting")
        if "returns" in raw:
            return raw["returns"]
        while raw.get("hangs"):
            pass
        self.seen.append(raw.pop("n"))
        return [{"type": "seen", "stepIndex": 0, "data": {"seen": self.seen, **raw}}]

    def flush(self):
        return [{"type": "flushed", "data": {"set": {1}} if self.seen == [0] else None}]


def test_a_subclass_changes_one_thing_and_serves_only_its_agents():
    class Gullible(ClaudeCodeAdapter):
        def is_quota_hit(self, rate_info):
            return "resetsAt" in rate_info

    source, folder = adapter_source(Gullible), sample("allowed-then-connection-reset")
    ours, theirs = adapt_trace(folder).events, adapt_trace(folder, source).events
    assert (ours[-1]["data"]["code"], theirs[-1]["data"]["code"]) == ("overloaded", "rate_limit")
    assert ours[:-1] == theirs[:-1]
    assert start(source, Spawn("codex", NOW)) is None
    assert source.label == "Gullible"


def test_the_host_does_its_part_for_the_users_adapter():
    started = [{"method": "turn/started", "params": {}}]
    source = adapter_source(CodexAppServerAdapter)
    output = adapt(started, "codex-app-server", source, meta={"model": "gpt"})
    assert output.events[0]["data"]["model"] == "gpt"
    assert types(adapt([], "claude-code-sdk", adapter_source(Scripted)))[-1] == "agent_runtime_end"


def test_a_throw_is_a_crash_and_neither_lines_nor_events_are_shared(capsys):
    values = [{"n": 1}, {}, {"n": 3}]
    output = adapt(values, source=adapter_source(Scripted))
    assert [event["data"] for event in output.events] == [{"seen": [1]}, {"seen": [1, 3]}, None]
    assert output.lines == [1, 3, None]
    assert values == [{"n": 1}, {}, {"n": 3}]
    ((line, stack),) = output.crashes
    assert line == 2 and "KeyError: 'n'" in stack and "hetero_lab" not in stack
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ({"returns": None}, "list of events, but returned null"),
        ({"returns": [3]}, "must be a JSON object"),
        ({"n": 0}, "not JSON"),
    ],
)
def test_a_malformed_return_value_says_what_is_wrong(line, complaint):
    (crash,) = adapt([line], source=adapter_source(Scripted)).crashes
    assert complaint in crash.stack


@pytest.mark.parametrize(
    ("event", "complaint"),
    [({"data": {}}, "string `type`"), ({"type": "x", "data": 3}, "`data` must be an object")],
)
def test_a_malformed_event_of_lobehub_says_what_is_wrong(event, complaint):
    class Malformed(ClaudeCodeAdapter):
        def flush(self):
            return [*super().flush(), event]

    (message,) = hl.load(sample("read-image"), adapter=Malformed).findings["message"]
    assert complaint in message


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_a_hang_names_its_line(monkeypatch):
    monkeypatch.setenv("HETERO_LAB_TIMEOUT", "0.2")
    with pytest.raises(TraceError, match="Scripted hangs at line 2"):
        adapt([{"n": 1}, {"hangs": True}], source=adapter_source(Scripted))


def test_a_factory_can_decline_an_agent():
    source = adapter_source(lambda agent: {"claude-code": Scripted}[agent]())
    assert start(source, Spawn("codex", NOW)) is None
    assert start(source, CLAUDE) is not None


def test_close_picks_up_an_edit_to_a_file_and_its_neighbour(tmp_path):
    file, neighbour = tmp_path / "mine.py", tmp_path / "mine_words.py"
    file.write_text("from mine_words import WORD" + SAYS.format(word="WORD + '1'"))
    neighbour.write_text("WORD = 'a'")
    source = adapter_source(file)
    assert types(adapt([{}], source=source)) == ["a1"]
    file.write_text(file.read_text().replace("'1'", "'2'"))
    neighbour.write_text("WORD = 'b'")
    assert types(adapt([{}], source=source)) == ["a1"]
    source.close()
    assert types(adapt([{}], source=source)) == ["b2"]


def test_a_class_follows_edits_to_its_module(tmp_path, monkeypatch):
    file = tmp_path / "edited_adapter.py"
    file.write_text(SAYS.format(word="'a'"))
    monkeypatch.syspath_prepend(tmp_path)
    mine = importlib.import_module("edited_adapter").Mine
    assert types(adapt([{}], source=adapter_source(mine))) == ["a"]
    file.write_text(SAYS.format(word="'b'"))
    assert types(adapt([{}], source=adapter_source(mine))) == ["b"]


def test_one_of_several_classes_must_be_named(tmp_path):
    file = tmp_path / "two.py"
    file.write_text(SAYS.format(word="'a'") + SAYS.format(word="'b'").replace("Mine", "Other"))
    with pytest.raises(TraceError, match=r"several adapters \(Mine, Other\)"):
        start(adapter_source(file), CLAUDE)
    assert types(adapt([{}], source=adapter_source(f"{file}:Other"))) == ["b"]
    file.write_text("def broken(:")
    with pytest.raises(TraceError, match="SyntaxError"):
        start(adapter_source(file), CLAUDE)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"adapter": "absent.py"}, "no such file"),
        ({"adapter": "absent.ts"}, "no such file"),
        ({"adapter": sys.executable}, "adapter command"),
        ({"adapter": dict}, "needs adapt"),
        ({"adapter": Scripted()}, "not as an instance"),
        ({"adapter_cmd": "no-such-program-here"}, "no such program"),
        ({"adapter_cmd": "'unclosed"}, "quotation"),
        ({"adapter_cmd": []}, "empty"),
        ({"adapter": Scripted, "adapter_cmd": "x"}, "not both"),
    ],
)
def test_what_cannot_run_is_refused_at_once(given, complaint):
    with pytest.raises(TraceError, match=complaint):
        adapter_source(**given)


def test_reads_of_a_python_class_are_those_of_the_same_code_built_in():
    values = json_lines(sample("task-tools") / "stdout.jsonl")
    arguments = CLAUDE, values, [value["type"] for value in values]
    reads = record_reads(adapter_source(ClaudeCodeAdapter), *arguments)
    assert reads.found and reads == record_reads(BuiltIn(), *arguments)


def command(code):
    return adapter_source(adapter_cmd=[sys.executable, "-c", f"import json, os, sys, time\n{code}"])


ECHO = """
print("starting")
for n, line in enumerate(sys.stdin, 1):
    print("x" * 100, file=sys.stderr)
    kind = os.environ["HETERO_LAB_AGENT_TYPE"]
    print(json.dumps({"type": kind, "data": json.loads(line), "line": n}))
print(json.dumps({"type": "end"}))
print(json.dumps({"crash": "boom", "line": 2}))
"""


def test_a_command_can_fill_every_pipe_and_its_lines_are_the_files():
    values = [{"text": "é" * 200, "n": n} for n in range(3000)]
    run = start(command(ECHO), CLAUDE)
    run.feed(values, range(10, 3010))
    run.finish()
    assert [event.get("data") for event in run.output.events] == [*values, None]
    assert run.output.lines == [*range(10, 3010), None]
    assert run.output.events[0]["type"] == "claude-code"
    assert run.output.crashes == [(11, "boom")]


@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        ("time.sleep(60)", "hangs after line 1"),
        ("sys.exit('no luck')", r"(?s)exited with code 1 after line 1.*\nno luck"),
    ],
)
def test_a_command_that_hangs_or_dies_leaves_no_process(monkeypatch, tmp_path, ending, complaint):
    monkeypatch.setenv("HETERO_LAB_TIMEOUT", "1")
    monkeypatch.chdir(tmp_path)
    code = 'open("pid", "w").write(str(os.getpid()))\n'
    code += """print('{"type": "x", "line": 1}', flush=True)"""
    with pytest.raises(TraceError, match=complaint):
        adapt([{}, {}], source=command(f"{code}\n{ending}"))
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_ends_the_command(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    code = """open("pid", "w").write(str(os.getpid()))\ninput()\nos.kill(os.getppid(), 2)"""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            adapt([{}], source=command(f"{code}\ntime.sleep(60)"))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_reads_of_a_command_are_refused():
    with pytest.raises(TraceError, match="cannot be watched"):
        record_reads(command(""), CLAUDE, [], [])


def test_a_module_in_a_package_is_imported_by_name_and_reloaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_app").mkdir()
    (tmp_path / "my_app/__init__.py").touch()
    (tmp_path / "my_app/words.py").write_text("WORD = 'first'")
    (tmp_path / "my_app/mine.py").write_text("from .words import WORD" + SAYS.format(word="WORD"))
    traces = hl.load(sample("read-image"), adapter="my_app.mine:Mine")
    assert set(traces.adapted["type"]) == {"first"}
    (tmp_path / "my_app/words.py").write_text("WORD = 'again'")
    assert set(traces.reload().adapted["type"]) == {"again"}
    with pytest.raises(TraceError, match="No module named"):
        len(hl.load(sample("read-image"), adapter="my_app.yours:Mine").adapted)


def test_the_verdict_on_a_crash_names_the_error():
    verdict = repr(hl.load(sample("read-image"), adapter=Scripted))
    assert "KeyError: 'n'" in verdict
    assert "Traceback" not in verdict


@pytest.mark.parametrize("pause", [0, 0.02])
def test_a_command_that_prints_for_ever_is_stopped(monkeypatch, tmp_path, pause):
    monkeypatch.setenv("HETERO_LAB_TIMEOUT", "1")
    monkeypatch.chdir(tmp_path)
    code = 'open("pid", "w").write(str(os.getpid()))\n'
    code += f"""while True: print('{{"type": "x", "line": 1}}', flush=True); time.sleep({pause})"""
    with pytest.raises(TraceError, match="does not stop printing"):
        adapt([{}, {}], source=command(code))
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


PEAK = """
import sys, tracemalloc, polars, hetero_lab as hl
from hetero_lab.adapters.builtin import ClaudeCodeAdapter
tracemalloc.start()
traces = hl.load(sys.argv[1], adapter=ClaudeCodeAdapter)
print(traces.sessions["verdict"].item(), traces.adapted["data"].str.len_bytes().sum())
print(tracemalloc.get_traced_memory()[1])
"""


def test_many_calls_in_one_step_do_not_take_quadratic_memory(tmp_path):
    ids = [f"toolu_{n}" for n in range(1500)]
    calls = [assistant("m1", tool_use(id, command=f"echo {id}")) for id in ids]
    lines = [init(), *calls, *map(tool_result, ids), assistant("m2", "done"), result()]
    command = [sys.executable, "-c", PEAK, write_lines(tmp_path / "t.jsonl", lines)]
    verdict, size, peak = subprocess.check_output(command, text=True).split()
    assert verdict == "holds" and int(size) < 10e6 and int(peak) < 100e6


def test_the_adapter_runs_once_for_all_frames_until_a_reload():
    class Counted(ClaudeCodeAdapter):
        runs = 0

        def flush(self):
            Counted.runs += 1
            return super().flush()

    paths = [sample("read-image"), sample("todo-write")]
    traces, built_in = hl.load(paths, adapter=Counted), hl.load(paths)
    for frame in ("findings", "adapted", "messages", "tool_calls"):
        assert getattr(traces, frame).equals(getattr(built_in, frame))
    assert len(traces[0].adapted) and traces.diff(built_in).changes.is_empty()
    assert Counted.runs == 2
    assert len(traces.reload().sessions) and Counted.runs == 4


IN_WORKERS = """
import os, time
from hetero_lab.adapters.builtin import ClaudeCodeAdapter
class Mine(ClaudeCodeAdapter):
    def flush(self):
        with open("runs", "a") as file:
            file.write(f"{os.getpid()}\\n")
        if len(set(open("runs"))) == 1:
            time.sleep(0.02)  # leaves work for a worker that is still starting
        return super().flush()
"""


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")
def test_workers_run_the_named_adapter_and_import_nothing_else_from_the_folder(tmp_path):
    for n in range(1100):  # enough for workers to be used
        write_lines(tmp_path / f"traces/{n}.jsonl", [init(), assistant("m", "Hi"), result("Hi")])
    (tmp_path / "app").mkdir()
    (tmp_path / "app/mine.py").write_text(IN_WORKERS)
    for name in ("loky", "importlib", "pickle", "zlib", "orjson", "msgspec", "inspect"):
        (tmp_path / f"{name}.py").write_text("open('imported', 'w')")
    program = [sys.executable, "-P", "-m", "hetero_lab"]
    command = [*program, "check", "traces", "--adapter", "app/mine.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    processes = (tmp_path / "runs").read_text().split()
    assert "all hold 1,100" in run.stdout
    assert len(processes) == 1100 and len(set(processes)) > 1
    assert not (tmp_path / "imported").exists()


def test_a_resumed_thread_gets_the_total_of_the_run_before_it(tmp_path):
    class Forgetful(CodexAdapter):
        def adapt(self, raw):
            return super().adapt({k: v for k, v in raw.items() if k != "initialCumulativeUsage"})

    folders = sample("codex-resume-first-turn"), sample("codex-resume-second-turn")
    lines = [line for folder in folders for line in json_lines(folder / "stdout.jsonl")]
    for paths in (folders, write_lines(tmp_path / "both.jsonl", lines)):
        traces = hl.load(paths, adapter=CodexAdapter)
        usage = json.loads(traces.adapted.filter(type="step_complete")["data"][-1])["usage"]
        assert usage["totalInputTokens"] == traces.sessions["own_input_tokens"][-1]
        assert usage["totalInputTokens"] == traces.turns["input_tokens"][-1]
        assert not errors(traces)
        assert [code for code, _ in errors(hl.load(paths, adapter=Forgetful))] == ["usage-wrong"]
    assert not errors(hl.load(folders[1], adapter=Forgetful))
    assert hl.load(folders[1]).turns["input_tokens"].item() is None
