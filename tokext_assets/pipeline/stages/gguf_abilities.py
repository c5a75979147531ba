"""The abilities of a quantised GGUF, as llama.cpp runs it."""

from typing import Any

from tokext_assets.config.recipe import Recipe
from tokext_assets.evaluation.readiness import AbilityMetric
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stages.abilities import OWN_TESTS, AbilityReport
from tokext_assets.pipeline.stages.adapted_reports import ADAPTED_BPB
from tokext_assets.pipeline.stages.bpb import BPB
from tokext_assets.pipeline.stages.eval_sets import SCORED_SETS
from tokext_assets.pipeline.stages.gguf import GGUF, TRAINED_WEIGHTS, served_checkpoint
from tokext_assets.pipeline.stages.judging import Weights, judged, of_gguf
from tokext_assets.serving.programs import CONVERTERS_OWN_TYPES
from tokext_assets.utils import model_files
from tokext_assets.utils.files import read_json


class GgufAbilityReport(AbilityReport):
    """What a quantised GGUF can do, beside the base under the same quantisation: what its readiness is judged on."""

    asset, group = "gguf_ability_report", "serving"
    scored = goes_with = GGUF
    needs, after = (GGUF, SCORED_SETS, OWN_TESTS), (BPB,)  # It inherits the checkpoint's BPB.
    after_if_wanted = (ADAPTED_BPB,)
    kinds = frozenset()
    metric = AbilityMetric(name="gguf_abilities", title="GGUF abilities", other_kinds=())

    def applies_to(self, recipe: Recipe) -> bool:
        """Any other GGUF is shown to predict as its checkpoint does."""
        return recipe.gguf.quantize not in (None, *CONVERTERS_OWN_TYPES)

    def is_measured(self, step: Step) -> bool:
        return False

    def measure(self, step: Step) -> dict[str, Any]:
        folder, converting = step.folder(GGUF), step.of(GGUF)
        kind = read_json(folder / model_files.GGUF_REPORT)["type"]
        served = served_checkpoint(converting)
        arm = of_gguf(folder / model_files.GGUF, served.tokenizer, step.lineage[GGUF.name], served.trained_start)
        found = judged(step, base_as_gguf(converting, kind), arm, is_trained=TRAINED_WEIGHTS.name in step.lineage)
        return found | {"gguf": {"type": kind, "base": kind}}


def base_as_gguf(converting: Step, kind: str) -> Weights:
    path = GGUF.of_the_base(converting, kind)
    return of_gguf(path, converting.base.tokenizer, path.parent.name)


GGUF_ABILITIES = GgufAbilityReport()
