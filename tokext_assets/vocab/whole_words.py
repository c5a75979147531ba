"""Whole words as tokens. They are looked up, and need no merges, so every other word keeps the base's spelling."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
import regex

from tokext_assets.corpus.counting import WordCounts
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.utils.errors import UserError
from tokext_assets.vocab.intermediate_tokens import stranded_in
from tokext_assets.vocab.learn import NewToken

_WORD = "^ ?[\\p{L}\\p{M}][\\p{L}\\p{M}\u200c\u200d]*$"


def looking_words_up(base: Bpe) -> Bpe:
    if not base.byte_level:
        raise UserError(
            f"whole_words needs a tokenizer that cuts text into words first, and {base.files.name} is a SentencePiece "
            "BPE. Unset whole_words."
        )
    cut = base.files.backend.pre_tokenizer.pre_tokenize_str
    texts = {token: base.text(base.ids[token]) for token in stranded_in(base)}
    # The pattern that is saved may keep a word whole that the base's own cuts.
    if woken := [t for t, text in texts.items() if regex.match(_WORD, text) or [part for part, _ in cut(text)] == [t]]:
        raise UserError(
            f"looking words up would bring {len(woken):,} tokens of {base.files.name} into use that its merges never "
            f"make, such as {texts[woken[0]]!r}, and the model has not learned those. Unset whole_words."
        )
    spec = base.files.spec
    return Bpe(replace(base.files, spec=spec | {"model": spec["model"] | {"ignore_merges": True}}))


def has_whole_words(base: Bpe, prior_ids: Collection[int]) -> bool:
    """Whether tokext added any to it before."""
    merged = set(map("".join, base.merges if prior_ids else ()))
    return base.byte_level and any(i not in base.added and base.tokens[i] not in merged for i in prior_ids)


def whole_words(pretokens: WordCounts, base: Bpe, min_frequency: int, min_documents: int) -> Iterator[NewToken]:
    """Those that save the most tokens first."""
    usable = pc.match_substring_regex(pretokens.words, _WORD).to_numpy(zero_copy_only=False)
    usable &= pretokens.counts >= max(min_frequency, min_documents)
    if pretokens.documents is not None:
        usable &= np.bitwise_count(pretokens.documents.view(np.uint64)) >= min_documents
    words = [word.encode() for word in pretokens.words.filter(usable).to_pylist()]
    counted = zip(words, pretokens.counts[usable].tolist(), strict=True)
    for loss, word in sorted((count * (1 - len(base.subtokens(word))), word) for word, count in counted):
        if loss < 0:
            yield NewToken(base.spell(word), None)
