"""A GGUF that the real llama.cpp ran as the same model."""

import shlex
from contextlib import suppress
from pathlib import Path

from tokext_assets.config.serving import GgufSettings
from tokext_assets.config.settings import validate
from tokext_assets.corpus.stored import Corpus
from tokext_assets.evaluation.results import Lineage, weights_key
from tokext_assets.pipeline.export.request import ExportFormat, ExportRequest
from tokext_assets.pipeline.stages.corpus import CORPUS
from tokext_assets.pipeline.stages.gguf import GGUF, texts_to_verify
from tokext_assets.pipeline.state import ArmState
from tokext_assets.pipeline.store.artifacts import Address, ArtifactStore
from tokext_assets.serving.gguf import Texts, write_gguf
from tokext_assets.serving.programs import require_for_a_gguf
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import checksums_of, read_json


def _write(request: ExportRequest, folder: Path) -> dict[str, str]:
    store, state, lineage = request.store, request.choice.state, request.choice.lineage
    of_recipe = state.arm.spec.recipe.gguf.quantize if state.arm else None
    quantize = validate(GgufSettings, {"quantize": request.quantize}).quantize or of_recipe
    if stored := _stored_gguf(store, state, lineage, quantize):
        request.copy(stored, folder)
    else:
        require_for_a_gguf(quantize)
        request.require_intact(request.checkpoint.folder)
        expands = request.record.settings["method"] == "expand"
        write_gguf(request.checkpoint, expands, quantize, _texts_of(store, state, lineage), folder)
    model_files.copy_files(request.checkpoint.folder, model_files.LICENCE_FILES, folder)
    return checksums_of(folder)


def _next_steps(request: ExportRequest, folder: Path) -> dict[str, str | None]:
    return {"llama_cpp": shlex.join(["llama-server", "-m", str(folder / model_files.GGUF)])}


def _stored_gguf(store: ArtifactStore, state: ArmState, lineage: Lineage, quantize: str | None) -> Path | None:
    """The arm's `gguf_model`, or the one that its serving report made, if that is of these weights and this type."""
    candidates = [built.fingerprints] if (built := state.builds.get(GGUF)) else []
    with suppress(UserError):  # Today's inputs may be gone.
        candidates += [state.arm.step(GGUF).lineage] if state.arm else []
    for keys in (keys for keys in candidates if weights_key(keys) == weights_key(lineage)):
        folder = store.folder(address := Address(GGUF.name, keys[GGUF.name]))
        report = read_json(folder / model_files.GGUF_REPORT) if store.has(address) else {}
        if "predictions" in report and report["quantize"] == quantize:  # Before 0.3, only its ids were verified.
            return folder
    return None


def _texts_of(store: ArtifactStore, state: ArmState, lineage: Lineage) -> Texts:
    """Those that the checkpoint was made with. A mix's lineage does not name its members', so it takes today's."""
    own, reference = (Address(CORPUS.name, lineage[name]) for name in CORPUS.key_names())
    step = state.arm.step(CORPUS) if state.arm and not store.has(own) else None
    addresses = [CORPUS.address(step, member) for member in step.members] if step else [own]
    if not all(map(store.has, [*addresses, reference])):
        rerun = f"{state.command} --until tokenizer"
        raise UserError(
            f"{state.language}/{state.recipe_name} has lost the text that a GGUF is verified on. Run `{rerun}`."
        )
    return texts_to_verify([Corpus(store.folder(each)) for each in addresses], Corpus(store.folder(reference)))


GGUF_FILE = ExportFormat(_write, _next_steps, is_for_transformers=False)
