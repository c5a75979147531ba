"""An asset for each stage, and the jobs that build an arm."""

import inspect
from collections.abc import Iterator, Sequence
from functools import partial

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.config.spec import Spec
from tokext_assets.config.variants import NAMING
from tokext_assets.defs import events
from tokext_assets.defs.partitions import arm_key, by_arm, by_language, sync_keys
from tokext_assets.defs.run_settings import (
    BUILD_LANGUAGE,
    BUILD_RECIPES,
    CHANGES,
    FORM,
    SETTINGS,
    TRAIN_ARM,
    TRY_AN_ARM,
    TRY_ARM,
    settings,
    spec_of,
)
from tokext_assets.defs.steps import NO_CONFIG, step
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.ensure import Outcome, ensure, is_declined, publish_results
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.registry import all_stages, stages_for
from tokext_assets.pipeline.resolve import partition_spec
from tokext_assets.pipeline.stage import Stage


def _build(context: dg.OpExecutionContext, spec: Spec, stages: Sequence[Stage]) -> Outcome:
    def on_done(outcome: Outcome) -> None:
        events.materialize_elsewhere(context, spec, outcome)
        if outcome.record and not outcome.reused:
            publish_results(arm)

    arm = Arm(spec, Inputs(Project.here().home))
    return ensure(arm, stages, context.run.run_id, on_done, partial(events.observe_progress, context, spec))


def asset_of(stage: Stage) -> dg.AssetsDefinition:
    partitions = by_arm if stage.by_recipe else by_language

    asset = dg.AssetSpec(
        stage.asset,
        description=inspect.getdoc(stage),
        deps=[need.asset for need in (*stage.needs, *stage.after, *stage.after_if_wanted) if need.asset],
        partitions_def=partitions,
        group_name=stage.group if stage.is_optional else "arms" if stage.by_recipe else "inputs",
        kinds=set(stage.kinds),
        code_version=str(stage.version),
        skippable=stage.group == "training" and stage.is_optional,
    )

    # Only an asset that can be subset may be skipped together with its checks.
    @dg.multi_asset(
        name=stage.asset,
        specs=[asset],
        can_subset=asset.skippable,
        config_schema={},
        resource_defs={SETTINGS: settings},
        check_specs=[
            dg.AssetCheckSpec(name, asset=stage.asset, description=text, partitions_def=partitions)
            for name, text in events.check_descriptions(stage).items()
        ],
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult | dg.AssetCheckResult]:
        with step(context):
            spec = spec_of(context.instance, context.run.run_id)
            if asset.skippable and is_declined(Arm(spec, Inputs(Project.here().home)), stage):
                context.log.info("Skipped: neither this launch nor tokext.yaml asks for this training of %s.", spec)
                return
            outcome = _build(context.op_execution_context, spec, [stage])
        selected = {key.name for key in context.selected_asset_check_keys}
        found = events.checks_of(stage, outcome.record, spec.recipe.thresholds, [])
        checks = [dg.AssetCheckResult(**check) for check in found if check["check_name"] in selected]
        if not context.selected_asset_keys:
            yield from checks
            return
        version = dg.DataVersion(outcome.data_version)
        yield dg.MaterializeResult(metadata=events.metadata_of(outcome), data_version=version, check_results=checks)

    return materialize


stage_assets = list(map(asset_of, all_stages()))

build_arm = dg.define_asset_job(
    "build_arm",
    [stage.asset for stage in all_stages() if stage.by_recipe and not stage.is_optional],
    description=(
        "Builds and scores the arms that you pick, and anything upstream that is missing. To compare another budget or "
        f"initialiser, add a `method` partition: {NAMING}."
    ),
)

train_arm = dg.define_asset_job(
    TRAIN_ARM,
    [stage.asset for stage in all_stages() if stage.asset.startswith("adapted_")],
    description="Trains and scores the arms that you pick, for adapt.tokens or, where nothing sets that, for `auto`.",
)


@dg.op(
    name=TRY_ARM,
    config_schema={
        "language": dg.Field(str, description="Such as hindi."),
        "recipe": dg.Field(str, default_value="add", description="add, replace, expand, or one from tokext.yaml."),
        **CHANGES,
    },
)
def build_everything(context: dg.OpExecutionContext) -> None:
    """Builds one arm, as far as its settings ask, and reuses what is already built."""
    with step(context):
        spec = spec_of(context.instance, context.run.run_id)
    sync_keys(context.instance, Project.here())
    with step(context, arm_key(spec.language.name, spec.recipe_name)):
        _build(context, spec, stages_for(spec.recipe))
    context.log.info("%s is built. The asset `comparison` shows it beside the others within a minute.", spec)


@dg.job(name=TRY_AN_ARM, config={"ops": {TRY_ARM: {"config": FORM}}})
def try_an_arm() -> None:
    """Start here: builds one language with one recipe. In the Launchpad, set `extension_size` or `engine` to get an
    arm of its own, such as add-300, which the comparison shows beside the others."""
    build_everything()


@dg.op(name=BUILD_RECIPES, config_schema=NO_CONFIG)
def build_recipes(context: dg.OpExecutionContext) -> None:
    """Builds `add` and each recipe of tokext.yaml, as far as that file asks."""
    project, language = Project.here(), context.partition_key
    for recipe_name in project.default_recipes():
        with step(context, arm_key(language, recipe_name)):
            spec = partition_spec(project, language, recipe_name)
            _build(context, spec, stages_for(spec.recipe))


@dg.job(name=BUILD_LANGUAGE, partitions_def=by_language)
def build_language() -> None:
    """What `tokext run LANGUAGE` does. To backfill, pick the languages under Partitions."""
    build_recipes()
