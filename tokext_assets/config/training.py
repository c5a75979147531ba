"""Settings of the training stage."""

import sys
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from tokext_assets.config.hardware import Hardware
from tokext_assets.config.sources import AnyCase

TrainingRecipe = Literal["rows", "edges", "lora", "full"]
BACKBONE_RATES = {"rows": 0.0, "edges": 1e-4, "lora": 4e-4, "full": 3e-5}
EARLIER_PHASES = {"rows": (), "edges": ("rows",), "lora": ("rows",), "full": ("rows", "edges")}
BY_IMITATION = {
    "embedding_rate": (0.002, 0.0015),
    "distillation_weight": (0.5, 1),
    "hidden_weight": (0, 3),
    "replay_share": (0.25, 0.04),
    "echo_share": (0.25, 0.4),
    "chat_share": (0.5, 0.6),
}
"""The defaults without `imitate`, and with it."""
IMITATION_BACKBONE_RATE = 5e-5
"""At higher rates a model drifts on prompts that hold no new token, while its bits look fine."""
LEAST_TOKENS, TOKENS_PER_NEW_TOKEN = 200_000, 1000
AUTO_EPOCHS = 4
"""The most passes that `auto` makes through a text. Beyond a few, a model learns the text and not the language."""
_ONLY_FOR = {"lora_rank": ("lora",), "edge_layers": ("edges",), "backbone_rate": ("edges", "lora", "full")}
Share = Annotated[float, Field(ge=0, lt=1)]


def _by_imitation(key: str, description: str) -> Any:
    return Field(None, description="{} Unset: {:g}, or {:g} with `imitate`.".format(description, *BY_IMITATION[key]))


