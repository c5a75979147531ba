"""All assets, jobs and sensors together."""

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.defs import base_sensor, bases, languages, refresh, reports, sensors, stage_assets
from tokext_assets.utils.errors import needs_extra


def _executor() -> dg.ExecutorDefinition | None:
    if Project.here().executor == "kubernetes":
        with needs_extra("cluster", "dagster-k8s", "the kubernetes executor"):
            from tokext_assets.defs.kubernetes import executor

        return executor
    return None


defs = dg.Definitions(
    assets=[
        bases.base_tokenizer,
        bases.base_weights,
        languages.language,
        *stage_assets.stage_assets,
        reports.comparison,
        reports.warehouse,
    ],
    jobs=[stage_assets.try_an_arm, stage_assets.build_language, stage_assets.train_arm, bases.observe_bases],
    sensors=[
        base_sensor.base_model_changed,
        sensors.sync_partitions,
        refresh.refresh_reports,
        sensors.close_dead_runs,
        sensors.note_killed_runs,
        sensors.flag_project_mistakes,
    ],
    executor=_executor(),
)
