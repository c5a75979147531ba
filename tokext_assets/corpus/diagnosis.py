"""Warnings about a corpus that would waste the budget, from a sample of its training text."""

import unicodedata
from collections import Counter

from tokext_assets.config.languages import Language
from tokext_assets.config.scripts import characters_matching
from tokext_assets.notices import warn

DECOMPOSED_SHARE = 0.1


def warn_if_decomposed(texts: list[str], label: str) -> None:
    words = " ".join(texts).split()
    # Longer only: NFC also takes some letters apart, such as Hindi's with a dot below.
    share = sum(len(unicodedata.normalize("NFC", word)) < len(word) for word in words) / max(1, len(words))
    if share > DECOMPOSED_SHARE:
        warn(
            f"{share:.0%} of the words of {label} are in decomposed Unicode (NFD), with accents "
            "apart from letters. Most text is composed, and tokens of one form do not match the other. Set "
            "script_normalizer=nfc, unless the model will read decomposed text."
        )


def script_share(texts: list[str], language: Language, label: str) -> float:
    counts = Counter("".join(texts))
    letters = characters_matching(r"[\p{L}\p{M}]", counts)
    ours = letters & (language.word_characters | language.characters)
    share = sum(counts[c] for c in ours) / max(1, sum(counts[c] for c in letters))
    if share < 0.5:
        warn(
            f"{label} is mostly in another script: {share:.0%} of its letters are "
            f"{', '.join(language.scripts)}, the script of {language.name}. Check `language` and the corpus."
        )
    return round(share, 4)
