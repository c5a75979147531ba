"""What the tokenizer stage starts from, apart from text. Whatever can be refused of it is refused here."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokext_assets.config.languages import Language
from tokext_assets.config.vocabulary import VocabularySettings
from tokext_assets.corpus.own_tokens import OwnTokens
from tokext_assets.corpus.prior_languages import PriorLanguage
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.vocabulary_use import ModelUse, read_model_use
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.notices import warn


@dataclass(frozen=True)
class StartingPoint:
    base: Bpe
    own: OwnTokens
    prior_ids: Sequence[int]
    """What tokext added to the base before."""
    use: ModelUse

    @classmethod
    def of(
        cls,
        settings: VocabularySettings,
        language: Language,
        files: TokenizerFiles,
        model: Checkpoint | None,
        own: OwnTokens,
        prior: Sequence[PriorLanguage],
    ) -> "StartingPoint":
        """`model` is None for a tokenizer that was given as an object."""
        language.warn_of_contradictions(settings.script_normalizer, settings.remove_script)
        for missing in (each for each in prior if not each.is_available):
            warn(missing.absence)
        base = Bpe(files)
        settings.require_sizes(files.size)
        if not model:
            return cls(base, own, (), ModelUse())
        return cls(base, own, model.prior.ids, read_model_use(model, settings, files.size))
