"""Running work on threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

MAX_WORKERS = 8
"""The default stops here: each worker holds a tile and whatever is made from it."""

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """The cores that this process may run on, or its share of them if REGKIT_THREADS gives one."""
    if (share := os.environ.get("REGKIT_THREADS", "")).isdecimal() and int(share):
        return int(share)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def run_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Iterator[Future[Result]]]:
    """A future of `work(item)` for each item, in order, started at most two a thread ahead of the reader.

    Leaving the block drops what has not started and waits for the rest.
    """
    workers = workers or min(usable_cores(), MAX_WORKERS)
    pool = ThreadPoolExecutor(workers)

    def futures(ahead: int) -> Iterator[Future[Result]]:
        started = (pool.submit(work, item) for item in items)
        pending = deque(islice(started, ahead - 1))
        for future in started:
            pending.append(future)
            yield pending.popleft()
        while pending:
            yield pending.popleft()

    try:
        yield futures(2 * workers)
    finally:
        pool.shutdown(cancel_futures=True)
