"""The tokenizer stage: a base and a corpus in, a verified tokenizer folder and its summary out."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tokext_assets.config.languages import Language
from tokext_assets.config.vocabulary import AUTO_MAX, VocabularySettings
from tokext_assets.corpus.documents import first_documents
from tokext_assets.corpus.own_tokens import OwnTokens
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.llama_cpp.readability import readability_of
from tokext_assets.tokenizer.pinning import pin_saved_pipeline
from tokext_assets.tokenizer.token_ids import ID_REMAP, as_ranges
from tokext_assets.utils.errors import UserError, VerificationError
from tokext_assets.utils.files import write_bytes, write_json
from tokext_assets.utils.model_files import tokenizer_folder
from tokext_assets.utils.notices import warn
from tokext_assets.utils.system import paused_collector, release_memory
from tokext_assets.vocab import curve, effects
from tokext_assets.vocab.learn import NewToken
from tokext_assets.vocab.outlook import savings_with
from tokext_assets.vocab.placement import Placement, Protection
from tokext_assets.vocab.samples import excerpt, legible_pieces
from tokext_assets.vocab.starting_point import StartingPoint
from tokext_assets.vocab.summary import describe_settings
from tokext_assets.vocab.tokenizer_builder import Extension
from tokext_assets.vocab.training_text import SAMPLE_CHARS, TrainingText
from tokext_assets.vocab.verify import verify_tokenizer

SAVES_LITTLE = 0.3
"""Under this, what `phrases` would save is measured too, for the report to advise on."""


def extend_tokenizer(
    settings: VocabularySettings, language: Language, start: StartingPoint, text: TrainingText, folder: Path
) -> dict[str, Any]:
    """Writes the tokenizer into `folder`, and returns the summary's fields for the caller to complete."""
    fields = _written(settings, language, start, text, folder)
    before, after = (fields["budget_curve"][at]["tokens"] for at in (0, -1))
    has_spaces = fields["pretokenizer"]["mode"] != "phrases" and not language.is_unspaced
    has_spaces &= not settings.whole_words
    if fields["tokens_learned"] and text.heldout and has_spaces and after > (1 - SAVES_LITTLE) * before:
        budgets = [fields["tokens_requested"]]
        (fields["saving_with_phrases"],) = savings_with(
            settings, language, start.base, text, budgets, pretokenizer="phrases"
        )
    return fields


