"""Redoes the arms that were built and that a change to their base made stale.

`AutomationCondition.eager()` would request every cell of the grid, built or not, so this keeps a cursor: for each
base, the signature that the last tick saw, and the version of it that each arm was last checked against.
"""

import json
import time
from typing import Any

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.config.stages import Stage
from tokext_assets.defs.partitions import arm_key
from tokext_assets.defs.steps import step
from tokext_assets.errors import UserError
from tokext_assets.pipeline.base_watch import Prints, WatchedBase, built_arms
from tokext_assets.store.fingerprints import fingerprint
from tokext_assets.store.results import Results

FINGERPRINT_AGAIN_SECONDS = 1800
"""If the run that fingerprints a base fails or is killed, it is asked for again this often."""

build_arm = dg.define_asset_job("build_arm", Stage.bpb.arm_assets)


class BaseConfig(dg.Config):
    base_model: str
    with_weights: bool


@dg.op
def hash_base(context: dg.OpExecutionContext, config: BaseConfig) -> None:
    with step(context):
        prints = WatchedBase(Project.here().home, config.base_model, config.with_weights).record()
    for asset, value in prints.items():
        context.log_event(dg.AssetObservation(asset, metadata={"fingerprints": {config.base_model: value}}))


@dg.job
def fingerprint_base() -> None:
    """Fetches and hashes a base that may have changed, which takes longer than a sensor's tick may."""
    hash_base()


@dg.sensor(
    jobs=[fingerprint_base, build_arm], minimum_interval_seconds=20, default_status=dg.DefaultSensorStatus.RUNNING
)
def base_model_changed(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """New weights redo checkpoints and BPB; a new tokenizer redoes everything after the corpus."""
    project, cursor = Project.here(), json.loads(context.cursor or "{}")
    try:
        by_base = built_arms(project)
    except UserError as error:
        return dg.SensorResult(skip_reason=str(error))
    results = Results(project.home)
    with_checkpoints = context.instance.get_materialized_partitions(dg.AssetKey("resized_checkpoint"))
    requests, waiting, states = [], [], {}
    for name, arms in by_base.items():
        reached = {arm: _furthest_stage(results, *arm, has_bpb, with_checkpoints) for arm, has_bpb in arms.items()}
        base = WatchedBase(project.home, name, set(reached.values()) != {Stage.tokenizer})
        state = states[name] = cursor.get(name, {})
        try:
            signature = base.signature()
        except (UserError, OSError) as error:
            state.pop("seen", None)
            waiting.append(str(error))
            continue
        # A preallocated, half-written shard loads silently as zeros.
        settled, state["seen"] = state.get("seen") == signature, signature
        if not settled:
            waiting.append(f"{name} must look the same at the next tick.")
        elif not (prints := base.fingerprints(signature)):
            requests.append(_fingerprinting(base, signature, state))
        else:
            # An arm is looked at once for each version of what it needs, so a redo that fails is not asked for again.
            handled, state["handled"] = state.get("handled", {}), {}
            for (language, method), stage in reached.items():
                key = arm_key(language, method)
                needed = fingerprint(prints["base_tokenizer"], stage != Stage.tokenizer and prints["base_weights"])
                is_news = handled.get(key) != needed and _is_partition(context.instance, language, method)
                if is_news and (assets := _stale_assets(context.instance, results, language, method, stage, prints)):
                    run_key = fingerprint(key, signature, results.files(language, method)[-1].name, handled.get(key))
                    requests.append(
                        dg.RunRequest(run_key, job_name=build_arm.name, asset_selection=assets, partition_key=key)
                    )
                state["handled"][key] = needed
    reason = None if requests else " ".join(waiting) or "No base has changed."
    return dg.SensorResult(requests, skip_reason=reason, cursor=json.dumps(states))


def _furthest_stage(results: Results, language: str, method: str, has_bpb: bool, with_checkpoints: set[str]) -> Stage:
    if has_bpb:
        return Stage.bpb
    never_scored = arm_key(language, method) in with_checkpoints and not results.files(language, method, "bpb")
    return Stage.checkpoint if never_scored else Stage.tokenizer


def _fingerprinting(base: WatchedBase, signature: str, state: dict[str, Any]) -> dg.RunRequest:
    asked_for, at = state.get("asked", (None, 0))
    if asked_for != signature or time.time() - at > FINGERPRINT_AGAIN_SECONDS:
        state["asked"] = [signature, time.time()]
    config = dg.RunConfig({hash_base.name: BaseConfig(base_model=base.name, with_weights=base.with_weights)})
    return dg.RunRequest(fingerprint(state["asked"]), config, job_name=fingerprint_base.name)


def _stale_assets(
    instance: dg.DagsterInstance, results: Results, language: str, method: str, stage: Stage, prints: Prints
) -> list[dg.AssetKey]:
    fertility, assets = results.latest(language, method, "fertility"), list(map(dg.AssetKey, stage.arm_assets))
    if fertility and fertility["fingerprints"]["base_tokenizer"] != prints["base_tokenizer"]:
        return assets
    if stage != Stage.tokenizer and _checkpoint_base(instance, results, language, method) != prints:
        return assets[len(Stage.tokenizer.arm_assets) :]
    return []


def _checkpoint_base(instance: dg.DagsterInstance, results: Results, language: str, method: str) -> Prints:
    """The base that the arm's BPB was measured on or, where it stops at its checkpoint, that this was made from."""
    parts = ("base_tokenizer", "base_weights")
    if record := results.latest(language, method, "bpb"):
        return {part: record["fingerprints"][part] for part in parts}
    of_arm = dg.AssetRecordsFilter(dg.AssetKey("resized_checkpoint"), [arm_key(language, method)])
    made = instance.fetch_materializations(of_arm, 1).records[0].asset_materialization
    return {part: str(made.metadata[part].value) for part in parts if made and part in made.metadata}


def _is_partition(instance: dg.DagsterInstance, language: str, method: str) -> bool:
    return instance.has_dynamic_partition("language", language) and instance.has_dynamic_partition("method", method)
