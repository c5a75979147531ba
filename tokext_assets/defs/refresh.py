"""Keeps the comparisons, the checks and the warehouse up with the results, the settings and the inputs."""

from typing import Any

import dagster as dg

from tokext_assets.config.languages import profile_files
from tokext_assets.config.project import PROJECT_FILE, Project
from tokext_assets.defs.jobs import compare_language, publish_warehouse
from tokext_assets.defs.metadata import DATA_VERSION, latest
from tokext_assets.defs.reports import ARMS_TO_CHECK, report_page
from tokext_assets.defs.resources import ProjectResource
from tokext_assets.defs.sensors import sensor
from tokext_assets.pipeline.comparisons import signature_of
from tokext_assets.pipeline.registry import warehouse_of
from tokext_assets.pipeline.store.results import Results
from tokext_assets.utils.fingerprints import fingerprint

_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "STARTING", "STARTED", "CANCELING")]


def refresh_reports(check_arm: Any) -> dg.SensorDefinition:
    @sensor(15, name="refresh_reports", jobs=[compare_language, publish_warehouse, check_arm])
    def tick(context: dg.SensorEvaluationContext, tokext_project: ProjectResource) -> dg.SensorResult:
        """Redoes a comparison, its checks and the warehouse, after a run or a change of settings or inputs."""
        project, instance, requests = tokext_project.open(), context.instance, []
        unfinished = (run.tags for run in instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)))
        languages = {language for language, _ in Results(project.home).arms()}
        busy = {tags.get("dagster/partition", "").partition("|")[0] for tags in unfinished} & languages
        seen = newest = int(context.cursor or 0)
        for language in sorted(languages & set(instance.get_dynamic_partitions(tokext_project.named("language")))):
            last, page = latest(instance, tokext_project.key("comparison"), language), report_page(project, language)
            # A comparison midway would call the unfinished arms incomplete. An edit need not wait for hours, though.
            if (language not in busy or _edited_since_report(project, language)) and (
                key := _run_key(last, signature_of(project, language), page.exists())
            ):
                requests.append(dg.RunRequest(key, job_name=compare_language.name, partition_key=language))
            elif last and last.storage_id > seen and last.asset_materialization:
                newest, listed = max(newest, last.storage_id), last.asset_materialization.metadata.get(ARMS_TO_CHECK)
                tagged = ({"dagster/partition": arm} for arm in getattr(listed, "value", ()))
                requests += [dg.RunRequest(job_name=check_arm.name, tags=tags) for tags in tagged]
        # Each comparison changes the warehouse's judgements, so that comes after them.
        if languages and all(request.job_name == check_arm.name for request in requests):
            warehouse, last = warehouse_of(project.home), latest(instance, tokext_project.key("warehouse"), None)
            published = warehouse.current()
            version = published.version if published else warehouse.signature()
            if (not busy or newest > seen) and (key := _run_key(last, version, bool(published))):
                requests.append(dg.RunRequest(key, job_name=publish_warehouse.name))
        waiting = f"Waiting for the runs of {', '.join(sorted(busy))}." if busy else "Every report is current."
        return dg.SensorResult(requests, skip_reason=None if requests else waiting, cursor=str(newest))

    return tick


def _run_key(last: dg.EventLogRecord | None, version: str, is_whole: bool) -> str | None:
    """None if the asset is current. Otherwise the same for as long as nothing changes, so a failure is not repeated."""
    tags = (last and last.asset_materialization and last.asset_materialization.tags) or {}
    return None if is_whole and tags.get(DATA_VERSION) == version else fingerprint(version, last and last.storage_id)


def _edited_since_report(project: Project, language: str) -> bool:
    page = report_page(project, language)
    files = project.root / PROJECT_FILE, profile_files(project.root).get(language)
    return page.exists() and any(f and f.exists() and f.stat().st_mtime > page.stat().st_mtime for f in files)
