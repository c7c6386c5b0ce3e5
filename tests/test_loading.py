"""Finding sessions: roots, folders, pointers, archives, and what lies among them."""

import gzip
import json
import os
import shutil
import tarfile
import zipfile

import polars as pl
import pytest
from support import codes, sample, sample_events, write_lines

import hetero_lab as hl
from hetero_lab.sources import discovery

FRAMES = ("sessions", "raw", "steps", "tool_calls", "adapted", "messages", "findings")


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A project's trace root, whose pointer was written on another machine."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    root = tmp_path / "project" / ".heerogeneous-tracing"
    for name in ("read-image", "max-turns", "codex-usage-limit"):
        shutil.copytree(sample(name), root / sample(name).parent.name / sample(name).name)
    stale = f"C:\\Users\\dev\\.heerogeneous-tracing\\claude-code\\{sample('read-image').name}\r\n"
    (root / ".last-live-trace").write_text(stale)
    return root


def endings(traces):
    return sorted(traces.sessions["ending"])


def test_root_folder_file_glob_and_list(root):
    folder = next(root.glob("codex/*"))
    assert endings(hl.load(root)) == ["completed", "max_turns", "usage_limit"]
    assert endings(hl.load(f"{root}/claude-code/*")) == ["completed", "max_turns"]
    for path in (folder, folder / "stdout.jsonl", [folder, str(folder)]):
        assert hl.load(path).sessions["session", "exit_code"].rows() == [(folder.name, 1)]


def test_no_argument_follows_a_stale_pointer_from_a_subfolder(root, monkeypatch):
    (root.parent / "src/deep").mkdir(parents=True)
    monkeypatch.chdir(root.parent / "src/deep")
    for traces in (hl.load(), hl.load(root / ".last-live-trace")):
        assert traces.sessions["session"].item() == sample("read-image").name


