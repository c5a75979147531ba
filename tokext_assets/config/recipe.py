"""A recipe: every setting of one arm."""

from typing import Any, Self

from pydantic import Field, NonNegativeInt, model_validator

from tokext_assets.config.aim import AimSettings
from tokext_assets.config.corpus_choice import CorpusChoice
from tokext_assets.config.evaluation import RECALL_PROBES, AbilitySettings, BpbSettings
from tokext_assets.config.execution import Resources
from tokext_assets.config.hardware import Device, Dtype
from tokext_assets.config.initialisers import InitialiserSettings
from tokext_assets.config.serving import GgufSettings, ServingSettings
from tokext_assets.config.settings import Settings
from tokext_assets.config.sources import EvaluationSet, Name, lower_case
from tokext_assets.config.tokenizing import TokenizeSettings
from tokext_assets.config.training import AdaptSettings
from tokext_assets.config.vocabulary import VocabularySettings


class Thresholds(Settings):
    min_token_reduction: float = Field(
        0.2, le=1, description="The least share of tokens saved on held-out text. With `aim`, 0.1."
    )
    max_reference_bpb_increase: float = Field(0.02, description="The most that BPB may rise on the reference language.")
    max_unused_new_tokens: float = Field(
        0.75, ge=0, le=1, description="The largest share of new tokens that no evaluation set uses."
    )
    max_token_increase: float = Field(0.01, description="The most that `swap` or `trim` may lengthen protected text.")
    min_parameters_saved: float = Field(
        0.01, le=1, description="The least share of parameters that `trim` must remove."
    )
    max_prediction_ratio: float = Field(
        1.03,
        gt=0,
        description="Readiness: the most bits for text and for the base's replies, as a ratio to the base's.",
    )
    max_recall_ratio: float = Field(1.5, gt=0, description="Readiness: the same, for the copy and look-up probes.")
    min_tasks_ratio: float = Field(0.95, ge=0, description="Readiness: each task's score, as a ratio to the base's.")
    max_faulty_replies_increase: float = Field(
        0.05, description="Readiness: the most that the share of replies with any one fault may rise."
    )
    max_language_slips_increase: float = Field(
        0.05, description="Readiness: the same, for replies in the wrong language."
    )
    min_saving_kept: float = Field(
        0.5, le=1, description="Readiness: the least share of its tokenizer's saving that the model's replies achieve."
    )

    def of_probe(self, probe: str, in_reference: bool) -> float:
        if probe in RECALL_PROBES:
            return self.max_recall_ratio
        return 1 + self.max_reference_bpb_increase if in_reference else self.max_prediction_ratio


_INHERITED = {
    "device": ("aim", "init", "adapt", "bpb", "serving"),
    "dtype": ("aim", "init", "adapt", "bpb", "serving"),
    "seed": ("init", "adapt"),
}
"""The keys at the top of a recipe, each with the blocks whose own key it is the default of."""


_DEFAULTS_WITH_AN_AIM: dict[str, Any] = {
    "init": {"method": "calibrated", "untie": "auto"},
    "thresholds": {"min_token_reduction": 0.1},
}
"""Training soon overtakes `distill`, and a small saving that is ready beats a large one that is not."""


def _with_aim(data: dict[str, Any]) -> dict[str, Any]:
    blocks = {name: data.get(name) or {} for name in ("aim", "adapt", *_DEFAULTS_WITH_AN_AIM)}
    if not all(isinstance(block, dict) for block in blocks.values()):
        return data
    if not (minutes := blocks["aim"].get("minutes") or blocks["adapt"].get("minutes")):
        return data
    method = lower_case(data.get("method"))
    size = {} if method == "trim" else {"extension_size": "trainable"}
    filled = {name: defaults | blocks[name] for name, defaults in _DEFAULTS_WITH_AN_AIM.items()}
    if method in ("swap", "trim"):  # A second matrix would undo what they are for.
        del filled["init"]
    return size | data | filled | {"aim": blocks["aim"] | {"minutes": minutes}}


class Recipe(CorpusChoice, VocabularySettings):
    base_model: str | None = Field(None, min_length=1, description="A folder, a Hub id, or `id@revision`.")
    device: Device | None = Field(
        None, description="For every stage: `cpu`, `cuda:N`, `cuda:N,M` or `cuda`. Unset: GPUs if there are any."
    )
    dtype: Dtype | None = Field(
        None,
        description="For every stage, but training never takes float16. Unset: as each block says.",
    )
    seed: NonNegativeInt = Field(0, description="The random seed of the initialiser and of training.")
    aim: AimSettings = Field(default_factory=AimSettings.model_construct)
    init: InitialiserSettings = Field(
        default_factory=InitialiserSettings.model_construct, description="The initialiser."
    )
    adapt: AdaptSettings = Field(default_factory=AdaptSettings.model_construct)
    bpb: BpbSettings = Field(default_factory=BpbSettings.model_construct)
    abilities: AbilitySettings = Field(default_factory=AbilitySettings.model_construct)
    gguf: GgufSettings = Field(default_factory=GgufSettings.model_construct)
    serving: ServingSettings = Field(default_factory=ServingSettings.model_construct)
    tokenize: TokenizeSettings = Field(default_factory=TokenizeSettings.model_construct)
    evaluation_sets: dict[Name, EvaluationSet] = Field({}, description="More text to score, beside the profile's.")
    thresholds: Thresholds = Field(default_factory=Thresholds.model_construct)
    force: bool = Field(False, description="Trains and exports an arm that failed its verdict, as `--force` does.")
    resources: Resources = Field(default_factory=Resources.model_construct)

    @model_validator(mode="before")
    @classmethod
    def _filled_in(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = data | ({"init": {"method": data["init"]}} if isinstance(data.get("init"), str) else {})
        for key, blocks in _INHERITED.items():
            for name in blocks if data.get(key) is not None else ():
                is_refused = (name, lower_case(data[key])) == ("adapt", "float16")
                if isinstance(block := data.get(name) or {}, dict) and block.get(key) is None and not is_refused:
                    data[name] = block | {key: data[key]}
        return _with_aim(data)

    @model_validator(mode="after")
    def _has_its_aim(self) -> Self:
        if self.extension_size == "trainable" and not self.aim.minutes:
            raise ValueError("extension_size=trainable needs a time to train for. Set adapt.minutes or aim.minutes")
        return self

    def unused_settings(self) -> list[str]:
        """A sentence for each group of settings that was given, and that nothing reads under the others."""
        return [*super().unused_settings(), *self.init.unused_settings("init."), *self.adapt.unused_settings()]
