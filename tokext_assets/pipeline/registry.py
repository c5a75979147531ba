"""Lists the stages, and says which of them a run builds."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tokext_assets.config.recipe import Recipe
from tokext_assets.pipeline.stage import ArtifactStage, Input, Report, Stage
from tokext_assets.pipeline.stages import (
    abilities,
    adapted,
    adapted_reports,
    bpb,
    checkpoint,
    corpus,
    fertility,
    gguf,
    gguf_abilities,
    serving,
    tokenized,
    tokenizer,
)
from tokext_assets.utils.errors import UserError, unknown

if TYPE_CHECKING:
    from tokext_assets.pipeline.warehouse.database import Warehouse

LISTED: list[Stage] = [
    corpus.CORPUS,
    tokenizer.TOKENIZER,
    fertility.FERTILITY,
    tokenized.TOKENIZED,
    checkpoint.CHECKPOINT,
    bpb.BPB,
    abilities.ABILITIES,
    adapted.ADAPTED,
    adapted.CONTROL,
    *adapted_reports.REPORTS,
    gguf.GGUF,
    gguf_abilities.GGUF_ABILITIES,
    serving.SERVING,
]
FLUENCY, VERDICT = "base_fluency", "verdict"
"""Assets that stand before the tokenizer and before training. They store no artifact, and so are no stages."""


@cache
def all_stages() -> tuple[Stage, ...]:
    """Each after those that it needs."""
    found = {stage for listed in LISTED for stage in listed.with_ancestors()}
    if len({stage.name for stage in found}) < len(found):
        raise TypeError(f"two stages have one name: {sorted(stage.name for stage in found)}")
    return tuple(sorted(found, key=lambda s: (s.is_optional, s.depth, not s.goes_with, s.name)))


def reports() -> list[Report]:
    return [stage for stage in all_stages() if isinstance(stage, Report)]


def all_inputs() -> list[Input]:
    return list(dict.fromkeys(need for stage in all_stages() for need in stage.needs if isinstance(need, Input)))


def stages_until(name: str | None, recipe: Recipe | None = None) -> list[Stage]:
    """With no name, those that every run builds."""
    if name is None:
        return [stage for stage in all_stages() if not stage.is_optional]
    last = {stage.name: stage for stage in all_stages() if not stage.goes_with}
    if name.lower() not in last:
        raise UserError(f"--until: {unknown('stage', name, last)}.")
    needed = last[name.lower()].with_ancestors(recipe)
    along = [stage for stage in all_stages() if stage.goes_with in needed and (not recipe or stage.applies_to(recipe))]
    return [stage for stage in all_stages() if stage in needed or stage in along]


def stages_for(recipe: Recipe, until: str | None = None) -> list[Stage]:
    """What a run builds of an arm."""
    return stages_until(until, recipe) if until else [stage for stage in all_stages() if stage.is_wanted(recipe)]


def assets_of(stages: Sequence[Stage]) -> list[str]:
    before = {tokenizer.TOKENIZER: FLUENCY, adapted.ADAPTED: VERDICT}
    return [stage.asset for stage in stages] + [asset for stage, asset in before.items() if stage in stages]


def model_step_of(stage: Stage) -> str | None:
    """The asset whose step runs a model for it."""
    return FLUENCY if stage is tokenizer.TOKENIZER else stage.asset if stage.hardware else None


def warehouse_of(home: Path) -> "Warehouse":
    from tokext_assets.pipeline.warehouse.database import Warehouse

    series = (stage.progress for stage in all_stages() if isinstance(stage, ArtifactStage) and stage.progress)
    return Warehouse(home, [*(report.metric for report in reports()), *dict.fromkeys(series)])
