"""Copies an arm's checkpoint out of the store, with what the next tool and the next person need to know."""

import shlex
import shutil
from functools import partial
from pathlib import Path
from typing import Any

from tokext_assets.config.loading import unknown, validate
from tokext_assets.config.project import Project
from tokext_assets.config.serving import GgufSettings
from tokext_assets.errors import UserError
from tokext_assets.files import (
    checksums_of,
    file_names,
    folder_listing,
    read_json,
    read_optional_json,
    require_free_space,
    sha256_of,
    write_bytes,
    write_config,
    write_json,
)
from tokext_assets.formats import models
from tokext_assets.formats.exported import keep_local_facts
from tokext_assets.formats.metadata import write_metadata
from tokext_assets.formats.models import MANIFEST
from tokext_assets.formats.stock_converters import converts_as_its_base, guard_conversion
from tokext_assets.graph.resolve import with_results
from tokext_assets.graph.state import ArmState, States
from tokext_assets.handoff.adapter import write_adapter
from tokext_assets.handoff.card import model_card
from tokext_assets.handoff.choice import Choice, chosen_checkpoint
from tokext_assets.handoff.destination import Destination
from tokext_assets.handoff.gguf import readability, stored_gguf, texts_of
from tokext_assets.handoff.manifest import describe_export, local_facts_of
from tokext_assets.handoff.megatron import next_steps
from tokext_assets.handoff.publishing import clean_reports
from tokext_assets.notices import progress, warn
from tokext_assets.report.comparison import ArmSummary
from tokext_assets.report.text import unmet
from tokext_assets.serving.programs import require_for_a_gguf
from tokext_assets.stages.adapted import ADAPTED
from tokext_assets.stages.adapted_reports import ADAPTED_BPB
from tokext_assets.stages.bpb import BPB
from tokext_assets.stages.checkpoint import CHECKPOINT
from tokext_assets.stages.gguf import write_verified
from tokext_assets.store.artifacts import Address, ArtifactStore
from tokext_assets.store.checksums import damage_of, mark_damaged, recorded_files
from tokext_assets.store.records import Lineage, Record

FORMATS = HUGGINGFACE, ADAPTER, GGUF = "huggingface", "adapter", "gguf"


