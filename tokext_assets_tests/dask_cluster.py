"""A real Dask scheduler and its workers, each a process on loopback, with no dashboard."""

import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from tokext_assets_tests.defs.servers import free_port, running

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_cluster(workers):
    """Yields its address, and the workers' processes."""
    import distributed

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *_LOOPBACK]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return stack.enter_context(running(command, signal.SIGKILL, cwd="/", **quiet))

    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with ExitStack() as stack:
        start("scheduler", "--port", port)
        processes = [start("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(workers)]
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
        yield address, processes
