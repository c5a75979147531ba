"""Getting the most from the cores. Threads are enough, since Arrow and the compiled kernels release the GIL."""

import ctypes
import gc
import math
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

CGROUPS = Path("/sys/fs/cgroup")


def _limits(*names: str) -> Iterator[list[str]]:
    """The words of each such file of this process's control group and those above it, which a container sets."""
    own = Path("/proc/self/cgroup")
    groups = [Path(line.split(":", 2)[2]) for line in own.read_text().splitlines()] if own.exists() else []
    for folder in {Path("/"), *groups, *(parent for group in groups for parent in group.parents)}:
        for controller in ("", "cpu", "memory"):  # Version 1 has a tree for each.
            with suppress(OSError):
                yield [
                    word for name in names for word in Path(f"{CGROUPS / controller}{folder}", name).read_text().split()
                ]


def usable_cores() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("cpu.max"), *_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([visible, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdecimal())])


def usable_memory() -> int:
    """In bytes."""
    limits = [*_limits("memory.max"), *_limits("memory.limit_in_bytes")]
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([total, *(int(limit) for (limit,) in limits if limit.isdecimal())])


CORES = usable_cores()


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Results in order. Unlike `Executor.map`, it reads only a little ahead, so a stream stays a stream."""
    with ThreadPoolExecutor(CORES) as pool:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > CORES:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def release_memory() -> None:
    """Gives back what the allocators keep for reuse. Each library has its own, and none can use another's."""
    import pyarrow

    pyarrow.default_memory_pool().release_unused()
    with suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)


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


_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def end_with_parent(how: signal.Signals = signal.SIGTERM) -> None:
    """For a child process to call. A killed step gives up its devices' locks, so nothing of it may go on using them."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, how)
