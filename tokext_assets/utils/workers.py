"""Runs one task for each shard of a corpus: in this process, on this machine's cores, or on a Dask cluster.

A task writes its results into the job's folder, which all workers share. So a finished task is never run again, whoever
is killed, and results are read back in the tasks' order, whichever finished first.
"""

import pickle
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Executor, as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import loky
from filelock import FileLock

from tokext_assets.utils.errors import UserError, first_line, needs_extra
from tokext_assets.utils.files import replacing, write_bytes
from tokext_assets.utils.notices import log, progress
from tokext_assets.utils.system import CORES, release_memory
from tokext_assets.utils.version import __version__

T = TypeVar("T")
R = TypeVar("R")
Work = Callable[[T, Path], Iterable[R]]
"""Is given a task, and a path that it may add any suffix to for files of its own."""

WORTH_PROCESSES = 100_000_000
"""In bytes of text. Starting a process takes about as long as reading this much."""
CONNECT_SECONDS, REPORT_SECONDS = 30, 10
_WORKER_ENVIRONMENT = {
    "RAYON_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "TQDM_DISABLE": "1",
    # By default loky takes a loaded tokenizer for a leak: it warns, and restarts the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
}


@dataclass(frozen=True)
class Workers:
    scheduler: str | None = None
    """Of a Dask cluster. Without it, tasks run on this machine."""
    processes: int | None = None
    scratch: Path | None = None
    """Holds the jobs' folders. Without it, they are temporary, and nothing resumes."""

    @contextmanager
    def job(self, name: str) -> Iterator["ShardJob"]:
        """`name` must change with anything that changes a task's result. The folder stays until the job succeeds."""
        with ExitStack() as stack:
            # Results are pickled, so no other release may resume from them.
            scratch = self.scratch or Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (folder := scratch.resolve() / f"{name}-{__version__}").parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock_of(folder))
            folder.mkdir(exist_ok=True)
            yield ShardJob(self, folder)
            shutil.rmtree(folder, ignore_errors=True)


def lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_name(f".{folder.name}.lock"))


@dataclass(frozen=True)
class ShardJob:
    workers: Workers
    folder: Path

    def map(self, label: str, work: Work[T, R], tasks: Mapping[str, T], size: float) -> Iterator[R]:
        """Tasks are by a name that is unique in the job. `size` is about the bytes of text that they read."""
        missing = {name: task for name, task in tasks.items() if not (self.folder / f"{name}.done").is_file()}
        if 0 < len(missing) < len(tasks):
            log.info("%s: %d of %d shards were already finished", label, len(tasks) - len(missing), len(tasks))
        with progress(label, " shards", len(missing)) as bar:
            said = time.monotonic()
            for count, _ in enumerate(self._finished(work, missing, size), len(tasks) - len(missing) + 1):
                bar.update()
                if time.monotonic() > said + REPORT_SECONDS or (count == len(tasks) > 1 and bar.last_print_n):
                    bar.clear()
                    log.info("%s: %d of %d shards", label, count, len(tasks))
                    said = time.monotonic()
        return (result for name in tasks for result in _results(self.folder / f"{name}.done"))

    def _finished(self, work: Work[T, R], tasks: Mapping[str, T], size: float) -> Iterator[None]:
        processes = self.workers.processes or (CORES if size >= WORTH_PROCESSES else 1)
        if not (tasks and (self.workers.scheduler or min(processes, len(tasks)) > 1)):
            for name, task in tasks.items():
                _run(work, task, self.folder / name)
                yield
            return
        # What all tasks share may be large, so it travels once, as a file.
        write_bytes(shared := self.folder / f"{next(iter(tasks))}.work", pickle.dumps(work))
        with _cluster(self.workers.scheduler) if self.workers.scheduler else _processes(processes) as executor:
            futures = [
                executor.submit(_run_on_worker, __version__, shared, task, self.folder / name)
                for name, task in tasks.items()
            ]
            yield from (future.result() for future in as_completed(futures))
        self.folder.touch()  # NFS remembers that a name was missing until this machine sees its folder change.


def _run_on_worker(version: str, shared: Path, task: Any, stem: Path) -> None:
    if version != __version__:
        raise UserError(f"a Dask worker has tokext {__version__}, and this machine has {version}. Install the same.")
    if not shared.is_file():
        raise UserError(f"a Dask worker cannot see {shared.parent}. Mount that folder on every worker, at that path.")
    if not stem.with_suffix(".done").is_file():  # Dask runs again what a dead worker had finished.
        _run(pickle.loads(shared.read_bytes()), task, stem)
        release_memory()


def _run(work: Work[T, R], task: T, stem: Path) -> None:
    with replacing(stem.with_suffix(".done")) as temporary, temporary.open("wb") as file:
        for result in work(task, stem):
            pickle.dump(result, file, protocol=5)


def _results(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    """Not a local Dask cluster, which opens ports that run any code, and imports the caller's script again."""
    executor = loky.get_reusable_executor(count, timeout=10, env=_WORKER_ENVIRONMENT)
    try:
        yield executor
    except BrokenExecutor as error:
        raise _worker_died() from error
    except BaseException:
        executor.shutdown(kill_workers=True)
        raise


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    with needs_extra("dask", "distributed", "dask.scheduler"):
        import distributed

    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise UserError(
            f"no Dask scheduler answers at {address} ({first_line(error)}). Start it, or set dask.scheduler=null to "
            "work on this machine."
        ) from None  # Or it would count as a passing fault, and be waited for three times more.
    try:
        if not client.nthreads():
            log.info("waiting for a worker to join the Dask scheduler at %s", address)
        yield client.get_executor(pure=False)
    except distributed.KilledWorker as error:
        raise _worker_died() from error
    except Exception as error:
        if isinstance(error, ImportError) or "deserializ" in str(error).lower():
            raise UserError(
                f"the Dask cluster at {address} cannot run tokext's code. Install the same tokext on its scheduler "
                "and its workers."
            ) from error
        if isinstance(error, CancelledError):
            raise UserError(f"the Dask scheduler at {address} stopped. Run again: finished shards are kept.") from error
        raise
    finally:
        client.close()


def _worker_died() -> UserError:
    return UserError(
        "a worker died, perhaps out of memory. Run again, with more memory or a lower dask.workers: finished shards "
        "are kept."
    )
