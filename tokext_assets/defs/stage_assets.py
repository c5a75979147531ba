"""An asset for each stage, which builds that stage alone, and the verdict that stands before training."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

import dagster as dg

from tokext_assets.defs.metadata import metadata_of
from tokext_assets.defs.resources import ProjectResource, StoreResource, WarehouseResource
from tokext_assets.defs.run_settings import ArmSettings
from tokext_assets.defs.steps import NoConfig, step
from tokext_assets.defs.submission import OVERRIDES_TAG
from tokext_assets.pipeline.ensure import build, failed_checks, is_declined, is_pending, require_verdict
from tokext_assets.pipeline.registry import VERDICT
from tokext_assets.pipeline.stage import ArtifactStage, Stage
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.pipeline.store.overrides import OverrideStore
from tokext_assets.utils.errors import UserError, VerificationError, redacted

Results = Iterator[dg.MaterializeResult | dg.AssetCheckResult]
_DECLINED = "Skipped: neither this launch nor tokext.yaml asks for this training of %s."


def asset_of(project: ProjectResource, stage: Stage, gpu_pool: str) -> dg.AssetsDefinition:
    """Each is partitioned by arm, since one run cannot mix partitions and a recipe may name its own text."""
    deps = [need.asset for need in (*stage.needs, *stage.after, *stage.after_if_wanted) if need.asset]
    group = stage.group if stage.is_optional else "arms"
    declared = project.asset(stage.asset, group, *deps, *[VERDICT] * (stage is ADAPTED))
    declared["deps"] += [] if stage.by_recipe else list(map(dg.AssetKey, {*map(tuple, project.corpora.values())}))
    declared |= {"description": inspect.getdoc(stage), "kinds": set(stage.kinds), "code_version": str(stage.version)}
    gate = ("verified", "It keeps every invariant. If not, nothing is stored.")
    is_verified = isinstance(stage, ArtifactStage) and stage.is_verified

    @_gated(project, declared, gate if is_verified else None, gpu_pool if stage.needs_a_gpu_slot else None)
    def materialize(
        context: dg.AssetExecutionContext,
        config: NoConfig,
        settings: ArmSettings,
        tokext_store: StoreResource,
        tokext_warehouse: WarehouseResource,
    ) -> Results:
        def publish() -> None:
            if arm.spec.executor == "local":  # Pods leave that to the asset `warehouse`.
                tokext_warehouse.open().refresh([arm.spec.language.name])

        def on_progress(figures: dict[str, Any]) -> None:
            context.log_event(dg.AssetObservation(declared["key"], "A validation", figures, context.partition_key))
            publish()

        with step(context, tokext_store):
            arm = tokext_store.arm(spec := settings.of_run(context, tokext_store.project), stage.trains)
            if not context.selected_asset_keys:  # Its check alone, which is not allowed to build.
                yield from [dg.AssetCheckResult(passed=True)] * (not is_pending(arm, stage))
                return
            if group == "training" and is_declined(arm, stage):
                context.log.info(_DECLINED, spec)
                return
            try:
                outcome = build(arm, stage, context.run.run_id, on_progress)
            except VerificationError as error:
                yield from [dg.AssetCheckResult(passed=False, description=redacted(str(error)))] * is_verified
                raise
            if not stage.by_recipe and (submitted := json.loads(context.run.tags.get(OVERRIDES_TAG, "null"))):
                OverrideStore(arm.home).start_run(spec.language.name, submitted["methods"], submitted["overrides"])
            if outcome.record and not outcome.reused:
                publish()
        checks, version = [dg.AssetCheckResult(passed=True)] * is_verified, dg.DataVersion(outcome.data_version)
        yield dg.MaterializeResult(metadata=metadata_of(outcome), data_version=version, check_results=checks)

    return materialize


def verdict_asset(project: ProjectResource) -> dg.AssetsDefinition:
    """A blocking check on a report would also stop the other reports, so the gate has an asset of its own."""
    declared = project.asset(VERDICT, "training", "fertility_report", "bpb_report", "ability_report")
    declared["description"] = "Whether the arm is worth training. Where no training is asked for, it skips all of it."

    @_gated(project, declared, ("worth_training", "No check of the verdict failed, or `force` is set."))
    def judge(
        context: dg.AssetExecutionContext, config: NoConfig, settings: ArmSettings, tokext_store: StoreResource
    ) -> Results:
        with step(context, tokext_store):
            arm = tokext_store.arm(settings.of_run(context, tokext_store.project), trains=True)
            if is_declined(arm, ADAPTED):
                context.log.info(_DECLINED, arm)
                return
            failed = "; ".join(check.description for check in failed_checks(arm))
            try:
                require_verdict(arm, ADAPTED)
            except UserError as error:
                yield dg.AssetCheckResult(passed=False, description=str(error))
                raise
        check = dg.AssetCheckResult(passed=not failed, severity=dg.AssetCheckSeverity.WARN, description=failed or None)
        result: dg.MaterializeResult = dg.MaterializeResult(
            metadata={"not_met": failed or "nothing"}, check_results=[check]
        )
        yield result if context.selected_asset_keys else check

    return judge


def _gated(
    project: ProjectResource, declared: dict[str, Any], gate: tuple[str, str] | None, pool: str | None = None
) -> Any:
    key, by_arm = declared["key"], project.by_arm
    checks = [
        dg.AssetCheckSpec(name, asset=key, description=text, blocking=True, partitions_def=by_arm)
        for name, text in filter(None, [gate])
    ]
    spec = dg.AssetSpec(**declared, partitions_def=by_arm, skippable=True)
    # Only an asset that can be subset may be skipped together with its checks.
    return dg.multi_asset(name=key.to_python_identifier(), specs=[spec], check_specs=checks, pool=pool, can_subset=True)
