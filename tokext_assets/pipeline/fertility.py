"""Scores an arm's tokenizer and its base's on every evaluation set, and records the result."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from tokext_assets.corpus.cleaning import make_cleaner
from tokext_assets.corpus.documents import parallel_of, read_documents
from tokext_assets.files import read_json
from tokext_assets.formats.huggingface import TokenizerFiles
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.metrics.fertility import measure_fertility, parity
from tokext_assets.metrics.intervals import paired_change
from tokext_assets.metrics.overlap import overlapping_documents
from tokext_assets.pipeline import build
from tokext_assets.pipeline.arm import REFERENCE, Arm, ScoredText, stage_fingerprint
from tokext_assets.pipeline.records import describe, documents_of, store_record
from tokext_assets.store.fingerprints import fingerprint
from tokext_assets.store.results import Record
from tokext_assets.vocab.summary import SUMMARY

_KEPT_OF_SUMMARY = (
    "tokens_spliced",
    "final_vocab_size",
    "pretokenizer",
    "reference_changed_share",
    "budget_curve",
    "corpus_curve",
    "samples",
    "warnings",
)


def score_fertility(arm: Arm, run_id: str) -> tuple[Record, bool]:
    folder = build.tokenizer(arm).folder
    summary, prints = read_json(folder / SUMMARY), arm.lineage("fertility")
    base_files = cache(lambda: open_tokenizer(arm.base_model, arm.recipe.trust_remote_code))
    files = cache(lambda: open_tokenizer(folder))
    sets = []
    used: set[int] = set()
    for text in arm.scored_texts:
        base = _measured(arm, text, prints["base_tokenizer"], base_files, 0)
        own = _measured(arm, text, prints["tokenizer"], files, summary["tokens_spliced"])
        used_here = own.pop("new_tokens")
        used.update(used_here if text.role != REFERENCE else ())
        key = fingerprint(prints["base"], own["text_fingerprint"])
        change = asdict(paired_change(base["group_tokens"], own["group_tokens"]))
        figures = {"overlapping_docs": _overlap(arm, text), "vs_base": change, "base": base, "arm": own}
        sets.append(describe(arm, text) | {"comparison_key": key} | figures)
    kept = {key: summary[key] for key in _KEPT_OF_SUMMARY}
    unused = 1 - len(used) / summary["tokens_spliced"]
    return store_record(arm, "fertility", run_id, prints, **kept, unused_share=unused, sets=sets)


def _measured(
    arm: Arm, text: ScoredText, tokenizer: str, files: Callable[[], TokenizerFiles], new_tokens: int
) -> dict[str, Any]:
    def measure() -> dict[str, Any]:
        found = measure_fertility(files(), documents_of(arm, text), f"the evaluation set {text.name}")
        figures = found.totals() | found.metrics(new_tokens) | {"parity": None}
        if text.own and text.own.parallel:
            english = parallel_of(text.own, text.own.parallel)
            figures["parity"] = parity(
                found, measure_fertility(files(), read_documents(english), english.label), english.label
            )
        if new_tokens:
            figures["new_tokens"] = np.flatnonzero(found.uses[-new_tokens:])
        return figures | {"group_tokens": found.group_tokens, "text_fingerprint": found.text_fingerprint}

    return arm.store.measured("fertility", stage_fingerprint("fertility", tokenizer, text.fingerprint), measure)


def _overlap(arm: Arm, text: ScoredText) -> int:
    """Held-out text is disjoint from training text by construction; a user's own file need not be."""
    if not (text.own and text.member):
        return 0
    clean = make_cleaner(text.member.normalizer)

    def measure() -> int:
        training = chain.from_iterable(build.text_of(arm, member).train() for member in [*arm.members, None])
        return overlapping_documents(documents_of(arm, text), training, clean)

    corpora = [arm.tokenizer_inputs[key] for key in ("corpus", "reference_corpus")]
    return arm.store.measured("overlap", stage_fingerprint("overlap", corpora, text.fingerprint), measure)
