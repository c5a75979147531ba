"""Housekeeping: partitions follow the project's files, mistakes in those are shown, and dead runs are closed."""

import socket
import time
from datetime import UTC, datetime

import dagster as dg
import psutil

from tokext_assets.config.project import Project
from tokext_assets.defs.languages import check_project
from tokext_assets.defs.partitions import project_problems, sync_keys
from tokext_assets.defs.steps import HOST_TAG
from tokext_assets.pipeline.store.failures import Failures
from tokext_assets.utils.errors import redacted
from tokext_assets.utils.fingerprints import fingerprint

RUNNING = dg.DefaultSensorStatus.RUNNING
STARTING_SECONDS = 600


@dg.sensor(
    minimum_interval_seconds=10,
    default_status=RUNNING,
    description="Makes a partition of each file in languages/, and of each recipe in tokext.yaml.",
)
def sync_partitions(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    problems = sync_keys(context.instance, Project.here())
    for problem in problems:
        context.log.warning(problem)
    return dg.SkipReason(" ".join(problems) or "Every language and recipe is a partition.")


@dg.sensor(
    job=check_project,
    minimum_interval_seconds=10,
    default_status=RUNNING,
    description="Shows a broken language file or recipe as a failed run, and as a failed check on `language`.",
)
def flag_project_mistakes(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    problems = redacted(" ".join(project_problems(context.instance, Project.here())))
    if (seen := fingerprint(problems)) == (context.cursor or fingerprint("")):
        return dg.SensorResult(skip_reason=problems or "No file has a mistake.")
    return dg.SensorResult([dg.RunRequest()], cursor=seen)


@dg.sensor(
    minimum_interval_seconds=30,
    default_status=RUNNING,
    description="Fails local runs whose process is gone, which would otherwise hold their place in the queue for ever.",
)
def close_dead_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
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
@dg.run_failure_sensor(
    minimum_interval_seconds=30,
    default_status=RUNNING,
    monitor_all_code_locations=True,
    description="Tells `tokext status` of a run that could not say so itself, such as one killed for its memory.",
)
def note_killed_runs(context: dg.RunFailureSensorContext) -> None:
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
