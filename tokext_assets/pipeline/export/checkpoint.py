"""Copies an arm's checkpoint out of the store, with what the next tool and the next person need to know."""

from functools import partial
from pathlib import Path
from typing import Any

from tokext_assets.config.project import Project
from tokext_assets.evaluation.comparison import ArmSummary
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.export.choice import Choice, chosen_checkpoint
from tokext_assets.pipeline.export.destination import Destination
from tokext_assets.pipeline.export.formats.adapter import PEFT_ADAPTER
from tokext_assets.pipeline.export.formats.gguf import GGUF_FILE
from tokext_assets.pipeline.export.formats.huggingface import HUGGINGFACE
from tokext_assets.pipeline.export.manifest import describe_export, local_facts_of
from tokext_assets.pipeline.export.publishing import clean_reports
from tokext_assets.pipeline.export.request import ExportRequest, damaged
from tokext_assets.pipeline.resolve import with_results
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.pipeline.stages.adapted_reports import ADAPTED_BPB
from tokext_assets.pipeline.stages.bpb import BPB
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.pipeline.state import ArmState, States
from tokext_assets.pipeline.store.artifacts import Address, ArtifactStore
from tokext_assets.pipeline.store.checksums import damage_of
from tokext_assets.pipeline.store.exports import keep_local_facts
from tokext_assets.report.card import model_card
from tokext_assets.report.sections import unmet
from tokext_assets.tokenizer.extended import ExtendedTokenizer
from tokext_assets.tokenizer.llama_cpp.converter_guard import converts_as_its_base, guard_conversion
from tokext_assets.tokenizer.llama_cpp.readability import readability_of
from tokext_assets.tokenizer.metadata import write_metadata
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import NotReadyError, UserError, unknown
from tokext_assets.utils.files import (
    folder_listing,
    read_optional_json,
    sha256_of,
    write_bytes,
    write_config,
    write_json,
)
from tokext_assets.utils.model_files import MANIFEST
from tokext_assets.utils.notices import warn

FORMATS = {"huggingface": HUGGINGFACE, "adapter": PEFT_ADAPTER, "gguf": GGUF_FILE}


def export(
    project: Project,
    language: str,
    recipe_name: str,
    given_target: str | Path,
    tensor_parallel: int = 1,
    stale: bool = False,
    stage: str | None = None,
    file_format: str = "huggingface",
    quantize: str | None = None,
    force: bool = False,
    require_ready: bool = False,
) -> dict[str, Any]:
    """Returns the manifest, whose `next_steps` name the folder by its full path.

    With `stale`, takes the checkpoint as it was built, whatever has changed since. With `force`, one that failed too.
    """
    if not 1 <= tensor_parallel <= 1024:
        raise UserError(f"tensor_parallel must be from 1 to 1024, not {tensor_parallel}.")
    if (file_format := file_format.lower()) not in FORMATS:
        raise UserError(f"{unknown('format', file_format, FORMATS)}.")
    if quantize and file_format != "gguf":
        raise UserError("only a GGUF is quantised. Add --format gguf, or drop --quantize.")
    recipe_name, states, store = recipe_name.lower(), States(project), ArtifactStore(project.home)
    choice = chosen_checkpoint(states, language := with_results(project, language, [recipe_name]), recipe_name, stage)
    state, trained = choice.state, choice.stage is ADAPTED
    source = _source(store, choice, stale)
    destination = Destination.of(given_target, project.home)
    comparison = states.comparison(language, [state])
    if not (summary := comparison.arms[0]).pretokenizer:
        raise UserError(
            f"{language}/{recipe_name} has lost its fertility result, which the card needs. "
            f"Run `{state.command}` again."
        )
    _require_verdict(state, summary, trained, force or bool(state.arm and project.recipe(recipe_name, {}).force))
    record = state.records.get((ADAPTED_BPB if trained else BPB).name) or state.records["fertility"]
    checkpoint = Checkpoint(str(source), bool(record.settings.get("trust_remote_code")))
    request = ExportRequest(store, choice, checkpoint, record, destination, tensor_parallel, quantize)
    report, readability = checkpoint.init_report, _readability(request)
    with destination.staged(MANIFEST, model_files.READ_BY_LOADERS) as folder:
        sums = FORMATS[file_format].write(request, folder)
        changed = clean_reports(folder)
        if FORMATS[file_format].is_for_transformers:
            changed += _fit_for_other_tools(
                folder, report, converts_as_its_base(readability, summary.pretokenizer, report)
            )
        manifest = describe_export(request, summary, folder, file_format)
        if require_ready and manifest["readiness"] != "ready":  # Before it replaces an export that is.
            raise NotReadyError(f"{manifest['readiness_reason']} To export it all the same, set require_ready: false.")
        steps = partial(FORMATS[file_format].next_steps, request)
        manifest |= {"llama_cpp": readability, "sha256": sums, "next_steps": steps(destination.relative.folder)}
        if not (manifest["license"] or manifest["licence_files"]):
            warn(f"{report['base_model']} names no licence. Its terms still apply: see its model page.")
        write_bytes(folder / "README.md", model_card(manifest, comparison).encode())
        sums |= {name: sha256_of(folder / name) for name in (*changed, "README.md")}
        manifest |= {"sha256": dict(sorted(sums.items())), "files": folder_listing(folder)}
        write_json(folder / MANIFEST, manifest)
        keep_local_facts(project.home, manifest["export_id"], local_facts_of(state, report, project.home))
    return manifest | {"next_steps": steps(destination.folder)}


