"""The export as an asset, which a team's own can depend on."""

from typing import Literal

import dagster as dg
from pydantic import Field

from tokext_assets.defs.resources import ProjectResource, StoreResource
from tokext_assets.defs.stage_assets import Results
from tokext_assets.defs.steps import NoConfig, step
from tokext_assets.pipeline.export.checkpoint import export
from tokext_assets.utils.errors import NotReadyError, redacted


class ExportSettings(dg.ConfigurableResource):
    """Where and how `exported_model` is written. The keys are the options of `tokext export`."""

    folder: str = Field("exports", description="A folder or an address. Each arm goes to LANGUAGE/METHOD under it.")
    format: Literal["huggingface", "adapter", "gguf"] = "huggingface"
    quantize: str | None = None
    stage: str | None = None
    tensor_parallel: int = 1
    require_ready: bool = Field(True, description="Refuses a model that is not known to be ready to use.")


def export_asset(project: ProjectResource) -> dg.AssetsDefinition:
    declared = project.asset("exported_model", "export", "ability_report", "adapted_ability_report")
    about = "Every interval is within its margin of the base."
    check = dg.AssetCheckSpec(
        "known_to_be_ready", asset=declared["key"], description=about, blocking=True, partitions_def=project.by_arm
    )

    @dg.asset(**declared, partitions_def=project.by_arm, check_specs=[check])
    def exported_model(
        context: dg.AssetExecutionContext, config: NoConfig, tokext_store: StoreResource, tokext_export: ExportSettings
    ) -> Results:
        """The arm's trained checkpoint, or else its resized one, as `tokext export` writes it."""
        opened, (language, recipe_name), how = (
            tokext_store.project.open(),
            context.partition_key.split("|"),
            tokext_export,
        )
        target = f"{opened.anchored(how.folder, 'path').rstrip('/')}/{language}/{recipe_name}"
        with step(context, tokext_store):
            try:
                manifest = export(
                    opened,
                    language,
                    recipe_name,
                    target,
                    how.tensor_parallel,
                    False,
                    how.stage,
                    how.format,
                    how.quantize,
                    require_ready=how.require_ready,
                )
            except NotReadyError as error:
                yield dg.AssetCheckResult(passed=False, description=str(error))
                raise
        is_ready, reason = manifest["readiness"] == "ready", manifest["readiness_reason"]
        result = dg.AssetCheckResult(passed=is_ready, severity=dg.AssetCheckSeverity.WARN, description=reason)
        shown = {key: manifest[key] for key in ("stage", "format", "readiness", "base_model", "vocab_size")}
        yield dg.MaterializeResult(metadata={"dagster/uri": redacted(target)} | shown, check_results=[result])

    return exported_model
