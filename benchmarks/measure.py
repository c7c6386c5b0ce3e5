"""Timing, peak memory, and the tables that they are printed in."""

import gc
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import median

import psutil

Work = Callable[[], object]

_ROUNDS = 7
_ENOUGH_SECONDS = 60


def seconds(work: Work) -> float:
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(*works: Work, rounds: int = _ROUNDS) -> list[float]:
    """The median of each, run in turns so that a slow moment hits all alike."""
    times: list[list[float]] = []
    while len(times) < rounds and (len(times) < 3 or sum(map(sum, times)) < _ENOUGH_SECONDS):
        times.append([seconds(work) for work in works])
    return [median(column) for column in zip(*times, strict=True)]


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "hetero_lab", *map(str, arguments)]


def run(arguments: Sequence[str]) -> None:
    done = subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
    if done.returncode > 1:  # 1 is a check that found an error
        raise RuntimeError(done.stderr.decode())


def time_and_memory(arguments: Sequence[str]) -> tuple[float, float]:
    """Seconds, and the peak megabytes of the process and its workers together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    if process.returncode not in (0, 1):
        raise RuntimeError(f"{arguments} ended with {process.returncode}")
    return time.perf_counter() - start, peak / 1e6


def duration(time: float) -> str:
    return f"{time:.2f} s" if time >= 0.1 else f"{time * 1000:.0f} ms"


def judged(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else '**missed**'}"


def faster(ours: float, peer: float, target: float | None = None) -> list[str]:
    verdict = judged(f"≥ {target:g}×", peer / ours >= target) if target else ""
    return [duration(ours), duration(peer), f"{peer / ours:.1f}× as fast", verdict]


def at_most(ours: float, peer: float, target: float | None) -> list[str]:
    verdict = judged(f"≤ {target:g}×", ours / peer <= target) if target else ""
    return [duration(ours), duration(peer), f"{ours / peer:.1f}× the time", verdict]


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