def test_no_argument_looks_in_the_apps_storage_and_says_where_it_looked(
    root, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.platform", "linux")
    with pytest.raises(hl.TraceError, match=r"heerogeneous-tracing.*lobehub-storage"):
        hl.load()
    shutil.move(root, tmp_path / "config/LobeHub-Beta/lobehub-storage/heteroAgent/tracing")
    assert endings(hl.load()) == ["completed"]


def test_bad_paths_name_the_file_and_the_cause(tmp_path):
    (tmp_path / "notes.jsonl").write_text("just words\n")
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.zip").write_bytes(b"PK")
    for name, cause in [
        ("gone.jsonl", "no such file"),
        ("notes.jsonl", "no JSON records"),
        ("empty", "no session"),
        ("bad.zip", "cannot be read"),
        ("*.nothing", "nothing matches"),
    ]:
        with pytest.raises(hl.TraceError, match=cause) as raised:
            hl.load(tmp_path / name)
        assert name in str(raised.value)


def test_what_else_people_keep_in_a_root(root):
    (root / "codex.last.txt").write_text("The final answer {is} here\n")
    (root / "notes.md").write_text("# notes")
    (root / "settings.json").write_text('{"theme": "dark"}')
    write_lines(root / "manual.log", sample_events("auth-401"))
    (root / "codex/loop").symlink_to(root)
    (root / "self").symlink_to(root / "self")
    os.mkfifo(root / "pipe.jsonl")
    assert endings(hl.load(root)) == ["auth", "completed", "max_turns", "usage_limit"]


def test_one_bad_session_does_not_stop_the_others(root):
    (root / "dangling.jsonl").symlink_to(root / "nowhere")
    (root / "cut.jsonl.gz").write_bytes(gzip.compress(b'{"type":"system"}\n' * 99)[:-9])
    (root / "words.jsonl").write_text("no JSON here\n")
    traces = hl.load(root)
    unreadable = traces.findings.filter(code="session-unreadable")["session"]
    assert sorted(unreadable) == ["cut", "dangling", "words"]
    assert traces.sessions["ending"].count() == 3
    with pytest.warns(UserWarning, match="Left out"):
        assert traces.cooccur("is_error")["present"].sum() == 2


def test_names_are_made_unique_only_where_they_clash(tmp_path):
    for name in ("a/run.jsonl", "b/run.jsonl", "b/other.jsonl"):
        write_lines(tmp_path / name, sample_events("auth-401"))
    assert sorted(hl.load(tmp_path).sessions["session"]) == ["a/run.jsonl", "b/run.jsonl", "other"]


@pytest.mark.parametrize("packing", ["zip", "tar.gz", "gzip -r"])
def test_packed_folders_keep_their_side_files(root, tmp_path, packing):
    expected = hl.load(root).sessions.drop("path")
    files = [path for path in root.rglob("*") if path.is_file()]
    packed = tmp_path / f"report.{packing}"
    if packing == "zip":
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in files:
                archive.write(path, path.relative_to(root))
            archive.writestr("__MACOSX/codex/._stdout.jsonl", "junk")
    elif packing == "tar.gz":
        with tarfile.open(packed, "w:gz") as archive:
            archive.add(root, ".")
    else:
        packed = root
        for path in files:
            path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
            path.unlink()
    assert hl.load(packed).sessions.drop("path").equals(expected)


def test_raw_dump_attempts_are_sessions_with_their_own_stderr(tmp_path):
    folder = tmp_path / "2027-01-02T09-00-00-000Z-op_1"
    write_lines(folder / "attempt-1.stdout.jsonl", [])
    write_lines(folder / "attempt-1.stderr.log", ["Error: no rollout found for thread id 1"])
    write_lines(folder / "attempt-2-noresume.stdout.jsonl", sample_events("codex-todo-list")[:-1])
    meta = {"agentType": "codex", "resume": "1", "startedAt": "2027-01-02T09:00:00Z"}
    write_lines(folder / "meta.json", [meta])
    assert hl.load(tmp_path).sessions["session", "ending", "resumed"].rows() == [
        (f"{folder.name}/attempt-1", "resume_failed", True),
        (f"{folder.name}/attempt-2-noresume", "cut_off", False),
    ]


@pytest.mark.parametrize(
    ("files", "ending"),
    [
        ({}, "running"),
        ({"exit.json": {"code": None, "signal": "SIGKILL"}}, "cut_off"),
        ({"process-error.json": {"message": "spawn codex ENOENT"}}, "failed"),
        ({"fallback.json": {"message": "no app-server"}}, "running"),  # the rerun took the folder
        (
            {"fallback.json": {}, "meta.json": {"agentType": "codex", "args": ["app-server"]}},
            "failed",
        ),
    ],
)
def test_side_files_settle_an_empty_stdout(tmp_path, files, ending):
    write_lines(tmp_path / "stdout.jsonl", [])
    for name, content in ({"meta.json": {"agentType": "codex"}} | files).items():
        write_lines(tmp_path / name, [content])
    assert hl.load(tmp_path).sessions["agent", "ending", "broken_layer"].row(0) == (
        "codex",
        ending,
        None,
    )


def test_corrupt_side_files_are_reported_and_worked_around(tmp_path):
    folder = shutil.copytree(sample("codex-shell-steps"), tmp_path / "run")
    (folder / "meta.json").write_text('{"agentType": "cod')
    (folder / "exit.json").write_text("[]")
    (folder / "model.json").write_text(json.dumps({"verifiedModel": "gpt-x"}))
    traces = hl.load(folder)
    assert traces.sessions["agent", "model", "exit_code"].row(0) == ("codex", "gpt-x", None)
    assert codes(traces).count("side-file-unreadable") == 2


def test_dtypes_do_not_depend_on_the_data(tmp_path):
    write_lines(tmp_path / "stdout.jsonl", [])
    empty, full = hl.load(tmp_path), hl.load(hl.samples())
    for frame in FRAMES:
        assert getattr(empty, frame).schema == getattr(full, frame).schema
        assert pl.Null not in getattr(full, frame).dtypes


def test_narrowing():
    traces = hl.load(hl.samples())
    assert traces["auth-401"].sessions["agent"].item() == "claude-code"
    assert len(traces[["max-turns", 0]]) == 2
    with pytest.raises(hl.TraceError, match="fits"):
        traces["subagent"[:-1]]
    with pytest.raises(hl.TraceError, match="max-turns"):
        traces["max-tunrs"]


def test_a_growing_file_reads_the_same_until_reload(tmp_path):
    events = sample_events("codex-todo-list")
    traces = hl.load(write_lines(tmp_path / "t.jsonl", events[:5]))
    write_lines(tmp_path / "t.jsonl", events)
    assert (len(traces.raw), traces.cooccur("type")["events"].sum()) == (5, 5)
    traces.reload()
    assert (len(traces.raw), traces.cooccur("type")["events"].sum()) == (len(events),) * 2


def test_loading_writes_nothing(root):
    before = {path: path.stat().st_mtime_ns for path in root.parent.rglob("*")}
    traces = hl.load(root)
    assert sum(len(getattr(traces, frame)) for frame in FRAMES)
    assert {path: path.stat().st_mtime_ns for path in root.parent.rglob("*")} == before


def test_a_link_to_what_is_loaded_anyway_counts_once(root, tmp_path):
    (root / "latest").symlink_to(next(root.glob("codex/*")))
    write_lines(root / "run.jsonl", sample_events("auth-401"))
    (root / "latest.jsonl").symlink_to("run.jsonl")
    (root / "elsewhere").symlink_to(sample("quota-rejected").parent.parent / "codex")
    assert len(hl.load(root)) == 4 + len(hl.load(root / "elsewhere"))
    assert hl.load(root / "latest.jsonl").sessions["session"].item() == "latest"


def test_a_last_message_that_quotes_events_is_no_session(root):
    (root / "codex.last.txt").write_text('Lines such as {"type":"item.completed", …} come last.')
    assert len(hl.load(root)) == 3


def test_odd_member_names_get_names_of_their_own(tmp_path):
    with tarfile.open(tmp_path / "t.tar", "w") as archive:
        for name in ("a/caf\udce8.jsonl", "a/caf\udce9.jsonl", "b/t.jsonl", "b/./t.jsonl"):
            archive.add(sample("codex-auth-401") / "stdout.jsonl", name)
    assert hl.load(tmp_path / "t.tar").fields()["session"].n_unique() == 1
    assert hl.load(tmp_path / "t.tar").sessions["session"].n_unique() == 3


def test_a_misspelt_agent_is_refused():
    with pytest.raises(hl.TraceError, match="claude-code"):
        hl.load(sample("max-turns"), agent="claude")


def test_sessions_are_chosen_by_slice_and_a_wrong_position_is_explained():
    traces = hl.load(hl.samples())
    assert traces[1:3].sessions["session"].equals(traces.sessions["session"][1:3])
    with pytest.raises(hl.TraceError, match="no session 99"):
        traces[99]


def raw_dump(root, started):
    folder = root / f"{started.replace(':', '-').replace('.', '-')}-op_1"
    write_lines(folder / "attempt-1.stdout.jsonl", sample_events("auth-401"))
    write_lines(folder / "meta.json", [{"agentType": "claude-code", "startedAt": started}])
    return folder


def test_no_argument_takes_the_newest_of_both_layouts(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    raw_dump(root, "2020-01-02T09:00:00.000Z")
    assert endings(hl.load()) == ["completed"]
    newer = raw_dump(root, "2099-01-02T09:00:00.000Z")
    assert hl.load().sessions["session"].item() == newer.name
    (newer / "meta.json").unlink()  # its name tells the time as well
    assert hl.load().sessions["session"].item() == newer.name
    for name in ("claude-code", "codex"):
        shutil.rmtree(root / name)
    (root / ".last-live-trace").unlink()
    assert hl.load().sessions["session"].item() == newer.name


def rewritten(path, change):
    path.write_bytes(change(path.read_bytes()))


def reworded(content):
    middle = content.index(b"assistant", len(content) // 2)
    return content[:middle] + b"A" + content[middle + 1 :]


def swapped(path):
    path.with_name("new").write_bytes(reworded(path.read_bytes()) + b"{}\n")
    path.with_name("new").replace(path)


CHANGES = {
    "shrunk": lambda path: rewritten(path, lambda content: content[:-200]),
    "same size": lambda path: rewritten(path, reworded),
    "longer": lambda path: rewritten(path, lambda content: b"{}\n" + content),
    "moved over": swapped,
    "deleted": lambda path: path.unlink(),
    "folder deleted": lambda path: shutil.rmtree(path.parent),
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_file_asks_for_a_reload(root, monkeypatch, change, is_large):
    if is_large:
        monkeypatch.setattr(discovery, "_CHECKSUM_BYTES", 0)
    traces = hl.load(root)
    assert len(traces.sessions) == 3
    CHANGES[change](next(root.glob("*/*-max-turns/stdout.jsonl")))
    for question in (lambda: traces.raw, lambda: traces.cooccur("type"), traces.fields):
        with pytest.raises(hl.TraceError, match=r"max-turns.*reload\(\)"):
            question()
    assert len(traces.reload().sessions) >= 2


def test_a_file_that_was_edited_and_then_grew_asks_for_a_reload(root):
    path = next(root.glob("*/*-max-turns/stdout.jsonl"))
    traces = hl.load(path)
    rewritten(path, lambda content: reworded(content) + b"{}\n")
    with pytest.raises(hl.TraceError, match="reload"):
        _ = traces.raw


@pytest.mark.parametrize("is_large", [False, True])
def test_files_that_only_grow_keep_working(root, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(discovery, "_CHECKSUM_BYTES", 0)
    traces, before = hl.load(root), hl.load(root).raw
    assert len(traces.steps)
    for path in [*root.glob("*/*/stdout.jsonl"), *root.glob("*/*/stderr.log")]:
        with path.open("a") as stream:
            stream.write('{"type":"more"}\n')
    assert traces.raw.equals(before)


@pytest.mark.parametrize("change", [lambda path: path.write_text("{}"), os.unlink])
def test_every_frame_sees_the_same_side_files(tmp_path, change):
    folder = shutil.copytree(sample("codex-usage-limit"), tmp_path / "run")
    traces, before = hl.load(folder), hl.load(folder).sessions
    assert len(traces.raw)
    change(folder / "exit.json")
    assert traces.sessions.equals(before)


def test_settings_and_the_apps_own_output_are_no_sessions(root):
    folder = next(root.glob("codex/*"))
    (folder / "meta.json").unlink()
    write_lines(folder / ".app/events.jsonl", [{"type": "start"}])
    write_lines(folder / "native/sessions/a.jsonl", [{"type": "session_meta"}])
    write_lines(folder / "stdin.txt", sample_events("auth-401"))
    write_lines(root / "package.json", [{"name": "app", "type": "module"}])
    write_lines(root / "dump.json", [{"rawLine": sample_events("auth-401")[0]}])
    assert len(hl.load(root)) == 3
    assert len(hl.load(shutil.make_archive(root.parent / "report", "zip", root))) == 3


def test_the_hosts_lines_are_no_session(tmp_path):
    write_lines(tmp_path / "starting/stdin.txt", [{"type": "user", "message": {"content": "Hi"}}])
    write_lines(tmp_path / "t.jsonl", sample_events("parallel-tools"))
    assert len(hl.load(tmp_path).sessions) == 1