@paused_collector()
def _written(
    settings: VocabularySettings, language: Language, start: StartingPoint, text: TrainingText, folder: Path
) -> dict[str, Any]:
    started, base, base_files, own = time.perf_counter(), start.base, start.base.files, start.own
    sample, reference = text.sample() or text.reference, text.unchanging.train_sample(SAMPLE_CHARS)
    extension = Extension(settings, language, base, sample, reference, own, start.prior_ids)
    learned, of_learning = _learn(extension, text, base_files)
    release_memory()
    trained = time.perf_counter()

    protection = Protection(text.protected() if settings.prunes else (), start.prior_ids, start.use)
    placement = Placement(Bpe(extension.build(learned)), extension.first_new, settings, protection)
    appended, extended = placement.appended, placement.placed
    before = extension.new_ids or {i: i for i in range(len(base.tokens))}
    kept = {old: placement.ids[between] for old, between in before.items() if between in placement.ids}
    new = {appended.tokens[i]: placement.ids[i] for i in range(extension.first_new, len(appended.tokens))}
    if not new and settings.vocab_method != "trim":
        raise UserError(f"no tokenizer was written, since none of your tokens can be added to {base_files.name}.")
    changed = extension.base is not base or extension.pretokenizer != base_files.spec.get("pre_tokenizer")
    has_map = settings.vocab_method not in ("add", "expand") or len(kept) < len(base.tokens)
    _save(extended.files, folder, base, kept if has_map else None, changed, bool(start.prior_ids))
    probes = [f"{token}, ({token}) {token}" for token in own.terms[:2000]] + extension.specials
    words = {token.string for token in learned if settings.whole_words}
    saved = verify_tokenizer(
        folder, extension.base, kept, new, extension.specials, sample + text.reference + probes, words
    )
    extended.files.use_backend(saved)
    readability = readability_of(
        extended, sample + first_documents(text.reference, SAMPLE_CHARS), settings.vocab_method == "expand"
    )
    if settings.runtime and readability.obstacle:
        raise VerificationError(
            f"{base_files.name} cannot be fitted to llama.cpp: {readability.obstacle}. Unset runtime."
        )

    curve_texts, facts = text.heldout or sample, base_files.facts
    matrices = 0 if settings.prunes else 1 if facts.tied else 2
    per_token = facts.hidden_size and facts.hidden_size * matrices
    summary = describe_settings(settings, language, text.members) | {
        "corpus_counts": {m.name: c.report for m, c in zip(text.members, text.corpora, strict=True)},
        "family": base.family,
        "base_vocab_size": len(base.tokens),
        "final_vocab_size": len(extended.tokens),
        "new_candidates": extension.expansion.tried if extension.expansion else len(learned),
        "tokens_spliced": len(new),
        "tokens_learned": len(learned),
        "new_ids": as_ranges(new.values()),
        "learned_ids": as_ranges(new[token.string] for token in learned),
        **of_learning,
        **({"removed": len(base.tokens) - len(kept)} if has_map else {}),
        "freed": placement.summary(saved) if settings.prunes or settings.use_reserved else None,
        "own_tokens": _of_own_tokens(own, extension, extended) if own else None,
        "target_only": extension.script_chars is not None,
        "pretokenizer": asdict(extension.choice) | {"changed": changed, "note": readability.note},
        "llama_cpp": readability.summary() | _price_of_fitting(extension),
        **effects.reference_changes(base, extended, text.reference),
        "longer_words": effects.longer_words(base, extended, curve_texts),
        "decomposed": effects.on_decomposed_text(base, extended, first_documents(curve_texts, SAMPLE_CHARS)),
        "curve_text": "held-out" if text.heldout else "training sample" if text.corpora else "reference",
        "budget_curve": extension.curve(appended.files.backend, learned, curve_texts).points(len(learned), per_token),
        "corpus_curve": [
            _at_share(extension, text, share, len(learned), curve_texts)
            for share in sorted(settings.corpus_fractions if learned else ())
        ],
        "samples": [
            {"before": legible_pieces(base_files.backend, line), "after": legible_pieces(saved, line)}
            for line in _excerpts(curve_texts, language)
        ],
    }
    finished = time.perf_counter()
    timings = {"train": trained - started, "build": finished - trained, "total": finished - started}
    return summary | {"timings_sec": {stage: round(seconds, 2) for stage, seconds in timings.items()}}


def _excerpts(texts: list[str], language: Language) -> list[str]:
    """A conversation's prompt starts with its template, which shows nothing of the language."""
    lines = list(map(excerpt, texts[:100]))
    return ([line for line in lines if not language.script_chars.isdisjoint(line)] or lines)[:4]


def _learn(extension: Extension, text: TrainingText, files: TokenizerFiles) -> tuple[list[NewToken], dict[str, Any]]:
    """The tokens, and the summary's fields on how they were learned."""
    settings, intermediates = extension.settings, len(extension.completed.intermediates)
    own = len(extension.start.tokens) - extension.first_new - intermediates
    words = {"distinct": 0, "cap_reached": False, "dropped": 0}
    fields: dict[str, Any] = {"tokens_requested": own, "words": words, "budget_rule": None}
    if not (requested := settings.extension_size):
        return [], fields
    if requested == "trainable":  # A project's stage has made a number of it.
        raise UserError("extension_size=trainable is for `tokext run` with adapt.minutes. Give a number here.")
    if isinstance(requested, str):
        row_cost = _row_cost(settings, files) if requested == "fastest" else None
        requested, fields["budget_rule"] = intermediates + _auto_budget(extension, text, row_cost), curve.rule(row_cost)

    def counted() -> Any:
        counts = text.counts(extension.counting)
        words.update(distinct=len(counts.counts), cap_reached=counts.dropped > 0, dropped=counts.dropped)
        return counts

    learned = extension.learn(counted(), requested - intermediates, text.min_frequency)
    if words["dropped"]:
        warn(
            f"max_words={settings.max_words:,} was reached, and {words['dropped']:,} of the rarest words were left out."
        )
    in_several = f" in {settings.min_documents} or more documents" if settings.min_documents > 1 else ""
    if not learned:
        raise UserError(
            f"0 tokens were added, so no tokenizer was written: the corpus holds no {extension.language.name} text "
            f"that the base splits into several tokens{in_several}. "
            "Check `language` and the corpus, lower "
            f"{'min_documents or ' if in_several else ''}corpus.min_frequency, or set target_only=false."
        )
    if (spliced := intermediates + len(learned)) < requested:
        warn(
            f"only {spliced:,} of {requested:,} tokens were added: the corpus has no more "
            f"{'words to add' if settings.whole_words else 'pairs to merge'}{in_several}. "
            "Give more text."
        )
    return learned, fields | {"tokens_requested": own + requested}


