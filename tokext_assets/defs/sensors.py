"""Keeps the partitions in step with the project's files."""

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.defs.partitions import add_missing_keys


@dg.sensor(minimum_interval_seconds=10, default_status=dg.DefaultSensorStatus.RUNNING)
def sync_partitions(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Makes a partition of each file in languages/, and of each recipe in tokext.yaml."""
    problems = add_missing_keys(context.instance, Project.here())
    for problem in problems:
        context.log.warning(problem)
    return dg.SkipReason(" ".join(problems) or "Every language and recipe is a partition.")
