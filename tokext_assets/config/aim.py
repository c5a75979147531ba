"""The training time that a vocabulary is chosen for, and the rule that sizes it."""

from pydantic import Field, NonNegativeInt, PositiveFloat

from tokext_assets.config.hardware import Hardware

CPU_FLOPS, GPU_FLOPS, FLOPS_PER_PARAMETER = 1.6e11, 1.5e14, 8
"""Nominal, so that the same settings give the same tokenizer. A trained token takes the student forward and back, and
the teacher forward."""
TOKENS_PER_NEW_TOKEN, TOKENS_PER_FRAGMENT = 250, 1000
"""A fluent base has to unlearn how it reads fragments of words."""
LEAST_SIZE, MOST_SIZE = 250, 30_000


class AimSettings(Hardware):
    minutes: PositiveFloat | None = Field(
        None, description="Unset keys of the tokenizer and `init` are chosen for this much training. Unset: `adapt`'s."
    )
    gpus: NonNegativeInt | None = Field(None, description="For so many GPUs; 0 is a CPU. Unset: those of training.")

    @property
    def runs_the_base(self) -> bool:
        return bool(self.minutes)


def tokens_in(minutes: float, parameters: int, gpus: int) -> int:
    return int(60 * minutes * (gpus * GPU_FLOPS or CPU_FLOPS) / (FLOPS_PER_PARAMETER * parameters))


def trainable_size(tokens: int, has_to_unlearn: bool) -> int:
    """How many new tokens so much training teaches, to two digits."""
    size = tokens // (TOKENS_PER_FRAGMENT if has_to_unlearn else TOKENS_PER_NEW_TOKEN)
    return min(MOST_SIZE, max(LEAST_SIZE, round(size, 2 - len(str(size)))))
