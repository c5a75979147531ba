"""Settings of the checkpoint stage."""

from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tokext_assets.config.hardware import Hardware
from tokext_assets.config.settings import Settings
from tokext_assets.config.sources import AnyCase, lower_case
from tokext_assets.utils.trees import leaves


def _hindi_means_target(value: Any) -> Any:
    return lower_case(value).replace("hindi", "target") if isinstance(value, str) else value


CORPUS_CHARS, CHARS_PER_TOKEN = 6_000_000, 8
HindiMeansTarget = BeforeValidator(_hindi_means_target)
EngineName = Literal["baseline", "subword", "focus", "calibrated", "refine", "distill"]
Engine = Annotated[EngineName, AnyCase]
Weighting = Annotated[
    Literal["uniform", "char_weighted", "max_char", "first", "bert_weighted", "gemma_weighted"], AnyCase
]


_BLOCKS_READ = {"refine": {"calibrated"}, "distill": {"calibrated"}}
"""The other engines whose settings an engine reads, beside its own."""


class Examples(Settings):
    num_samples: NonNegativeInt = Field(10, description="New tokens shown in the report, with their sources.")


class Baseline(Examples):
    mode: Annotated[Literal["hf_default", "mean_all", "mean_target"], HindiMeansTarget] | None = Field(
        None, description="Unset: `mean_target` on add, `mean_all` on replace."
    )
    norm_correction: bool | None = Field(
        None, description="Scales new input rows to a median norm. Unset: true, unless the model is tied."
    )


class Subword(Examples):
    aliases: ClassVar = {"input_hindi_norm": "input_target_norm", "output_hindi_norm": "output_target_norm"}

    input_averaging: Weighting = Field("uniform", description="How pieces are weighted in an input row.")
    output_averaging: Weighting = Field("uniform", description="The same, for an output row of an untied model.")
    input_norm_correction: bool | None = Field(
        None, description="Scales new input rows to a median norm. Unset: true, unless the model is tied."
    )
    output_norm_correction: bool = Field(False, description="The same for output rows. It is not advised.")
    input_target_norm: bool = Field(True, description="Takes that median over target tokens, not all tokens.")
    output_target_norm: bool = Field(False, description="The same for output rows.")
    temperature: PositiveFloat = Field(
        0.1, description="The softmax temperature of `bert_weighted` and `gemma_weighted`."
    )
    bert_model: str | None = Field(None, description="The encoder. Unset: the profile's.")
    gemma_model: str = Field("google/gemma-2-27b", description="The model whose input embeddings are compared.")


class Focus(Examples):
    fasttext_model: str | None = Field(None, description="A fastText `.bin` file. Unset: trained on `corpus`.")
    fasttext_url: str | None = Field(None, description="Where to download it if missing; `published` is fastText's.")
    candidate_pool: Annotated[Literal["target", "all"], HindiMeansTarget] = Field(
        "target", description="The base tokens that new rows are mixed from."
    )
    sparsemax_temperature: PositiveFloat = Field(0.05, description="A lower value mixes fewer tokens.")
    top_contributors: NonNegativeInt = Field(5, description="Sources shown for each sample token.")


class Calibrated(Settings):
    tokens: PositiveInt = Field(24_000, description="Tokens of the corpus to run through the model.")
    reference_tokens: PositiveInt = Field(8_000, description="Tokens of the reference corpus to run through the model.")


class Refine(Settings):
    tokens: PositiveInt = Field(50_000, description="Tokens to train on.")
    minutes: PositiveFloat | None = Field(None, description="Stops sooner if this much time has passed.")


class Distill(Settings):
    tokens: PositiveInt | None = Field(
        None, description="Tokens to train on. Unset: chosen from the number of new rows."
    )
    minutes: PositiveFloat | None = Field(None, description="Stops sooner if this much time has passed.")
    next_token_weight: NonNegativeFloat = Field(1, description="The weight of the next-token loss.")
    hidden_weight: NonNegativeFloat = Field(2, description="The weight of the distance from the base's hidden states.")
    distribution_weight: NonNegativeFloat = Field(0.5, description="The weight of the KL divergence from the base.")
    echo_share: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The share of examples that repeat their own text. Unset: 0.3 if tied, and 0.55 if not.",
    )
    share_rows: bool = Field(True, description="Tokens with the same pieces share part of their rows.")


class EngineSettings(Hardware):
    """What decides the new rows, for the `init-embeddings` command and for recipes alike."""

    method: Engine = Field("distill", description="The engine.")
    baseline: Baseline = Field(default_factory=Baseline.model_construct)
    subword: Subword = Field(default_factory=Subword.model_construct)
    focus: Focus = Field(default_factory=Focus.model_construct)
    calibrated: Calibrated = Field(default_factory=Calibrated.model_construct)
    refine: Refine = Field(default_factory=Refine.model_construct)
    distill: Distill = Field(default_factory=Distill.model_construct)
    untie: bool = Field(False, description="Gives a tied model its own output head.")
    pad_to_multiple_of: PositiveInt = Field(
        128, le=65_536, description="The number of embedding rows is a multiple of this."
    )
    hard_links: bool = Field(False, description="Links unchanged shards to the base's, in place of copying them.")
    seed: NonNegativeInt = Field(0, description="The random seed. Unset: the recipe's.")

    @property
    def runs_the_base(self) -> bool:
        return self.method in ("calibrated", "refine", "distill")

    @property
    def takes_a_device(self) -> bool:
        weightings = (self.subword.input_averaging, self.subword.output_averaging)
        return self.runs_the_base or (self.method == "subword" and "bert_weighted" in weightings)

    @property
    def unused_engines(self) -> set[str]:
        """Those whose block of settings is not read."""
        return set(get_args(EngineName)) - {self.method} - _BLOCKS_READ.get(self.method, set())

    def unused_settings(self, prefix: str = "") -> list[str]:
        blocks = {name: block for name, block in self.changed().items() if name in self.unused_engines}
        unread = [key for key, _ in leaves(blocks, prefix)]
        return [f"{prefix}method={self.method} does not use {', '.join(unread)}."] if unread else []

    @property
    def corpus_chars(self) -> int:
        """The most text that the engine reads."""
        budgets = {"distill": self.distill.tokens or 0, "refine": self.refine.tokens}
        return max(CORPUS_CHARS, CHARS_PER_TOKEN * max(self.calibrated.tokens, budgets.get(self.method, 0)))
