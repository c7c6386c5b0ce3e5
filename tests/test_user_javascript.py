"""The user's adapter and reducer as JavaScript or TypeScript, in real runtimes."""

import shutil
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
import pytest
from replaying import NOW, adapt, adapt_trace, execute, json_lines, record_reads, sample

from hetero_lab._util.errors import TraceError
from hetero_lab.adapters.choose import adapter_source
from hetero_lab.adapters.contract import Spawn
from hetero_lab.adapters.javascript import find_runtime
from hetero_lab.lobehub.host import start
from hetero_lab.lobehub.persistence.user_reducer import reducer_source

TOOLS = Path(__file__).parent / "js/node_modules/.bin"
REGISTRY = Path(__file__).parent / "js/project/registry.ts"
CLAUDE = Spawn("claude-code", NOW)
SCRIPTED = """
export const createAdapter = () => ({
  count: 0,
  adapt(raw) {
    while (raw.hangs);
    if (raw.exits) process.exit(3);
    if (raw.throws) raw.missing.key;
    if (raw.awaits) return Promise.reject(new Error("late"));
    if (raw.forgets) return;
    return [{ type: "first", data: { pid: process.pid, count: ++this.count, text: raw.text } }];
  },
  flush: () => [],
});
"""

pytestmark = pytest.mark.skipif(not TOOLS.is_dir(), reason="run `npm install --prefix tests/js`")


@pytest.fixture(params=["bun", "tsx"])
def runtime(request, monkeypatch):
    monkeypatch.setenv("HETERO_LAB_JS_RUNTIME", shutil.which(request.param, path=TOOLS))


@pytest.fixture
def closed():
    with ExitStack() as stack:
        yield lambda source: stack.enter_context(closing(source))


@pytest.fixture
def module(tmp_path):
    def write(text, name="mine.ts"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def chat(rows):
    return [(r["id"], r["role"], r["content"], r.get("tool_call_id")) for r in rows]


def test_a_typescript_project_gives_the_same_chat(runtime, closed, capsys):
    source, folder = closed(adapter_source(REGISTRY)), sample("parallel-tools")
    output = adapt_trace(folder, source)
    assert not output.crashes
    expected = execute(adapt_trace(folder).events).messages.values()
    assert chat(execute(output.events).messages.values()) == chat(expected)
    listed = [len(e["data"]["toolsCalling"]) for e in output.events if "toolsCalling" in e["data"]]
    assert listed[:2] == [1, 2]
    assert output.events[-1]["data"] == {"at": "2026-01-01T00:00:00.000Z"}
    assert start(source, Spawn("codex", NOW)) is None
    source.close()
    assert "registry loaded" in capsys.readouterr().err


def test_a_typescript_reducer_gives_the_same_chat_at_every_event(runtime, closed):
    events, reducer = adapt_trace(sample("parallel-tools")).events, closed(reducer_source(REGISTRY))
    ours = execute(events, history=True, first_id=7)
    theirs = execute(events, history=True, first_id=7, reducer=reducer)
    assert chat(theirs.messages.values()) == chat(ours.messages.values())
    assert theirs.next_id == ours.next_id
    for seq in range(len(events)):
        assert chat(theirs.history.rows_at(seq)) == chat(ours.history.rows_at(seq))


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("throw new Error('no luck')", r"(?s)agent_runtime_end.*no luck.*mine\.ts"),
        ("return []", "must return { state, intents }"),
        ("return { intents: [{ kind: 'createAssistant' }] }", "valid `messageId`"),
    ],
)
def test_a_failing_reducer_is_a_clear_error(runtime, closed, module, body, complaint):
    start = "export const createMainAgentRunState = () => ({});\n"
    source = closed(reducer_source(module(f"{start}export function reduceMainAgent() {{{body}}}")))
    with pytest.raises(TraceError, match=complaint):
        execute([], reducer=source)


def test_reads_are_watched_through_a_proxy(runtime, closed):
    names = ("overloaded-terminal", "parallel-tools")
    values = [value for name in names for value in json_lines(sample(name) / "stdout.jsonl")]
    kinds = [value.get("subtype") or value["type"] for value in values]
    reads = record_reads(closed(adapter_source(REGISTRY)), CLAUDE, values, kinds)
    assert reads.missed["api_retry", ("max_attempts",)] == kinds.count("api_retry") > 0
    assert reads.found["assistant", ("message", "id")] == kinds.count("assistant")
    assert ("api_retry", ("max_retries",)) not in reads.found
    assert ("assistant", ("message", "content", None, "input")) in reads.whole
    assert ("assistant", ("message",)) not in reads.whole


