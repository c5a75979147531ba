"""What a run would build, the disk that it needs, and whether its inputs are there, before it starts."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tokext_assets.config.spec import Spec
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.ensure import arm_for, is_pending
from tokext_assets.pipeline.inputs import Inputs, Reach
from tokext_assets.pipeline.registry import stages_for
from tokext_assets.pipeline.stage import ArtifactStage, Stage
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.utils.errors import NotFetchedError, UserError
from tokext_assets.utils.retry import retried, short_delays


@dataclass(frozen=True)
class PlannedArm:
    language: str
    method: str
    builds: dict[str, bool]
    """For each stage, whether it would be built."""
    bytes: int
    """An artifact that arms share counts under the first."""
    forecasts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By stage: the tokens, memory and hours of training."""


@dataclass(frozen=True)
class RunPlan:
    arms: list[PlannedArm]
    free_bytes: int


def plan_run(home: Path, specs: Sequence[Spec], until: str | None) -> RunPlan:
    inputs, planned = Inputs(home, Reach.ASK), []
    counted: set[Address | None] = set()
    for spec in specs:
        arm, forecasts = arm_for(spec, inputs, stages := stages_for(spec.recipe, until)), {}
        builds, size = {stage.name: _may_build(arm, stage) for stage in stages}, 0
        for stage in (stage for stage in stages if isinstance(stage, ArtifactStage) and builds[stage.name]):
            missing = [address for address in _missing(arm, stage) if not (address and address in counted)]
            size += sum(stage.estimated_bytes(arm.step(stage), address) for address in missing)
            counted.update(missing)
            if forecast := stage.forecast(arm.step(stage)):
                forecasts[stage.name] = forecast
        planned.append(PlannedArm(arm.spec.language.name, arm.spec.recipe_name, builds, size, forecasts))
    return RunPlan(planned, shutil.disk_usage(next(folder for folder in (home, *home.parents) if folder.exists())).free)


def check_inputs(home: Path, specs: Sequence[Spec], until: str | None) -> tuple[list[Arm], list[str]]:
    """The arms whose inputs can all be found, and what is wrong with the others. Downloads the base if need be."""
    asking, fetching, ready, mistakes = Inputs(home, Reach.ASK), Inputs(home), [], []
    delays = short_delays()
    for spec in specs:
        stages = stages_for(spec.recipe, until)
        check = partial(_checked, arm_for(spec, asking, stages), arm_for(spec, fetching, stages), stages)
        try:
            ready.append(retried(check, delays))
        except UserError as error:
            mistakes.append(str(error))
    return ready, mistakes


def stages_with_gpu_work(home: Path, spec: Spec, stages: Sequence[Stage], may_reuse: bool) -> list[Stage]:
    """Of a run's stages. A cache hit has none."""
    # What looks built from here is confirmed with the Hub, where the base may have moved on.
    arms = [arm_for(spec, Inputs(home, reach), stages) for reach in (Reach.LOCAL, Reach.ASK)]

    def has_work(stage: Stage) -> bool:
        try:
            return not may_reuse or any(_may_build(arm, stage) for arm in arms)
        except (UserError, OSError):
            return True

    asked = (stage for stage in stages if stage.hardware and (stage.is_wanted(spec.recipe) or not stage.trains))
    return [stage for stage in asked if getattr(spec.recipe, str(stage.hardware)).takes_a_device and has_work(stage)]


def _checked(planned: Arm, arm: Arm, stages: Sequence[Stage]) -> Arm:
    for stage in stages:  # Before the weights are fetched.
        if _may_build(planned, stage):
            planned.step(stage).require_capacity()
            stage.check_ready_to_run(planned.step(stage))
    for stage in stages:
        _ = arm.step(stage).lineage
    return arm


def _may_build(arm: Arm, stage: Stage) -> bool:
    try:
        return is_pending(arm, stage)
    except NotFetchedError:
        return True


def _missing(arm: Arm, stage: ArtifactStage) -> Sequence[Address | None]:
    try:
        return [address for address in stage.parts(arm.step(stage)) if not arm.store.has(address)]
    except NotFetchedError:
        return [None]
