"""Getting the most from the cores. Threads are enough, since Arrow and the compiled kernels release the GIL."""

import gc
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[T], R], items: Iterable[T], threads: int = CORES) -> Generator[R, None, None]:
    """Results in order. Unlike `Executor.map`, it reads only a little ahead, so a stream stays a stream."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > CORES:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def collect_less_often() -> None:
    """For a whole process. Importing PyTorch and Dagster makes a million objects, and no garbage."""
    gc.set_threshold(100_000)


@contextmanager
def paused_collector() -> Iterator[None]:
    """A vocabulary is half a million small lists with no cycles, which each collection would walk for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
