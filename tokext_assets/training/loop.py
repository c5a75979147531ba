"""The training loop. Every process runs it, and the first one writes what they share."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tokext_assets.config.training import AdaptSettings
from tokext_assets.evaluation.abilities.log_probs import read_items
from tokext_assets.evaluation.abilities.probes import LogProbs
from tokext_assets.evaluation.statistics import Change, paired_change
from tokext_assets.model.generation import CannotGenerateError
from tokext_assets.model.runtime import InTransformers
from tokext_assets.training.changes import save_changes
from tokext_assets.training.examples import Example
from tokext_assets.training.generation_eval import TextGenerator, scores
from tokext_assets.training.job import TrainingJob
from tokext_assets.training.losses import LOSSES
from tokext_assets.training.mixture import DataMixture
from tokext_assets.training.model import TrainableModel
from tokext_assets.training.optimizer import Optimizer
from tokext_assets.training.preparation import Prepared
from tokext_assets.training.process_group import ProcessGroup
from tokext_assets.training.states import BUDGET, NOT_FINITE, READY, Point, Progress, load_state, save_state
from tokext_assets.training.validation import Validation
from tokext_assets.utils.errors import NotFiniteError
from tokext_assets.utils.notices import progress

AIMED_STEPS, LEAST_STEP_TOKENS, MOST_STEP_TOKENS = 2000, 512, 131_072
SAVE_EVERY_SECONDS, SAVING_SHARE = 60, 0.03
TIMED_STEPS = 10
_NOTHING = Example(np.zeros(2, int), np.zeros(1, bool), np.zeros(1, bool))


def examples_per_step(settings: AdaptSettings, budget: int, length: int) -> int:
    """No device has a say, so that none changes the result."""
    aimed = min(max(budget // AIMED_STEPS, LEAST_STEP_TOKENS), MOST_STEP_TOKENS)
    return max(1, (settings.batch_tokens or aimed) // length)


class Trainer:
    def __init__(
        self, job: TrainingJob, process_group: ProcessGroup, on_saved: Callable[[Progress], None] = lambda _: None
    ) -> None:
        self.job, self.process_group, self.on_saved, settings = job, process_group, on_saved, job.settings
        self.plan, self.prepared = job.plan, Prepared.load(job.work)
        # Under FSDP no device need hold the whole model: each takes its shards from main memory.
        place = settings.model_copy(update={"device": "cpu" if process_group.shards else process_group.device})
        lm = job.base.load(place)
        self.model = TrainableModel(lm, self.plan, None if job.is_control else self.prepared.embeddings, settings)
        self.model.log_share_apart = None if job.is_control else self.prepared.log_share_apart
        self.forward = process_group.spread(self.model)
        self.optimizer, self.mixture = Optimizer(self.model), DataMixture(job, self.plan, self.prepared)

        budget, length = settings.budget(len(self.plan.new_ids)), self.prepared.length
        self.batch = examples_per_step(settings, budget, length)
        self.steps = math.ceil(budget / (self.batch * length))
        self.last_step = self.steps if job.control_steps is None else job.control_steps
        self.micro_batch = process_group.agreed(max(1, (settings.micro_batch_tokens or lm.tokens_to_train()) // length))
        self._scores_of_base: list[bool] | None = None
        self.progress = Progress.read(job.work)
        self.progress.resumed_at_step = self.progress.step
        with self.model.backbone.teacher() as teacher, self.model.autocast():
            self.of_base = self._log_probs(teacher, self.plan.base.files)

    def run(self) -> None:
        own, process_group = self.progress, self.process_group
        if own.curve:
            load_state(self.optimizer.state(), self.job.work, own.step)
        else:
            self._validate()
            self._save()
        due, seconds_before = time.monotonic() + SAVE_EVERY_SECONDS, own.seconds
        with progress("training", " steps", self.last_step) as bar:
            bar.disable = process_group.rank > 0
            bar.update(own.step)
            while not own.ended:
                if not self.train():
                    own.ended = NOT_FINITE
                elif self._is_validation(own.step):
                    self._validate()
                if announces := own.step == own.resumed_at_step + TIMED_STEPS:
                    self._announce((own.seconds - seconds_before) / TIMED_STEPS)
                if (
                    own.ended
                    or announces
                    or self._is_validation(own.step)
                    or process_group.agreed(time.monotonic() >= due)
                ):
                    due = max(SAVE_EVERY_SECONDS, self._save() / SAVING_SHARE) + time.monotonic()
                bar.update()
        load_state(self.optimizer.state(), self.job.work, own.best.step)
        save_changes(self.model, self.job.work, writes=process_group.rank == 0)

    def train(self) -> bool:
        """One step. False, with nothing changed, if the loss is not finite."""
        own, process_group, started = self.progress, self.process_group, time.monotonic()
        numbers = range(own.step * self.batch, (own.step + 1) * self.batch)[process_group.rank :: process_group.size]
        passes, sums = self._passes(numbers), torch.zeros(len(LOSSES), 2, device=process_group.device)
        for count, examples in enumerate(passes, 1):
            with process_group.accumulating(self.forward, count == len(passes)):
                loss, totals = self.forward(examples)
                # Gradients are averaged over the processes, and each has other examples.
                (loss * process_group.size / (self.batch * self.prepared.length)).backward()
            sums += totals
        process_group.average_unsharded(list(self.optimizer.parameters.values()))
        if not (process_group.summed(sums).isfinite().all() and self.optimizer.step(own.step / self.steps)):
            return False
        own.sums = (sums.cpu().double() + torch.tensor(own.sums or 0, dtype=torch.float64)).tolist()
        own.step, own.seconds = own.step + 1, own.seconds + time.monotonic() - started
        return True

    def _passes(self, numbers: range) -> list[list[Example]]:
        """Equally many in every process. A long conversation has one to itself, or all beside it would be padded."""
        rounds, model = math.ceil(self.batch / (self.process_group.size * self.micro_batch)), self.model
        examples = list(filter(None, map(self.mixture.__getitem__, numbers)))
        short = [each for each in examples if len(each.loss_mask) <= self.prepared.length]
        passes = [short[start::rounds] for start in range(rounds)]
        passes = [*filter(None, passes), *([each] for each in examples if len(each.loss_mask) > self.prepared.length)]
        if self.job.is_control:
            passes = [
                [model.spelling.for_the_base(each).cut(model.lm.context_length) for each in own] for own in passes
            ]
        needed = self.process_group.largest(len(passes)) if self.mixture.has_long_examples else rounds
        return passes + [[_NOTHING]] * (max(1, needed) - len(passes))

    def _is_validation(self, step: int) -> bool:
        checks = self.job.settings.checks
        return step == self.last_step or step * checks // self.steps > (step - 1) * checks // self.steps

    def _log_probs(self, reader: Any, files: Any) -> dict[str, list[LogProbs]]:
        model = InTransformers(reader, files, 2 * self.micro_batch * self.prepared.length)
        return {name: read_items(model, own) for name, own in self.prepared.items.items()}

    def _validate(self) -> None:
        own, job = self.progress, self.job
        try:
            all_log_probs = self._log_probs(
                self.model.reader(), (self.plan.base if job.is_control else self.plan.extended).files
            )
        except NotFiniteError:
            if not own.curve:
                raise
            own.ended = NOT_FINITE
            return
        found = self.process_group.agreed(
            Validation.of(self.prepared.items, self.of_base, all_log_probs, job.thresholds)
        )
        point = Point(
            step=own.step,
            tokens=own.step * self.batch * self.prepared.length,
            seconds=round(own.seconds, 1),
            losses={name: total / count for name, (total, count) in zip(LOSSES, own.sums or (), strict=False) if count},
            ratios=found.ratios,
            # A control is taken where the arm was, whatever its own figures.
            rank=(0, 0) if job.is_control else found.rank,
            ready=found.is_ready,
        )
        own.curve, own.sums = [*own.curve, point], None
        if own.step == self.last_step:
            own.ended = BUDGET
        elif own.step and found.is_ready and job.settings.stop_when_ready and not job.is_control:
            point.tasks = tasks = self.process_group.agreed(self._right_replies())
            point.ready = tasks is None or (tasks.low or 0) >= job.thresholds.min_tasks_ratio
            own.ended = READY if point.ready else None

    @torch.no_grad()
    def _right_replies(self) -> Change | None:
        """Among the prompts that the base gets right. None if there are none."""
        model, prompts = self.model, self.prepared.prompts
        try:
            if self._scores_of_base is None:
                with model.backbone.teacher() as teacher, model.autocast():
                    self._scores_of_base = self.process_group.agreed(scores(teacher, self.plan.base, prompts))
            if not any(self._scores_of_base):
                return None
            own = scores(TextGenerator(model, self.plan, self.process_group.size > 1), self.plan.extended, prompts)
        except CannotGenerateError:  # The ability report then says so, and does not call it ready.
            return None
        # Training makes some tasks easy that the base fails, and gains there would hide what was lost.
        kept = [a and b for a, b in zip(self._scores_of_base, own, strict=True)]
        return paired_change(self._scores_of_base, kept).plus(1)

    def _announce(self, step_seconds: float) -> None:
        minutes = max(1, round((self.last_step - self.progress.step) * step_seconds / 60))
        self.progress.notice = (
            f"training takes up to {self.last_step * self.batch * self.prepared.length:,} tokens, and about "
            f"{minutes:,} more minute(s) plus validation. It resumes if it is stopped."
        )

    def _save(self) -> float:
        """Returns the seconds that it took."""
        started, own, work = time.monotonic(), self.progress, self.job.work
        # A step that failed changed nothing, and a state that is named already must not be written over.
        if self.process_group.agreed(not (saved := Progress.read(work)).curve or saved.step != own.step):
            save_state(self.optimizer.state(), work, own.step)
        if self.process_group.rank == 0:
            own.write(work)
            self.on_saved(own)
        self.process_group.agreed(None)  # So that no process reads a state that the first is removing.
        return time.monotonic() - started
