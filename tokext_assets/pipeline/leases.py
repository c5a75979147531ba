"""Gives a step that runs a model the sole use of a device.

A Dagster pool is no safe mutex: runs overlap in it, and a killed one leaks its slot. The kernel frees a file lock.
"""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from tokext_assets.config.hardware import Hardware
from tokext_assets.config.project import Project
from tokext_assets.config.spec import Spec
from tokext_assets.model.devices import gpu_indices, release_models, resolve_hardware, visible_gpus
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.model_files import weights_size
from tokext_assets.utils.notices import log
from tokext_assets.utils.system import CORES, usable_memory

H = TypeVar("H", bound=Hardware)

LARGE_MODEL_BYTES = 5e9
"""About 2.5 billion parameters in 16 bits. Beyond that, a CPU takes hours for what a GPU does in minutes."""
CORES_PER_RUN, BYTES_PER_RUN = 2, 8e9


def concurrent_runs(project: Project, profile: str | None = None) -> int:
    within_means = min(CORES // CORES_PER_RUN, int(usable_memory() // BYTES_PER_RUN))
    return project.profile(profile).max_concurrent_runs or max(1, within_means)


def require_capacity(arm: Spec, hardware: Hardware) -> None:
    """Refuses to run the arm's model where it would take days, or run out of memory."""
    resources, total = arm.recipe.resources, usable_memory() / 1e9
    if (resources.memory_gb or 0) > total:
        raise UserError(
            f"resources.memory_gb is {resources.memory_gb:g}, and this machine has {total:.0f} GB. "
            "Run it on a larger machine, or lower that key."
        )
    insists = resources.gpus == 0 or hardware.device not in (None, "auto")
    if not insists and (size := weights_size(arm.base_model)) > LARGE_MODEL_BYTES and not visible_gpus():
        raise UserError(
            f"{arm.base_model} has {size / 1e9:.0f} GB of weights, and PyTorch sees no GPU. Run it where there is "
            "one, stop with `--until tokenizer` and no minutes, or insist on the CPU with resources.gpus=0."
        )


@contextmanager
def leased(arm: Spec, hardware: H, home: Path) -> Iterator[H]:
    """Waits for the recipe's share of the GPUs, or else for the CPU. Yields the settings with that device."""
    if hardware.runs_the_base:
        require_capacity(arm, hardware)
    gpus, wanted, device = visible_gpus(), arm.recipe.resources.gpus, hardware.device
    if device in (None, "auto"):
        device, candidates = ("cuda", list(range(len(gpus)))) if gpus and wanted else ("cpu", [])
        if 0 < len(gpus) < wanted:
            raise UserError(f"{arm} states resources.gpus={wanted}, and PyTorch sees {len(gpus)}. Lower that key.")
    else:
        candidates = gpu_indices(resolve_hardware(hardware)[0])
        wanted = len(candidates)
    if not candidates:
        # One forward pass already uses every core.
        with locked([f"{device}-{fingerprint(home)}"], 1):
            yield hardware.model_copy(update={"device": device})
        return
    with locked([f"gpu-{gpus[index]}" for index in candidates], wanted) as held:
        try:
            yield hardware.model_copy(update={"device": "cuda:" + ",".join(str(candidates[i]) for i in held)})
        finally:
            release_models()  # This process may go on to another arm, while the lock's next holder needs the memory.


@contextmanager
def locked(names: Sequence[str], count: int) -> Iterator[list[int]]:
    """Holds `count` of the machine's locks `names`. All or none, so that two steps cannot each hold half and wait."""
    # Every user of the machine must be able to open them.
    locks = [FileLock(Path(tempfile.gettempdir(), f"tokext-{name}.lock"), mode=0o666) for name in names]
    waited = False
    while True:
        with ExitStack() as stack:
            held: list[int] = []
            for index, lock in enumerate(locks):
                with suppress(Timeout):
                    stack.enter_context(lock.acquire(blocking=False))
                    held.append(index)
                if len(held) == count:
                    yield held
                    return
        if not waited:
            log.info("waiting for another step to finish with the device")
        waited = True
        time.sleep(0.5)
