"""The code location that `workspace.yaml` names."""

import os

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.defs import arms, base_sensor, bases, languages, reports, sensors


def _executor() -> dg.ExecutorDefinition | None:
    """With no profile named, no file is read, so a broken one cannot stop the code from loading."""
    if os.environ.get("TOKEXT_PROFILE") and Project.here().profile().executor == "kubernetes":
        from tokext_assets.defs.kubernetes import executor

        return executor
    return None


defs = dg.Definitions(
    assets=dg.load_assets_from_modules([bases, languages, arms, reports]),
    jobs=[bases.observe_bases],
    sensors=[
        base_sensor.base_model_changed,
        sensors.sync_partitions,
        sensors.refresh_reports,
        sensors.close_dead_runs,
        sensors.note_killed_runs,
    ],
    executor=_executor(),
)
