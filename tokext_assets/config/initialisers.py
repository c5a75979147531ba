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
InitialiserName = Literal["baseline", "subword", "focus", "calibrated", "refine", "distill"]
AnyInitialiserName = Annotated[InitialiserName, AnyCase]
Weighting = Annotated[
    Literal["uniform", "char_weighted", "max_char", "first", "bert_weighted", "gemma_weighted"], AnyCase
]


_BLOCKS_READ = {"refine": {"calibrated"}, "distill": {"calibrated"}}
"""The other initialisers whose settings an initialiser reads, beside its own."""


class SampleTokens(Settings):
    num_samples: NonNegativeInt = Field(10, description="New tokens shown in the report, with their sources.")


class Baseline(SampleTokens):
    mode: Annotated[Literal["hf_default", "mean_all", "mean_target"], HindiMeansTarget] | None = Field(
        None, description="Unset: `mean_target` on add, `mean_all` on replace."
    )
    norm_correction: bool | None = Field(
        None, description="Scales new input embeddings to a median norm. Unset: true, unless the model is tied."
    )


class Subword(SampleTokens):
    aliases: ClassVar = {"input_hindi_norm": "input_target_norm", "output_hindi_norm": "output_target_norm"}

    input_averaging: Weighting = Field("uniform", description="How subtokens are weighted in an input embedding.")
    output_averaging: Weighting = Field("uniform", description="The same, for an output embedding of an untied model.")
    input_norm_correction: bool | None = Field(
        None, description="Scales new input embeddings to a median norm. Unset: true, unless the model is tied."
    )
    output_norm_correction: bool = Field(False, description="The same for output embeddings. It is not advised.")
    input_target_norm: bool = Field(True, description="Takes that median over target tokens, not all tokens.")
    output_target_norm: bool = Field(False, description="The same for output embeddings.")
    temperature: PositiveFloat = Field(
        0.1, description="The softmax temperature of `bert_weighted` and `gemma_weighted`."
    )
    bert_model: str | None = Field(None, description="The encoder. Unset: the profile's.")
    gemma_model: str = Field("google/gemma-2-27b", description="The model whose input embeddings are compared.")


class Focus(SampleTokens):
    fasttext_model: str | None = Field(None, description="A fastText `.bin` file. Unset: trained on `corpus`.")
    fasttext_url: str | None = Field(None, description="Where to download it if missing; `published` is fastText's.")
    candidate_pool: Annotated[Literal["target", "all"], HindiMeansTarget] = Field(
        "target", description="The base tokens that new embeddings are mixed from."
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
        None, description="Tokens to train on. Unset: chosen from the number of new embeddings."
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
    share_rows: bool = Field(True, description="Tokens with the same subtokens share part of their embeddings.")


class InitialiserSettings(Hardware):
    """What decides the new embeddings, for the `init-embeddings` command and for recipes alike."""

    method: AnyInitialiserName = Field("distill", description="The initialiser.")
    baseline: Baseline = Field(default_factory=Baseline.model_construct)
    subword: Subword = Field(default_factory=Subword.model_construct)
    focus: Focus = Field(default_factory=Focus.model_construct)
    calibrated: Calibrated = Field(default_factory=Calibrated.model_construct)
    refine: Refine = Field(default_factory=Refine.model_construct)
    distill: Distill = Field(default_factory=Distill.model_construct)
    untie: bool | Annotated[Literal["auto"], AnyCase] = Field(
        False, description="Gives a tied model its own output head. `auto`: unless servers would ignore that head."
    )
    pad_to_multiple_of: PositiveInt = Field(
        128, le=65_536, description="The number of embeddings is a multiple of this."
    )
    hard_links: bool = Field(False, description="Links unchanged shards to the base's, in place of copying them.")
    seed: NonNegativeInt = Field(0, description="The random seed. Unset: the recipe's.")

    @property
    def initialiser(self) -> str:
        """The key `method`, which elsewhere names a recipe or how tokens join the vocabulary."""
        return self.method

    @property
    def runs_the_base(self) -> bool:
        return self.initialiser in ("calibrated", "refine", "distill")

    @property
    def takes_a_device(self) -> bool:
        weightings = (self.subword.input_averaging, self.subword.output_averaging)
        return self.runs_the_base or (self.initialiser == "subword" and "bert_weighted" in weightings)

    @property
    def unused_initialisers(self) -> set[str]:
        """Those whose block of settings is not read."""
        return set(get_args(InitialiserName)) - {self.initialiser} - _BLOCKS_READ.get(self.initialiser, set())

    def unused_settings(self, prefix: str = "") -> list[str]:
        blocks = {name: block for name, block in self.changed().items() if name in self.unused_initialisers}
        unread = [key for key, _ in leaves(blocks, prefix)]
        return [f"{prefix}method={self.initialiser} does not use {', '.join(unread)}."] if unread else []

    @property
    def corpus_chars(self) -> int:
        """The most text that the initialiser reads."""
        budgets = {"distill": self.distill.tokens or 0, "refine": self.refine.tokens}
        return max(CORPUS_CHARS, CHARS_PER_TOKEN * max(self.calibrated.tokens, budgets.get(self.initialiser, 0)))
