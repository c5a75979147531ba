"""The probes that run during training, to keep its best state and to stop it once it is ready.

The wordings are model-written, and are neither trained on nor those of the ability report.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from tokext_assets.config.recipe import Thresholds
from tokext_assets.evaluation.abilities.data import PASSAGE, EvalData
from tokext_assets.evaluation.abilities.log_probs import read_items
from tokext_assets.evaluation.abilities.pairing import probe_bits
from tokext_assets.evaluation.abilities.probes import Item, LogProbs, probe_items
from tokext_assets.evaluation.statistics import Change, paired_change
from tokext_assets.model.generation import CannotGenerateError
from tokext_assets.model.runtime import InTransformers
from tokext_assets.tokenizer.chat_template import dialogue, is_chat_model
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.training.generation_eval import scores
from tokext_assets.training.job import TrainingJob
from tokext_assets.training.mixture import REFERENCE, TARGET
from tokext_assets.training.model import ExtendedModel
from tokext_assets.training.process_group import ProcessGroup
from tokext_assets.training.states import Point
from tokext_assets.utils.notices import warn

SENTENCE_TOKENS, PHRASE_WORDS = 64, 3
REPLY = "reply"
REPLY_FORMS = (
    ("Type out what is between the dashes. -- {a} --", "Between the dashes is:"),
    ("{b} lent a book to {a}. Who has the book now?", "The book is now with"),
    ("Give me a shell command that echoes {a}", "```bash\necho"),
)
"""A prompt, and how its reply starts. What follows is `a`."""


def validation_data(documents: list[list[str]], base: TokenizerFiles, context: int, name: str) -> EvalData | None:
    if sum(map(len, documents)) < PASSAGE:
        warn(
            f"the {name} text is too small to spare sentences for validation, so training runs to its end. "
            "Give it more."
        )
        return None
    return EvalData(documents, base, min(SENTENCE_TOKENS, context // (PASSAGE + 1)))


def validation_items(data: EvalData, count: int, context: int) -> list[Item]:
    base = data.base
    items, phrases = probe_items(data, count), data.phrases(2 * count, PHRASE_WORDS, seed=3)
    for number, (a, b) in enumerate(zip(phrases[::2], phrases[1::2], strict=True) if is_chat_model(base) else ()):
        prompt, opening = REPLY_FORMS[number % len(REPLY_FORMS)]
        item = Item(REPLY, dialogue(base, [prompt.format(a=a, b=b)]) + opening, f" {a}", is_templated=True)
        if len(base.encode([item.text])[0]) < context:
            items.append(item)
    return items


@dataclass(frozen=True)
class Validation:
    ratios: dict[str, dict[str, Change]]
    """By language and probe: bits, against the base's."""
    thresholds: Thresholds

    @classmethod
    def of(
        cls, items: dict[str, list[Item]], base: dict[str, list[LogProbs]], own: dict[str, list[LogProbs]], limits: Any
    ) -> "Validation":
        bits = {name: probe_bits(items[name], base[name], own[name]) for name in items}
        return cls({name: {probe: b.ratio for probe, b in found.items()} for name, found in bits.items()}, limits)

    @property
    def is_complete(self) -> bool:
        return all("context" in ratios for ratios in self.ratios.values())

    @property
    def is_ready(self) -> bool:
        """The whole interval must be within the limit, as readiness asks."""
        return self.is_complete and all((r.high or math.inf) <= limit for r, limit in self._with_limits())

    @property
    def rank(self) -> tuple[float, float]:
        """Lower is better: how far the probes are over their limits, and then the target language in context.

        The first is rounded, so that a hair's breadth in it does not outweigh any gain in the second.
        """
        over = sum(max(0.0, math.log(max(ratio.value, 1e-9) / limit)) for ratio, limit in self._with_limits())
        return (round(over, 3), self.ratios[TARGET]["context"].value) if self.is_complete else (0.0, 0.0)

    def _with_limits(self) -> list[tuple[Change, float]]:
        limits = self.thresholds

        def limit(name: str, probe: str) -> float:
            if probe == REPLY and name == TARGET:  # It stands in for the tasks, which have no slack to speak of.
                return 1 / max(limits.min_tasks_ratio, 0.01)
            return limits.of_probe("copy" if probe == REPLY else probe, name == REFERENCE)

        return [(ratio, limit(name, probe)) for name, own in self.ratios.items() for probe, ratio in own.items()]


@dataclass
class Validator:
    job: TrainingJob
    model: ExtendedModel
    items: dict[str, list[Item]]
    prompts: list[tuple[str, str]]
    process_group: ProcessGroup

    def __call__(self, point: Point, could_stop: bool) -> bool:
        job, agreed = self.job, self.process_group.agreed
        own = self._log_probs(self.model, self.model.plan.extended.files)
        found = agreed(Validation.of(self.items, self._of_base, own, job.thresholds))
        # A control is taken where the arm was, whatever its own figures.
        point.ratios, point.rank, point.ready = found.ratios, (0, 0) if job.is_control else found.rank, found.is_ready
        if not (could_stop and point.ready and job.settings.stop_when_ready) or job.is_control:
            return False
        point.tasks = tasks = agreed(self._right_replies())
        point.ready = tasks is None or (tasks.low or 0) >= job.thresholds.min_tasks_ratio
        return point.ready

    @cached_property
    def _of_base(self) -> dict[str, list[LogProbs]]:
        with self.model.backbone.teacher() as teacher, self.model.autocast():
            return self._log_probs(teacher, self.model.plan.base.files)

    @cached_property
    def _scores_of_base(self) -> list[bool]:
        with self.model.backbone.teacher() as teacher, self.model.autocast():
            return self.process_group.agreed(scores(teacher, self.model.plan.base, self.prompts))

    def _log_probs(self, lm: Any, files: TokenizerFiles) -> dict[str, list[LogProbs]]:
        at_once = self.process_group.agreed(
            2 * (self.job.settings.micro_batch_tokens or self.model.lm.tokens_to_train())
        )
        return {name: read_items(InTransformers(lm, files, at_once), own) for name, own in self.items.items()}

    @torch.no_grad()
    def _right_replies(self) -> Change | None:
        """Among the prompts that the base gets right. None if there are none."""
        try:
            if not any(self._scores_of_base):
                return None
            own = scores(self.model, self.model.plan.extended, self.prompts)
        except CannotGenerateError:  # The ability report then says so, and does not call it ready.
            return None
        # Training makes some tasks easy that the base fails, and gains there would hide what was lost.
        kept = [a and b for a, b in zip(self._scores_of_base, own, strict=True)]
        return paired_change(self._scores_of_base, kept).plus(1)
