"""The training loop. Every process runs it, and the first one writes what they share."""

import time
from collections.abc import Callable
from pathlib import Path

import torch

from tokext_assets.training.examples import Batch
from tokext_assets.training.losses import LOSSES, Objective
from tokext_assets.training.optimizer import Optimizer
from tokext_assets.training.process_group import ProcessGroup
from tokext_assets.training.states import BUDGET, NOT_FINITE, READY, Point, Progress, load_state, save_state
from tokext_assets.utils.errors import NotFiniteError
from tokext_assets.utils.notices import progress

SAVE_EVERY_SECONDS, SAVING_SHARE = 60, 0.03
TIMED_STEPS = 10


class Trainer:
    def __init__(
        self,
        objective: Objective,
        batches: Callable[[int], list[Batch]],
        work: Path | None = None,
        process_group: ProcessGroup | None = None,
        validate: Callable[[Point, bool], bool] = lambda *_: False,
        on_saved: Callable[[Progress], None] = lambda _: None,
        last_step: int | None = None,
    ) -> None:
        """`batches` gives this process's part of a step, from the step's number alone. With `work`, a run resumes.

        `validate` fills a point in. It is told whether the run could stop there, and says whether it should.
        """
        self.model, self.preset, self.batches, self.work = objective.model, objective.preset, batches, work
        self.validate, self.on_saved, self.last_step = validate, on_saved, last_step
        self.model.begin_with(self.model.embeddings.values(), list(self.preset.rates))
        self.process_group = process_group or ProcessGroup(str(self.model.device))
        self.forward = process_group.spread(objective) if process_group else objective
        self.optimizer = Optimizer(self.model, self.preset)
        self.progress = Progress.read(work) if work else Progress()
        self.progress.resumed_at_step = self.progress.step

    @property
    def done(self) -> float:
        """The share of the budget, in tokens or in time."""
        own, minutes = self.progress, self.preset.minutes
        return max(own.tokens / self.preset.tokens, own.seconds / (60 * minutes) if minutes else 0)

    def run(self) -> Progress:
        """Leaves the model in its best state."""
        own, checks = self.progress, self.preset.checks
        if self.work and own.curve:
            load_state(self.optimizer.state(), self.work, own.step)
        else:
            self._check()
            self._save()
        due, before = time.monotonic() + SAVE_EVERY_SECONDS, (self.done, own.seconds)
        with progress(self.preset.name, "%", 100) as bar:
            bar.disable = self.process_group.rank > 0
            while not own.ended and own.step != self.last_step:
                checked = int(checks * self.done)
                if not self.train():
                    own.ended = NOT_FINITE
                elif self.done >= 1 or own.step == self.last_step:
                    own.ended = BUDGET
                if is_check := own.ended == BUDGET or int(checks * self.done) > checked:
                    self._check()
                if announces := own.step == own.resumed_at_step + TIMED_STEPS:
                    self._announce(*before)
                if own.ended or announces or is_check or self.process_group.agreed(time.monotonic() >= due):
                    due = max(SAVE_EVERY_SECONDS, self._save() / SAVING_SHARE) + time.monotonic()
                bar.update(min(100, int(100 * self.done)) - bar.n)
        if self.work and own.best.step != own.step:
            load_state(self.optimizer.state(), self.work, own.best.step)
        return own

    def train(self) -> bool:
        """One step. False, with nothing changed, if the loss is not finite."""
        own, process_group, started = self.progress, self.process_group, time.monotonic()
        batches, sums = self.batches(own.step), torch.zeros(len(LOSSES), 2, device=process_group.device)
        for count, batch in enumerate(batches, 1):
            with process_group.accumulating(self.forward, count == len(batches)):
                loss, totals = self.forward(batch)
                # Gradients are averaged over the processes, and each has other examples.
                (loss * process_group.size / self.preset.step_tokens).backward()
            sums += totals
        process_group.average_unsharded(list(self.optimizer.parameters.values()))
        if not (process_group.summed(sums).isfinite().all() and self.optimizer.step(min(1, self.done))):
            return False
        own.sums = (sums.cpu().double() + torch.tensor(own.sums or 0, dtype=torch.float64)).tolist()
        own.tokens += int(process_group.summed(torch.tensor(sum(b.tokens for b in batches), device=sums.device)))
        own.step, own.seconds = own.step + 1, own.seconds + process_group.agreed(time.monotonic() - started)
        return True

    def _check(self) -> None:
        own = self.progress
        losses = {name: total / count for name, (total, count) in zip(LOSSES, own.sums or (), strict=False) if count}
        point = Point(step=own.step, tokens=own.tokens, seconds=round(own.seconds, 1), losses=losses)
        try:
            if self.validate(point, bool(own.step and not own.ended)):
                own.ended = READY
        except NotFiniteError:
            if not own.curve:
                raise
            own.ended = NOT_FINITE
        else:
            own.curve, own.sums = [*own.curve, point], None

    def _announce(self, done_before: float, seconds_before: float) -> None:
        own, preset = self.progress, self.preset
        seconds = (own.seconds - seconds_before) * max(0, 1 - self.done) / max(self.done - done_before, 1e-9)
        own.notice = (
            f"{preset.name} takes up to {preset.tokens:,} tokens, and about {max(1, round(seconds / 60)):,} more "
            "minute(s) plus validation. It resumes if it is stopped."
        )

    def _save(self) -> float:
        """Returns the seconds that it took."""
        started, own = time.monotonic(), self.progress
        if not (work := self.work):
            return 0
        # A step that failed changed nothing, and a state that is named already must not be written over.
        if self.process_group.agreed(not (saved := Progress.read(work)).curve or saved.step != own.step):
            save_state(self.optimizer.state(), work, own.step)
        if self.process_group.rank == 0:
            own.write(work)
            self.on_saved(own)
        self.process_group.agreed(None)  # So that no process reads a state that the first is removing.
        return time.monotonic() - started
