"""The Dagster instance in a project's home, which `tokext run` and `tokext ui` share."""

import glob
import tempfile
from contextlib import suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock

from tokext_assets.config.project import Project
from tokext_assets.defs.partitions import sync_keys
from tokext_assets.defs.resources import ProjectResource
from tokext_assets.pipeline.leases import concurrent_runs
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import write_bytes
from tokext_assets.utils.notices import warn
from tokext_assets.utils.outputs import staged_folder
from tokext_assets.utils.trees import merged
from tokext_assets.utils.yaml_files import dump_yaml, read_yaml

_SETTINGS = {"telemetry": {"enabled": False}, "nux": {"enabled": False}}
# Capturing a step's output would swallow the progress bars of a run in this process.
_UNCAPTURED = {"module": "dagster.core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}


def dagster_home(project: Project) -> Path:
    return project.home / "dagster"


def home_for_dagster(project: Project) -> Path:
    """Dagster reads its settings through a glob, so under a folder with brackets it finds none, and sends telemetry."""
    folder = dagster_home(project)
    if glob.escape(str(folder)) == str(folder):
        return folder
    link = Path(tempfile.mkdtemp(prefix="tokext-"), "dagster")
    link.symlink_to(folder)
    return link


def open_instance(project: Project) -> dg.DagsterInstance:
    folder = dagster_home(project)
    with FileLock(project.home / "locks" / "instance.lock"):
        if not folder.is_dir():
            # Dagster cannot finish tables that a killed process left half made.
            with staged_folder(folder) as staging:
                _configure(project, staging)
                with _open(staging) as made:
                    made.get_run_records(limit=1)
                    made.all_asset_keys()
                    made.all_instigator_state()
        _configure(project, folder)
        instance = _open(folder)
        for problem in sync_keys(instance, ProjectResource(folder=str(project.root))):
            warn(problem)
    return instance


def _open(folder: Path) -> dg.DagsterInstance:
    # Read here; see `home_for_dagster`.
    settings = read_yaml(folder / "dagster.yaml", as_text=False) | {"compute_logs": _UNCAPTURED}
    return dg.DagsterInstance.local_temp(str(folder), overrides=settings)


def _configure(project: Project, folder: Path) -> None:
    """The queue's limit follows the profile. Whatever else the user put in the file stays."""
    path = folder / "dagster.yaml"
    current = read_yaml(path, as_text=False) if path.is_file() else _SETTINGS
    limit = 2  # Unasked, never fewer, so that a short run need not wait behind a long one.
    with suppress(UserError):  # A broken file is reported with the partitions.
        limit = project.profile().max_concurrent_runs or max(limit, concurrent_runs(project))
    if (wanted := merged(current, {"concurrency": {"runs": {"max_concurrent_runs": limit}}})) != current:
        write_bytes(path, dump_yaml(wanted).encode())
