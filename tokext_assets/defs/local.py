"""Materialises partitions on this machine, on the instance that the UI shows. Needs no daemon."""

import gc
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import dagster as dg
from dagster._core.execution.plan.objects import ErrorSource

from tokext_assets.config.project import Project
from tokext_assets.config.spec import Spec
from tokext_assets.defs.code_location import defs
from tokext_assets.defs.instance import open_instance
from tokext_assets.defs.partitions import arm_key, sync_keys
from tokext_assets.defs.run_settings import config_for
from tokext_assets.defs.steps import HOST_TAG
from tokext_assets.pipeline.registry import stages_for, stages_until
from tokext_assets.pipeline.store.results import Results
from tokext_assets.utils.files import read_json, read_optional_json, write_json
from tokext_assets.utils.notices import log_to_stderr
from tokext_assets.utils.system import collect_less_often, end_with_parent, unwinding_on_sigterm
from tokext_assets.utils.trees import Tree

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_INTERRUPTED, _STOP_SECONDS = 130, 15


class LocalRuns:
    """One run cannot mix partition definitions, so a language takes several. A failed arm stops no other."""

    def __init__(self, project: Project, instance: dg.DagsterInstance, side_by_side: int = 1) -> None:
        self.project, self.instance, self.side_by_side = project, instance, side_by_side
        self.mistakes: list[str] = []
        self.crashes: list[str] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        self._tags = {HOST_TAG: socket.gethostname()}

    def build(self, specs: Sequence[Spec], until: str | None) -> None:
        arms, stages = {arm_key(spec.language.name, spec.recipe_name): spec for spec in specs}, stages_until(until)
        configs = {key: config_for(self.project, spec) for key, spec in arms.items()}
        sync_keys(self.instance, self.project)  # A new variant is a new partition.
        self._execute(defs.resolve_job_def("observe_bases"), None, {})
        first: dict[str, Tree] = {}
        for key, config in configs.items():
            first.setdefault(key.keys_by_dimension["language"], config)
        languages = self._each(["language", *(stage.asset for stage in stages if not stage.by_recipe)], first)
        by_assets: dict[tuple[str, ...], dict[str, Tree]] = {}
        for key, spec in arms.items():
            assets = tuple(stage.asset for stage in stages_for(spec.recipe, until) if stage.by_recipe)
            if assets and spec.language.name in languages:
                by_assets.setdefault(assets, {})[key] = configs[key]
        for assets in sorted(by_assets, key=len):  # The arms that are not trained need not wait for those that are.
            self._each(assets, by_assets[assets])
        if by_assets:
            self._each(["comparison"], {name: {} for name in languages if Results(self.project.home).files(name)})
        self.materialize(["warehouse"], None, {})

    def build_one(self, spec: Spec, asset: str) -> None:
        config = config_for(self.project, spec)
        sync_keys(self.instance, self.project)
        self.materialize([asset], arm_key(spec.language.name, spec.recipe_name), config)

    def materialize(self, assets: Sequence[str], partition: str | None, config: Tree) -> bool:
        return self._execute(_job_of(tuple(assets)), partition, config)

    def _execute(self, job: dg.JobDefinition, partition: str | None, config: Tree) -> bool:
        frames = getattr(sys, "tracebacklimit", None)  # A step that meets a user's mistake sets it to 0.
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            result = job.execute_in_process(
                _QUIET | config, self.instance, partition, raise_on_error=False, tags=self._tags
            )
        finally:
            sys.tracebacklimit = frames
            # Dagster leaves it with SIGINT's handler, so a caller that runs in the background would ignore it.
            if signal.getsignal(signal.SIGTERM) != on_sigterm:
                signal.signal(signal.SIGTERM, on_sigterm)
        return self._note(result)

    def _each(self, assets: Sequence[str], configs: Mapping[str, Tree]) -> list[str]:
        """`configs` are by partition. Returns the partitions that succeeded."""
        if min(self.side_by_side, len(configs)) < 2:
            return [partition for partition, config in configs.items() if self.materialize(assets, partition, config)]
        with ThreadPoolExecutor(self.side_by_side) as pool:
            try:
                outcomes = list(pool.map(partial(self._in_own_process, assets), configs, configs.values()))
            finally:  # On an interrupt, the pool would otherwise wait for them to finish.
                _stop(self._processes)
        return [partition for partition, succeeded in zip(configs, outcomes, strict=True) if succeeded]

    def _in_own_process(self, assets: Sequence[str], partition: str, config: Tree) -> bool:
        """Not a pool's worker, which would wait for ever if this process were killed."""
        with tempfile.TemporaryDirectory() as scratch:
            task, report = Path(scratch, "task.json"), Path(scratch, "outcome.json")
            write_json(task, {"assets": assets, "partition": str(partition), "config": config})
            homes = {"TOKEXT_PROJECT": str(self.project.root), "TOKEXT_HOME": str(self.project.home)}
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, task, report], env=os.environ | homes, preexec_fn=end_with_parent
            )
            self._processes.append(process)
            status, outcome = process.wait(), read_optional_json(report)
        if status == _INTERRUPTED:
            raise KeyboardInterrupt
        self.mistakes += outcome.get("mistakes", [])
        self.crashes += outcome.get("crashes", [f"{partition}: its process died ({status}), perhaps out of memory"])
        return bool(outcome.get("succeeded"))

    def _note(self, result: dg.ExecuteInProcessResult) -> bool:
        for event in result.get_step_failure_events():
            failure = event.step_failure_data
            # Dagster turns Ctrl-C into one step's failure, after which the next arm would start.
            if failure.error_source == ErrorSource.INTERRUPT:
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


@cache
def _job_of(assets: tuple[str, ...]) -> dg.JobDefinition:
    job = dg.define_asset_job("tokext_run", list(assets))
    return dg.Definitions(assets=defs.assets, jobs=[job]).resolve_job_def(job.name)


def _work(task: str, report: str) -> None:
    log_to_stderr()
    collect_less_often()
    project = Project.here()
    with open_instance(project) as instance:
        runs = LocalRuns(project, instance)
        succeeded = runs.materialize(**read_json(Path(task)))
    write_json(Path(report), {"succeeded": succeeded, "mistakes": runs.mistakes, "crashes": runs.crashes})


if __name__ == "__main__":
    try:
        with unwinding_on_sigterm():
            _work(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    gc.freeze()  # Or Python's exit spends up to a second looking for cycles.
