"""All of a project's assets, jobs, sensors and resources together."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dagster as dg

from tokext_assets.defs import base_sensor, exports, inputs, jobs, refresh, sensors
from tokext_assets.defs.checks import stage_checks
from tokext_assets.defs.reports import report_assets
from tokext_assets.defs.resources import ProjectResource, StoreResource, WarehouseResource
from tokext_assets.defs.run_settings import ArmSettings
from tokext_assets.defs.stage_assets import asset_of, fluency_asset, verdict_asset
from tokext_assets.pipeline.registry import all_stages
from tokext_assets.utils.errors import UserError, needs_extra, unknown


def definitions_of(
    folder: Path, prefix: str = "", corpora: Mapping[str, Any] = {}, export: Mapping[str, Any] = {}, pool: str = "gpu"
) -> dg.Definitions:
    if not re.fullmatch(r"\w*", prefix, re.ASCII):
        raise UserError(f"prefix must be one name of letters, digits and `_`, not '{prefix}'.")
    for key in export.keys() - (known := exports.ExportSettings.model_fields.keys()):
        raise UserError(f"export: {unknown('key', key, known)}.")
    project = ProjectResource(folder=str(folder), prefix=prefix)
    keys = {project.open().language(name).name: dg.AssetDep(asset).asset_key for name, asset in corpora.items()}
    project = ProjectResource(folder=str(folder), prefix=prefix, corpora={name: [*k.path] for name, k in keys.items()})
    checks = stage_checks(project)
    return dg.Definitions(
        assets=[
            *(inputs.base_asset(project, name) for name in inputs.BASES),
            inputs.language_asset(project),
            *(asset_of(project, stage, pool) for stage in all_stages()),
            fluency_asset(project),
            verdict_asset(project),
            exports.export_asset(project),
            *report_assets(project),
        ],
        asset_checks=checks,
        jobs=[jobs.try_an_arm, jobs.build_arm, jobs.train_arm, jobs.build_language, jobs.observe_bases],
        sensors=[base_sensor.base_model_changed, refresh.refresh_reports(jobs.check_arm(checks)), *sensors.SENSORS],
        resources={
            "settings": ArmSettings(),
            "tokext_project": project,
            "tokext_store": (store := StoreResource(project=project)),
            "tokext_warehouse": WarehouseResource(store=store),
            "tokext_export": exports.ExportSettings(**export),
        },
        executor=_executor(project),
    )


def _executor(project: ProjectResource) -> dg.ExecutorDefinition | None:
    if project.open().executor != "kubernetes":
        return None
    with needs_extra("cluster", "dagster-k8s", "the kubernetes executor"):
        from tokext_assets.defs.kubernetes import executor_of
    return executor_of(project)