class AdaptSettings(Hardware):
    tokens: NonNegativeInt | Annotated[Literal["auto"], AnyCase] = Field(
        0,
        description="Tokens to train on; 0 is none. `auto` is 1,000 a new token and at least 200,000, within 4 epochs.",
    )
    minutes: PositiveFloat | None = Field(
        None, description="Trains for this long, with the schedule fitted to it. `tokens`, if set, may end it sooner."
    )
    recipe: Annotated[TrainingRecipe, AnyCase] = Field(
        "lora", description="Which weights are trained, in addition to the new embeddings."
    )
    imitate: bool | None = Field(
        None, description="Teaches what the base would say, not the corpus's next token. Unset: if the base is fluent."
    )
    phases: dict[Literal["rows", "edges"], Share] = Field(
        {}, description="Earlier phases, each with its share of the tokens, such as `{rows: 0.2}`."
    )
    embedding_rate: PositiveFloat | None = _by_imitation(
        "embedding_rate", "The new embeddings' peak learning rate, relative to the hidden states' spread."
    )
    backbone_rate: PositiveFloat | None = Field(
        None,
        description="The other weights' learning rate. Unset: 1e-4 for `edges`, 4e-4 for `lora`, 3e-5 for `full`; "
        "at most 5e-5 with `imitate`.",
    )
    edge_layers: PositiveInt = Field(1, description="Layers at each end that `edges` trains.")
    lora_rank: PositiveInt = Field(32, le=1024, description="The rank of `lora`, on every linear layer.")
    distillation_weight: NonNegativeFloat | None = _by_imitation(
        "distillation_weight", "The weight of the KL divergence from the base."
    )
    hidden_weight: NonNegativeFloat | None = _by_imitation(
        "hidden_weight", "The weight of the distance from the base's hidden states."
    )
    replay_weight: NonNegativeFloat = Field(3, description="The weight of the KL divergence in the reference language.")
    replay_share: Share | None = _by_imitation(
        "replay_share", "The share of examples that are in the reference language."
    )
    echo_share: Share | None = _by_imitation(
        "echo_share", "The share of target-language text examples that repeat their own text."
    )
    chat_share: Share | None = _by_imitation(
        "chat_share", "The share of a chat model's examples that use its chat template."
    )
    chat_rows: str | None = Field(None, description="A file of your own conversations, in any form of chat rows.")
    chat_length: PositiveInt | None = Field(
        None, description="A reply that ends later in its conversation is not taught. Unset: the model's context."
    )
    length: int = Field(
        128, ge=16, le=131_072, description="Tokens in an example of text. A conversation has its own length."
    )
    batch_tokens: PositiveInt | None = Field(
        None, description="Tokens per step, over all processes. Unset: chosen from `tokens`."
    )
    micro_batch_tokens: PositiveInt | None = Field(
        None, description="Tokens per forward pass. Unset: chosen for the device."
    )
    activation_checkpointing: bool = Field(False, description="Computes each layer twice, to save memory.")
    parallel: Annotated[Literal["ddp", "fsdp"], AnyCase] = Field(
        "ddp", description="`ddp` puts the whole model in each process; `fsdp` shards its layers."
    )
    processes: PositiveInt | None = Field(
        None, le=64, description="Processes per node. Unset: one per GPU, or one on a CPU."
    )
    nodes: PositiveInt = Field(1, description="Machines that train together. They must share tokext's home.")
    checks: PositiveInt = Field(10, le=1000, description="The number of validations during training.")
    check_texts: int = Field(24, ge=2, le=2000, description="Texts for each probe of a validation.")
    stop_when_ready: bool = Field(True, description="Stops at the first validation that is within the thresholds.")
    control: bool = Field(False, description="Also trains the base, with its own tokenizer, on the same text.")
    carry_from: str | None = Field(
        None, description="An export of a related, trained model. Its weight changes are copied instead of training."
    )
    carry_base: str | None = Field(
        None,
        description="That model's own base. Unset: the one that its export names, or that this project made it from.",
    )
    seed: NonNegativeInt = Field(0, description="The random seed. Unset: the recipe's.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if misplaced := [phase for phase in self.phases if phase not in EARLIER_PHASES[self.recipe]]:
            raise ValueError(f"the phase {misplaced[0]} cannot come before recipe={self.recipe}. Drop it from phases")
        if sum(self.phases.values()) >= 1:
            raise ValueError(f"phases leave no tokens for recipe={self.recipe}. Make their shares add up to under 1")
        if self.dtype == "float16":
            raise ValueError("gradients vanish in float16. Set dtype to bfloat16 or float32")
        if self.carry_from and (self.trains or self.control):
            raise ValueError(
                "carry_from takes the place of training. Set tokens=0 and control=false, and unset minutes"
            )
        if self.control and self.recipe == "rows":
            raise ValueError(
                "the base has no new embeddings, so recipe=rows leaves a control nothing to train. Drop control"
            )
        if self.control and self.minutes:
            raise ValueError("a control must read the same text as its arm, whatever the time. Set tokens, not minutes")
        if self.chat_rows and self.chat_share == 0:
            raise ValueError("chat_share=0 leaves no place for chat_rows. Raise it, or unset them")
        return self

    @property
    def peak_backbone_rate(self) -> float:
        usual = BACKBONE_RATES[self.recipe]
        return self.backbone_rate or (min(usual, IMITATION_BACKBONE_RATE) if self.imitate else usual)

    def or_default(self, key: str) -> float:
        """Of a key whose default depends on `imitate`."""
        return BY_IMITATION[key][bool(self.imitate)] if (given := getattr(self, key)) is None else given

    @property
    def trains(self) -> bool:
        return bool(self.tokens or self.minutes)

    @property
    def runs_the_base(self) -> bool:
        return not self.carry_from

    def budget(self, new_tokens: int) -> int:
        """For `auto` it is the most: a small corpus lowers it."""
        return max(LEAST_TOKENS, TOKENS_PER_NEW_TOKEN * new_tokens) if self.tokens == "auto" else self.tokens

    def chat_limit(self, context: int | None) -> int:
        return min(self.chat_length or sys.maxsize, context or sys.maxsize)

    def unused_settings(self) -> list[str]:
        used = {self.recipe, *self.phases}
        unread = [f"adapt.{key}" for key in self.changed() if used.isdisjoint(_ONLY_FOR.get(key, used))]
        return [f"adapt.recipe={self.recipe} does not use {', '.join(unread)}."] if unread else []
