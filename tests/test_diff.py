"""A diff shows all that a change does, and nothing else."""

import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run_cli, sample, unified_events, write_dump

import hetero_lab as hl
from hetero_lab.adapters.builtin import ClaudeCodeAdapter, CodexAdapter

PATHS = [sample("parallel-tools"), sample("subagents-parallel")]


def changed(edit):
    class Changed(ClaudeCodeAdapter):
        def adapt(self, raw):
            return [new for event in super().adapt(raw) for new in edit(event)]

    return hl.load(PATHS, adapter=Changed).diff(hl.load(PATHS))


def kinds(diff, layer):
    return diff.summary.filter(layer=layer)["path", "change"].rows()


def test_one_kind_of_change_is_one_line():
    def mark(event):
        is_start = event["type"] == "stream_start"
        return [event | {"data": event["data"] | {"mine": 1}} if is_start else event]

    diff, starts = changed(mark), hl.load(PATHS).adapted.filter(type="stream_start")
    assert f"stream_start.data.mine added: {len(starts)} events in 2 sessions" in repr(diff)
    assert len(diff.summary) == 1 and diff.rows.is_empty() and diff.findings.is_empty()
    assert diff.events["path", "before", "after"].row(0) == ("stream_start.data.mine", None, "1")
    assert changed(lambda event: [event]).changes.is_empty()


def test_a_dropped_event_shifts_nothing_and_shows_in_the_rows():
    diff = changed(lambda event: [event] * (event["type"] != "tool_result"))
    assert kinds(diff, "adapter") == [("tool_result", "removed")]
    assert ("tool row.content", "changed") in kinds(diff, "persistence")
    assert "tool-result-lost" in diff.introduced["code"] and diff.fixed.is_empty()


def test_one_more_row_renumbers_nothing():
    def repeat(event):
        extra = {"type": "stream_start", "stepIndex": 0, "data": {"newStep": True}}
        return [extra, event] if event["data"].get("newStep") else [event]

    found = kinds(changed(repeat), "persistence")
    assert ("assistant row", "added") in found
    assert not [path for path, _ in found if path.endswith(".id") or path.startswith("tool")]


@given(st.data())
def test_no_change_to_the_events_goes_unseen(tmp_path_factory, data):
    folder, events = tmp_path_factory.mktemp("diff"), unified_events("read-image")
    at, to = (data.draw(st.integers(0, len(events) - 1)) for _ in range(2))
    other = events[:at] + events[at + 1 :]
    other[to:to] = [events[at]] * data.draw(st.integers(0, 2))
    dumps = write_dump(folder / "a.json", other), write_dump(folder / "b.json", events)
    after, before = (hl.load(sample("read-image"), adapted=dump) for dump in dumps)
    assert after.diff(before).events.is_empty() == (dumps[0].read_text() == dumps[1].read_text())


def test_sessions_that_one_side_does_not_serve_are_counted():
    paths = [sample("read-image"), sample("codex-shell-steps")]
    diff = hl.load(paths, adapter=ClaudeCodeAdapter).diff(hl.load(paths))
    assert (diff.sessions, diff.unserved) == (1, 1) and diff.changes.is_empty()


def test_both_sides_know_the_earlier_run_of_a_thread():
    paths = sorted(hl.samples().glob("codex/*-codex-resume-*"))
    assert hl.load(paths, adapter=CodexAdapter).diff(hl.load(paths)).changes.is_empty()


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for command in ("init", "add .", "-c user.name=t -c user.email=t@example.com commit -m t"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)


def state(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


PYTHON = """
from words import WORD
class Mine:
    def adapt(self, raw):
        return []
    def flush(self):
        return [{"type": "text-delta", "id": "t", "delta": WORD}]
if __name__ == "__main__":
    import json
    print(json.dumps(Mine().flush()[0]))
"""


@pytest.mark.parametrize(
    "mine",
    [
        ("--adapter", "mine.py:Mine"),
        ("--adapter", "mine:Mine"),
        ("--adapter-cmd", f'"{sys.executable}" -B mine.py'),
    ],
)
def test_a_revision_includes_what_the_module_imports(tmp_path, mine):
    commit(tmp_path, {"app/mine.py": PYTHON, "app/words.py": "WORD = 'old'"})
    (tmp_path / "app/words.py").write_text("WORD = 'new'")
    before = state(tmp_path)
    run = run_cli("diff", PATHS[0], *mine, "--against", "git:HEAD", cwd=tmp_path / "app")
    assert "text-delta.delta changed: 1 event in 1 session" in run.stdout, run.stderr
    assert '"old" → "new"' in run.stdout
    assert state(tmp_path) == before


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        (["--adapter", "mine.py", "--against", "git:nowhere"], "has no revision 'nowhere'"),
        (["--adapter", "mine.py", "--against", "git:--help"], "has no revision"),
        (["--adapter", "new.py", "--against", "git:HEAD"], "does not have this file at HEAD"),
        (["--adapter-cmd", f'"{sys.executable}" new.py', "--against", "git:HEAD"], "same code"),
        (["--adapter", "mine.py"], "different vocabularies"),
    ],
)
def test_what_cannot_be_compared_is_refused(tmp_path, more, complaint):
    commit(tmp_path, {"mine.py": PYTHON, "words.py": "WORD = 'old'"})
    (tmp_path / "new.py").write_text(PYTHON)
    run = run_cli("diff", PATHS[0], *more, cwd=tmp_path)
    assert run.returncode == 2 and complaint in run.stderr


@pytest.mark.skipif(not shutil.which("node") or os.name == "nt", reason="needs node and symlinks")
def test_a_workspace_package_is_old_too_and_installed_ones_are_shared(tmp_path):
    mine = """const delta = require("@app/words") + require("installed");
    exports.createAdapter = () => ({ adapt: () => [], flush: () => [{ type: "text-delta", id: "t", delta }] });"""  # noqa: E501
    files = {"a/mine.cjs": mine, "words/index.js": "module.exports = 'old'"}
    commit(tmp_path, files | {".gitignore": "node_modules"})
    (tmp_path / "words/index.js").write_text("module.exports = 'new'")
    (tmp_path / "node_modules/@app").mkdir(parents=True)
    (tmp_path / "node_modules/@app/words").symlink_to("../../words")
    (tmp_path / "node_modules/installed.js").write_text("module.exports = '!'")
    run = run_cli("diff", PATHS[0], "--adapter", tmp_path / "a/mine.cjs", "--against", "git:HEAD")
    assert '"old!" → "new!"' in run.stdout, run.stderr


def test_a_change_to_threads_alone_shows_in_the_rows():
    def retitle(event):
        event["data"].get("subagent", {}).get("spawnMetadata", {})["description"] = "Other"
        return [event]

    assert kinds(changed(retitle), "persistence") == [("thread row.title", "changed")]
