"""A training loop with a budget of steps and minutes, which a later run can take up after a kill."""

import io
import math
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch

from tokext_assets.training.initialisers.fitting import schedule
from tokext_assets.utils.files import write_bytes
from tokext_assets.utils.notices import log, progress

SAVE_EVERY_SECONDS = 60
TIMED_STEPS = 10


class ResumableTraining(ABC):
    """Each step must draw from its own seed, so that a resumed run ends as an unbroken one would."""

    name: str
    resume_version: int

    def __init__(self, file: Path, tokens: int, step_tokens: int, minutes: float | None) -> None:
        self.file, self.step_tokens, self.minutes = file, step_tokens, minutes
        self.steps = math.ceil(tokens / step_tokens)
        self.step, self.seconds, self.resumed = 0, 0.0, 0
        self.curve: list[dict[str, float]] = []

    @abstractmethod
    def train(self, rate: float) -> None:
        """One step, at this share of the peak learning rates."""

    @abstractmethod
    def state(self) -> dict[str, Any]: ...

    def done(self) -> float:
        return max(self.step / self.steps, self.seconds / (60 * self.minutes) if self.minutes else 0)

    def run(self) -> None:
        saved, seconds_before = time.monotonic(), self.seconds
        with progress(self.name, " steps", self.steps) as bar:
            bar.update(self.step)
            while (done := self.done()) < 1:
                started = time.monotonic()
                self.train(schedule(done))
                self.step += 1
                self.seconds += time.monotonic() - started
                bar.update()
                if self.step == self.resumed + TIMED_STEPS:
                    self._announce((self.seconds - seconds_before) / TIMED_STEPS)
                if time.monotonic() - saved >= SAVE_EVERY_SECONDS:
                    self._save()
                    saved = time.monotonic()

    def saved_state(self, device: torch.device) -> dict[str, Any] | None:
        """Also goes on from its step."""
        state = torch.load(self.file, device, weights_only=True) if self.file.is_file() else None
        if not state or state["format_version"] != self.resume_version:
            return None
        self.step, self.seconds, self.curve = state["progress"]
        self.resumed = self.step
        log.info("resuming %s at step %d of %d", self.name, self.step, self.steps)
        return state

    def details(self) -> dict[str, Any]:
        return {"tokens_trained": self.step * self.step_tokens, "resumed_at_step": self.resumed}

    def _announce(self, step_seconds: float) -> None:
        left = min((self.steps - self.step) * step_seconds, 60 * (self.minutes or math.inf) - self.seconds)
        log.info(
            "%s trains on up to %s tokens, and will take about %d more minute(s). It resumes if it is stopped.",
            self.name,
            f"{self.steps * self.step_tokens:,}",
            max(1, round(left / 60)),
        )

    def _save(self) -> None:
        header = {"format_version": self.resume_version, "progress": (self.step, self.seconds, self.curve)}
        torch.save(header | self.state(), buffer := io.BytesIO())
        write_bytes(self.file, buffer.getvalue())
