"""Thread pools, the CPU count and glibc allocator tuning."""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
CancelCheck = Callable[[], None]
# Each thread holds a block in memory, and more threads would mostly contend for the GIL.
_MAX_THREADS = 4


def count_cpus() -> int:
    """Count the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def map_in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Iterator[Result]]:
    """Map `work` over `items` in order, with bounded prefetch. Threads are joined when the context exits."""
    thread_count = min(count_cpus(), _MAX_THREADS)

    def iterate_results() -> Iterator[Result]:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    pool = ThreadPoolExecutor(thread_count)
    try:
        yield iterate_results()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def run_in_background(work: Callable[[CancelCheck], None]) -> Iterator[Callable[[], None]]:
    """Yield a function that starts `work` on a thread, which is joined when the context exits.

    `work` receives a callback to poll, which raises `CancelledError` once the context body has raised.
    """
    cancelled = threading.Event()
    futures: list[Future[None]] = []

    def check_cancelled() -> None:
        if cancelled.is_set():
            raise CancelledError

    with ThreadPoolExecutor(1) as pool:
        try:
            yield lambda: futures.append(pool.submit(work, check_cancelled))
            for future in futures:
                future.result()
        finally:
            cancelled.set()


def release_freed_memory() -> None:
    """Return freed memory to the OS (`malloc_trim`), which lowers the peak of `predict` by about 10%.

    glibc otherwise retains it in per-thread arenas, and the next stage allocates in addition to it.
    """
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def reuse_freed_memory() -> None:
    """Raise glibc's mmap and trim thresholds, so that large arrays are reused without page faults.

    The setting is process-wide, so only the CLI applies it. It saves 10% of the graph extraction time.
    """
    trim_threshold, mmap_threshold = -1, -3  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD in malloc.h.
    with suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 64 << 20)
