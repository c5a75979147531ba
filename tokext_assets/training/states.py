"""The saved states of a run. `progress.json` is renamed into place last, and names the ones that are whole."""

import io
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, Field

from tokext_assets.evaluation.statistics import Change
from tokext_assets.utils.files import read_versioned, write_bytes, write_json
from tokext_assets.utils.notices import log

FORMAT_VERSION = 2
_FILE, _START = "progress.json", "start.pt"
READY, BUDGET, NOT_FINITE = "ready", "budget", "not finite"
"""Why a run ended."""


class Point(BaseModel):
    """One validation."""

    step: int
    tokens: int
    seconds: float
    losses: dict[str, float]
    """Means over the positions since the validation before."""
    ratios: dict[str, dict[str, Change]] = Field(default_factory=dict)
    rank: tuple[float, float] = (0, 0)
    ready: bool = False
    bpb: float | None = None
    tasks: Change | None = None
    """Of the base's right replies, the share that it gets right too. They are written only where the run could stop."""


class Progress(BaseModel):
    format_version: int = FORMAT_VERSION
    step: int = 0
    tokens: int = 0
    seconds: float = 0
    curve: list[Point] = Field(default_factory=list)
    sums: list[list[float]] | None = None
    """Of the losses since the last validation."""
    resumed_at_step: int = 0
    ended: str | None = None
    new_token_bias: float = 0
    notice: str | None = None
    """For the process that started the run to pass on."""

    @property
    def best(self) -> Point:
        """Of equals, the latest. The one that it stopped at has written replies too, which no rank outweighs."""
        return self.curve[-1] if self.ended == READY else min(reversed(self.curve), key=lambda point: point.rank)

    @classmethod
    def read(cls, work: Path) -> "Progress":
        return cls(**read_versioned(work / _FILE, FORMAT_VERSION)) if (work / _FILE).is_file() else cls()

    def write(self, work: Path) -> None:
        write_json(work / _FILE, self.model_dump())
        needed = {_folder(work, step) for step in (self.step, self.best.step)}
        for folder in set(work.glob("state-*")) - needed:
            shutil.rmtree(folder)


class Reporter:
    """Passes on what is new in each saved progress, once."""

    def __init__(self, on_point: Callable[[Point], None] = lambda _: None) -> None:
        self.on_point, self._seen = on_point, set[int | str]()

    def __call__(self, progress: Progress) -> None:
        for point in (point for point in progress.curve if point.step not in self._seen):
            self._seen.add(point.step)
            self.on_point(point)
        if progress.notice and progress.notice not in self._seen:
            self._seen.add(progress.notice)
            log.info("%s", progress.notice)


def started(work: Path, make: Callable[[], dict[str, Any]] | None = None) -> dict[str, Any]:
    """What a run begins with. It is made once, and every process, and every later run, reads the same."""
    if make and (work / _START).is_file():
        log.info("resuming at step %d", Progress.read(work).step)
    elif make:
        torch.save(make(), buffer := io.BytesIO())
        write_bytes(work / _START, buffer.getvalue())
    return torch.load(work / _START, "cpu", weights_only=True, mmap=True)


def save_state(state: dict[str, Any], work: Path, step: int) -> None:
    """Each process writes its own shards, and any number of processes can read them."""
    from torch.distributed import checkpoint

    with warnings.catch_warnings(action="ignore"):  # That there is one process.
        checkpoint.save(state, checkpoint_id=_folder(work, step))


def load_state(state: dict[str, Any], work: Path, step: int) -> None:
    """In place."""
    from torch.distributed import checkpoint

    with warnings.catch_warnings(action="ignore"):
        checkpoint.load(state, checkpoint_id=_folder(work, step))


def _folder(work: Path, step: int) -> Path:
    return work / f"state-{step}"
