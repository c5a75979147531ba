"""Keeps the comparisons and the warehouse up with the results, the settings and the inputs."""

import dagster as dg
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus

from tokext_assets.config.languages import profile_files
from tokext_assets.config.project import PROJECT_FILE, Project
from tokext_assets.defs.events import data_version_of, latest_materialization
from tokext_assets.defs.reports import compare_language, comparison_signature, publish_warehouse, report_page
from tokext_assets.defs.run_settings import language_of
from tokext_assets.pipeline.registry import warehouse_of
from tokext_assets.pipeline.store.results import Results
from tokext_assets.utils.fingerprints import fingerprint

_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "STARTING", "STARTED", "CANCELING")]


@dg.sensor(
    jobs=[compare_language, publish_warehouse],
    minimum_interval_seconds=15,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Redoes a comparison, and the warehouse, once runs have ended or a setting or input has changed.",
)
def refresh_reports(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    project, instance = Project.here(), context.instance
    busy, requests = _busy_languages(instance), []
    with_results = {language for language, _ in Results(project.home).arms()}
    for language in sorted(with_results & set(instance.get_dynamic_partitions("language"))):
        # A comparison midway would call the unfinished arms incomplete. An edit need not wait for hours, though.
        if language not in busy or _edited_since_report(project, language):
            signature, exists = comparison_signature(project, language), report_page(project, language).exists()
            if key := _run_key(instance, "comparison", language, signature, exists):
                requests.append(dg.RunRequest(key, job_name=compare_language.name, partition_key=language))
    if with_results and (not busy or any(request.partition_key not in busy for request in requests)):
        database = warehouse_of(project.home)
        if key := _run_key(instance, "warehouse", None, database.signature(), database.is_current()):
            requests.append(dg.RunRequest(key, job_name=publish_warehouse.name))
    waiting = f"Waiting for the runs of {', '.join(sorted(busy))}." if busy else "Every report is current."
    return dg.SensorResult(requests, skip_reason=None if requests else waiting)


def _run_key(instance: dg.DagsterInstance, asset: str, partition: str | None, version: str, whole: bool) -> str | None:
    """None if the asset is current. Otherwise the same for as long as nothing changes, so a failure is not repeated."""
    last = latest_materialization(instance, asset, partition)
    current = whole and data_version_of(last) == version
    return None if current else fingerprint(asset, partition, version, last and last.storage_id)


def _busy_languages(instance: dg.DagsterInstance) -> set[str]:
    """Between two of a backfill's runs none is going, so its finished ones count too."""
    runs = list(instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)))
    for backfill in instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED])):
        runs += instance.get_runs(dg.RunsFilter(tags={"dagster/backfill": backfill.backfill_id}))
    return {language for run in runs if (language := language_of(run))}


def _edited_since_report(project: Project, language: str) -> bool:
    page, files = (
        report_page(project, language),
        [project.root / PROJECT_FILE, profile_files(project.root).get(language)],
    )
    return page.exists() and any(f and f.exists() and f.stat().st_mtime > page.stat().st_mtime for f in files)
