"""BPB and abilities of the adapted checkpoint and of its control, measured just as those of the resized one are."""

from dataclasses import replace
from typing import Any

from tokext_assets.evaluation.results import Lineage
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import Report, Stage
from tokext_assets.pipeline.stages.abilities import AbilityReport
from tokext_assets.pipeline.stages.adapted import ADAPTED, CONTROL, AdaptedStage
from tokext_assets.pipeline.stages.base_inputs import BASE_TOKENIZER, BASE_WEIGHTS
from tokext_assets.pipeline.stages.bpb import BpbReport
from tokext_assets.pipeline.stages.eval_sets import scored_texts
from tokext_assets.pipeline.stages.fertility import FERTILITY
from tokext_assets.pipeline.stages.pinning import beside_todays_base
from tokext_assets.utils.fingerprints import fingerprint


def _turn_to(report: BpbReport | AbilityReport, scored: AdaptedStage, after: Stage | None) -> None:
    own: Report = report
    report.scored, own.after = scored, tuple(filter(None, [after]))
    own.needs = (scored, BASE_TOKENIZER, BASE_WEIGHTS, *own.needs[1:])
    own.asset, names = f"{scored.name}_{own.asset}", (f"{scored.name}_{own.name}", f"{scored.name} {own.metric.title}")
    own.metric = replace(own.metric, name=names[0], title=names[1], other_kinds=(), in_verdict=False)


class BpbAfterTraining(BpbReport):
    """Bits per byte after training, beside the base's."""

    scored: AdaptedStage

    def __init__(self, scored: AdaptedStage) -> None:
        _turn_to(self, scored, None)

    def lineage_of(self, step: Step) -> Lineage:
        return beside_todays_base(step, super().lineage_of(step), step.of(ADAPTED).lineage)

    def extended(self, step: Step) -> Checkpoint:
        return step.open(step.folder(ADAPTED))

    def measure(self, step: Step) -> dict[str, Any]:
        fields = super().measure(step) | {"training": self.scored.report(step) | {"changed_tensors": None}}
        if (pinned := step.lineage["tokenizer"]) != (counting := step.of(FERTILITY)).lineage["tokenizer"]:
            files, key = self.extended(step).tokenizer, fingerprint("pinned", pinned)
            fields["counted"], _ = FERTILITY.sets(counting, scored_texts(step), lambda: files, key, ())
        return fields


class AbilitiesAfterTraining(AbilityReport):
    """What the model can do after training, beside its base: what its readiness is judged on."""

    def __init__(self, bpb: BpbAfterTraining) -> None:
        _turn_to(self, bpb.scored, bpb)

    def lineage_of(self, step: Step) -> Lineage:
        return beside_todays_base(step, super().lineage_of(step), step.of(ADAPTED).lineage)


ADAPTED_BPB, CONTROL_BPB = BpbAfterTraining(ADAPTED), BpbAfterTraining(CONTROL)
ADAPTED_ABILITIES, CONTROL_ABILITIES = AbilitiesAfterTraining(ADAPTED_BPB), AbilitiesAfterTraining(CONTROL_BPB)
REPORTS = (ADAPTED_BPB, CONTROL_BPB, ADAPTED_ABILITIES, CONTROL_ABILITIES)
