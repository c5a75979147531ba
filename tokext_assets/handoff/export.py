"""Copies an arm's checkpoint out of the store, with what the next tool and the next person need to know."""

import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tokext_assets import __version__
from tokext_assets.config.project import Project
from tokext_assets.errors import UserError
from tokext_assets.files import folder_listing, read_json, staged_folder, write_bytes, write_json
from tokext_assets.formats import models
from tokext_assets.formats.metadata import write_metadata
from tokext_assets.handoff.card import model_card
from tokext_assets.handoff.megatron import next_steps, padded_size
from tokext_assets.notices import progress, warn
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.freshness import Freshness, current_comparison
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.store.artifacts import ArtifactStore
from tokext_assets.store.fingerprints import sha256_of
from tokext_assets.store.overrides import OverrideStore
from tokext_assets.store.results import Record, Results

FORMAT_VERSION = 1
MANIFEST = "tokext_manifest.json"


def export(
    project: Project, language: str, method: str, target: Path, tensor_parallel: int = 1, stale: bool = False
) -> dict[str, Any]:
    """Returns the manifest. With `stale`, takes the last checkpoint that was scored, whatever has changed since."""
    record = Results(project.home).furthest(language, method)
    lineage = _lineage(project, record, stale)
    source = ArtifactStore(project.home).folder("checkpoint", lineage.get("checkpoint", "none"))
    if not source.is_dir():
        raise UserError(f"{language}/{method} has no checkpoint. Run `tokext run {language} --method {method}` first.")
    if project.home in (target := target.expanduser().resolve()).parents:
        raise UserError(f"{target} is inside tokext's own home. Choose a folder outside it.")
    report = read_json(source / models.INIT_REPORT)
    if missing := set(report["files"]) - set(folder_listing(source)):
        raise UserError(f"{source} has lost {', '.join(sorted(missing))}. Delete that folder, and run again.")
    comparison = current_comparison(project, language, [method])
    if comparison.arms[0].verdict != "pass":
        unmet = "; ".join(check.description for check in comparison.arms[0].checks if not check.passed)
        warn(f"{language}/{method} has not passed every check: {unmet}.")

    with staged_folder(target, MANIFEST) as folder:
        _copy(source, folder)
        write_metadata(folder, "huggingface")
        if not (licences := [path.name for path in models.files_in(folder, models.LICENCE_FILES)]):
            warn(f"{report['base_model']} came with no licence file. Its terms still apply: see its model page.")
        size, choice = report["vocab_size"], comparison.arms[0].pretokenizer
        manifest = {
            "format_version": FORMAT_VERSION,
            "tokext_version": __version__,
            "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "language": language,
            "method": method,
            "base_model": report["base_model"],
            "engine": report["method"],
            "tied": report["tied"],
            "vocab_size": size,
            "rows": report["rows"],
            "tensor_parallel": tensor_parallel,
            "padded_vocab_size": padded_size(size, tensor_parallel),
            "padded_vocab_size_by_tensor_parallel": {str(n): padded_size(size, n) for n in (1, 2, 4, 8, 16)},
            "base_ids_kept": report["arm"] != "replace",
            "pretokenizer_is_base": not choice["changed"],
            "verdict": comparison.arms[0].verdict,
            "licence_files": licences,
            "next_steps": next_steps(target, size, report["rows"], tensor_parallel),
            "lineage": lineage | {key: record[key] for key in ("run_id", "result_id", "settings")},
            "new_row_ids": list(range(size - report["new_rows"], size)),
        }
        write_bytes(folder / "README.md", model_card(manifest, comparison).encode())
        manifest |= {"sha256": _checksums(folder), "files": folder_listing(folder)}
        write_json(folder / MANIFEST, manifest)
    return manifest


def _lineage(project: Project, record: Record, stale: bool) -> dict[str, str]:
    language, method = record["language"], record["method"]
    overrides = OverrideStore(project.home).read(language).of(method)
    reasons = Freshness(project).stale_because(record, overrides)
    if reasons and not stale:
        raise UserError(
            f"{language}/{method} is stale; changed since: {'; '.join(reasons)}. "
            f"Run `tokext run {language} --method {method}` again, or give --stale to export it as it was."
        )
    if reasons or record["kind"] == "bpb":
        return record["fingerprints"]
    # It was built with `--until checkpoint`, if at all.
    return Arm(project, language, method, overrides, Inputs(project.home, offline=True)).checkpoint_inputs


def _copy(source: Path, folder: Path) -> None:
    """Never a link: training in the export must not reach the store, or the base."""
    files = [path for path in source.rglob("*") if path.is_file()]
    if (needed := sum(path.stat().st_size for path in files)) > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"the export needs {needed / 1e9:.1f} GB in {folder.parent}, and {free / 1e9:.1f} GB are free. "
            "Free some space, or choose another folder."
        )
    for path in progress("copying", " files", items=files):
        (copy := folder / path.relative_to(source)).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, copy)


def _checksums(folder: Path) -> dict[str, str]:
    files = progress("hashing", " files", items=sorted(path for path in folder.rglob("*") if path.is_file()))
    return {path.relative_to(folder).as_posix(): sha256_of(path) for path in files}
