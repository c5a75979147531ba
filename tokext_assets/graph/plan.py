"""What a run would build, the disk that it needs, and whether its inputs are there, before it starts."""

import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokext_assets.config.spec import Spec
from tokext_assets.errors import RETRY_SECONDS, NotFetchedError, UserError, is_transient
from tokext_assets.graph.arm import Arm
from tokext_assets.graph.ensure import is_pending
from tokext_assets.graph.inputs import Inputs, Reach
from tokext_assets.graph.registry import stages_for
from tokext_assets.graph.stage import ArtifactStage, Stage
from tokext_assets.notices import log
from tokext_assets.store.artifacts import Address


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
class Plan:
    arms: list[PlannedArm]
    free_bytes: int


def make_plan(home: Path, specs: Sequence[Spec], until: str | None) -> Plan:
    inputs, planned = Inputs(home, Reach.ASK), []
    counted: set[Address | None] = set()
    for arm in (Arm(spec, inputs) for spec in specs):
        stages, forecasts = stages_for(arm.spec.recipe, until), {}
        builds, size = {stage.name: _may_build(arm, stage) for stage in stages}, 0
        for stage in (stage for stage in stages if isinstance(stage, ArtifactStage) and builds[stage.name]):
            missing = [address for address in _missing(arm, stage) if not (address and address in counted)]
            size += sum(stage.estimated_bytes(arm.step(stage), address) for address in missing)
            counted.update(missing)
            if forecast := stage.forecast(arm.step(stage)):
                forecasts[stage.name] = forecast
        planned.append(PlannedArm(arm.spec.language.name, arm.spec.method, builds, size, forecasts))
    return Plan(planned, shutil.disk_usage(next(folder for folder in (home, *home.parents) if folder.exists())).free)


def check_inputs(home: Path, specs: Sequence[Spec], until: str | None) -> tuple[list[Arm], list[str]]:
    """The arms whose inputs can all be found, and what is wrong with the others. Downloads the base if need be."""
    asking, fetching, ready, mistakes = Inputs(home, Reach.ASK), Inputs(home), [], []
    delays = list(RETRY_SECONDS[:2])  # For all arms together: someone is waiting.
    for spec in specs:
        while True:
            try:
                ready.append(_checked(Arm(spec, asking), Arm(spec, fetching), stages_for(spec.recipe, until)))
            except UserError as error:
                if delays and is_transient(error):
                    log.info("%s Trying again in %d s.", error, delays[0])
                    time.sleep(delays.pop(0))
                    continue
                mistakes.append(str(error))
            break
    return ready, mistakes


def needs_device(home: Path, spec: Spec, stages: Iterable[Stage]) -> bool:
    """Whether any of these stages has work for a GPU. A cache hit has none."""
    # What looks built from here is confirmed with the Hub, where the base may have moved on.
    arms = [Arm(spec, Inputs(home, reach)) for reach in (Reach.LOCAL, Reach.ASK)]
    try:
        return any(_may_build(arm, stage) for stage in stages if stage.hardware for arm in arms)
    except (UserError, OSError):
        return True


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
