"""Scores an arm's checkpoint and its base on every evaluation set, and records the result.

Windows are cut where the base's tokenizer fills them, so every arm of a base is scored on the same spans, and the
base only once.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from functools import cache
from itertools import islice
from typing import Any

from tokext_assets.config.evaluation import BpbSettings
from tokext_assets.errors import UserError
from tokext_assets.files import read_json
from tokext_assets.formats.models import INIT_REPORT, model_folder
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.metrics.intervals import paired_change
from tokext_assets.notices import log
from tokext_assets.pipeline import build
from tokext_assets.pipeline.arm import Arm, ScoredText, stage_fingerprint
from tokext_assets.pipeline.devices import leased
from tokext_assets.pipeline.fertility import score_fertility
from tokext_assets.pipeline.records import describe, documents_of, store_record
from tokext_assets.store.fingerprints import fingerprint
from tokext_assets.store.results import Record

MAX_DOCUMENT_SHARE = 10
"""Under `max_bytes`, a document is cut to this part of it, so that one long one cannot be the whole sample."""


def score_bpb(arm: Arm, run_id: str) -> tuple[Record, bool]:
    score_fertility(arm, run_id)  # A comparison reads the two together.
    folder, prints = build.checkpoint(arm).folder, arm.lineage("bpb")
    report = read_json(folder / INIT_REPORT)
    kept = {key: report[key] for key in ("parameters_added", "parameters_per_token")} | {"engine": report["method"]}
    return store_record(arm, "bpb", run_id, prints, **kept, sets=_sets(arm, str(folder), prints["checkpoint"]))


def score_trained(arm: Arm, checkpoint: str, label: str, run_id: str) -> tuple[Record, bool]:
    """Scores a checkpoint that was pretrained from this arm's."""
    theirs, ours = (open_tokenizer(f).backend.get_vocab() for f in (checkpoint, build.tokenizer(arm).folder))
    if not ours.items() <= theirs.items():
        raise UserError(f"{checkpoint} does not have the tokenizer of {arm}. Name the arm that it came from.")
    score_fertility(arm, run_id)
    weights = fingerprint(arm.inputs.base_weights(checkpoint), arm.inputs.base_tokenizer(checkpoint))
    prints = arm.lineage("bpb") | {"checkpoint": weights}
    return store_record(arm, "trained", run_id, prints, label=label, sets=_sets(arm, checkpoint, weights))


def _sets(arm: Arm, model: str, weights: str) -> list[dict[str, Any]]:
    base_print = arm.lineage("bpb")["base"]
    # One model after the other, so that only one is in memory.
    of_base, of_arm = (
        _scores(arm, arm.base_model, base_print, "the base"),
        _scores(arm, model, weights, "the checkpoint"),
    )
    return [
        describe(arm, text)
        | {
            "comparison_key": fingerprint(base_print, own["text_fingerprint"], arm.protocol),
            "vs_base": asdict(paired_change(base["documents"]["nats"], own["documents"]["nats"])),
            "base": base,
            "arm": own,
        }
        for text, base, own in zip(arm.scored_texts, of_base, of_arm, strict=True)
    ]


def _scores(arm: Arm, model: str, weights: str, name: str) -> list[dict[str, Any]]:
    base_tokenizer = arm.tokenizer_inputs["base_tokenizer"]
    keys = [stage_fingerprint("bpb", weights, base_tokenizer, arm.protocol, t.fingerprint) for t in arm.scored_texts]
    # The device is taken before any score's lock: in the other order, two arms could each wait for the other.
    all_known = all(arm.store.has("bpb", key) for key in keys)
    with nullcontext(arm.recipe.bpb) if all_known else leased(arm, arm.recipe.bpb) as settings:
        return _measured(arm, model, name, settings, keys)


def _measured(arm: Arm, model: str, name: str, settings: BpbSettings, keys: list[str]) -> list[dict[str, Any]]:
    trust = arm.recipe.trust_remote_code

    @cache
    def scorer() -> Any:
        from tokext_assets.formats.causal_lm import CausalLM, context_length, read_config
        from tokext_assets.metrics.bpb import Protocol, score_documents

        log.info("%s: scoring %s", arm, name)
        context = context_length(read_config(model_folder(arm.base_model), trust))
        protocol = Protocol.of(settings, True, [open_tokenizer(arm.base_model, trust)], [context])
        lm, files = CausalLM.load(model_folder(model), settings, trust), open_tokenizer(model, trust)
        described = protocol.describe() | {"dtype": lm.dtype}
        return lambda text: score_documents(lm, files, _capped(arm, text), protocol).summary() | described

    def measured(key: str, text: ScoredText) -> dict[str, Any]:
        return arm.store.measured("bpb", key, lambda: scorer()(text))

    return list(map(measured, keys, arm.scored_texts))


def _capped(arm: Arm, text: ScoredText) -> Iterator[str]:
    max_docs, max_bytes = arm.recipe.bpb.max_docs, arm.recipe.bpb.max_bytes
    size, longest = 0, max(1000, max_bytes // MAX_DOCUMENT_SHARE)
    for document in islice(documents_of(arm, text), max_docs if max_docs > 0 else None):
        if max_bytes > 0 and len(encoded := document.encode()) > longest:
            document = encoded[:longest].decode(errors="ignore").rsplit(" ", 1)[0] or document[:1]
        yield document
        size += len(document.encode())
        if 0 < max_bytes <= size:
            return
