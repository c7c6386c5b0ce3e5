"""Spreading work on large inputs over the machine's cores."""

import gc
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from hetero_lab.limits import MIB, room_for_nesting
from hetero_lab.progress import advance, progress

BUNDLE_BYTES = 4 * MIB
_LARGE_INPUT = 16 * MIB
_MOST_WORKERS = 7
_IDLE_SECONDS = 120


class Sized(Protocol):
    @property
    def size(self) -> int: ...


Item = TypeVar("Item", bound=Sized)
Result = TypeVar("Result")


@contextmanager
def bulk_work() -> Iterator[None]:
    """Parsed JSON has no cycles, so collecting them only costs time; and it can nest deeply."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with room_for_nesting():
            yield
    finally:
        if collecting:
            gc.enable()


def map_bundles(
    work: Callable[[list[Item]], Result],
    items: Sequence[Item],
    label: str,
    *,
    portable: bool = True,
    digest: Callable[[Result], Any] = lambda result: result,
) -> list[Any]:
    """Run `work` on consecutive bundles of `items`, and return `digest` of each result in order.

    This process always takes part, so small inputs and cold workers cost nothing. `work` must
    pickle unless `portable` is false. `digest` runs here, as soon as a result is in.
    """
    bundles = list(_bundles(items))
    total = sum(item.size for item in items)
    waiting = deque(enumerate(bundles))
    arrived: SimpleQueue[tuple[int, Result | None, bool]] = SimpleQueue()
    results: dict[int, Any] = {}
    if portable and total >= _LARGE_INPUT and len(bundles) > 1:
        threading.Thread(target=_delegate, args=(work, waiting, arrived), daemon=True).start()
    try:
        with progress(label, total) if total >= BUNDLE_BYTES else nullcontext():
            while len(results) < len(bundles):
                if arrived.empty() and (task := _take(waiting)):
                    results[task[0]] = digest(_run(work, task[1]))
                    continue
                index, result, succeeded = arrived.get()
                if succeeded:
                    advance(sum(item.size for item in bundles[index]))
                    results[index] = digest(result)  # type: ignore[arg-type]
                else:  # redone here: a lost worker costs only time, and an error is raised whole
                    results[index] = digest(_run(work, bundles[index]))
    finally:
        waiting.clear()
    return [results[index] for index in range(len(bundles))]


def _bundles(items: Iterable[Item]) -> Iterator[list[Item]]:
    bundle: list[Item] = []
    size = 0
    for item in items:
        if bundle and size + item.size > BUNDLE_BYTES:
            yield bundle
            bundle, size = [], 0
        bundle.append(item)
        size += item.size
    if bundle:
        yield bundle


def _take(waiting: deque[tuple[int, list[Item]]]) -> tuple[int, list[Item]] | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _run(work: Callable[[list[Item]], Result], bundle: list[Item]) -> Result:
    with bulk_work():
        return work(bundle)


def _delegate(
    work: Callable[[list[Item]], Result],
    waiting: deque[tuple[int, list[Item]]],
    arrived: SimpleQueue[tuple[int, Result | None, bool]],
) -> None:
    def feed() -> None:
        # An empty bundle first: nothing is handed to a worker that is still importing.
        with suppress(Exception):
            pool.submit(_run, work, []).result()
            while task := _take(waiting):
                try:
                    arrived.put((task[0], pool.submit(_run, work, task[1]).result(), True))
                except Exception:
                    arrived.put((task[0], None, False))
                    return

    # loky, unlike multiprocessing, needs no __main__ guard and works from a notebook.
    import loky

    workers = min(loky.cpu_count() - 1, _MOST_WORKERS)
    if workers < 1 or not waiting:
        return
    with suppress(OSError, RuntimeError):  # no processes to be had: the caller does it all
        pool = loky.get_reusable_executor(workers, timeout=_IDLE_SECONDS)
        for _ in range(2 * workers):  # two each, so that the next bundle is already queued
            threading.Thread(target=feed, daemon=True).start()
