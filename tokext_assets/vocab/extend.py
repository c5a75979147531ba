"""The tokenizer stage: a base and a corpus in, a verified tokenizer folder and its summary out."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from tokext_assets.config.corpus_choice import Member
from tokext_assets.config.extend import AUTO_MAX, VocabularySettings
from tokext_assets.config.languages import Language
from tokext_assets.config.scripts import Characters
from tokext_assets.cores import paused_collector
from tokext_assets.corpus.build import Corpus
from tokext_assets.corpus.counting import WordCounts, count_words, weighted
from tokext_assets.errors import UserError
from tokext_assets.files import write_bytes, write_json
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.huggingface import TokenizerFiles
from tokext_assets.formats.pinning import OVERRULING_MODEL_TYPES, pin_saved_pipeline
from tokext_assets.formats.token_ids import ID_REMAP
from tokext_assets.notices import warn
from tokext_assets.vocab import curve
from tokext_assets.vocab.extension import Extension
from tokext_assets.vocab.samples import excerpt, legible_pieces
from tokext_assets.vocab.summary import describe_settings
from tokext_assets.vocab.verify import verify_tokenizer

SAMPLE_CHARS = 100_000
CURVE_CHARS = 2_000_000
REFERENCE_CHARS = 300_000

CountWords = Callable[[Corpus, Characters | None], WordCounts]
"""Counts a corpus's chunks, as `count_words` does; the pipeline's is cached."""


@dataclass(frozen=True)
class TrainingText:
    members: Sequence[Member]
    corpora: Sequence[Corpus]
    count: CountWords
    heldout: list[str]
    """For the curves. Where empty, a sample of the training text stands in."""
    reference: list[str]


@paused_collector()
def extend_tokenizer(
    settings: VocabularySettings, language: Language, base_files: TokenizerFiles, text: TrainingText, folder: Path
) -> dict[str, Any]:
    """Writes the tokenizer into `folder`, and returns the summary's fields for the caller to complete."""
    started = time.perf_counter()
    base = Bpe(base_files)
    sample = [line for corpus in text.corpora for line in corpus.train_sample(SAMPLE_CHARS // len(text.corpora))]
    extension = Extension(settings, language, base, sample)
    phrases = language.word_characters if extension.choice.mode == "phrases" else None
    weights = [member.weight for member in text.members]
    min_frequency = max(member.corpus.min_frequency for member in text.members)

    counts = weighted([text.count(corpus, phrases) for corpus in text.corpora], weights, settings.max_words)
    if counts.dropped:
        warn(f"max_words={settings.max_words:,} was reached, and {counts.dropped:,} of the rarest words were left out.")
    requested = AUTO_MAX if settings.extension_size == "auto" else settings.extension_size
    learned = extension.learn(counts, requested, min_frequency)
    if not learned:
        raise UserError(
            f"0 tokens were spliced, so no tokenizer was written: the corpus holds no {language.name} text that the "
            "base leaves in pieces. Check `language` and the corpus, lower corpus.min_frequency, or set "
            "target_only=false."
        )
    trained = time.perf_counter()

    curve_texts = text.heldout or sample
    tokens, budget_curve = learned, None
    if settings.extension_size == "auto":
        budget_curve = extension.curve(extension.build(learned).backend, learned, curve_texts)
        tokens = learned[: (requested := budget_curve.auto_budget(len(learned)))]
    elif len(tokens) < requested:
        warn(f"only {len(tokens):,} of {requested:,} tokens were spliced: the corpus ran out of pairs. Give more text.")

    files = extension.build(tokens)
    changed = extension.pretokenizer != base_files.spec.get("pre_tokenizer")
    _save(files, folder, base, extension.new_ids if settings.method == "replace" else None, changed)
    saved = verify_tokenizer(
        folder, base, extension.new_ids, [token.string for token in tokens], sample + text.reference
    )
    budget_curve = budget_curve or extension.curve(saved, tokens, curve_texts)

    def at_fraction(fraction: float) -> dict[str, Any]:
        parts = [count_words(corpus.train_batches(fraction), settings.max_words, phrases) for corpus in text.corpora]
        smaller = extension.learn(weighted(parts, weights, settings.max_words), len(tokens), min_frequency)
        uses = curve.token_uses(extension.build(smaller).backend, curve_texts)
        return {"fraction": fraction, "tokens_spliced": len(smaller), **curve.density(int(uses.sum()), curve_texts)}

    facts = base_files.facts
    per_token = facts.hidden_size and facts.hidden_size * (1 if facts.tied else 2)
    removed = {"removed": len(base.tokens) - len(extension.new_ids)} if settings.method == "replace" else {}
    summary = describe_settings(settings, language, text.members) | {
        "corpus_counts": {m.language.name: c.report for m, c in zip(text.members, text.corpora, strict=True)},
        "family": base.family,
        "base_vocab_size": len(base.tokens),
        "final_vocab_size": files.size,
        "new_candidates": extension.expansion.tried if extension.expansion else len(learned),
        "tokens_requested": requested,
        "tokens_spliced": len(tokens),
        **removed,
        "target_only": extension.markers is not None,
        "pretokenizer": asdict(extension.choice) | {"changed": changed, "note": _RUNTIME_NOTES[changed]},
        "words": {"distinct": len(counts.counts), "cap_reached": counts.dropped > 0, "dropped": counts.dropped},
        "reference_docs": len(text.reference),
        "reference_changed_share": _changed_share(base, saved, text.reference),
        "budget_rule": curve.AUTO_RULE if settings.extension_size == "auto" else None,
        "curve_text": "held-out" if text.heldout else "training sample",
        "budget_curve": budget_curve.points(len(tokens), len(learned), per_token),
        "corpus_curve": [at_fraction(fraction) for fraction in sorted(settings.corpus_fractions)],
        "samples": [
            {"before": legible_pieces(base_files.backend, line), "after": legible_pieces(saved, line)}
            for line in map(excerpt, curve_texts[:4])
        ],
    }
    finished = time.perf_counter()
    timings = {"train": trained - started, "build": finished - trained, "total": finished - started}
    return summary | {"timings_sec": {stage: round(seconds, 2) for stage, seconds in timings.items()}}


_RUNTIME_NOTES = {
    False: "The pre-tokenizer is the base's, as runtimes with built-in patterns (llama.cpp) need.",
    True: "The pre-tokenizer differs from the base's. Runtimes with built-in patterns (llama.cpp) need "
    "pretokenizer=keep.",
}


def _save(files: TokenizerFiles, folder: Path, base: Bpe, new_ids: dict[int, int] | None, changed: bool) -> None:
    files.save(folder)
    if changed and files.facts.model_type in OVERRULING_MODEL_TYPES:
        pin_saved_pipeline(folder)
    if new_ids is not None:
        write_json(folder / ID_REMAP, new_ids)
        removed = sorted(token for old, token in enumerate(base.tokens) if old not in new_ids)
        write_bytes(folder / "removed_tokens.txt", "".join(f"{token}\n" for token in removed).encode())


def _changed_share(base: Bpe, saved: Tokenizer, texts: list[str]) -> float:
    """Compares token strings, since replace renumbers even the tokens that it keeps."""
    before, after = (
        [
            [tokenizer.id_to_token(i) for i in e.ids]
            for e in tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        ]
        for tokenizer in (base.files.backend, saved)
    )
    return round(sum(a != b for a, b in zip(before, after, strict=True)) / max(1, len(texts)), 5)