def export(
    project: Project,
    language: str,
    method: str,
    given_target: str | Path,
    tensor_parallel: int = 1,
    stale: bool = False,
    stage: str | None = None,
    file_format: str = HUGGINGFACE,
    quantize: str | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Returns the manifest, whose `next_steps` name the folder by its full path.

    With `stale`, takes the checkpoint as it was built, whatever has changed since. With `force`, one that failed too.
    """
    if not 1 <= tensor_parallel <= 1024:
        raise UserError(f"tensor_parallel must be from 1 to 1024, not {tensor_parallel}.")
    if (file_format := file_format.lower()) not in FORMATS:
        raise UserError(f"{unknown('format', file_format, FORMATS)}.")
    if quantize and file_format != GGUF:
        raise UserError("only a GGUF is quantised. Add --format gguf, or drop --quantize.")
    method, states, store = method.lower(), States(project), ArtifactStore(project.home)
    choice = chosen_checkpoint(states, language := with_results(project, language, [method]), method, stage)
    state, lineage, trained = choice.state, choice.lineage, choice.stage is ADAPTED
    source = _source(store, choice, stale)
    if file_format == ADAPTER and not (source / models.ADAPTER_FOLDER).is_dir():
        raise UserError(f"this checkpoint of {language}/{method} has no adapter. Train it with adapt.recipe=lora.")
    target = (destination := Destination.of(given_target, project.home)).folder
    comparison = states.comparison(language, [state])
    if not (summary := comparison.arms[0]).pretokenizer:
        raise UserError(
            f"{language}/{method} has lost its fertility result, which the card needs. Run `{state.command}` again."
        )
    _require_verdict(state, summary, trained, force or bool(state.arm and project.recipe(method, {}).force))
    record = state.records.get((ADAPTED_BPB if trained else BPB).name) or state.records["fertility"]
    report = read_json(source / models.INIT_REPORT)
    reading = readability(store, source, lineage, state.records["fertility"])
    with destination.staged(MANIFEST, models.READ_BY_LOADERS) as folder:
        if file_format == ADAPTER:
            sums = _write_adapter(store, choice, source, record, folder, destination)
        elif file_format == GGUF:
            sums = _write_gguf(store, state, source, lineage, quantize, record, folder, target)
        else:
            _require_intact(source, sums := _copy(source, folder), target, state)
        changed = clean_reports(folder)
        if file_format != GGUF:
            changed += _fit_for_other_tools(folder, report, converts_as_its_base(reading, summary.pretokenizer, report))
        manifest = describe_export(choice, summary, record, source, folder, file_format, tensor_parallel)
        steps = partial(_next_steps, file_format, report, tensor_parallel)
        manifest |= {"llama_cpp": reading, "sha256": sums, "next_steps": steps(destination.relative.folder)}
        if not (manifest["license"] or manifest["licence_files"]):
            warn(f"{report['base_model']} names no licence. Its terms still apply: see its model page.")
        write_bytes(folder / "README.md", model_card(manifest, comparison).encode())
        sums |= {name: sha256_of(folder / name) for name in (*changed, "README.md")}
        manifest |= {"sha256": dict(sorted(sums.items())), "files": folder_listing(folder)}
        write_json(folder / MANIFEST, manifest)
        keep_local_facts(project.home, manifest["export_id"], local_facts_of(state, report, project.home))
    return manifest | {"next_steps": steps(target)}


def _source(store: ArtifactStore, choice: Choice, takes_stale: bool) -> Path:
    """The stored checkpoint, if it may be exported."""
    state, trained = choice.state, choice.stage is ADAPTED
    name, rerun = f"{state.language}/{state.method}", f"`{state.command}`"
    source = store.folder(Address(choice.stage.name, choice.lineage.get(choice.stage.name, "none")))
    instead = ", or give --stage resized to export the untrained one" if trained else ""
    if source.is_dir() and (damage := damage_of(source)):
        raise _damaged(state, damage)
    if choice.stale and not takes_stale:
        changes = f"is stale; changed since: {'; '.join(choice.stale)}"
        if trained and source.is_dir():
            raise UserError(
                f"the trained checkpoint of {name} {changes}. Give --stale to export it as it was{instead}."
            )
        raise UserError(f"{name} {changes}. Run {rerun} again, or give --stale to export it as it was.")
    if not source.is_dir():
        raise UserError(f"{name} has no {'adapted ' if trained else ''}checkpoint. Run {rerun} first{instead}.")
    return source


def _require_verdict(state: ArmState, summary: ArmSummary, trained: bool, force: bool) -> None:
    """Training may have mended what the resized checkpoint failed."""
    judged = summary.adapted if trained and summary.adapted and summary.adapted.training else summary.resized or summary
    name, reasons = f"{state.language}/{state.method}", "; ".join(unmet(judged, bool(judged.changed_since)))
    # A verdict from before 0.3 may have been reached the wrong way, and bars nothing.
    if judged.verdict == "fail" and not force and state.records["fertility"].tokext_version:
        raise UserError(f"{name} failed its verdict: {reasons}. Mend that, or export it all the same with --force.")
    if judged.verdict != "pass":
        warn(f"{name} has not passed every check: {reasons}.")


def _fit_for_other_tools(folder: Path, report: dict[str, Any], converts: bool) -> list[str]:
    """Returns the names of the files that it wrote."""
    written = [write_metadata(folder, "huggingface")]
    # The first release suppressed the padding ids.
    generation = read_optional_json(path := folder / "generation_config.json")
    if (mended := models.without_padding_suppressed(generation, report["vocab_size"])) != generation:
        write_config(path, mended)
        written.append(path)
    for config in () if converts else list(folder.rglob("config.json")):
        guard_conversion(config.parent)
        written.append(config)
    return [path.relative_to(folder).as_posix() for path in written]


def _next_steps(file_format: str, report: dict[str, Any], tensor_parallel: int, folder: Path) -> dict[str, str | None]:
    if file_format == ADAPTER:
        return {"peft": f"peft.AutoPeftModelForCausalLM.from_pretrained({str(folder)!r})"}
    if file_format == GGUF:
        return {"llama_cpp": shlex.join(["llama-server", "-m", str(folder / models.GGUF)])}
    return next_steps(folder, report["vocab_size"], report["rows"], tensor_parallel)


def _write_adapter(
    store: ArtifactStore, choice: Choice, source: Path, record: Record, folder: Path, destination: Destination
) -> dict[str, str]:
    """Returns the checksums of what it wrote."""
    state, resized = choice.state, store.folder(Address(CHECKPOINT.name, choice.lineage[CHECKPOINT.name]))
    if not resized.is_dir():
        raise UserError(
            f"{state.language}/{state.method} has lost the checkpoint that its adapter applies to. "
            f"Run `{state.command}`."
        )
    for each in (source, resized):
        _require_intact(each, checksums_of(each), destination.folder, state)
    write_adapter(source, resized, folder, destination.relative.folder, bool(record.settings.get("trust_remote_code")))
    return checksums_of(folder)


def _write_gguf(
    store: ArtifactStore,
    state: ArmState,
    source: Path,
    lineage: Lineage,
    quantize: str | None,
    record: Record,
    folder: Path,
    target: Path,
) -> dict[str, str]:
    """Returns the checksums of what it wrote."""
    of_recipe = state.arm.spec.recipe.gguf.quantize if state.arm else None
    quantize = validate(GgufSettings, {"quantize": quantize}).quantize or of_recipe
    if stored := stored_gguf(store, state, lineage, quantize):
        _require_intact(stored, _copy(stored, folder), target, state)
    else:
        require_for_a_gguf(quantize)
        _require_intact(source, checksums_of(source), target, state)
        expands, trust = record.settings["method"] == "expand", bool(record.settings.get("trust_remote_code"))
        write_verified(source, expands, quantize, texts_of(store, state, lineage), folder, trust)
    models.copy_files(source, models.LICENCE_FILES, folder)
    return checksums_of(folder)


def _require_intact(source: Path, sums: dict[str, str], target: Path, state: ArmState) -> None:
    for name, recorded in (recorded_files(source) or {}).items():
        if name in sums and sums[name] != recorded["sha256"]:
            if sha256_of(source / name) == recorded["sha256"]:
                raise UserError(f"the copy of {name} in {target.parent} differs from the stored file. Check that disk.")
            mark_damaged(source, damage := f"{source / name} no longer has the checksum that it was stored with")
            raise _damaged(state, damage)


def _damaged(state: ArmState, damage: str) -> UserError:
    return UserError(
        f"the checkpoint of {state.language}/{state.method} is damaged: {damage}. `{state.command}` builds it again."
    )


def _copy(source: Path, folder: Path) -> dict[str, str]:
    """Returns the copies' checksums. Never a link: training in the export must not reach the store, or the base."""
    names = [n for n in recorded_files(source) or file_names(source) if not n.startswith(f"{models.ADAPTER_FOLDER}/")]
    require_free_space(
        folder, sum((source / name).stat().st_size for name in names), "the export", "choose another folder"
    )
    for name in progress("copying", " files", items=names):
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source / name, folder / name)
    return checksums_of(folder)
