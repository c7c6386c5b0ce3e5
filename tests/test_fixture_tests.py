"""The tests that come with fixtures, under real vitest and pytest: red, then green."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fixture_adapters import faulty
from support import assistant, init, result, sample, write_lines

import hetero_lab as hl

HERE = Path(__file__).parent
MODULES = HERE / "js/node_modules"
FAULTS = {
    "adapter-crashed": "read-image",
    "ending-wrong": "codex-disconnect-recovered",
    "step-extra": "parallel-tools",
    "step-missing": "codex-shell-steps",
    "subagent-leak": "subagents-parallel",
    "text-duplicated": "cjk-emoji",
    "text-lost": "codex-shell-steps",
    "todos-stale": "todo-write",
    "tool-call-invented": "codex-shell-steps",
    "tool-call-lost": "parallel-tools",
    "tool-call-repeated": "parallel-tools",
    "tool-call-wrong": "read-image",
    "tool-result-wrong": "codex-shell-steps",
    "tool-unclosed": "read-image",
    "tool-outcome-wrong": "sigint-mid-tool",
    "tool-result-empty": "read-image",
    "tool-result-lost": "codex-shell-steps",
    "tool-result-unknown": "parallel-tools",
    "usage-wrong": "parallel-tools",
}
AWKWARD = '\'"`${1}` */ </script> \\ \u2028 $name """ (a+[ \n// § run'
GIVES_UP = """
from hetero_lab.adapters.builtin import CodexAdapter

class Mine(CodexAdapter):
    def adapt(self, raw):
        is_retry = raw.get("message", "").startswith("Reconnecting")
        return [] if is_retry and {mended} else super().adapt(raw)
"""
COMMAND = """
import json, sys
from datetime import UTC, datetime
from mine import Mine

adapter = Mine("codex", now=datetime.now(UTC))
for line in sys.stdin:
    for event in adapter.adapt(json.loads(line)):
        print(json.dumps(event))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    if not MODULES.is_dir():
        pytest.skip("run `npm install --prefix tests/js`")
    monkeypatch.setenv("HETERO_LAB_JS_RUNTIME", shutil.which("bun", path=MODULES / ".bin"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "package.json").write_text('{"type": "module"}')
    shutil.copy(HERE / "fixture_adapters/small.ts", tmp_path)
    return tmp_path


def write_adapter(path, fault=""):
    path.write_text(
        f"import {{ withFault }} from './small';\n"
        f"export const createAdapter = withFault('{fault}');"
    )
    return path


def vitest(project):
    """By fixture folder: the first line of each failure."""
    options = ["--reporter=json", "--pool=threads", "--no-isolate", "--no-file-parallelism"]
    command = [shutil.which("vitest", path=MODULES / ".bin"), "run", *options]
    done = subprocess.run(command, cwd=project, capture_output=True, check=False)
    files = json.loads(done.stdout)["testResults"]
    assert all(file["assertionResults"] for file in files), [file["message"] for file in files]
    return {
        Path(file["name"]).parent.name: [
            message.splitlines()[0]
            for test in file["assertionResults"]
            for message in test["failureMessages"]
        ]
        for file in files
    }


def run_pytest(folder):
    """By fixture folder: the failure, or None."""
    report = folder / "report.xml"
    command = [sys.executable, "-B", "-m", "pytest", f"--junitxml={report}", folder]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # they are slow to load
    subprocess.run(command, cwd=folder.parent, env=environment, capture_output=True, check=False)
    return {
        case.get("classname").rpartition("test_")[2]: case[0].get("message") if len(case) else None
        for case in ElementTree.parse(report).iter("testcase")
    }


def test_vitest_fails_on_each_fault_and_passes_once_it_is_mended(project):
    for code, name in FAULTS.items():
        traces = hl.load(sample(name), adapter=write_adapter(project / f"{code}.ts", code))
        traces.fixture(code, project / "fixtures" / code)
    for test in project.glob("fixtures/*/*.test.ts"):
        text = test.read_text()
        assert len(text.splitlines()) <= 28
        assert "hetero-lab" not in text
        assert not re.search(r"\bany\b", text)
    failures = vitest(project)
    assert failures.pop("adapter-crashed")[0].startswith("TypeError")
    assert {code: [f.split(":")[0] for f in found] for code, found in failures.items()} == {
        code: ["AssertionError"] for code in FAULTS if code != "adapter-crashed"
    }
    for code in FAULTS:
        write_adapter(project / f"{code}.ts")
    assert vitest(project) == {code: [] for code in FAULTS}


def test_vitest_for_the_built_in_adapter_a_range_and_awkward_text(project):
    registry = project / "packages/heterogeneous-agents/src/registry.ts"
    registry.parent.mkdir(parents=True)
    shutil.copy(project / "small.ts", registry.parent)
    write_adapter(registry, "ending-wrong")
    hl.load(sample("codex-disconnect-recovered")).fixture("ending-wrong", project / "built-in")
    hl.load(sample("subagents-parallel")).fixture(out=project / "range", lines=(1, 81))
    picky = project / "it's picky.ts"
    picky.write_text(
        "import { withFault } from './small';\n"
        "export const createAdapter = (agent) => {\n"
        "  const adapter = withFault()(agent);\n"
        f"  const isShown = (event) => event.data.content !== {json.dumps(AWKWARD)};\n"
        "  return { ...adapter, adapt: (raw) => adapter.adapt(raw).filter(isShown) };\n"
        "};"
    )
    trace = write_lines(project / "t.jsonl", [init(), assistant("m1", AWKWARD), result()])
    assert hl.load(trace, adapter=picky).fixture("text-lost", project / "text").kept == [AWKWARD]
    failures = vitest(project)
    assert "[ 'error' ] to deeply equal [ 'agent_runtime_end' ]" in failures["built-in"][0]
    assert failures["text"][0].startswith("AssertionError")
    assert failures["range"] == []
    write_adapter(registry)
    write_adapter(picky)
    assert vitest(project) == {"built-in": [], "range": [], "text": []}


def test_pytest_fails_on_the_fault_and_passes_once_it_is_mended(tmp_path, monkeypatch):
    before, after = tmp_path / "before", tmp_path / "after"
    mine = write_lines(before / "mine.py", [GIVES_UP.format(mended=False)])
    write_lines(before / "command.py", [COMMAND])
    monkeypatch.chdir(before)
    in_a_notebook = {"__name__": "__main__"}
    exec(mine.read_text(), in_a_notebook)
    ways = {
        "file": {"adapter": mine},
        "name": {"adapter": "mine.py:Mine", "now": "2026-02-03T00:00:00Z"},
        "module": {"adapter": "mine:Mine"},
        "command": {"adapter_cmd": [sys.executable, "-B", "command.py"]},
        "notebook": {"adapter": in_a_notebook["Mine"]},
    }
    for name, way in ways.items():
        fixture = hl.load(sample("codex-disconnect-recovered"), **way).fixture("ending-wrong", name)
        assert fixture.lines_after <= 6
    assert "adapter.py" in repr(fixture)
    shutil.copy(mine, before / "notebook/adapter.py")
    shutil.copytree(before, after)  # the tests name no absolute path
    for path in ("mine.py", "notebook/adapter.py"):
        write_lines(after / path, [GIVES_UP.format(mended=True)])
    tests = list(before.glob("*/test_*.py"))
    ruff = [sys.executable, "-m", "ruff", "format", "--isolated", "--line-length=200", "--diff"]
    assert subprocess.run([*ruff, *tests], check=False).returncode == 0
    failures = run_pytest(before)
    assert failures.keys() == ways.keys()
    assert all("ending-wrong" in failure for failure in failures.values())
    assert run_pytest(after) == dict.fromkeys(ways)


def test_a_quoted_word_stays_valid_among_single_quotes(project):
    text = 'say "no" now'
    picky = project / "picky.ts"
    picky.write_text(
        "import { withFault } from './small';\n"
        "export const createAdapter = (agent) => {\n"
        "  const adapter = withFault()(agent);\n"
        f"  const isShown = (event) => event.data.content !== '{text}';\n"
        "  return { ...adapter, adapt: (raw) => adapter.adapt(raw).filter(isShown) };\n"
        "};"
    )
    trace = write_lines(project / "t.jsonl", [init(), assistant("m1", text), result()])
    fixture = hl.load(trace, adapter=picky).fixture("text-lost", project / "text")
    assert f"toBe('{text}')" in fixture.test.read_text()


def test_pytest_imports_a_class_from_its_package(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE))
    hl.load(sample("read-image"), adapter=faulty.LosesResults).fixture(out=tmp_path / "lost")
    assert "tool-result-lost" in run_pytest(tmp_path)["lost"]


def test_pytest_for_a_reducer(project):
    shutil.copytree(HERE / "js/project", project / "src")
    reducer = project / "src/rows/reducer.ts"
    right = reducer.read_text()
    reducer.write_text(right.replace('type === "tool_result"', "false"))
    traces = hl.load(sample("read-image"), reducer=reducer)
    traces.fixture("tool-row-unfilled", project / "rows")
    assert "tool-row-unfilled" in run_pytest(project)["rows"]
    reducer.write_text(right)
    assert run_pytest(project) == {"rows": None}


@pytest.mark.parametrize("options", [[], ["--single-quote", "--print-width=100"]])
def test_vitest_files_are_clean_under_prettier(project, options):
    if not (prettier := shutil.which("prettier", path=MODULES / ".bin")):
        pytest.skip("run `npm install --prefix tests/js`")
    codes = [*FAULTS][bool(options) :: 2]  # each is tried in one of the two styles
    for code in (*codes, None):
        adapter = write_adapter(project / f"{code}.ts", code or "")
        if not options:
            adapter.write_text(adapter.read_text().replace("'", '"'))
        traces = hl.load(sample(FAULTS.get(code, "read-image")), adapter=adapter)
        traces.fixture(code, project / "fixtures" / str(code), lines=None if code else (1, 30))
    command = [prettier, "--check", *options, "fixtures/*/*.test.ts"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


EXCLUDES = "{ setupFiles: './setup.ts', exclude: ['**/packages/**', '**/node_modules/**'] }"


@pytest.mark.parametrize(
    ("root", "own", "out"),
    [
        (EXCLUDES, None, "packages/a/src/lost"),
        (EXCLUDES, "{ include: ['src/**/*.test.ts'] }", "packages/a/src/lost"),
        ("{ include: ['src/**/*.test.ts'] }", None, None),
    ],
)
def test_the_printed_command_runs_in_a_monorepo(project, monkeypatch, root, own, out):
    package = write_lines(project / "packages/a/package.json", [{"type": "module"}]).parent
    (project / "node_modules").symlink_to(MODULES)
    (project / "setup.ts").touch()
    for folder, config in ((project, root), (package, own)):
        if config:
            (folder / "vitest.config.ts").write_text(f"export default {{ test: {config} }};")
    shutil.copy(project / "small.ts", package)
    monkeypatch.chdir(project)
    adapter = write_adapter(package / "registry.ts", "tool-result-lost")
    fixture = hl.load(sample("read-image"), adapter=adapter).fixture("tool-result-lost", out)
    write_adapter(adapter)
    done = subprocess.run(shlex.split(fixture.command), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 passed" in done.stdout


def test_state_that_one_try_leaves_for_the_next_does_not_spoil_the_fixture(project):
    leaky = project / "leaky.ts"
    leaky.write_text(
        "import { withFault } from './small';\n"
        "let calls = 0;\n"
        "export const createAdapter = (agent) => {\n"
        "  const adapter = withFault()(agent);\n"
        "  const isShown = (event) => event.type !== 'tool_result' || ++calls < 3;\n"
        "  return { ...adapter, adapt: (raw) => adapter.adapt(raw).filter(isShown) };\n"
        "};"
    )
    traces = hl.load(sample("parallel-tools-no-partials"), adapter=leaky)
    fixture = traces.fixture("tool-result-lost", project / "leak")
    assert hl.load(fixture.files[0]).tool_calls.height == 3
    assert vitest(project)["leak"][0].startswith("AssertionError")


ACP_ADAPTER = """
const update = (update) => ({ method: 'session/update', params: { sessionId: 's', update } });
export const createAdapter = () => ({
  adapt({ type, item }) {
    if (type === 'turn.completed') return [{ id: 1, result: { stopReason: 'end_turn' } }];
    if (item?.type !== 'agent_message' || item.text.includes(LOST)) return [];
    const content = { type: 'text', text: item.text };
    return [update({ sessionUpdate: 'agent_message_chunk', content })];
  },
  flush: () => [],
});
"""


def test_another_vocabulary_gets_a_test_that_runs_check(project):
    adapter = write_lines(project / "acp.ts", [ACP_ADAPTER.replace("LOST", "''")])
    traces = hl.load(sample("codex-resume-first-turn"), adapter=adapter)
    fixture = traces.fixture("text-lost", project / "text-lost")  # the report names this folder
    assert "--vocabulary=acp" in fixture.test.read_text()
    assert vitest(project)["text-lost"][0].startswith("AssertionError")
    write_lines(adapter, [ACP_ADAPTER.replace("LOST", "'never'")])
    assert vitest(project) == {"text-lost": []}


def test_fixtures_of_the_first_release_pass_with_a_right_adapter(project):
    released = shutil.copytree(HERE / "data/first-release-fixtures", project / "old")
    for path in released.glob("*/*.txt"):
        path.rename(path.with_suffix(""))
    write_adapter(released / "registry.ts")
    shutil.copy(project / "small.ts", released)
    write_lines(released / "mine.py", [GIVES_UP.format(mended=True)])
    assert vitest(project) == {"lost": []}
    assert run_pytest(released) == {"reconnect": None}
