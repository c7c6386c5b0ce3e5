"""Large inputs, which are shared with worker processes."""

import io
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import loky
import polars as pl
import psutil
import pytest
from support import sample

import hetero_lab as hl
from benchmarks.corpus import MB, write_long_session, write_sessions
from hetero_lab._util import parallel, progress

# With no `__main__` guard. The second round finds the workers ready.
SCRIPT = """
import sys
import multiprocessing
import hetero_lab as hl

for _ in range(2):
    t = hl.load(sys.argv[1])
    frames = t.findings, t.steps, t.cooccur("event.delta"), t.fields()
for index, frame in enumerate(frames):
    frame.write_parquet(f"{index}.parquet")
print(len(multiprocessing.active_children()))
"""


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """This is just large enough to be shared."""
    root = write_sessions(tmp_path_factory.mktemp("corpus"), 12 * MB)
    write_long_session(root / "long.jsonl", 20_000)
    return root


def run_script(corpus, folder, cores):
    folder.mkdir()
    (folder / "script.py").write_text(SCRIPT)
    environment = os.environ | {"LOKY_MAX_CPU_COUNT": str(cores)}
    command = [sys.executable, "script.py", corpus]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return int(done.stdout), [pl.read_parquet(path) for path in sorted(folder.glob("*.parquet"))]


def test_a_script_without_a_guard_gets_the_same_frames_from_workers(corpus, tmp_path):
    workers, shared = run_script(corpus, tmp_path / "shared", 2)
    none, alone = run_script(corpus, tmp_path / "alone", 1)
    assert (workers, none) == (min(loky.cpu_count(), 2) - 1, 0)
    assert [a.equals(b) for a, b in zip(shared, alone, strict=True)] == [True] * 4


def test_a_file_read_in_parts_keeps_its_line_numbers(corpus):
    traces = hl.load(corpus / "long.jsonl")
    assert traces.select("type")["line", "type"].equals(traces.raw["line", "type"])


@pytest.mark.parametrize("fate", ["lives", "raises", "dies"])
def test_each_item_is_done_once_whatever_becomes_of_a_worker(tmp_path, monkeypatch, fate):
    parent, started = os.getpid(), tmp_path / "started"
    monkeypatch.setattr(parallel, "worker_count", lambda: 1)

    def work(items):
        if os.getpid() != parent:
            started.touch()
            if fate == "raises":
                raise MemoryError
            if fate == "dies":
                os._exit(1)
        elif not started.exists():
            time.sleep(0.1)
        return [item.number for item in items]

    items = [SimpleNamespace(number=number, size=3 * MB) for number in range(300)]
    assert parallel.map_bundles(work, items, "Working") == [[number] for number in range(300)]
    assert started.exists()


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_workers_end_with_a_killed_parent():
    script = (
        "import os, time; from hetero_lab._util import parallel\n"
        "parallel.worker_count = lambda: 1\n"
        "with parallel.worker_pool() as pool:\n"
        "    print(pool.submit(os.getpid).result(), flush=True); time.sleep(60)"
    )
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    deadline = time.monotonic() + 20
    with suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.1)


# Python itself imports a few modules for `-m`, before any code of ours runs.
PLANTED = (
    "loky multiprocessing typing re json orjson polars typer rich pickle signal psutil _winapi"
)


@pytest.fixture(scope="module")
def bug_report(tmp_path_factory):
    """A stranger's folder holds enough traces for workers, and modules that leave a mark."""
    folder = tmp_path_factory.mktemp("report")
    for number in range(1100):
        shutil.copy(sample("codex-auth-401") / "stdout.jsonl", folder / f"{number}.jsonl")
    shutil.copytree(sample("codex-disconnect-recovered"), folder / "run")
    for name in PLANTED.split():
        (folder / f"{name}.py").write_text(f"open('imported-{name}', 'w').close()")
    return folder


@pytest.mark.parametrize(
    "arguments",
    [
        "check .",
        "show steps .",
        "cooccur error .",
        "fields .",
        "drift run 0.jsonl",
        "reads run",
        "fixture run --out fixture",
        "identity run",
        "replay run",
        "--help",
    ],
)
def test_no_command_imports_from_the_working_folder(bug_report, arguments):
    command = [sys.executable, "-m", "hetero_lab", *arguments.split()]
    done = subprocess.run(command, cwd=bug_report, capture_output=True, text=True, check=False)
    assert [path.name for path in bug_report.glob("imported-*")] == []
    assert done.stdout, done.stderr
    assert "Traceback" not in done.stderr


def test_the_workers_of_a_notebook_do_not_import_from_the_working_folder(bug_report):
    script = (
        "import os, sys, loky, psutil; from hetero_lab._util import parallel\n"
        "sys.path.insert(0, ''); parallel.worker_count = lambda: 1\n"
        "with parallel.worker_pool() as pool:\n"
        "    pool.submit(exec, 'import rich').result()\n"
        "    print(repr(pool.submit(os.getenv, 'PYTHONSAFEPATH').result()), repr(sys.path[0]))"
    )
    printed = subprocess.check_output([sys.executable, "-P", "-c", script], cwd=bug_report)
    assert [path.name for path in bug_report.glob("imported-*")] == []
    assert printed.split() == [b"''", b"''"]


@pytest.mark.skipif(os.name != "posix" or loky.cpu_count() < 2, reason="needs signals, 2 cores")
def test_ctrl_c_while_a_worker_starts_prints_nothing(corpus):
    command = [sys.executable, "-m", "hetero_lab", "check", corpus]
    with psutil.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as parent:
        while not any(map(is_an_importing_worker, parent.children())):
            assert parent.poll() is None
            time.sleep(0.002)
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stderr.read() == b""
        # Python dies of the signal if it came during an `exec`. A shell shows both as 130.
        assert parent.wait() in (130, -signal.SIGINT)


def is_an_importing_worker(process):
    with suppress(psutil.Error):
        return "--process-name" in process.cmdline() and process.cpu_times().user > 0.01
    return False


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_progress_bar_needs_a_terminal_and_stays_within_its_total(monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with progress.progress("Reading", 100):
        progress.advance(150)
    assert "100/100" in stderr.getvalue() if is_terminal else not stderr.getvalue()


def test_workers_see_the_same_side_files_in_every_frame(tmp_path, monkeypatch):
    for number in range(40):
        shutil.copytree(sample("codex-usage-limit"), tmp_path / str(number))
    monkeypatch.setattr(parallel, "worker_count", lambda: 1)
    monkeypatch.setattr(parallel, "_OVERHEAD", parallel.BUNDLE_BYTES)
    with parallel.worker_pool() as pool:
        pool.submit(exec, "import hetero_lab.pipeline.corpus").result()
    traces = hl.load(tmp_path)
    assert len(traces.raw)
    for path in tmp_path.glob("*/exit.json"):
        path.unlink()
    assert traces.sessions["exit_code"].to_list() == [1] * 40
