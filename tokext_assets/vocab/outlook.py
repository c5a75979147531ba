"""What other settings would save."""

from typing import Any

from tokext_assets.config.languages import Language
from tokext_assets.config.vocabulary import VocabularySettings
from tokext_assets.corpus.own_tokens import OwnTokens
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.utils.errors import UserError
from tokext_assets.vocab.curve import token_uses
from tokext_assets.vocab.tokenizer_builder import Extension
from tokext_assets.vocab.training_text import TrainingText

TRIED_CHARS = 20_000_000


def savings_with(
    settings: VocabularySettings, language: Language, base: Bpe, text: TrainingText, budgets: list[int], **changes: Any
) -> list[float | None]:
    """For each budget: on held-out text, learned from part of a large corpus. None where no such tokens can form."""
    changed = settings.model_copy(update=changes | {"method": "add", "extension_size": max(budgets), "runtime": None})
    try:
        extension = Extension(changed, language, base, text.sample(), [], OwnTokens([], {}, 0), ())
    except UserError:
        return [None] * len(budgets)
    share = min(1, TRIED_CHARS / sum(corpus.report["train_chars"] for corpus in text.corpora))
    learned = extension.learn(text.counts_of_share(extension.counting, share), max(budgets), text.min_frequency)
    tried = (base.files, *(extension.build(learned[:budget]) for budget in budgets))
    before, *after = (token_uses(files.backend, text.heldout or text.sample()).sum() for files in tried)
    return [round(float(1 - tokens / before), 4) for tokens in after]
