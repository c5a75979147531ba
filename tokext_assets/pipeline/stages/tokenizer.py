"""The tokenizer stage."""

from pathlib import Path
from typing import Any

from tokext_assets.config.aim import trainable_size
from tokext_assets.config.recipe import Recipe
from tokext_assets.config.vocabulary import AUTO_MAX, VocabularySettings
from tokext_assets.corpus.own_tokens import OwnTokens, read_own_tokens
from tokext_assets.corpus.samples import Blend
from tokext_assets.corpus.stored import Corpus
from tokext_assets.model.vocabulary_use import has_weights
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import ArtifactStage, Input
from tokext_assets.pipeline.stages import aim, prior_languages
from tokext_assets.pipeline.stages.base_inputs import BASE_TOKENIZER
from tokext_assets.pipeline.stages.corpus import CORPUS, alphabet
from tokext_assets.pipeline.stages.eval_sets import heldout_texts
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.report import steps
from tokext_assets.report.tables import fenced
from tokext_assets.report.ui import Markdown
from tokext_assets.tokenizer.extended import ExtendedTokenizer
from tokext_assets.utils import model_files
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.notices import collected_warnings, log
from tokext_assets.vocab.summary import write_summary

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
    configs = model_files.files_in(step.base.without_weights, model_files.CONFIG_FILES)
    return step.inputs.files(f"{model}'s configs", configs)


def _protected(step: Step) -> str | None:
    sources = step.settings.protect if step.settings.prunes else ()
    return fingerprint([step.text_fingerprint(source) for source in sources]) if sources else None


def own_tokens(step: Step) -> OwnTokens:
    return step.once(own_tokens, lambda: read_own_tokens(step.of(TOKENIZER).settings))


def _own_tokens(step: Step) -> str | None:
    own = own_tokens(step)
    return fingerprint(own.terms, list(own.specials.items())) if own else None


BASE_SIZE = Input("base_size", "the base's config", _base_size, of_base=True)
BASE_USE = Input("base_use", "the base's weights or config", _base_use, of_base=True)
PROTECTED, OWN_TOKENS = Input("protected", "the protected text", _protected), Input("own", "your tokens", _own_tokens)


class TokenizerStage(ArtifactStage):
    """The base's tokenizer with new tokens learned from the corpus, verified."""

    name, asset = "tokenizer", "extended_tokenizer"
    version = 2
    needs = (
        CORPUS,
        LANGUAGE,
        BASE_TOKENIZER,
        BASE_SIZE,
        BASE_USE,
        PROTECTED,
        OWN_TOKENS,
        prior_languages.PRIOR_LANGUAGES,
        aim.AIM,
    )
    reads = (*VocabularySettings.model_fields, "aim")
    hardware = "aim"
    intermediate_kinds = ("word_counts", prior_languages.KIND)
    is_verified = True
    kinds = frozenset({"huggingface"})

    def ignored(self, settings: Recipe) -> set[str]:
        of_aim = ("aim.device", "aim.dtype", "aim.gpus")
        return {"protect", "tokens", "special_tokens", *of_aim, *settings.unread_keys()}

    def check_ready_to_run(self, step: Step) -> None:
        if step.settings.vocab_method == "trim":
            step.settings.require_sizes(step.base.tokenizer.size)

    def build(self, step: Step, folder: Path) -> None:
        from tokext_assets.vocab.extend import extend_tokenizer
        from tokext_assets.vocab.outlook import savings_with
        from tokext_assets.vocab.starting_point import StartingPoint

        settings, language, prior = step.settings, step.language, prior_languages.languages_of(step)
        if aimed := aim.Aim.of(step):
            settings = aimed.applied_to(settings)
        log.info("%s: learning tokens", step)
        with collected_warnings() as warnings:
            start = StartingPoint.of(settings, language, step.base.tokenizer, step.base, own_tokens(step), prior)
            fields = extend_tokenizer(settings, language, start, text := self._text(step), folder)
        if aimed:
            sizes = [aimed.size(times) for times in aim.LONGER if step.settings.extension_size == "trainable"]
            fields["aim"] = aimed.summary(savings_with(settings, language, start.base, text, sizes) if sizes else [])
            log.info("%s: %s", step, steps.of_aim(fields["aim"]))
        write_summary(folder, fields, step.base_model, step.folder(self), warnings)

    def opened(self, step: Step) -> ExtendedTokenizer:
        return step.once((self, folder := step.folder(self)), lambda: ExtendedTokenizer(folder))

    def _text(self, step: Step) -> Any:
        from tokext_assets.corpus.counting import Counting, WordCounts, count_corpus
        from tokext_assets.vocab.training_text import TrainingText, curve_sample, reference_sample, samples_of

        def count(text: Corpus, counting: Counting) -> WordCounts:
            address = self._counts(step, text, bool(counting.chunking.phrase_characters))
            built = step.store.get(address, lambda f: count_corpus(text, counting).save(f))
            return WordCounts.load(built.folder)

        reference, protect = CORPUS.text(step, None), step.settings.protect if step.settings.prunes else []
        return TrainingText(
            members=step.members,
            corpora=[CORPUS.text(step, member) for member in step.members],
            count=count,
            heldout=curve_sample(
                [each.documents(step) for each in heldout_texts(step) if not each.is_all_seen(step)],
                step.base.tokenizer,
            ),
            reference=reference_sample(reference.heldout()),
            unchanging=Blend([reference, *prior_languages.prior_corpora(step)]),
            protect=samples_of(map(step.inputs.pinned, protect), step.settings),
        )

    def intermediates(self, step: Step) -> list[Address]:
        counts = [self._counts(step, CORPUS.text(step, m), phrases) for m in step.members for phrases in (False, True)]
        return counts + [prior_languages.address_of(step, text) for text in prior_languages.available_languages(step)]

    def budget(self, step: Step) -> int:
        """At most."""
        if (size := step.settings.extension_size) == "trainable":
            return trainable_size(aim.expected_tokens(step), False)
        return AUTO_MAX if isinstance(size, str) else size

    def estimated_bytes(self, step: Step, address: Address | None) -> int:
        files = model_files.tokenizer_files(step.base.without_weights)
        return sum(file.stat().st_size for file in files) + self.budget(step) * _BYTES_PER_NEW_TOKEN

    def describe(self, step: Step) -> dict[str, Any]:
        summary = self.opened(step).summary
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
            "sample_segmentations": Markdown(fenced(steps.before_and_after(summary["samples"]))),
            "budget_curve": Markdown(steps.budget_curve(summary, "github")),
            **({"aim": steps.of_aim(summary["aim"])} if summary.get("aim") else {}),
            **({"freed": Markdown(fenced(steps.of_freed(summary["freed"])))} if summary.get("freed") else {}),
            "warnings": " ".join(summary["warnings"]) or "none",
        }

    def _counts(self, step: Step, text: Corpus, phrases: bool) -> Address:
        joined = sorted(step.language.word_characters) if phrases else None
        how = step.settings.min_documents > 1, step.language.keeps_whitespace
        return step.address("word_counts", text.folder.name, step.settings.max_words, joined, how)


TOKENIZER = TokenizerStage()
