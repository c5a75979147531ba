"""Housekeeping: partitions follow the project's files, a language's arms start, and dead runs are closed."""

import json
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import dagster as dg
import psutil

from tokext_assets.defs.inputs import described
from tokext_assets.defs.jobs import arm_request, build_language, check_project, run_arm
from tokext_assets.defs.metadata import DATA_VERSION
from tokext_assets.defs.partitions import project_problems, sync_keys
from tokext_assets.defs.resources import ProjectResource, StoreResource
from tokext_assets.defs.steps import HOST_TAG
from tokext_assets.pipeline.registry import all_stages, stages_for, stages_until
from tokext_assets.utils.errors import UserError, redacted
from tokext_assets.utils.fingerprints import fingerprint

RUNNING = dg.DefaultSensorStatus.RUNNING
STARTING_SECONDS = 600


def sensor(seconds: int, **targets: Any) -> Callable[[Any], dg.SensorDefinition]:
    """One that is on from the start, and that its docstring describes."""
    every: Any = {"minimum_interval_seconds": seconds, "default_status": RUNNING} | targets
    return lambda tick: dg.sensor(description=tick.__doc__, **every)(tick)


@sensor(10)
def sync_partitions(context: dg.SensorEvaluationContext, tokext_project: ProjectResource) -> dg.SensorResult:
    """Makes a partition of each language file and recipe, and records a changed profile."""
    problems, project = sync_keys(context.instance, tokext_project), tokext_project.open()
    versions, events = json.loads(context.cursor or "{}"), []
    for name in context.instance.get_dynamic_partitions(tokext_project.named("language")):
        with suppress(UserError):
            shown, version = described(project.language(name))
            if versions.get(name) != version:
                versions[name], key = version, tokext_project.key("language")
                events.append(dg.AssetMaterialization(key, None, shown, name, {DATA_VERSION: version}))
    reason = " ".join(problems) or "Every language and recipe is a partition."
    return dg.SensorResult(skip_reason=reason, asset_events=events, cursor=json.dumps(versions))


# One run cannot mix partitions, and a backfill of the assets would build every `method`, asked for or not.
@dg.run_status_sensor(
    run_status=dg.DagsterRunStatus.SUCCESS,
    monitored_jobs=[build_language],
    request_job=run_arm,
    minimum_interval_seconds=5,
    default_status=RUNNING,
    description="After `build_language`, starts a run for `add` and for each recipe of tokext.yaml.",
)
def start_arms(context: dg.RunStatusSensorContext, tokext_project: ProjectResource) -> Iterator[dg.RunRequest]:
    if HOST_TAG in context.dagster_run.tags:  # `tokext run` starts its own.
        return
    sync_keys(context.instance, tokext_project)
    for recipe_name in (project := tokext_project.open()).default_recipes():
        stages = stages_until(None)
        with suppress(UserError):  # Its run says what is wrong.
            stages = stages_for(project.recipe(recipe_name, {}))
        yield arm_request(tokext_project, f"{context.partition_key}|{recipe_name}", stages)


@sensor(10, job=check_project)
def flag_project_mistakes(context: dg.SensorEvaluationContext, tokext_project: ProjectResource) -> dg.SensorResult:
    """Shows a broken language file or recipe as a failed run, and as a failed check on `language`."""
    problems = redacted(" ".join(project_problems(context.instance, tokext_project)))
    if (seen := fingerprint(problems)) == (context.cursor or fingerprint("")):
        return dg.SensorResult(skip_reason=problems or "No file has a mistake.")
    return dg.SensorResult([dg.RunRequest()], cursor=seen)


@sensor(30)
def close_dead_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Fails tokext's local runs whose process is gone, which Dagster's own monitoring cannot see."""
    if not isinstance(context.instance.run_launcher, dg.DefaultRunLauncher):
        return dg.SkipReason("Dagster's run monitoring does this with other launchers.")
    unfinished = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    records = context.instance.get_run_records(dg.RunsFilter(statuses=unfinished))
    ours = (record for record in records if any(tag.startswith("tokext/") for tag in record.dagster_run.tags))
    dead = [record.dagster_run for record in ours if _is_dead(context.instance, record)]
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
def note_killed_runs(context: dg.RunFailureSensorContext, tokext_store: StoreResource) -> None:
    run, failures, partition = context.dagster_run, tokext_store.failures(), context.partition_key or ""
    if all(note["run_id"] != run.run_id for note in failures.by_partition().get(partition, ())):
        assets = {tokext_store.project.named(stage.asset): stage.asset for stage in all_stages()}
        steps = (step for step in context.instance.get_run_step_stats(run.run_id) if step.step_key in assets)
        if stopped := next((s for s in steps if not (s.status and s.status.value in ("SUCCESS", "SKIPPED"))), None):
            began = datetime.fromtimestamp(stopped.start_time or time.time(), UTC)
            message = f"its process or pod died; the UI has the log of run {run.run_id}"
            failures.add(partition, assets[stopped.step_key], run.run_id, message, began)


SENSORS = [sync_partitions, start_arms, flag_project_mistakes, close_dead_runs, note_killed_runs]
