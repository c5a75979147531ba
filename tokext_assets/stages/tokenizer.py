"""The tokenizer stage."""

from functools import partial
from pathlib import Path
from typing import Any

from tokext_assets.config.extend import AUTO_MAX, VocabularySettings
from tokext_assets.config.project import Recipe
from tokext_assets.corpus.documents import first_documents, spread_sample
from tokext_assets.corpus.earlier import is_available
from tokext_assets.corpus.own_tokens import read_own_tokens
from tokext_assets.corpus.stored import Corpus
from tokext_assets.files import read_json
from tokext_assets.formats import models
from tokext_assets.formats.earlier import earlier_ids
from tokext_assets.formats.model_use import has_weights
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.graph.arm import Step
from tokext_assets.graph.stage import ArtifactStage, Input, Markdown
from tokext_assets.notices import collected_warnings, log, warn
from tokext_assets.report import step_text
from tokext_assets.report.text import fenced
from tokext_assets.stages import earlier
from tokext_assets.stages.corpus import CORPUS, alphabet
from tokext_assets.stages.inputs import BASE_TOKENIZER
from tokext_assets.stages.texts import heldout_texts
from tokext_assets.store.artifacts import Address
from tokext_assets.store.fingerprints import fingerprint
from tokext_assets.vocab.summary import SUMMARY, write_summary

SAVES_LITTLE = 0.3
"""Under this, what `phrases` would save is measured too, for the report to advise on."""
_BYTES_PER_NEW_TOKEN = 150

LANGUAGE = Input(
    "language",
    "the language's profile",
    lambda step: fingerprint(alphabet(step.language), [(m.weight, m.corpus.min_frequency) for m in step.members]),
)


def _base_size(step: Step) -> str | None:
    if step.settings.extension_size != "fastest" or step.settings.row_cost is not None:
        return None
    return step.inputs.base_config(step.base_model)


def _base_use(step: Step) -> str | None:
    settings, model = step.settings, step.base_model
    if settings.prunes and settings.prune_untrained and has_weights(model, step.inputs.offline):
        return step.inputs.base_weights(model)
    if not (settings.prunes or settings.use_reserved):
        return None
    configs = models.files_in(models.tokenizer_folder(model, step.inputs.offline), models.CONFIG_FILES)
    return step.inputs.files(f"{model}'s configs", configs)


def _protected(step: Step) -> str | None:
    sources = step.settings.protect if step.settings.prunes else ()
    return fingerprint([step.text_fingerprint(source) for source in sources]) if sources else None


def _own_tokens(step: Step) -> str | None:
    own = read_own_tokens(step.settings)
    return fingerprint(own.terms, list(own.specials.items())) if own else None


BASE_SIZE = Input("base_size", "the base's config", _base_size, of_base=True)
BASE_USE = Input("base_use", "the base's weights or config", _base_use, of_base=True)
PROTECTED, OWN_TOKENS = Input("protected", "the protected text", _protected), Input("own", "your tokens", _own_tokens)


