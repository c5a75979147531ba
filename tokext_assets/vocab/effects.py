"""What a new tokenizer does to text, beside its base."""

import unicodedata
from itertools import accumulate, pairwise
from typing import Any

from tokext_assets.tokenizer.bpe import Bpe

LONGER_WORDS_AMONG = 30_000
NFD_MATTERS = 0.01
"""The share by which decomposing must lengthen a text."""


def longer_words(base: Bpe, extended: Bpe, texts: list[str]) -> dict[str, Any]:
    """An added token can match inside a word that the base had whole, and pruning can take a word's own token."""
    words = [f" {word}" for word in dict.fromkeys(word for text in texts for word in text.split())][:LONGER_WORDS_AMONG]
    before, after = (each.files.encode(words) for each in (base, extended))
    longer = [word.strip() for word, was, now in zip(words, before, after, strict=True) if len(now) > len(was)]
    return {"count": len(longer), "of": len(words), "examples": [word[:40] for word in longer[:5]]}


def on_decomposed_text(base: Bpe, extended: Bpe, texts: list[str]) -> dict[str, float] | None:
    """The share of tokens saved, on the text as it is and in NFD. None where the two forms hardly differ."""
    decomposed = [unicodedata.normalize("NFD", text) for text in texts]
    if sum(map(len, decomposed)) <= (1 + NFD_MATTERS) * sum(map(len, texts)):
        return None

    def saving(own: list[str]) -> float:
        before, after = (sum(map(len, each.files.encode(own))) for each in (base, extended))
        return round(1 - after / before, 4)

    return {"saving": saving(texts), "saving_decomposed": saving(decomposed)}


def reference_changes(base: Bpe, extended: Bpe, texts: list[str]) -> dict[str, Any]:
    """Compares token strings, since replace and trim renumber even the tokens that they keep."""
    before, after = ([[bpe.tokens[i] for i in ids] for ids in bpe.files.encode(texts)] for bpe in (base, extended))
    changed = [(was, now) for was, now in zip(before, after, strict=True) if was != now]
    lost = sum(len(_spans(base, was) - _spans(extended, now)) for was, now in changed)
    return {
        "reference_docs": len(texts),
        "reference_changed_share": round(len(changed) / max(1, len(texts)), 5),
        "reference_changed_tokens": round(lost / max(1, sum(map(len, before))), 5),
    }


def _spans(bpe: Bpe, tokens: list[str]) -> set[tuple[int, int]]:
    return set(pairwise(accumulate((len(bpe.bytes_of(bpe.ids[token])) for token in tokens), initial=0)))
