"""Launches one Dagster run for each arm on this machine, on the instance that the UI shows.

Dagster's own queue needs its daemon, so arms that run side by side get a process each here.
"""

import gc
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.config.spec import Spec
from tokext_assets.defs import jobs
from tokext_assets.defs.code_location import definitions_of
from tokext_assets.defs.inputs import BASES
from tokext_assets.defs.instance import open_instance
from tokext_assets.defs.partitions import sync_keys
from tokext_assets.defs.resources import ProjectResource
from tokext_assets.defs.run_settings import config_for
from tokext_assets.defs.steps import HOST_TAG
from tokext_assets.pipeline.registry import assets_of, stages_for
from tokext_assets.pipeline.stage import Stage
from tokext_assets.pipeline.store.results import Results
from tokext_assets.utils.files import read_json, read_optional_json, write_json
from tokext_assets.utils.notices import log_to_stderr
from tokext_assets.utils.system import collect_less_often, end_with_parent, unwinding_on_sigterm
from tokext_assets.utils.trees import Tree

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_INTERRUPTED, _STOP_SECONDS = 130, 15


class LocalRuns:
    """A failed arm stops no other."""

    def __init__(self, project: Project, instance: dg.DagsterInstance, side_by_side: int = 1) -> None:
        self.project, self.instance, self.side_by_side = project, instance, side_by_side
        self.mistakes: list[str] = []
        self.crashes: list[str] = []
        self._definitions = definitions_of(project.root)
        self._processes: list[subprocess.Popen[bytes]] = []

    def build(self, specs: Sequence[Spec], until: str | None) -> None:
        for language in (languages := dict.fromkeys(spec.language.name for spec in specs)):
            self.launch(jobs.build_language.name, language)
        self.build_arms([(spec, stages_for(spec.recipe, until)) for spec in specs])
        for language in filter(Results(self.project.home).files, languages):
            self.launch(jobs.compare_language.name, language)
        self.launch(jobs.publish_warehouse.name)

    def build_arms(self, arms: Sequence[tuple[Spec, Sequence[Stage]]]) -> None:
        runs = []
        for spec, stages in sorted(arms, key=lambda arm: len(arm[1])):  # No arm waits for another's training.
            partition, config = f"{spec.language.name}|{spec.recipe_name}", config_for(self.project, spec)
            runs.append((jobs.run_arm.name, partition, [*BASES, *assets_of(stages)], config))
        sync_keys(self.instance, ProjectResource(folder=str(self.project.root)))  # A new variant is a new partition.
        if min(self.side_by_side, len(runs)) < 2:
            for run in runs:
                self.launch(*run)
            return
        with ThreadPoolExecutor(self.side_by_side) as pool:
            try:
                list(pool.map(self._in_own_process, runs))
            finally:  # On an interrupt, the pool would otherwise wait for them to finish.
                _stop(self._processes)

    def launch(self, name: str, partition: str | None = None, assets: Sequence[str] = (), config: Any = ()) -> bool:
        frames = getattr(sys, "tracebacklimit", None)  # A step that meets a user's mistake sets it to 0.
        on_sigterm, job = signal.getsignal(signal.SIGTERM), self._definitions.resolve_job_def(name)
        options: Tree = {
            "asset_selection": [*map(dg.AssetKey, assets)] or None,
            "tags": {HOST_TAG: socket.gethostname()},
        }
        try:
            result = job.execute_in_process(_QUIET | dict(config), self.instance, partition, False, **options)
        finally:
            sys.tracebacklimit = frames
            # Dagster leaves it with SIGINT's handler, so a caller that runs in the background would ignore it.
            if signal.getsignal(signal.SIGTERM) != on_sigterm:
                signal.signal(signal.SIGTERM, on_sigterm)
        return self._note(result)

    def _in_own_process(self, run: tuple[str, str, list[str], Tree]) -> None:
        """Not a pool's worker, which would wait for ever if this process were killed."""
        with tempfile.TemporaryDirectory() as scratch:
            write_json(task := Path(scratch, "task.json"), run)
            command = [sys.executable, "-m", __name__, self.project.root, task, report := Path(scratch, "outcome.json")]
            self._processes.append(process := subprocess.Popen(list(map(str, command)), preexec_fn=end_with_parent))
            status, outcome = process.wait(), read_optional_json(report)
        if status == _INTERRUPTED:
            raise KeyboardInterrupt
        self.mistakes += outcome.get("mistakes", [])
        self.crashes += outcome.get("crashes", [f"{run[1]}: its process died ({status}), perhaps out of memory"])

    def _note(self, result: dg.ExecuteInProcessResult) -> bool:
        for event in result.get_step_failure_events():
            failure = event.step_failure_data
            # Dagster turns Ctrl-C into one step's failure, after which the next arm would start.
            if failure.error_source and failure.error_source.name == "INTERRUPT":
                raise KeyboardInterrupt
            if failure.user_failure_data:
                self.mistakes.append(failure.user_failure_data.description or "")
            elif failure.error:
                self.crashes.append((failure.error.cause or failure.error).to_string())
        if not (result.success or self.mistakes or self.crashes):
            self.crashes.append(f"run {result.run_id} failed; `tokext ui` shows its log")
        return result.success


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    """Asks again and again: Python drops the exception of a signal that falls within a finaliser or a callback."""
    while running := [process for process in processes if process.poll() is None]:
        for process in running:
            process.terminate()
        with suppress(subprocess.TimeoutExpired):
            for process in running:
                process.wait(_STOP_SECONDS)


def _work(root: str, task: str, report: str) -> None:
    log_to_stderr()
    collect_less_often()
    with open_instance(project := Project(Path(root))) as instance:
        (runs := LocalRuns(project, instance)).launch(*read_json(Path(task)))
    write_json(Path(report), {"mistakes": runs.mistakes, "crashes": runs.crashes})


if __name__ == "__main__":
    try:
        with unwinding_on_sigterm():
            _work(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    gc.freeze()  # Or Python's exit spends up to a second looking for cycles.