def _auto_budget(extension: Extension, text: TrainingText, row_cost: float | None) -> int:
    """Learns from most of the training text, and chooses on the rest. Held-out text only ever judges."""
    tuning: list[str] = []
    learned = extension.learn(text.counts_without(extension.counting, tuning), AUTO_MAX, text.min_frequency)
    if not (learned and tuning):
        return curve.AUTO_STEP
    return extension.curve(extension.build(learned).backend, learned, tuning).auto_budget(len(learned), row_cost)


def _at_share(extension: Extension, text: TrainingText, share: float, budget: int, texts: list[str]) -> dict[str, Any]:
    smaller = extension.learn(text.counts_of_share(extension.counting, share), budget, text.min_frequency)
    uses = curve.token_uses(extension.build(smaller).backend, texts)
    return {"fraction": share, "tokens_spliced": len(smaller), **curve.density(int(uses.sum()), texts)}


def _row_cost(settings: VocabularySettings, files: TokenizerFiles) -> float:
    if settings.row_cost is not None or settings.prunes:
        return settings.row_cost or 0
    from tokext_assets.model.loading import multiplied_parameters

    try:
        parameters, width = multiplied_parameters(tokenizer_folder(files.name))
    except UserError as error:
        raise UserError(f"extension_size=fastest needs the model's size. Set row_cost, or fix this: {error}") from error
    return 1000 * width / parameters


def _of_own_tokens(own: OwnTokens, extension: Extension, extended: Bpe) -> dict[str, Any]:
    exceptions = extension.terms.findings(extended.files.backend)
    if exceptions:
        examples = "; ".join(f"{each['token']!r} is {each['reason']}" for each in exceptions[:3])
        warn(
            f"{len(exceptions):,} of {len(own.terms):,} terms are not always one token. "
            f"summary.json lists all: {examples}."
        )
    for token in extension.specials[:1]:
        if extended.files.decode(extended.files.encode([f"a{token}b"])[0]) == f"a{token} b":
            warn(f"this base puts a space after every special token, so `{token}b` is read as `{token} b`.")
    if known := [token for token in own.specials if token not in extension.specials]:
        warn(f"the base already has {', '.join(known[:5])} of special_tokens. Their embeddings stay as they are.")
    return {
        "terms": len(own.terms),
        "rows_for_terms": len(extension.terms.base.tokens) - len(extension.completed.base.tokens),
        "not_one_token": exceptions,
        "repeats": own.repeats,
        "special_tokens": [
            {"token": token, "id": extended.ids[token], "description": own.specials[token]}
            for token in extension.specials
        ],
    }


def _price_of_fitting(extension: Extension) -> dict[str, Any]:
    if not extension.fitting:
        return {}
    if stranded := extension.completed.stranded:
        warn(
            f"llama.cpp's pattern turns ignore_merges off, so {len(stranded):,} tokens of the base are now spelled in "
            f"subtokens, such as {', '.join(map(repr, stranded[:: 1 + len(stranded) // 4]))}. Those that "
            "reference_corpus uses are kept whole, so add text of any such language that you need."
        )
    candidates = [candidate.summary() for candidate in extension.fitting.candidates]
    return {
        "candidates": candidates,
        "bridges": len(extension.completed.intermediates),
        "stranded_tokens": len(stranded),
    }


def _save(
    files: TokenizerFiles, folder: Path, base: Bpe, kept: dict[int, int] | None, changed: bool, earlier: bool
) -> None:
    """`earlier`: the base was extended before, which may have changed its pattern."""
    if files.spec["model"].get("dropout"):
        warn(f"{files.name} has BPE dropout, which the output keeps. Everything was measured without it.")
    # Transformers advises this flag for many large tokenizers, and it would overwrite our pattern.
    replace(files, config=files.config | ({"fix_mistral_regex": False} if changed else {})).save(folder)
    if base.files.is_overruled and (changed or earlier):
        pin_saved_pipeline(folder)
    if kept is not None:
        write_json(folder / ID_REMAP, kept)
        removed = sorted(token for old, token in enumerate(base.tokens) if old not in kept)
        write_bytes(folder / "removed_tokens.txt", "".join(f"{token}\n" for token in removed).encode())
