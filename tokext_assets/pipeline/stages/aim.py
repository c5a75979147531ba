"""Chooses the tokens for the time that they will be trained, and for how well the base knows the language."""

from dataclasses import dataclass
from typing import Any

from tokext_assets.config.aim import tokens_in, trainable_size
from tokext_assets.config.recipe import Recipe
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import Input
from tokext_assets.pipeline.stages.base_text import is_fluent
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.fingerprints import fingerprint

LONGER = (1, 4, 16)
"""The multiples of the time that the outlook is for."""


def _base_and_devices(step: Step) -> str | None:
    if not step.hardware:
        return None
    gpus = _gpus(step) if step.settings.extension_size == "trainable" else None
    return fingerprint(step.inputs.base_weights(step.base_model), gpus)


def _gpus(step: Step) -> int:
    return step.training_gpus if step.settings.aim.gpus is None else step.settings.aim.gpus


AIM = Input("aim", "the base's weights, or the number of GPUs", _base_and_devices, of_base=True)


@dataclass(frozen=True)
class Aim:
    """Of the tokenizer's step."""

    minutes: float
    tokens: int
    is_fluent: bool
    whole_words: bool

    @classmethod
    def of(cls, step: Step) -> "Aim | None":
        if not ((minutes := step.settings.aim.minutes) and step.settings.extension_size):
            return None
        fluent, words = is_fluent(step), step.settings.whole_words
        return cls(minutes, expected_tokens(step), fluent, fluent and _takes_words(step) if words is None else words)

    def size(self, times: int = 1) -> int:
        return trainable_size(times * self.tokens, self.is_fluent and not self.whole_words)

    def applied_to(self, settings: Recipe) -> Recipe:
        size = self.size() if settings.extension_size == "trainable" else settings.extension_size
        return settings.model_copy(update={"extension_size": size, "whole_words": self.whole_words})

    def summary(self, savings: list[float | None]) -> dict[str, Any]:
        """`savings` are by `LONGER`."""
        outlook = [
            {"minutes": times * self.minutes, "extension_size": self.size(times), "saving": saving}
            for times, saving in zip(LONGER, savings, strict=False)
        ]
        return {"base_is_fluent": self.is_fluent, "whole_words": self.whole_words, "outlook": outlook}


def expected_tokens(step: Step) -> int:
    from tokext_assets.model.loading import multiplied_parameters

    parameters, _ = multiplied_parameters(step.base.without_weights, step.trust_remote_code)
    return tokens_in(step.settings.aim.minutes or 0, parameters, _gpus(step))


def _takes_words(step: Step) -> bool:
    from tokext_assets.vocab.whole_words import looking_words_up

    settings = step.settings
    if step.language.is_unspaced or settings.vocab_method != "add" or settings.pretokenizer == "phrases":
        return False
    try:
        return bool(looking_words_up(step.base.bpe))
    except UserError:
        return False
