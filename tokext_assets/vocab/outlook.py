"""What other settings would save, for an arm that saves little."""

from tokext_assets.config.languages import Language
from tokext_assets.config.vocabulary import VocabularySettings
from tokext_assets.corpus.own_tokens import OwnTokens
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.utils.errors import UserError
from tokext_assets.vocab.curve import token_uses
from tokext_assets.vocab.tokenizer_builder import Extension
from tokext_assets.vocab.training_text import TrainingText

TRIED_CHARS = 20_000_000


def saving_with_phrases(
    settings: VocabularySettings, language: Language, base: Bpe, text: TrainingText, budget: int
) -> float | None:
    """On held-out text, learned from part of a large corpus. None where phrases cannot form."""
    changes = {"method": "add", "pretokenizer": "phrases", "extension_size": budget, "runtime": None}
    changes["whole_words"] = False
    try:
        extension = Extension(
            settings.model_copy(update=changes), language, base, text.sample(), [], OwnTokens([], {}, 0), ()
        )
    except UserError:
        return None
    share = min(1, TRIED_CHARS / sum(corpus.report["train_chars"] for corpus in text.corpora))
    learned = extension.learn(text.counts_of_share(extension.counting, share), budget, text.min_frequency)
    before, after = (token_uses(files.backend, text.heldout).sum() for files in (base.files, extension.build(learned)))
    return round(float(1 - after / before), 4)
