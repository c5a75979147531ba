"""The GGUF of an export, and what any export says of llama.cpp."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from tokext_assets.corpus.stored import Corpus
from tokext_assets.errors import UserError
from tokext_assets.files import read_json, read_optional_json
from tokext_assets.formats import models
from tokext_assets.graph.state import ArmState
from tokext_assets.stages.corpus import CORPUS
from tokext_assets.stages.gguf import GGUF, Texts, reading_by_llama_cpp, texts_to_verify
from tokext_assets.stages.tokenizer import TOKENIZER
from tokext_assets.store.artifacts import Address, ArtifactStore
from tokext_assets.store.records import Lineage, Record, weights_key


def stored_gguf(store: ArtifactStore, state: ArmState, lineage: Lineage, quantize: str | None) -> Path | None:
    """The arm's `gguf_model`, or the one that its serving report made, if that is of these weights and this type."""
    candidates = [built.fingerprints] if (built := state.builds.get(GGUF)) else []
    with suppress(UserError):  # Today's inputs may be gone.
        candidates += [state.arm.step(GGUF).lineage] if state.arm else []
    for keys in (keys for keys in candidates if weights_key(keys) == weights_key(lineage)):
        folder = store.folder(address := Address(GGUF.name, keys[GGUF.name]))
        report = read_json(folder / models.GGUF_REPORT) if store.has(address) else {}
        if "predictions" in report and report["quantize"] == quantize:  # Before 0.3, only its ids were verified.
            return folder
    return None


def texts_of(store: ArtifactStore, state: ArmState, lineage: Lineage) -> Texts:
    """Those that the checkpoint was made with. A mix's lineage does not name its members', so it takes today's."""
    own, reference = (Address(CORPUS.name, lineage[name]) for name in CORPUS.key_names())
    step = state.arm.step(CORPUS) if state.arm and not store.has(own) else None
    addresses = [CORPUS.address(step, member) for member in step.members] if step else [own]
    if not all(map(store.has, [*addresses, reference])):
        rerun = f"{state.command} --until tokenizer"
        raise UserError(f"{state.language}/{state.method} has lost the text that a GGUF is verified on. Run `{rerun}`.")
    return texts_to_verify([Corpus(store.folder(each)) for each in addresses], Corpus(store.folder(reference)))


def readability(store: ArtifactStore, checkpoint: Path, lineage: Lineage, fertility: Record) -> dict[str, Any]:
    """As the tokenizer's summary has it. That of an earlier release does not, so there its samples are tried."""
    summary = read_optional_json(store.folder(Address(TOKENIZER.name, lineage[TOKENIZER.name])) / models.SUMMARY)
    if not (found := summary.get("llama_cpp")) or found["name"] == "exaone-moe":  # 0.2 took it, and it can crash.
        samples = ["".join(text for text, _ in sample["after"]) for sample in dict(fertility)["samples"]]
        found = reading_by_llama_cpp(checkpoint, fertility.settings["method"] == "expand", {"": samples}).summary()
    return {key: found[key] for key in ("readable", "name")}
