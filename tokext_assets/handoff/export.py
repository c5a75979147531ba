"""Copies an arm's checkpoint out of the store, with what the next tool and the next person need to know."""

import shlex
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tokext_assets import __version__
from tokext_assets.config.loading import unknown, validate
from tokext_assets.config.project import Project
from tokext_assets.config.serving import GgufSettings
from tokext_assets.config.spec import without_credentials
from tokext_assets.errors import UserError
from tokext_assets.files import (
    folder_listing,
    read_json,
    read_optional_json,
    require_free_space,
    write_bytes,
    write_config,
    write_json,
)
from tokext_assets.formats import models
from tokext_assets.formats.earlier import described
from tokext_assets.formats.metadata import write_metadata
from tokext_assets.formats.models import MANIFEST
from tokext_assets.formats.token_ids import RENUMBERING, new_ids_of
from tokext_assets.graph.resolve import with_results
from tokext_assets.graph.state import ArmState, States
from tokext_assets.handoff.adapter import write_adapter
from tokext_assets.handoff.card import model_card
from tokext_assets.handoff.choice import chosen_checkpoint
from tokext_assets.handoff.destination import Destination
from tokext_assets.handoff.gguf import readability, stored_gguf, texts_of
from tokext_assets.handoff.megatron import next_steps, padded_size
from tokext_assets.notices import progress, warn
from tokext_assets.report.text import unmet
from tokext_assets.serving.programs import require_for_a_gguf
from tokext_assets.stages.adapted import ADAPTED
from tokext_assets.stages.adapted_reports import ADAPTED_BPB
from tokext_assets.stages.bpb import BPB
from tokext_assets.stages.checkpoint import CHECKPOINT
from tokext_assets.stages.gguf import write_verified
from tokext_assets.store.artifacts import Address, ArtifactStore
from tokext_assets.store.checksums import checksums_of, damage_of, file_names, mark_damaged, recorded_files
from tokext_assets.store.fingerprints import sha256_of
from tokext_assets.store.records import Lineage, Record

