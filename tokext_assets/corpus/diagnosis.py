"""Refuses a corpus that would waste the budget, from a sample of its training text."""

from collections import Counter

from tokext_assets.config.languages import Language
from tokext_assets.config.scripts import characters_matching
from tokext_assets.config.sources import CorpusSettings
from tokext_assets.utils.errors import UserError


def script_share(texts: list[str], language: Language, corpus: CorpusSettings) -> float:
    counts = Counter("".join(texts))
    letters = characters_matching(r"[\p{L}\p{M}]", counts)
    ours = letters & (language.word_characters | language.characters)
    share = sum(counts[c] for c in ours) / max(1, sum(counts[c] for c in letters))
    if share < corpus.min_script_share:
        raise UserError(
            f"{corpus.label} is mostly in another script: {share:.0%} of its letters are "
            f"{', '.join(language.scripts)}, the script of {language.name}. Check `language` and the corpus. If it is "
            "meant to be so mixed, lower corpus.min_script_share."
        )
    return round(share, 4)
