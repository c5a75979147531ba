"""An asset for each stage, which builds that stage alone, and the two that stand before one."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

import dagster as dg

from tokext_assets.defs.metadata import metadata_of
from tokext_assets.defs.resources import ProjectResource, StoreResource, WarehouseResource
from tokext_assets.defs.run_settings import ArmSettings
from tokext_assets.defs.steps import Context, NoConfig, step
from tokext_assets.defs.submission import OVERRIDES_TAG
from tokext_assets.pipeline.ensure import (
    build,
    failed_checks,
    is_declined,
    is_pending,
    require_upstream,
    require_verdict,
)
from tokext_assets.pipeline.registry import FLUENCY, VERDICT, assets_of, model_step_of
from tokext_assets.pipeline.stage import ArtifactStage, Stage
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.pipeline.stages.aim import Aim
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.pipeline.store.overrides import OverrideStore
from tokext_assets.utils.errors import UserError, VerificationError, redacted

Results = Iterator[dg.MaterializeResult | dg.AssetCheckResult]
_DECLINED = "Skipped: neither this launch nor tokext.yaml asks for this training of %s."


def arm_asset(project: ProjectResource, declared: dict[str, Any], pool: str | None = None, **gates: str) -> Any:
    """`gates` describe its blocking checks. Only an asset that can be subset may be skipped together with those."""
    key, by_arm = declared["key"], project.by_arm
    checks = [
        dg.AssetCheckSpec(n, asset=key, description=d, blocking=True, partitions_def=by_arm) for n, d in gates.items()
    ]
    specs = [dg.AssetSpec(**declared, partitions_def=by_arm, skippable=True)]
    return dg.multi_asset(name=key.to_python_identifier(), specs=specs, check_specs=checks, pool=pool, can_subset=True)


def asset_of(project: ProjectResource, stage: Stage, gpu_pool: str) -> dg.AssetsDefinition:
    """Each is partitioned by arm, since one run cannot mix partitions and a recipe may name its own text."""
    deps = [need.asset for need in (*stage.needs, *stage.after, *stage.after_if_wanted) if need.asset]
    declared = project.asset(stage.asset, stage.group if stage.is_optional else "arms", *deps, *assets_of([stage])[1:])
    declared["deps"] += [] if stage.by_recipe else list(map(dg.AssetKey, {*map(tuple, project.corpora.values())}))
    declared |= {"description": inspect.getdoc(stage), "kinds": set(stage.kinds), "code_version": str(stage.version)}
    is_verified = isinstance(stage, ArtifactStage) and stage.is_verified
    gates = {"verified": "It keeps every invariant. If not, nothing is stored."} if is_verified else {}

    @arm_asset(project, declared, gpu_pool if model_step_of(stage) == stage.asset else None, **gates)
    def materialize(
        context: Context, config: NoConfig, settings: ArmSettings, tokext_warehouse: WarehouseResource
    ) -> Results:
        def publish(figures: dict[str, Any] | None = None) -> None:
            if figures:
                context.log_event(dg.AssetObservation(declared["key"], "A validation", figures, context.partition_key))
            if arm.spec.executor == "local":  # Pods leave that to the asset `warehouse`.
                tokext_warehouse.open().refresh([arm.spec.language.name])

        with step(context, store := tokext_warehouse.store):
            arm, passed = (
                store.arm(settings.of_run(context, store.project), stage.trains),
                [dg.AssetCheckResult(passed=True) for _ in gates],
            )
            if not context.selected_asset_keys:  # Its check alone, which is not allowed to build.
                yield from [] if is_pending(arm, stage) else passed
                return
            if stage.group == "training" and is_declined(arm, stage):
                context.log.info(_DECLINED, arm)
                return
            try:
                outcome = build(arm, stage, context.run.run_id, publish)
            except VerificationError as error:
                yield from (dg.AssetCheckResult(passed=False, description=redacted(str(error))) for _ in gates)
                raise
            if not stage.by_recipe and (submitted := json.loads(context.run.tags.get(OVERRIDES_TAG, "null"))):
                OverrideStore(arm.home).start_run(arm.spec.language.name, submitted["methods"], submitted["overrides"])
            if outcome.record and not outcome.reused:
                publish()
        version = dg.DataVersion(outcome.data_version)
        yield dg.MaterializeResult(metadata=metadata_of(outcome), data_version=version, check_results=passed)

    return materialize


def fluency_asset(project: ProjectResource) -> dg.AssetsDefinition:
    about = "Whether the base knows the language, where adapt.minutes needs that. It keeps the tokenizer off the GPU."

    @arm_asset(project, project.asset(FLUENCY, "arms", "corpus", "base_weights") | {"description": about})
    def measure(context: Context, config: NoConfig, settings: ArmSettings, tokext_store: StoreResource) -> Results:
        with step(context, tokext_store):
            require_upstream(arm := tokext_store.arm(settings.of_run(context, tokext_store.project)), TOKENIZER)
            aim = Aim.of(arm.step(TOKENIZER)) if is_pending(arm, TOKENIZER) else None
        yield dg.MaterializeResult(metadata={"is_fluent": aim.is_fluent if aim else "not needed"})

    return measure


def verdict_asset(project: ProjectResource) -> dg.AssetsDefinition:
    """A blocking check on a report would also stop the other reports, so the gate has an asset of its own."""
    declared = project.asset(VERDICT, "training", "fertility_report", "bpb_report", "ability_report")
    declared["description"] = "Whether the arm is worth training. Where no training is asked for, it skips all of it."

    @arm_asset(project, declared, worth_training="No check of the verdict failed, or `force` is set.")
    def judge(context: Context, config: NoConfig, settings: ArmSettings, tokext_store: StoreResource) -> Results:
        with step(context, tokext_store):
            if is_declined(arm := tokext_store.arm(settings.of_run(context, tokext_store.project), True), ADAPTED):
                context.log.info(_DECLINED, arm)
                return
            require_upstream(arm, ADAPTED)
            try:
                require_verdict(arm, ADAPTED)
            except UserError as error:
                yield dg.AssetCheckResult(passed=False, description=str(error))
                raise
        failed = "; ".join(check.description for check in failed_checks(arm))
        yield from (
            dg.MaterializeResult(metadata={"not_met": failed or "nothing"}) for _ in context.selected_asset_keys
        )
        yield dg.AssetCheckResult(passed=not failed, severity=dg.AssetCheckSeverity.WARN, description=failed or None)

    return judge
