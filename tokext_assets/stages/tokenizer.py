"""The tokenizer stage."""

from functools import partial
from pathlib import Path
from typing import Any

from tokext_assets.config.extend import AUTO_MAX, VocabularySettings
from tokext_assets.config.scripts import Characters
from tokext_assets.corpus.build import Corpus
from tokext_assets.corpus.documents import leading
from tokext_assets.files import read_json
from tokext_assets.formats import models
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.graph.arm import Step
from tokext_assets.graph.stage import ArtifactStage, Input, Markdown
from tokext_assets.notices import collected_warnings, log
from tokext_assets.report import step_text
from tokext_assets.report.text import fenced
from tokext_assets.stages import corrections
from tokext_assets.stages.corpus import CORPUS, alphabet
from tokext_assets.stages.inputs import BASE_TOKENIZER
from tokext_assets.store.artifacts import Address
from tokext_assets.store.fingerprints import fingerprint
from tokext_assets.vocab.summary import SUMMARY, write_summary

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


BASE_SIZE = Input("base_size", "the base's config", _base_size, of_base=True)


class TokenizerStage(ArtifactStage):
    """The base's tokenizer with new tokens learned from the corpus, verified."""

    name, asset = "tokenizer", "extended_tokenizer"
    needs = (CORPUS, LANGUAGE, BASE_TOKENIZER, BASE_SIZE, corrections.OF_TOKENIZER)
    reads = tuple(VocabularySettings.model_fields)
    intermediate_kinds = ("word_counts",)
    kinds = frozenset({"huggingface"})

    def build(self, step: Step, folder: Path) -> None:
        from tokext_assets.corpus.counting import WordCounts, count_words
        from tokext_assets.vocab.extend import (
            CURVE_CHARS,
            REFERENCE_CHARS,
            SAMPLE_CHARS,
            TrainingText,
            extend_tokenizer,
        )

        settings = step.settings

        def count(text: Corpus, phrases: Characters | None) -> WordCounts:
            address = self._counts(step, text, phrases)
            built = step.store.get(
                address, lambda f: count_words(text.train_batches(), settings.max_words, phrases).save(f)
            )
            return WordCounts.load(built.folder)

        corpora = [CORPUS.text(step, member) for member in step.members]
        heldout = [text for c in corpora for text in leading(c.heldout(), CURVE_CHARS // len(corpora), 20_000)]
        reference = leading((own := CORPUS.text(step, None)).heldout(), REFERENCE_CHARS, 5000)
        log.info("%s: learning tokens", step)
        with collected_warnings() as warnings:
            step.language.warn_of_contradictions(settings.script_normalizer, settings.remove_script)
            base = open_tokenizer(step.base_model, step.trust_remote_code)
            text = TrainingText(
                step.members, corpora, count, heldout, reference, partial(own.train_sample, SAMPLE_CHARS)
            )
            fields = extend_tokenizer(settings, step.language, base, text, folder)
        write_summary(folder, fields, step.base_model, step.folder(self), warnings)

    def intermediates(self, step: Step) -> list[Address]:
        choices = (None, step.language.word_characters)
        return [self._counts(step, CORPUS.text(step, m), phrases) for m in step.members for phrases in choices]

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
        )
        return {key: summary[key] for key in counts if key in summary} | {
            "pretokenizer": "{mode}: {reason}. {note}".format(**summary["pretokenizer"]),
            "sample_segmentations": Markdown(fenced(step_text.before_and_after(summary["samples"]))),
            "budget_curve": Markdown(step_text.budget_curve(summary, "github")),
            "warnings": " ".join(summary["warnings"]) or "none",
        }

    def _counts(self, step: Step, text: Corpus, phrases: Characters | None) -> Address:
        return step.address("word_counts", text.folder.name, step.settings.max_words, phrases and sorted(phrases))


TOKENIZER = TokenizerStage()