def _source(store: ArtifactStore, choice: Choice, takes_stale: bool) -> Path:
    """The stored checkpoint, if it may be exported."""
    state, trained = choice.state, choice.stage is ADAPTED
    name, rerun = f"{state.language}/{state.recipe_name}", f"`{state.command}`"
    source = store.folder(Address(choice.stage.name, choice.lineage.get(choice.stage.name, "none")))
    instead = ", or give --stage resized to export the untrained one" if trained else ""
    if source.is_dir() and (damage := damage_of(source)):
        raise damaged(state, damage)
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
    """The verdict is the resized checkpoint's, and training may have mended what that failed."""
    resized = summary.resized or summary
    judged = summary.adapted if trained and summary.adapted and summary.adapted.training else resized
    name, reasons = f"{state.language}/{state.recipe_name}", "; ".join(unmet(judged, bool(judged.changed_since)))
    # A verdict from before 0.3 may have been reached the wrong way, and bars nothing.
    if resized.verdict == judged.verdict == "fail" and not force and state.records["fertility"].tokext_version:
        raise UserError(f"{name} failed its verdict: {reasons}. Mend that, or export it all the same with --force.")
    if judged.verdict != "pass":
        warn(f"{name} has not passed every check: {reasons}.")


def _readability(request: ExportRequest) -> dict[str, Any]:
    """As the tokenizer's summary has it. That of an earlier release does not, so there its samples are tried."""
    tokenizer = ExtendedTokenizer(request.store.folder(Address(TOKENIZER.name, request.choice.lineage[TOKENIZER.name])))
    found, fertility = tokenizer.summary.get("llama_cpp"), request.choice.state.records["fertility"]
    if not found or found["name"] == "exaone-moe":  # 0.2 took it, and it can crash.
        samples = ["".join(text for text, _ in sample["after"]) for sample in dict(fertility)["samples"]]
        found = readability_of(request.checkpoint.bpe, samples, fertility.settings["method"] == "expand").summary()
    return {key: found[key] for key in ("readable", "name")}


def _fit_for_other_tools(folder: Path, report: dict[str, Any], converts: bool) -> list[str]:
    """Returns the names of the files that it wrote."""
    written = [write_metadata(folder, "huggingface")]
    # The first release suppressed the padding ids.
    generation = read_optional_json(path := folder / "generation_config.json")
    if (mended := model_files.without_padding_suppressed(generation, report["vocab_size"])) != generation:
        write_config(path, mended)
        written.append(path)
    for config in () if converts else list(folder.rglob("config.json")):
        guard_conversion(config.parent)
        written.append(config)
    return [path.relative_to(folder).as_posix() for path in written]