FORMAT_VERSION = 1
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
) -> dict[str, Any]:
    """Returns the manifest. With `stale`, takes the last checkpoint that was scored, whatever has changed since."""
    if not 1 <= tensor_parallel <= 1024:
        raise UserError(f"tensor_parallel must be from 1 to 1024, not {tensor_parallel}.")
    if (file_format := file_format.lower()) not in FORMATS:
        raise UserError(f"{unknown('format', file_format, FORMATS)}.")
    if quantize and file_format != GGUF:
        raise UserError("only a GGUF is quantised. Add --format gguf, or drop --quantize.")
    method, states = method.lower(), States(project)
    state = states.of(language := with_results(project, language, [method]), method)
    rerun, (made_by, lineage) = f"`{state.command}`", chosen_checkpoint(state, stage)
    store, trained = ArtifactStore(project.home), made_by is ADAPTED
    source = store.folder(Address(made_by.name, lineage.get(made_by.name, "none")))
    if source.is_dir() and (damage := damage_of(source)):
        raise _damaged(state, damage, rerun)
    if state.stale and not stale:
        raise UserError(
            f"{language}/{method} is stale; changed since: {'; '.join(state.reasons)}. "
            f"Run {rerun} again, or give --stale to export it as it was."
        )
    if not source.is_dir():
        instead = ", or give --stage resized to export the untrained one" * trained
        raise UserError(f"{language}/{method} has no {'adapted ' * trained}checkpoint. Run {rerun} first{instead}.")
    if file_format == ADAPTER and not (source / models.ADAPTER_FOLDER).is_dir():
        raise UserError(f"this checkpoint of {language}/{method} has no adapter. Train it with adapt.recipe=lora.")
    target = (destination := Destination.of(given_target, project.home)).folder
    comparison = states.comparison(language, [state])
    if not (summary := comparison.arms[0]).pretokenizer:
        raise UserError(f"{language}/{method} has lost its fertility result, which the card needs. Run {rerun} again.")
    if summary.verdict != "pass":
        warn(f"{language}/{method} has not passed every check: {'; '.join(unmet(summary, bool(summary.stale)))}.")
    if (reasons := state.set_aside.get(ADAPTED)) and not stage:
        warn(f"this checkpoint is untrained. The trained one is left out; changed since: {'; '.join(reasons)}.")
    record = state.records.get((ADAPTED_BPB if trained else BPB).name) or state.records["fertility"]
    judged = summary if trained else summary.resized or summary

    with destination.staged(MANIFEST, models.READ_BY_LOADERS) as folder:
        if file_format == ADAPTER:
            resized = store.folder(Address(CHECKPOINT.name, lineage[CHECKPOINT.name]))
            if not resized.is_dir():
                raise UserError(
                    f"{language}/{method} has lost the checkpoint that its adapter applies to. Run {rerun}."
                )
            for each in (source, resized):
                _require_intact(each, checksums_of(each), target, state, rerun)
            write_adapter(source, resized, folder, target, bool(record.settings.get("trust_remote_code")))
            sums = checksums_of(folder)
        elif file_format == GGUF:
            sums = _write_gguf(store, state, source, lineage, quantize, record, folder, target, rerun)
        else:
            _require_intact(source, sums := _copy(source, folder), target, state, rerun)
        report = read_json(source / models.INIT_REPORT)
        training = read_optional_json(source / models.ADAPT_REPORT)
        if file_format != GGUF:
            write_metadata(folder, "huggingface")
        # The first release suppressed the padding ids.
        generation = read_optional_json(path := folder / "generation_config.json")
        if (mended := models.without_padding_suppressed(generation, report["vocab_size"])) != generation:
            write_config(path, mended)
            sums[path.name] = sha256_of(path)
        if not (licences := [path.name for path in models.files_in(folder, models.LICENCE_FILES)]):
            warn(f"{report['base_model']} came with no licence file. Its terms still apply: see its model page.")
        size, choice = report["vocab_size"], summary.pretokenizer
        pruned = (summary.freed or {}).get("pruned", 0)
        manifest = {
            "format_version": FORMAT_VERSION,
            "tokext_version": __version__,
            "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "language": language,
            "method": method,
            "base_model": report["base_model"],
            "stage": "adapted" if trained else "resized",
            "format": file_format,
            "training": {key: training[key] for key in ("recipe", "ended", "tokens_kept")} if trained else None,
            "vocabulary_method": record.settings["method"],
            "engine": report["method"],
            "tied": report["tied"],
            "vocab_size": size,
            "rows": report["rows"],
            "tensor_parallel": tensor_parallel,
            "padded_vocab_size": padded_size(size, tensor_parallel),
            "padded_vocab_size_by_tensor_parallel": {str(n): padded_size(size, n) for n in (1, 2, 4, 8, 16)},
            "base_ids_kept": report["arm"] not in RENUMBERING and not pruned,
            "pretokenizer_is_base": not choice["changed"],
            "llama_cpp": readability(store, source, lineage, state.records["fertility"]),
            "gguf": read_optional_json(folder / models.GGUF_REPORT) or None,
            "verdict": summary.verdict,
            "readiness": judged.readiness,
            "readiness_reason": judged.readiness_reason,
            "licence_files": licences,
            "next_steps": {
                HUGGINGFACE: next_steps(target, size, report["rows"], tensor_parallel),
                ADAPTER: {"peft": f"peft.AutoPeftModelForCausalLM.from_pretrained({str(target)!r})"},
                GGUF: {"llama_cpp": shlex.join(["llama-server", "-m", str(target / models.GGUF)])},
            }[file_format],
            "lineage": lineage | {key: getattr(record, key) for key in ("run_id", "result_id", "settings")},
            "new_row_ids": new_ids_of(report),
            "pruned_tokens": pruned,
            "reserved_ids_taken": (summary.freed or {}).get("reserved_ids_taken", 0),
            "special_tokens": (summary.own_tokens or {}).get("special_tokens", []),
            "texts": [without_credentials(described(m)) for m in state.arm.spec.members] if state.arm else None,
            "earlier_languages": [
                {"language": each["language"], "new_row_ids": new_ids_of(each)} for each in report.get("earlier", ())
            ],
            "sha256": sums,
        }
        write_bytes(folder / "README.md", model_card(manifest, comparison).encode())
        sums |= {name: sha256_of(folder / name) for name in ("README.md", models.METADATA) if (folder / name).is_file()}
        manifest |= {"sha256": dict(sorted(sums.items())), "files": folder_listing(folder)}
        write_json(folder / MANIFEST, manifest)
    return manifest


def _write_gguf(
    store: ArtifactStore,
    state: ArmState,
    source: Path,
    lineage: Lineage,
    quantize: str | None,
    record: Record,
    folder: Path,
    target: Path,
    rerun: str,
) -> dict[str, str]:
    """Returns the checksums of what it wrote."""
    of_recipe = state.arm.spec.recipe.gguf.quantize if state.arm else None
    quantize = validate(GgufSettings, {"quantize": quantize}).quantize or of_recipe
    if stored := stored_gguf(store, state, lineage, quantize):
        _require_intact(stored, _copy(stored, folder), target, state, rerun)
    else:
        require_for_a_gguf(quantize)
        _require_intact(source, checksums_of(source), target, state, rerun)
        expands, trust = record.settings["method"] == "expand", bool(record.settings.get("trust_remote_code"))
        write_verified(source, expands, quantize, texts_of(store, state, lineage), folder, trust)
    models.copy_files(source, models.LICENCE_FILES, folder)
    return checksums_of(folder)


def _require_intact(source: Path, sums: dict[str, str], target: Path, state: ArmState, rerun: str) -> None:
    for name, recorded in (recorded_files(source) or {}).items():
        if name in sums and sums[name] != recorded["sha256"]:
            if sha256_of(source / name) == recorded["sha256"]:
                raise UserError(f"the copy of {name} in {target.parent} differs from the stored file. Check that disk.")
            mark_damaged(source, damage := f"{source / name} no longer has the checksum that it was stored with")
            raise _damaged(state, damage, rerun)


def _damaged(state: ArmState, damage: str, rerun: str) -> UserError:
    return UserError(
        f"the checkpoint of {state.language}/{state.method} is damaged: {damage}. {rerun} builds it again."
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
