"""Whole words as tokens. They are looked up, and need no merges, so every other word keeps the base's spelling."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from tokext_assets.corpus.counting import WordCounts
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.utils.errors import UserError
from tokext_assets.vocab.intermediate_tokens import stranded_in
from tokext_assets.vocab.learn import NewToken

_WORD = r"^ ?[\p{L}\p{M}][\p{L}\p{M}\x{200C}\x{200D}]*$"


def looking_words_up(base: Bpe) -> Bpe:
    if not base.byte_level:
        raise UserError(
            f"whole_words needs a tokenizer that cuts text into words first, and {base.files.name} is a SentencePiece "
            "BPE. Unset whole_words."
        )
    cut = base.files.backend.pre_tokenizer.pre_tokenize_str
    if woken := [t for t in stranded_in(base) if [part for part, _ in cut(base.text(base.ids[t]))] == [t]]:
        raise UserError(
            f"looking words up would bring {len(woken):,} tokens of {base.files.name} into use that its merges never "
            f"make, such as {base.text(base.ids[woken[0]])!r}, and the model has not learned those. Unset whole_words."
        )
    spec = base.files.spec
    return Bpe(replace(base.files, spec=spec | {"model": spec["model"] | {"ignore_merges": True}}))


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
