"""This process on its machine: the cores and memory that it may use, its threads, and how it ends."""

import ctypes
import gc
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import loky
import psutil

T = TypeVar("T")
R = TypeVar("R")

CGROUPS, CPU_INFO = Path("/sys/fs/cgroup"), Path("/proc/cpuinfo")
CORES: int = loky.cpu_count()
"""Within this process's affinity, and a container's quota."""


def usable_memory() -> int:
    """In bytes. Dask and psutil read at most the root control group, and a Slurm job's limit is on one below it."""
    listing, limits = Path("/proc/self/cgroup"), [psutil.virtual_memory().total]
    groups = [Path(line.split(":", 2)[2]) for line in listing.read_text().splitlines()] if listing.exists() else []
    for group in {Path("/"), *groups, *(parent for own in groups for parent in own.parents)}:
        for file in (f"{group}/memory.max", f"memory{group}/memory.limit_in_bytes"):  # Versions 2 and 1.
            with suppress(OSError, ValueError):
                limits.append(int(Path(f"{CGROUPS}/{file}").read_text()))
    return min(limits)


def cpu_has_bfloat16() -> bool:
    """Then it multiplies several times faster than in float32. Otherwise it is many times slower."""
    return CPU_INFO.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(CPU_INFO.read_text().split())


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


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Schedulers stop a job with SIGTERM, which by default would skip the removal of its unfinished files."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    # One handler for both, since Dagster gives SIGTERM whatever SIGINT has, which in a background job is nothing.
    def stop(number: int, frame: Any) -> None:
        if number == signal.SIGTERM:
            sys.exit(128 + number)
        if callable(usual := before[signal.SIGINT]):
            usual(number, frame)

    for number in before:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