class TokenizerStage(ArtifactStage):
    """The base's tokenizer with new tokens learned from the corpus, verified."""

    name, asset = "tokenizer", "extended_tokenizer"
    version = 2
    needs = (CORPUS, LANGUAGE, BASE_TOKENIZER, BASE_SIZE, BASE_USE, PROTECTED, OWN_TOKENS, earlier.EARLIER)
    reads = tuple(VocabularySettings.model_fields)
    intermediate_kinds = ("word_counts", earlier.KIND)
    kinds = frozenset({"huggingface"})

    def ignored(self, settings: Recipe) -> set[str]:
        return {"protect", "tokens", "special_tokens", *settings.unread_keys()}

    def check_ready_to_run(self, step: Step) -> None:
        if step.settings.method == "trim":
            step.settings.require_sizes(open_tokenizer(step.base_model, step.trust_remote_code).size)

    def build(self, step: Step, folder: Path) -> None:
        from tokext_assets.embeddings.model_use import read_model_use
        from tokext_assets.formats.bpe import Bpe
        from tokext_assets.vocab.extend import extend_tokenizer
        from tokext_assets.vocab.outlook import saving_with_phrases
        from tokext_assets.vocab.placement import Protection

        settings, language = step.settings, step.language
        log.info("%s: learning tokens", step)
        with collected_warnings() as warnings:
            language.warn_of_contradictions(settings.script_normalizer, settings.remove_script)
            for missing in (text for text in earlier.languages_of(step) if not is_available(text.corpus)):
                warn(missing.absence)
            base, text = open_tokenizer(step.base_model, step.trust_remote_code), self._text(step)
            use = read_model_use(step.base_model, settings, base.size, step.trust_remote_code)
            protection = Protection(
                self._protected_texts(step) if settings.prunes else (), earlier_ids(step.base_model), use
            )
            fields = extend_tokenizer(settings, language, base, text, protection, folder)
        before, after = (fields["budget_curve"][at]["tokens"] for at in (0, -1))
        has_spaces = fields["pretokenizer"]["mode"] != "phrases" and not language.is_unspaced
        if fields["tokens_learned"] and text.heldout and has_spaces and after > (1 - SAVES_LITTLE) * before:
            budget = fields["tokens_requested"]
            fields["saving_with_phrases"] = saving_with_phrases(settings, language, Bpe(base), text, budget)
        write_summary(folder, fields, step.base_model, step.folder(self), warnings)

    def _text(self, step: Step) -> Any:
        from tokext_assets.corpus.counting import Counting, WordCounts, count_corpus
        from tokext_assets.vocab.training_text import CURVE_CHARS, REFERENCE_CHARS, SAMPLE_CHARS, TrainingText

        def count(text: Corpus, counting: Counting) -> WordCounts:
            address = self._counts(step, text, bool(counting.chunking.phrase_characters))
            built = step.store.get(address, lambda f: count_corpus(text, counting).save(f))
            return WordCounts.load(built.folder)

        corpora = [CORPUS.text(step, member) for member in step.members]
        own = [each for each in heldout_texts(step) if not each.is_all_seen(step)]
        heldout = [
            text for each in own for text in first_documents(each.documents(step), CURVE_CHARS // len(own), 20_000)
        ]
        reference = first_documents(CORPUS.text(step, None).heldout(), REFERENCE_CHARS, 5000)
        sample = partial(earlier.unchanging_text(step).train_sample, SAMPLE_CHARS)
        return TrainingText(step.members, corpora, count, heldout, reference, sample)

    def _protected_texts(self, step: Step) -> list[list[str]]:
        from tokext_assets.vocab.training_text import PROTECTED_CHARS, PROTECTED_DOCUMENT_CHARS

        sizes = PROTECTED_CHARS, PROTECTED_DOCUMENT_CHARS
        named = [spread_sample(step.inputs.pinned(source), *sizes) for source in step.settings.protect]
        return [corpus.train_sample(*sizes) for corpus in earlier.unchanging_text(step).corpora] + named

    def intermediates(self, step: Step) -> list[Address]:
        counts = [self._counts(step, CORPUS.text(step, m), phrases) for m in step.members for phrases in (False, True)]
        return counts + [earlier.address_of(step, text) for text in earlier.available_languages(step)]

    def budget(self, step: Step) -> int:
        return AUTO_MAX if isinstance(size := step.settings.extension_size, str) else size

    def estimated_bytes(self, step: Step, address: Address | None) -> int:
        files = models.tokenizer_files(models.tokenizer_folder(step.base_model))
        return sum(file.stat().st_size for file in files) + self.budget(step) * _BYTES_PER_NEW_TOKEN

    def describe(self, step: Step) -> dict[str, Any]:
        summary = read_json(step.folder(self) / SUMMARY)
        counts = (
            "base_vocab_size",
            "final_vocab_size",
            "tokens_spliced",
            "removed",
            "reference_changed_share",
            "longer_words",
            "own_tokens",
        )
        return {key: summary[key] for key in counts if summary.get(key) is not None} | {
            "pretokenizer": "{mode}: {reason}. {note}".format(**summary["pretokenizer"]),
            "sample_segmentations": Markdown(fenced(step_text.before_and_after(summary["samples"]))),
            "budget_curve": Markdown(step_text.budget_curve(summary, "github")),
            **({"freed": Markdown(fenced(step_text.of_freed(summary["freed"])))} if summary.get("freed") else {}),
            "warnings": " ".join(summary["warnings"]) or "none",
        }

    def _counts(self, step: Step, text: Corpus, phrases: bool) -> Address:
        joined = sorted(step.language.word_characters) if phrases else None
        how = step.settings.min_documents > 1, step.language.keeps_whitespace
        return step.address("word_counts", text.folder.name, step.settings.max_words, joined, how)


TOKENIZER = TokenizerStage()
