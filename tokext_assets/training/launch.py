"""Runs a job in this process, or in several through torchrun. Run as a module, it is one of those."""

import os
import shlex
import subprocess
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tokext_assets.model.devices import gpu_indices
from tokext_assets.training.job import TrainingJob
from tokext_assets.training.process_group import ProcessGroup
from tokext_assets.training.states import Progress
from tokext_assets.training.worker import Worker
from tokext_assets.utils.errors import UserError, explained
from tokext_assets.utils.files import write_bytes
from tokext_assets.utils.notices import log
from tokext_assets.utils.system import CORES, end_with_parent

_JOB, _MISTAKE = "job.json", "mistake.txt"
_LEASED, _NO_TCP_STORE = "leased", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE"
JOIN_SECONDS, _POLL_SECONDS = 3600, 1


def launch(job: TrainingJob, on_saved: Callable[[Progress], None]) -> None:
    settings, gpus = job.settings, gpu_indices(job.settings.device or "cpu")
    processes = settings.processes or len(gpus) or 1
    if 0 < len(gpus) < processes:
        raise UserError(f"adapt.processes is {processes}, and the step has {len(gpus)} GPU(s). Raise resources.gpus.")
    if processes * settings.nodes == 1:
        Worker(job, ProcessGroup(f"cuda:{gpus[0]}" if gpus else settings.device or "cpu"), on_saved).run()
        return
    write_bytes(job.work / _JOB, job.as_json())
    (job.work / _MISTAKE).unlink(missing_ok=True)
    # The processes meet in files, so that no port is open to anyone who can reach the machine.
    (meeting := job.work / f"meeting-{uuid.uuid4().hex[:12]}").mkdir()
    options = {"nnodes": settings.nodes, "nproc-per-node": processes, "rdzv-backend": "c10d"}
    options |= {"rdzv-endpoint": meeting / "nodes", "rdzv-conf": f"store_type=file,join_timeout={JOIN_SECONDS}"}
    options |= {"local-addr": "127.0.0.1"}
    arguments = [*(f"--{key}={value}" for key, value in options.items()), "-m", __name__, str(meeting)]
    if settings.nodes > 1:
        log.info("On each other node, run: %s=1 torchrun %s", _NO_TCP_STORE, shlex.join(arguments))
    environment = {"OMP_NUM_THREADS": str(max(1, CORES // processes)), _NO_TCP_STORE: "1"}
    if settings.nodes == 1:
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    command = [sys.executable, "-m", "torch.distributed.run", *arguments, _LEASED]
    with subprocess.Popen(command, env=environment | os.environ, preexec_fn=end_with_parent) as process:
        try:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
                on_saved(Progress.read(job.work))
        finally:
            process.terminate()
    if (job.work / _MISTAKE).is_file():
        raise UserError((job.work / _MISTAKE).read_text(encoding="utf-8"))
    if process.returncode:
        raise RuntimeError(f"torchrun ended with status {process.returncode}. Running again resumes the training.")


def _work(meeting: Path, leased: bool) -> int:
    """Returns the exit status."""
    end_with_parent()
    job = TrainingJob.from_json((meeting.parent / _JOB).read_bytes())
    try:
        with ProcessGroup.joined(job.settings, meeting / "processes", leased) as process_group:
            Worker(job, process_group).run()
    except Exception as error:
        if not (message := explained(error)):
            raise
        write_bytes(job.work / _MISTAKE, message.encode())
        return 2
    return 0


if __name__ == "__main__":
    # Gloo's threads may still be freeing tensors, and abort the process if they find Python shutting down.
    os._exit(_work(Path(sys.argv[1]), _LEASED in sys.argv))
