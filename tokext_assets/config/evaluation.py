"""Settings of the fertility, bits-per-byte and ability stages."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from tokext_assets.config.hardware import Hardware
from tokext_assets.config.settings import Settings
from tokext_assets.config.sources import AnyCase, CommaSeparated

RECALL_PROBES = ("copy", "lookup")


class Windowing(Hardware):
    max_length: int = Field(2048, ge=2, description="Tokens in a window; never more than the model takes.")
    stride: PositiveInt | None = Field(None, description="Step of token windows. Unset: 512, or `max_length` if less.")
    windows: Annotated[Literal["auto", "text", "tokens"], AnyCase] = Field(
        "auto", description="`text` cuts at the same offsets for all models; `auto` does so when models are compared."
    )
    batch_tokens: PositiveInt = Field(2048, description="Tokens in a batch, padding included.")

    @model_validator(mode="after")
    def _stride_fits(self) -> Self:
        if self.stride is not None and self.stride > self.max_length:
            raise ValueError(f"stride ({self.stride}) must be from 1 to max_length ({self.max_length}). Lower stride")
        return self


class BpbSettings(Windowing):
    max_docs: int = Field(-1, description="Documents to score of each set; 0 or less is no cap.")
    max_bytes: int = Field(40_000, description="Stops after the document that reaches this; 0 or less is no cap.")


class AbilitySettings(Settings):
    minutes: NonNegativeFloat = Field(
        15, description="The longest that one model is sampled for, until readiness is decided. One round always runs."
    )
    texts: int | None = Field(
        None, ge=2, le=5000, description="Texts for each probe, of each evaluation set. Unset: as many as decide."
    )
    prompts_per_task: PositiveInt | None = Field(
        None, le=5000, description="Prompts for each task, in each language. Unset: as many as decide."
    )
    sentence_tokens: int = Field(32, ge=16, description="A sentence is cut to this many of the base's tokens.")
    long_tokens: int | None = Field(
        None,
        ge=64,
        le=1_000_000,
        description="The base's tokens in a long prompt; at most half its context. Unset: 4,096, or 512 on a CPU.",
    )
    reply_tokens: PositiveInt = Field(
        40, le=32_768, description="Tokens that a reply may use beyond the expected answer's length."
    )
    prompts: str | None = Field(None, description="A file of your own tests: prompts or conversations.")
    lm_eval_tasks: Annotated[list[str], CommaSeparated] = Field([], description="Tasks of lm-evaluation-harness.")
    lm_eval_limit: PositiveInt | None = Field(None, description="Examples of each such task. Unset: all.")
    lm_eval_folder: str | None = Field(None, description="A folder of your own task files.")
