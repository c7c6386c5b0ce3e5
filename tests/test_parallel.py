"""Large inputs, which are shared with worker processes."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import loky
import polars as pl
import psutil
import pytest

import hetero_lab as hl
from benchmarks.corpus import MB, write_long_session, write_sessions

# With no `__main__` guard. The later rounds find the workers ready.
SCRIPT = """
import sys
import multiprocessing
import hetero_lab as hl

for _ in range(3):
    t = hl.load(sys.argv[1])
    frames = t.findings, t.steps, t.cooccur("event.delta"), t.fields()
for index, frame in enumerate(frames):
    frame.write_parquet(f"{index}.parquet")
print(len(multiprocessing.active_children()))
"""


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Large enough for the census, which is the last to be shared."""
    root = write_sessions(tmp_path_factory.mktemp("corpus"), 26 * MB)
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
