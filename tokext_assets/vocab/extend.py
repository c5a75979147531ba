"""The tokenizer stage: a base and a corpus in, a verified tokenizer folder and its summary out."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from tokext_assets.config.corpus_choice import Member
from tokext_assets.config.extend import AUTO_MAX, VocabularySettings
from tokext_assets.config.languages import Language
from tokext_assets.config.scripts import Characters
from tokext_assets.cores import paused_collector
from tokext_assets.corpus.build import Corpus
from tokext_assets.corpus.counting import WordCounts, count_words, weighted
from tokext_assets.corpus.documents import leading
from tokext_assets.errors import UserError, VerificationError
from tokext_assets.files import write_bytes, write_json
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.huggingface import TokenizerFiles
from tokext_assets.formats.models import tokenizer_folder
from tokext_assets.formats.pinning import OVERRULING_MODEL_TYPES, pin_saved_pipeline
from tokext_assets.formats.token_ids import ID_REMAP
from tokext_assets.notices import warn
from tokext_assets.vocab import curve
from tokext_assets.vocab.extension import Extension
from tokext_assets.vocab.llama_cpp import reading_of
from tokext_assets.vocab.samples import excerpt, legible_pieces
from tokext_assets.vocab.summary import describe_settings
from tokext_assets.vocab.verify import verify_tokenizer

SAMPLE_CHARS = 100_000
CURVE_CHARS = 2_000_000
REFERENCE_CHARS = 300_000
TUNING_ONE_IN = 10
LONGER_WORDS_AMONG = 30_000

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
    reference_sample: Callable[[], list[str]]
    """Text that may decide something, as held-out text may not."""


@paused_collector()
def extend_tokenizer(
    settings: VocabularySettings, language: Language, base_files: TokenizerFiles, text: TrainingText, folder: Path
) -> dict[str, Any]:
    """Writes the tokenizer into `folder`, and returns the summary's fields for the caller to complete."""
    started = time.perf_counter()
    base = Bpe(base_files)
    sample = [line for corpus in text.corpora for line in corpus.train_sample(SAMPLE_CHARS // len(text.corpora))]
    extension = Extension(settings, language, base, sample, text.reference_sample() if settings.runtime else [])
    row_cost = _row_cost(settings, base_files) if settings.extension_size == "fastest" else None
    phrases = language.word_characters if extension.choice.mode == "phrases" else None
    weights = [member.weight for member in text.members]
    min_frequency = max(member.corpus.min_frequency for member in text.members)

    counts = weighted([text.count(corpus, phrases) for corpus in text.corpora], weights, settings.max_words)
    if counts.dropped:
        warn(f"max_words={settings.max_words:,} was reached, and {counts.dropped:,} of the rarest words were left out.")
    requested, bridges = settings.extension_size, extension.bridged.bridges
    if isinstance(requested, str):
        requested = len(bridges) + _auto_budget(extension, text, phrases, settings.max_words, min_frequency, row_cost)
    learned = extension.learn(counts, requested - len(bridges), min_frequency)
    new_strings = [*bridges, *(token.string for token in learned)]
    if not learned:
        raise UserError(
            f"0 tokens were spliced, so no tokenizer was written: the corpus holds no {language.name} text that the "
            "base leaves in pieces. Check `language` and the corpus, lower corpus.min_frequency, or set "
            "target_only=false."
        )
    trained = time.perf_counter()

    curve_texts = text.heldout or sample
    if (spliced := len(new_strings)) < requested:
        warn(f"only {spliced:,} of {requested:,} tokens were spliced: the corpus ran out of pairs. Give more text.")

    files, fitted = extension.build(learned), bool(extension.fitting)
    if changed := extension.base is not base or extension.pretokenizer != base_files.spec.get("pre_tokenizer"):
        # Transformers advises this flag for many large tokenizers, and it would overwrite our pattern.
        files = replace(files, config=files.config | {"fix_mistral_regex": False})
    if base_files.spec["model"].get("dropout"):
        warn(f"{base_files.name} has BPE dropout, which the output keeps. Everything was measured without it.")
    _save(files, folder, base, extension.new_ids if settings.method == "replace" else None, changed)
    saved = verify_tokenizer(folder, extension.base, extension.new_ids, new_strings, sample + text.reference)
    reading = reading_of(Bpe(files), sample + leading(text.reference, SAMPLE_CHARS), settings.method == "expand")
    if fitted and reading.obstacle:
        raise VerificationError(f"{base_files.name} cannot be fitted to llama.cpp: {reading.obstacle}. Unset runtime.")
    longer = _longer_words(base, saved, curve_texts)
    budget_curve = extension.curve(saved, learned, curve_texts)

    def at_fraction(fraction: float) -> dict[str, Any]:
        parts = [count_words(corpus.train_batches(fraction), settings.max_words, phrases) for corpus in text.corpora]
        smaller = extension.learn(weighted(parts, weights, settings.max_words), len(learned), min_frequency)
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
        "tokens_spliced": spliced,
        **removed,
        "target_only": extension.markers is not None,
        "pretokenizer": asdict(extension.choice) | {"changed": changed, "note": reading.note},
        "llama_cpp": reading.summary() | _price_of_fitting(extension),
        "words": {"distinct": len(counts.counts), "cap_reached": counts.dropped > 0, "dropped": counts.dropped},
        "reference_docs": len(text.reference),
        "reference_changed_share": _changed_share(base, saved, text.reference),
        "longer_words": longer,
        "budget_rule": curve.rule(row_cost) if isinstance(settings.extension_size, str) else None,
        "curve_text": "held-out" if text.heldout else "training sample",
        "budget_curve": budget_curve.points(len(learned), per_token),
        "corpus_curve": [at_fraction(fraction) for fraction in sorted(settings.corpus_fractions)],
        "samples": [
            {"before": legible_pieces(base_files.backend, line), "after": legible_pieces(saved, line)}
            for line in map(excerpt, curve_texts[:4])
        ],
    }
    finished = time.perf_counter()
    timings = {"train": trained - started, "build": finished - trained, "total": finished - started}
    return summary | {"timings_sec": {stage: round(seconds, 2) for stage, seconds in timings.items()}}


def _auto_budget(
    extension: Extension,
    text: TrainingText,
    phrases: Characters | None,
    max_words: int,
    min_frequency: int,
    row_cost: float | None,
) -> int:
    """Learns from most of the training text, and chooses on the rest. Held-out text only ever judges."""
    counts = []
    tuning: list[str] = []
    for corpus in text.corpora:
        every = max(TUNING_ONE_IN, corpus.report["train_chars"] * len(text.corpora) // CURVE_CHARS)
        counts.append(count_words(_setting_aside(corpus, every, tuning), max_words, phrases))
    learned = extension.learn(weighted(counts, [m.weight for m in text.members], max_words), AUTO_MAX, min_frequency)
    if not (learned and tuning):
        return curve.AUTO_STEP
    return extension.curve(extension.build(learned).backend, learned, tuning).auto_budget(len(learned), row_cost)


def _row_cost(settings: VocabularySettings, files: TokenizerFiles) -> float:
    if settings.row_cost is not None:
        return settings.row_cost
    from tokext_assets.formats.causal_lm import share_of_a_row

    try:
        return 1000 * share_of_a_row(tokenizer_folder(files.name))
    except UserError as error:
        raise UserError(
            f"extension_size=fastest needs the model's size. Set row_cost, or mend this: {error}"
        ) from error


def _price_of_fitting(extension: Extension) -> dict[str, Any]:
    if not extension.fitting:
        return {}
    if stranded := extension.bridged.stranded:
        warn(
            f"llama.cpp's pattern turns ignore_merges off, so {len(stranded):,} tokens of the base are now spelled in "
            f"pieces, such as {', '.join(map(repr, stranded[:: 1 + len(stranded) // 4]))}. Those that reference_corpus "
            "uses are kept whole, so add text of any such language that you need."
        )
    candidates = [candidate.summary() for candidate in extension.fitting.candidates]
    return {"candidates": candidates, "bridges": len(extension.bridged.bridges), "stranded_tokens": len(stranded)}


def _setting_aside(corpus: Corpus, every: int, aside: list[str]) -> Iterator[pa.Array]:
    seen = 0
    for batch in corpus.train_batches():
        chosen = np.arange(seen, seen := seen + len(batch)) % every == every - 1
        aside += (document[:20_000] for document in batch.filter(chosen).to_pylist())
        yield batch.filter(~chosen)


def _longer_words(base: Bpe, saved: Tokenizer, texts: list[str]) -> dict[str, Any]:
    """An added token can match inside a word that the base had whole, and pruning can take a word's own token."""
    words = [f" {word}" for word in dict.fromkeys(word for text in texts for word in text.split())][:LONGER_WORDS_AMONG]
    before, after = (each.encode_batch_fast(words, add_special_tokens=False) for each in (base.files.backend, saved))
    longer = [word.strip() for word, was, now in zip(words, before, after, strict=True) if len(now) > len(was)]
    return {"count": len(longer), "of": len(words), "examples": [word[:40] for word in longer[:5]]}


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
