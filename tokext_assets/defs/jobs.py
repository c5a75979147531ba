"""The jobs. One that builds an arm has a step for each stage, and reuses what is stored."""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import dagster as dg

from tokext_assets.config.variants import NAMING
from tokext_assets.defs.inputs import BASES, read_project_files
from tokext_assets.defs.resources import ASSET_TAG, ProjectResource, StoreResource
from tokext_assets.defs.run_settings import TRAIN_ARM
from tokext_assets.defs.steps import step
from tokext_assets.pipeline.base_watch import WatchedBase
from tokext_assets.pipeline.registry import all_stages, assets_of, stages_until
from tokext_assets.pipeline.stage import Stage

_OURS = {"tokext/job": "true"}


def _job(name: str, assets: Iterable[str], description: str) -> Any:
    each = (dg.AssetSelection.tag(ASSET_TAG, asset, include_sources=True) for asset in assets)
    return dg.define_asset_job(name, reduce(operator.or_, each), description=description, tags=_OURS)


try_an_arm = _job(
    "try_an_arm",
    assets_of([stage for stage in all_stages() if stage.group == "training"]),
    "Start here: press Materialize all, and pick a language and a recipe. It trains only if tokext.yaml or the run's "
    f"config sets adapt.tokens. To compare another budget or initialiser, add a `method` partition: {NAMING}.",
)
build_arm = _job("build_arm", assets_of(stages_until(None)), "Builds and scores arms, and trains none.")
train_arm = _job(
    TRAIN_ARM,
    assets_of(stages_until("adapted_abilities")),
    "Builds, trains and scores the arms that you pick, for adapt.tokens or, where nothing sets that, for `auto`.",
)
run_arm = _job(
    "run_arm",
    [*BASES, *assets_of(all_stages())],
    "Every stage, serving and tokenizing too. `tokext run` and the sensors launch the part that the settings ask for.",
)
build_language = _job("build_language", ["language"], "Starts a run for each arm that `tokext run LANGUAGE` builds.")
observe_bases = _job("observe_bases", BASES, "Fingerprints each base that is on this machine.")
compare_language = _job("compare_language", ["comparison"], "Redoes a language's comparison.")
publish_warehouse = _job("publish_warehouse", ["warehouse", "overview"], "Redoes the warehouse and its page.")


def arm_request(project: ProjectResource, arm: str, stages: Sequence[Stage], key: str | None = None) -> dg.RunRequest:
    assets = list(map(project.key, (*BASES, *assets_of(stages))))
    return dg.RunRequest(key, job_name=run_arm.name, partition_key=arm, asset_selection=assets)


class BaseConfig(dg.Config):
    base_model: str
    with_weights: bool


@dg.op
def hash_base(context: dg.OpExecutionContext, config: BaseConfig, tokext_store: StoreResource) -> None:
    """Fetches the base if need be, and remembers the hash of each of its files."""
    with step(context, tokext_store):
        WatchedBase(tokext_store.project.open().home, config.base_model, config.with_weights).record()


@dg.job(tags=_OURS)
def fingerprint_base() -> None:
    """Fetches and hashes a base that may have changed, which takes longer than a sensor's tick may."""
    hash_base()


@dg.job(tags=_OURS)
def check_project() -> None:
    """Reads languages/ and tokext.yaml, and fails with what is wrong in them. A sensor runs it when that changes."""
    read_project_files()


def check_arm(checks: Iterable[dg.AssetChecksDefinition]) -> Any:
    """A job of checks alone cannot be partitioned, so its run is given the partition's tag."""
    about = "Judges an arm by today's thresholds, settings and inputs, and builds nothing. A sensor launches it."
    selection, executor = dg.AssetSelection.checks(*checks), dg.in_process_executor
    return dg.define_asset_job("check_arm", selection, description=about, tags=_OURS, executor_def=executor)
