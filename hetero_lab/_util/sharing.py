"""Sharing work that gets quicker as it goes, and so is started only once in each process."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, as_completed
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from hetero_lab._util.parallel import (
    LARGE_INPUT,
    NO_WORKERS,
    Item,
    Result,
    bulk_work,
    bundled,
    effort_of,
    progress_over,
    worker_count,
    worker_pool,
)
from hetero_lab._util.progress import advance

Work = Callable[[Iterator[Item]], Result]


def map_shares(work: Work[Item, Result], items: Sequence[Item], label: str) -> list[Result]:
    """Each process runs `work` on the items it gets to first, so none waits for a slower one."""
    bundles = dict(enumerate(bundled(items)))
    results: list[Result] = []
    shared = _shared(work, bundles, effort_of(items) // LARGE_INPUT)
    with progress_over(items, label), closing(shared):
        for result, taken in shared:
            results.append(result)
            for number in taken:
                del bundles[number]
            if not bundles:
                return results
        # Also what a failed worker took: here a real error is raised with its traceback.
        with bulk_work():
            return [*results, work(chain.from_iterable(bundles.values()))]


def _shared(
    work: Work[Item, Result], bundles: dict[int, list[Item]], most_processes: int
) -> Generator[tuple[Result, list[int]], None, None]:
    """Each result with the numbers of its bundles, this process's first."""
    if most_processes < 2:
        return
    count = min(worker_count() + 1, most_processes)
    shares = [list(bundles.items())[first::count] for first in range(count)]
    tasks: list[Future[tuple[Result, list[int]]]] = []
    with ExitStack() as stack:
        with suppress(*NO_WORKERS):
            pool = stack.enter_context(worker_pool())
            tickets = Path(stack.enter_context(TemporaryDirectory(prefix="hetero-lab-")))
            for number in bundles:
                (tickets / str(number)).touch()
            # Items are copied to a worker, so it can help out only one neighbour.
            for own, neighbours in zip(shares[1:], shares, strict=False):
                tasks.append(pool.submit(_take, work, own + neighbours[::-1], tickets))
        if tasks:
            yield _take(work, [*shares[0], *reversed(list(chain(*shares[1:])))], tickets)
            yield from (task.result() for task in as_completed(tasks) if not task.exception())


def _take(
    work: Work[Item, Result], offered: list[tuple[int, list[Item]]], tickets: Path
) -> tuple[Result, list[int]]:
    """Only one process can delete a bundle's ticket. With the folder gone, all of them stop."""
    taken: list[int] = []

    def items() -> Iterator[Item]:
        for number, bundle in offered:
            try:
                (tickets / str(number)).unlink()
            except FileNotFoundError:
                advance(sum(item.size for item in bundle))
            else:
                taken.append(number)
                yield from bundle

    with bulk_work():
        return work(items()), taken
