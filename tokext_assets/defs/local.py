"""Materialises partitions on this machine, on the instance that the UI shows. Needs no daemon."""

import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.definitions import defs
from tokext_assets.defs.instance import open_instance
from tokext_assets.defs.partitions import arm_key
from tokext_assets.defs.sensors import HOST_TAG
from tokext_assets.files import read_optional_json, write_json
from tokext_assets.notices import log_to_stderr
from tokext_assets.store.results import Results

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_INTERRUPTED = 130


class LocalRuns:
    """One run cannot mix partition definitions, so a language takes several. A failed arm stops no other."""

    def __init__(self, project: Project, instance: dg.DagsterInstance, side_by_side: int = 1) -> None:
        self.project, self.instance, self.side_by_side = project, instance, side_by_side
        self.mistakes: list[str] = []
        self.crashes: list[str] = []
        self._tags = {HOST_TAG: socket.gethostname()}

    def build(self, methods: dict[str, list[str]], assets: Sequence[str]) -> None:
        """`methods` are by language, and `assets` are those of an arm."""
        observe = defs.resolve_job_def("observe_bases")
        self._note(observe.execute_in_process(_QUIET, self.instance, raise_on_error=False, tags=self._tags))
        languages = self._each(["language", "corpus"], list(methods))
        if assets:
            self._each(assets, [arm_key(language, method) for language in languages for method in methods[language]])
            self._each(["comparison"], [name for name in languages if Results(self.project.home).files(name)])
        self.materialize(["warehouse"], None)

    def materialize(self, assets: Sequence[str], partition: str | None) -> bool:
        result = dg.materialize(
            list(defs.assets or ()),  # type: ignore[arg-type]
            run_config=_QUIET,
            instance=self.instance,
            partition_key=partition,
            selection=list(assets),
            raise_on_error=False,
            tags=self._tags,
        )
        return self._note(result)

    def _each(self, assets: Sequence[str], partitions: Sequence[str]) -> list[str]:
        """Returns the partitions that succeeded."""
        if min(self.side_by_side, len(partitions)) < 2:
            return [partition for partition in partitions if self.materialize(assets, partition)]
        with ThreadPoolExecutor(self.side_by_side) as pool:
            outcomes = list(pool.map(partial(self._in_own_process, assets), partitions))
        return [partition for partition, succeeded in zip(partitions, outcomes, strict=True) if succeeded]

    def _in_own_process(self, assets: Sequence[str], partition: str) -> bool:
        """Not a pool's worker, which would wait for ever if this process were killed."""
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch, "outcome.json")
            status = subprocess.call([sys.executable, "-m", __name__, str(report), partition, *assets])
            outcome = read_optional_json(report)
        if status == _INTERRUPTED:
            raise KeyboardInterrupt
        self.mistakes += outcome.get("mistakes", [])
        self.crashes += outcome.get("crashes", [f"{partition}: its process died ({status}), perhaps out of memory"])
        return bool(outcome.get("succeeded"))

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


def _work(report: str, partition: str, *assets: str) -> None:
    log_to_stderr()
    project = Project.here()
    with open_instance(project) as instance:
        runs = LocalRuns(project, instance)
        succeeded = runs.materialize(assets, partition)
    write_json(Path(report), {"succeeded": succeeded, "mistakes": runs.mistakes, "crashes": runs.crashes})


if __name__ == "__main__":
    try:
        _work(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
