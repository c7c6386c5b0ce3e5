"""This module spreads work on large inputs over the machine's cores."""

import gc
import os
import pickle
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from threading import Thread
from typing import Any, Generic, Protocol, TypeVar

from hetero_lab._util.limits import MIB, room_for_nesting
from hetero_lab._util.progress import advance, progress

BUNDLE_BYTES = 3 * MIB
LARGE_INPUT = 16 * MIB
_NO_WORKERS = (OSError, RuntimeError, ValueError)  # one core, or no processes allowed
_OVERHEAD = 16_000  # an item costs about as much as this many bytes, however small it is
_MOST_WORKERS = 7
_MOST_BUNDLES_AT_ONCE = 12
_IDLE_SECONDS = 120
_SAFE_PATH = "PYTHONSAFEPATH"


class Sized(Protocol):
    @property
    def size(self) -> int: ...


Item = TypeVar("Item", bound=Sized)
Result = TypeVar("Result")


@contextmanager
def bulk_work() -> Iterator[None]:
    """Pause garbage collection, as parsed JSON has no cycles, and allow deep nesting."""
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
    bundle_bytes: int = 0,
    digest: Callable[[Result], Any] = lambda result: result,
) -> list[Any]:
    """Run `work` on consecutive bundles of `items`, and return `digest` of each result in order.

    This process always takes part, so small inputs and cold workers cost nothing. `work` must
    pickle unless `portable` is false. `digest` runs here, as soon as a result is in. Work with a
    high cost for each bundle can ask for larger ones with `bundle_bytes`.
    """
    bundles = list(_bundled(items, max(bundle_bytes, BUNDLE_BYTES)))
    waiting = deque(range(len(bundles)))
    results: dict[int, Any] = {}
    with _progress_over(items, label), ExitStack() as stack:
        workers = _Workers(work, bundles, waiting)
        if portable and _effort_of(items) >= LARGE_INPUT and len(bundles) > 1:
            stack.enter_context(workers.employed())
        while len(results) < len(bundles):
            for index, result in workers.exchange():
                results[index] = digest(result)
            if waiting:
                index = waiting.popleft()
                results[index] = digest(*_run(work, [bundles[index]]))
    return [results[index] for index in range(len(bundles))]


def _effort_of(items: Sequence[Item]) -> int:
    return sum(item.size for item in items) + _OVERHEAD * len(items)


def _progress_over(items: Sequence[Item], label: str) -> AbstractContextManager[None]:
    is_brief = _effort_of(items) < BUNDLE_BYTES
    return nullcontext() if is_brief else progress(label, sum(item.size for item in items))


def _bundled(items: Iterable[Item], most: int) -> Iterator[list[Item]]:
    bundle: list[Item] = []
    size = 0
    for item in items:
        if bundle and size + item.size + _OVERHEAD > most:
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


def _run_pickled(work: Callable[[list[Item]], Result], bundles: bytes) -> list[Result]:
    return _run(work, pickle.loads(bundles))


@cache
def worker_count() -> int:
    import loky

    return int(min(loky.cpu_count() - 1, _MOST_WORKERS))


class _Pool:
    def __init__(self) -> None:
        # loky, unlike multiprocessing, needs no __main__ guard and works from a notebook.
        import loky

        safe_path = os.environ.get(_SAFE_PATH)
        with _starting_processes():
            if os.name == "posix":  # started later, it would let Ctrl-C through to the worker
                from multiprocessing.resource_tracker import ensure_running

                ensure_running()
            self._executor = loky.get_reusable_executor(
                worker_count(),
                timeout=_IDLE_SECONDS,
                initializer=_start_worker,
                initargs=(os.getpid(), safe_path),
                env={_SAFE_PATH: "1"},
            )

    def submit(self, *task: Any) -> Any:
        with _starting_processes():  # loky starts its workers on demand
            return self._executor.submit(*task)


@contextmanager
def worker_pool() -> Iterator[_Pool]:
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)  # or the pool's threads wait for this busy one at every step
    try:
        yield _Pool()
    finally:
        sys.setswitchinterval(interval)


@contextmanager
def _starting_processes() -> Iterator[None]:
    """New processes must not import from the working folder, which may hold a stranger's files.

    They also hold back Ctrl-C, for which a starting Python would print a traceback.
    """
    with ExitStack() as stack:
        stack.callback(setattr, sys, "path", sys.path)
        sys.path = _without_working_folder(sys.path)
        if not os.environ.get(_SAFE_PATH):
            stack.callback(os.environ.pop, _SAFE_PATH)
            os.environ[_SAFE_PATH] = "1"
        if sys.platform != "win32":
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, blocked)
        yield


def _without_working_folder(paths: list[str]) -> list[str]:
    """Drop the working folder from the import path, unless this package came from it."""
    ours = str(Path(__file__).resolve().parents[2])
    unsafe = {os.path.realpath(os.curdir)} - {ours}
    return [path for path in paths if path and os.path.realpath(path) not in unsafe]


def _start_worker(parent: int, safe_path: str | None) -> None:
    """Undo what `_starting_processes` did, as the user's adapter may be started from here."""
    os.environ[_SAFE_PATH] = safe_path or ""
    if sys.platform != "win32":
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # this drops one that is waiting
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        signal.signal(signal.SIGINT, handler)

    # A worker whose parent was killed would wait for ever to hand in its result.
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":  # elsewhere a launcher may stand between the two
        Thread(target=watch, daemon=True).start()


class _Workers(Generic[Item, Result]):
    """Other processes take bundles from the same queue as this one."""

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
            with suppress(*_NO_WORKERS):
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
        # Pickled here, as sessions touch the disk then, which would starve the pool's thread.
        bundles = pickle.dumps([self._bundles[index] for index in indexes])
        try:
            self._tasks[self._pool.submit(_run_pickled, self._work, bundles)] = indexes
        except RuntimeError:  # the pool has broken down
            self._waiting.extend(indexes)
