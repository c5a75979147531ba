"""Materialises partitions in this process, on the instance that the UI shows. Needs no daemon."""

from collections.abc import Sequence
from pathlib import Path

import dagster as dg
from dagster._core.instance.ref import InstanceRef
from filelock import FileLock

from tokext_assets.config.project import Project
from tokext_assets.defs.partitions import add_missing_keys, arm_key
from tokext_assets.files import write_bytes
from tokext_assets.notices import warn
from tokext_assets.store.results import Results

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_INSTANCE_SETTINGS = b"""\
telemetry:
  enabled: false
nux:
  enabled: false
# Each run of an arm already uses every core, and loads a model.
concurrency:
  runs:
    max_concurrent_runs: 2
"""


def dagster_home(project: Project) -> Path:
    folder = project.home / "dagster"
    if not (folder / "dagster.yaml").exists():
        write_bytes(folder / "dagster.yaml", _INSTANCE_SETTINGS)
    return folder


def open_instance(project: Project) -> dg.DagsterInstance:
    # The second process would find the first one's half-made tables.
    with FileLock(project.home / "locks" / "instance.lock"):
        # Capturing a step's output would swallow the progress bars of a run in this process.
        uncaptured = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
        instance = dg.DagsterInstance.from_ref(
            InstanceRef.from_dir(str(dagster_home(project)), overrides={"compute_logs": uncaptured})
        )
        for problem in add_missing_keys(instance, project):
            warn(problem)
    return instance


class LocalRuns:
    """One run cannot mix partition definitions, so a language takes several. A failed arm stops no other."""

    def __init__(self, project: Project, instance: dg.DagsterInstance) -> None:
        from tokext_assets.definitions import defs

        self.project, self.instance, self.defs = project, instance, defs
        self.mistakes: list[str] = []
        self.crashes: list[str] = []

    def observe_bases(self) -> None:
        job = self.defs.resolve_job_def("observe_bases")
        self._note(job.execute_in_process(_QUIET, self.instance, raise_on_error=False))

    def build(self, language: str, methods: Sequence[str], assets: Sequence[str]) -> None:
        if not self._materialize(["language", "corpus"], language):
            return
        for method in methods if assets else ():
            self._materialize(assets, arm_key(language, method))
        if assets and Results(self.project.home).files(language):
            self._materialize(["comparison"], language)

    def publish(self) -> None:
        self._materialize(["warehouse"], None)

    def _materialize(self, assets: Sequence[str], partition: str | None) -> bool:
        result = dg.materialize(
            list(self.defs.assets or ()),  # type: ignore[arg-type]
            run_config=_QUIET,
            instance=self.instance,
            partition_key=partition,
            selection=list(assets),
            raise_on_error=False,
        )
        return self._note(result)

    def _note(self, result: dg.ExecuteInProcessResult) -> bool:
        for event in result.get_step_failure_events():
            failure = event.step_failure_data
            # Dagster turns Ctrl-C into one step's failure, after which the next arm would start.
            if failure.error and failure.error.cls_name in ("KeyboardInterrupt", "DagsterExecutionInterruptedError"):
                raise KeyboardInterrupt
            if failure.user_failure_data:
                self.mistakes.append(failure.user_failure_data.description or "")
            elif failure.error:
                self.crashes.append((failure.error.cause or failure.error).to_string())
        if not (result.success or self.mistakes or self.crashes):
            self.crashes.append(f"run {result.run_id} failed; `tokext ui` shows its log")
        return result.success
