"""Spreading work on large inputs over the machine's cores."""

import gc
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from threading import Thread
from typing import Any, Generic, Protocol, TypeVar

from hetero_lab._util.limits import MIB, room_for_nesting
from hetero_lab._util.progress import advance, progress

BUNDLE_BYTES = 3 * MIB
LARGE_INPUT = 16 * MIB
NO_WORKERS = (OSError, RuntimeError, ValueError)  # one core, or no processes allowed
_OVERHEAD = 16_000  # an item costs about as much as this many bytes, however small it is
_MOST_WORKERS = 7
_MOST_BUNDLES_AT_ONCE = 12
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
    bundles = list(bundled(items))
    waiting = deque(range(len(bundles)))
    results: dict[int, Any] = {}
    with progress_over(items, label), ExitStack() as stack:
        workers = _Workers(work, bundles, waiting)
        if portable and effort_of(items) >= LARGE_INPUT and len(bundles) > 1:
            stack.enter_context(workers.employed())
        while len(results) < len(bundles):
            for index, result in workers.exchange():
                results[index] = digest(result)
            if waiting:
                index = waiting.popleft()
                results[index] = digest(*_run(work, [bundles[index]]))
    return [results[index] for index in range(len(bundles))]


def effort_of(items: Sequence[Item]) -> int:
    return sum(item.size for item in items) + _OVERHEAD * len(items)


def progress_over(items: Sequence[Item], label: str) -> AbstractContextManager[None]:
    is_brief = effort_of(items) < BUNDLE_BYTES
    return nullcontext() if is_brief else progress(label, sum(item.size for item in items))


def bundled(items: Iterable[Item]) -> Iterator[list[Item]]:
    bundle: list[Item] = []
    size = 0
    for item in items:
        if bundle and size + item.size + _OVERHEAD > BUNDLE_BYTES:
            yield bundle
            bundle, size = [], 0
        bundle.append(item)
        size += item.size + _OVERHEAD
    if bundle:
        yield bundle


def _run(work: Callable[[list[Item]], Result], bundles: list[list[Item]]) -> list[Result]:
    results = []
    for bundle in bundles:
        with bulk_work():
            results.append(work(bundle))
    return results


@cache
def worker_count() -> int:
    import loky

    return int(min(loky.cpu_count() - 1, _MOST_WORKERS))


@contextmanager
def worker_pool() -> Iterator[Any]:
    # loky, unlike multiprocessing, needs no __main__ guard and works from a notebook.
    import loky

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)  # or the pool's threads wait for this busy one at every step
    try:
        yield loky.get_reusable_executor(
            worker_count(), timeout=_IDLE_SECONDS, initializer=_end_with, initargs=(os.getpid(),)
        )
    finally:
        sys.setswitchinterval(interval)


def _end_with(parent: int) -> None:
    """A worker whose parent was killed would wait for ever to hand in its result."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":  # elsewhere a launcher may stand between the two
        Thread(target=watch, daemon=True).start()


class _Workers(Generic[Item, Result]):
    """Other processes, which take bundles from the same queue as this one."""

    def __init__(
        self, work: Callable[[list[Item]], Result], bundles: list[list[Item]], waiting: deque[int]
    ) -> None:
        self._work, self._bundles, self._waiting = work, bundles, waiting
        self._pool: Any = None
        self._tasks: dict[Future[list[Result]], list[int]] = {}

    @contextmanager
    def employed(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._cancel)
            with suppress(*NO_WORKERS):
                self._pool = stack.enter_context(worker_pool())
                # Two tasks each, so that the next is always queued. The first are empty: nothing
                # real is handed to a worker that is still importing.
                for _ in range(2 * worker_count()):
                    self._submit([])
            yield

    def _cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def exchange(self) -> Iterator[tuple[int, Result]]:
        """Collect what is done and hand out more. Blocks only if no bundle is left waiting."""
        timeout = 0 if self._waiting else None
        for task in wait(self._tasks, timeout, FIRST_COMPLETED).done if self._tasks else ():
            indexes = self._tasks.pop(task)
            if task.exception():  # redone here, where a real error is raised with its traceback
                self._waiting.extend(indexes)
                continue
            # A round trip costs milliseconds: tasks start large, and shrink to finish together.
            share = min(len(self._waiting) // (4 * worker_count() + 1) + 1, _MOST_BUNDLES_AT_ONCE)
            queued = sum(map(len, self._tasks.values())) // worker_count()
            if len(self._waiting) > queued + 1:
                self._submit([self._waiting.popleft() for _ in range(share)])
            advance(sum(item.size for index in indexes for item in self._bundles[index]))
            yield from zip(indexes, task.result(), strict=True)

    def _submit(self, indexes: list[int]) -> None:
        bundles = [self._bundles[index] for index in indexes]
        try:
            self._tasks[self._pool.submit(_run, self._work, bundles)] = indexes
        except RuntimeError:  # the pool has broken down
            self._waiting.extend(indexes)
