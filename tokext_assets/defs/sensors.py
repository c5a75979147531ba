"""Housekeeping: partitions follow the project's files, reports follow results, and dead runs are closed."""

import socket
import time
from datetime import UTC, datetime

import dagster as dg
import psutil

from tokext_assets.config.project import Project
from tokext_assets.defs.partitions import sync_keys
from tokext_assets.defs.reports import compare_language, publish_warehouse, report_page
from tokext_assets.store import warehouse
from tokext_assets.store.failures import Failures
from tokext_assets.store.results import Results

RUNNING = dg.DefaultSensorStatus.RUNNING
HOST_TAG = "tokext/host"
QUIET_SECONDS = 45
"""Reports wait this long after a result, since more usually follow, and a run or backfill ends with its own."""
STARTING_SECONDS = 600


@dg.sensor(minimum_interval_seconds=10, default_status=RUNNING)
def sync_partitions(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Makes a partition of each file in languages/, and of each recipe in tokext.yaml."""
    problems = sync_keys(context.instance, Project.here())
    for problem in problems:
        context.log.warning(problem)
    return dg.SkipReason(" ".join(problems) or "Every language and recipe is a partition.")


@dg.sensor(jobs=[compare_language, publish_warehouse], minimum_interval_seconds=30, default_status=RUNNING)
def refresh_reports(context: dg.SensorEvaluationContext) -> list[dg.RunRequest]:
    """Redoes a comparison, and the warehouse, when results are newer. A backfill skips both if one arm fails."""
    project = Project.here()
    results, requests, quiet = Results(project.home), [], []
    for language in set(results.languages()) & set(context.instance.get_dynamic_partitions("language")):
        files, page = results.files(language), report_page(project, language)
        if files and time.time() - (written := files[-1].stat().st_mtime) > QUIET_SECONDS:
            quiet.append(files[-1].name)
            if not page.exists() or page.stat().st_mtime < written:
                requests.append(dg.RunRequest(files[-1].name, job_name=compare_language.name, partition_key=language))
    if quiet and not warehouse.is_current(project.home):
        requests.append(dg.RunRequest(f"warehouse {max(quiet)}", job_name=publish_warehouse.name))
    return requests


@dg.sensor(minimum_interval_seconds=30, default_status=RUNNING)
def close_dead_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Fails local runs whose process is gone, which would otherwise hold their place in the queue for ever."""
    if not isinstance(context.instance.run_launcher, dg.DefaultRunLauncher):
        return dg.SkipReason("Dagster's run monitoring does this on Kubernetes.")
    unfinished = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    records = context.instance.get_run_records(dg.RunsFilter(statuses=unfinished))
    dead = [record.dagster_run for record in records if _is_dead(context.instance, record)]
    for run in dead:
        context.instance.report_run_failed(run, "Its process was killed. Run it again: finished steps are reused.")
    return dg.SkipReason(f"Closed {len(dead)} run(s).")


def _is_dead(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    if record.dagster_run.tags.get(HOST_TAG, socket.gethostname()) != socket.gethostname():
        return False
    starts = instance.all_logs(record.dagster_run.run_id, dg.DagsterEventType.RUN_START)
    if not starts:
        return time.time() - record.update_timestamp.timestamp() > STARTING_SECONDS
    try:
        process = psutil.Process(starts[-1].get_dagster_event().pid)
        # After a reboot, its id may be another process's.
        return process.status() == psutil.STATUS_ZOMBIE or process.create_time() > starts[-1].timestamp + 60
    except psutil.NoSuchProcess:
        return True


# The runs of `tokext run` belong to no code location.
@dg.run_failure_sensor(minimum_interval_seconds=30, default_status=RUNNING, monitor_all_code_locations=True)
def note_killed_runs(context: dg.RunFailureSensorContext) -> None:
    """Tells `tokext status` of a run that could not say so itself, such as one killed for its memory."""
    run, failures = context.dagster_run, Failures(Project.here().home)
    if not (partition := context.partition_key):
        return
    if all(note["run_id"] != run.run_id for note in failures.by_partition().get(partition, ())):
        ended = context.instance.get_run_step_stats(run.run_id)
        unfinished = [step for step in ended if not step.status or step.status.value != "SUCCESS"]
        for stopped in unfinished[:1]:
            began = datetime.fromtimestamp(stopped.start_time or time.time(), UTC)
            message = f"its process or pod died; the UI has the log of run {run.run_id}"
            failures.add(partition, stopped.step_key, run.run_id, message, began)
