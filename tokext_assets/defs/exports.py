"""The export as an asset, which a team's own can depend on."""

from typing import Literal

import dagster as dg
from pydantic import Field

from tokext_assets.defs.resources import ProjectResource, StoreResource
from tokext_assets.defs.stage_assets import Results, arm_asset
from tokext_assets.defs.steps import Context, NoConfig, step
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
    declared["description"] = "The arm's trained checkpoint, or else its resized one, as `tokext export` writes it."

    @arm_asset(project, declared, known_to_be_ready="Every interval is within its margin of the base.")
    def write(
        context: Context, config: NoConfig, tokext_store: StoreResource, tokext_export: ExportSettings
    ) -> Results:
        opened, arm = tokext_store.project.open(), context.partition_key.split("|")
        target = "/".join([opened.anchored(tokext_export.folder, "path").rstrip("/"), *arm])
        options = tokext_export.model_dump(include={"quantize", "stage", "tensor_parallel", "require_ready"})
        if not context.selected_asset_keys:  # Its check alone has nothing to judge.
            return
        with step(context, tokext_store):
            try:
                manifest = export(opened, arm[0], arm[1], target, file_format=tokext_export.format, **options)
            except NotReadyError as error:
                yield dg.AssetCheckResult(passed=False, description=str(error))
                raise
        is_ready, reason = manifest["readiness"] == "ready", manifest["readiness_reason"]
        result = dg.AssetCheckResult(passed=is_ready, severity=dg.AssetCheckSeverity.WARN, description=reason)
        shown = {key: manifest[key] for key in ("stage", "format", "readiness", "base_model", "vocab_size")}
        yield dg.MaterializeResult(metadata={"dagster/uri": redacted(target)} | shown, check_results=[result])

    return write