def test_runs_share_one_process_and_survive_their_crashes(runtime, closed, module):
    source = closed(adapter_source(module(SCRIPTED)))
    first, second = start(source, CLAUDE), start(source, CLAUDE)
    text = "\u2028é\ud83d" + "x" * 1_000_000
    first.feed([{}, {"throws": 1}, {"awaits": 1}, {"forgets": 1}], [1, 2, 3, 4])
    second.feed([{"text": text}], [1])
    first.feed([{}] * 2500, range(5, 2505))
    (other,), last = second.output.events, first.output.events[-1]
    assert other["data"] == {"pid": last["data"]["pid"], "count": 1, "text": text}
    assert last["data"]["count"] == 2501
    stacks = dict(first.output.crashes)
    assert "mine.ts:7" in stacks[2] and "runner.mjs" not in stacks[2]
    assert "promise" in stacks[3] and "list of events" in stacks[4]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [({"hangs": 1}, "hangs at line 8"), ({"exits": 1}, "exited with code 3 at line 8")],
)
def test_a_hang_or_a_death_names_its_line_and_leaves_no_process(
    runtime, closed, module, monkeypatch, line, complaint
):
    source = closed(adapter_source(module(SCRIPTED)))
    run = start(source, CLAUDE)
    run.feed([{}], [1])
    process = psutil.Process(run.output.events[0]["data"]["pid"])
    monkeypatch.setenv("HETERO_LAB_TIMEOUT", "0.5")
    with pytest.raises(TraceError, match=complaint):
        run.feed([{}, line, {}], [7, 8, 9])
    with suppress(psutil.NoSuchProcess):
        for _ in range(500):  # a kill takes a moment to land on a grandchild
            if process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
        assert process.status() == psutil.STATUS_ZOMBIE
    monkeypatch.delenv("HETERO_LAB_TIMEOUT")
    assert adapt([{}], source=source).events


def test_close_picks_up_an_edit(runtime, closed, module):
    source = closed(adapter_source(module(SCRIPTED)))
    assert adapt([{}], source=source).events[0]["type"] == "first"
    module(SCRIPTED.replace("first", "later"))
    source.close()
    assert adapt([{}], source=source).events[0]["type"] == "later"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("export const other = 1", "does not export createAdapter"),
        ("import './absent'", r"(?s)cannot be loaded.*absent"),
        ("export const createAdapter = () => mistyped()", "mistyped is not defined"),
    ],
)
def test_an_unusable_module_says_why(runtime, closed, module, text, complaint):
    with pytest.raises(TraceError, match=complaint):
        start(closed(adapter_source(module(text))), CLAUDE)


def test_node_runs_plain_javascript_and_the_app_server_class(closed, module, monkeypatch):
    monkeypatch.setenv("HETERO_LAB_JS_RUNTIME", "node")
    text = """exports.CodexAppServerAdapter = class {
      constructor(options) { this.options = options; }
      adapt(method, params) { return [{ type: method, data: { ...params, ...this.options } }]; }
      flush() { return []; }
    };"""
    source = closed(adapter_source(module(text, "mine.cjs")))
    values = [{"id": 1, "result": {}}, {"method": "turn/started", "params": {"a": 1}}]
    (event,) = adapt(values, "codex-app-server", source, meta={"model": "gpt"}).events
    assert (event["type"], event["data"]) == ("turn/started", {"a": 1, "initialModel": "gpt"})


def test_the_projects_bun_comes_first_and_no_runtime_is_an_error(module, monkeypatch):
    assert Path(find_runtime(REGISTRY)[0]).parent == TOOLS
    assert find_runtime(REGISTRY)[1:] == ["--no-install"]
    monkeypatch.setenv("PATH", "")
    with pytest.raises(TraceError, match="found no bun or tsx or node"):
        adapter_source(module(""))


def test_an_adapter_without_flush_is_refused_at_once(runtime, closed, module):
    source = closed(adapter_source(module(SCRIPTED.replace("flush", "finish"))))
    with pytest.raises(TraceError, match=r"has no flush\(\)"):
        start(source, CLAUDE)
