"""What an export's manifest says of it, and what stays with the project."""

import uuid
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tokext_assets.config.spec import without_credentials
from tokext_assets.evaluation.comparison import ArmSummary
from tokext_assets.evaluation.results import weights_key
from tokext_assets.megatron.hand_off import padded_size
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.export.publishing import public_name, public_settings, without_places
from tokext_assets.pipeline.export.request import ExportRequest
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.pipeline.state import ArmState
from tokext_assets.pipeline.store.exports import prior_languages_in
from tokext_assets.serving.programs import CONVERTERS_OWN_TYPES
from tokext_assets.tokenizer.prior_extensions import described
from tokext_assets.tokenizer.token_ids import RENUMBERING, new_ids_of
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_optional_json
from tokext_assets.utils.version import __version__

FORMAT_VERSION = 2
"""Version 1 holds paths: in `base_model`, `texts`, `next_steps` and the settings."""


def describe_export(request: ExportRequest, summary: ArmSummary, folder: Path, file_format: str) -> dict[str, Any]:
    """`folder` holds the export's other files."""
    choice, record, tensor_parallel = request.choice, request.record, request.tensor_parallel
    report, training = request.checkpoint.init_report, request.checkpoint.adapt_report
    state, size, freed, trained = choice.state, report["vocab_size"], summary.freed or {}, choice.stage is ADAPTED
    gguf = read_optional_json(folder / model_files.GGUF_REPORT) or None
    readiness, reason = _readiness(request, summary, gguf)
    specials = (summary.own_tokens or {}).get("special_tokens", [])
    made = {"run_id": record.run_id, "result_id": record.result_id, "settings": public_settings(record.settings)}
    return {
        "format_version": FORMAT_VERSION,
        "tokext_version": __version__,
        "export_id": uuid.uuid4().hex,
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "language": state.language,
        "method": state.recipe_name,
        "base_model": public_name(report["base_model"]),
        "base_is_local": model_files.is_local(report["base_model"]),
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
        "base_ids_kept": report["arm"] not in RENUMBERING and not freed.get("pruned"),
        "pretokenizer_is_base": not summary.pretokenizer["changed"],
        "gguf": gguf,
        "verdict": summary.verdict,
        "readiness": readiness,
        "readiness_reason": reason,
        "license": report.get("license") or model_files.licence_of(report["base_model"]),
        "licence_files": [path.name for path in model_files.files_in(folder, model_files.LICENCE_FILES)],
        "lineage": choice.lineage | made,
        "new_row_ids": new_ids_of(report),
        "pruned_tokens": freed.get("pruned", 0),
        "reserved_ids_taken": freed.get("reserved_ids_taken", 0),
        "special_tokens": [{key: each[key] for key in ("token", "id")} for each in specials],
        "texts": without_places(_texts(state)) or None,
        "earlier_languages": [
            {"language": each["language"], "new_row_ids": new_ids_of(each)} for each in report.get("earlier", ())
        ],
    }


def _readiness(request: ExportRequest, summary: ArmSummary, gguf: dict[str, Any] | None) -> tuple[str, str]:
    """Of what is shipped. A quantisation can undo a checkpoint that is ready."""
    judged = summary if request.choice.stage is ADAPTED else summary.resized or summary
    if not gguf or gguf["type"] in CONVERTERS_OWN_TYPES:
        return judged.readiness, judged.readiness_reason
    if (own := summary.quantised) and (record := own.abilities) and record.gguf:
        is_this = weights_key(record.fingerprints) == weights_key(request.choice.lineage)
        if is_this and record.gguf["type"] == gguf["type"]:
            return own.readiness, own.readiness_reason
    if judged.readiness == "needs_training":
        return judged.readiness, judged.readiness_reason
    how = f"Run the arm with --until gguf and gguf.quantize={gguf['type']}, and export it again."
    return "unknown", f"{summary.method} is not known to be ready in {gguf['type']}: that was not judged. {how}"


def local_facts_of(state: ArmState, report: dict[str, Any], home: Path) -> dict[str, Any]:
    """Where its base and its texts lie."""
    corpora = {text["name"]: text["corpus"] for text in _texts(state)}
    with suppress(UserError):  # The base may be gone.
        if spec := state.arm and state.arm.spec:
            base = Checkpoint(report["base_model"], offline=True)
            earlier = prior_languages_in(home, base, spec.language, spec.recipe.corpora)
            corpora |= {text.name: without_credentials(text.corpus.given()) for text in earlier}
    return {"base_model": report["base_model"], "texts": corpora}


def _texts(state: ArmState) -> list[dict[str, Any]]:
    by_language = {member.language.name: member for member in state.arm.spec.members} if state.arm else {}
    return [without_credentials(described(member)) for member in by_language.values()]
