"""Continued BPE: segment the corpus with the base, go on counting pairs, and append the merges.

Each merge joins two tokens that really stood side by side after all earlier merges, so every new token is reachable,
and any prefix of the list is the answer for a smaller budget.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokext_assets.config.scripts import Characters
from tokext_assets.config.vocabulary import MAX_BUDGET
from tokext_assets.corpus.counting import WordCounts
from tokext_assets.tokenizer.bpe import BYTE_TOKEN, Bpe
from tokext_assets.utils.system import release_memory
from tokext_assets.vocab.pair_index import PairIndex
from tokext_assets.vocab.segment import BARRIER, Segmented, segment
from tokext_assets.vocab.target_script import holds_part_of

_MOST_MERGES = 16 * MAX_BUDGET
"""`expand` tries more than it takes."""


class NewToken(NamedTuple):
    string: str
    """As the vocabulary spells it."""
    parts: tuple[str, str] | None
    """None for a character that a SentencePiece base spelt in bytes, a whole word, or a token of `expand`."""


def learn_tokens(
    pretokens: WordCounts, base: Bpe, script_chars: Characters | None, min_frequency: int, min_documents: int = 1
) -> Iterator[NewToken]:
    """New tokens, best first, until the pairs run out."""
    segmented = segment(pretokens, base, script_chars)
    del pretokens
    release_memory()
    _drop_rare_characters(segmented, len(base.tokens), min_documents)
    strings = base.tokens + segmented.missing_characters
    data = base.token_bytes + [character.encode() for character in segmented.missing_characters]
    # Not only tokens that merges cannot build: an added token, too, may have the bytes of a new one.
    taken = set(data)
    is_in_script = holds_part_of(script_chars) if script_chars else bool
    characters = _characters_by_gain(segmented, len(base.tokens), min_frequency)
    index = PairIndex(segmented, len(strings) + min(len(segmented.symbols), _MOST_MERGES))
    del segmented

    while True:
        count, left, right, pair = index.pop()
        exhausted = count < max(min_frequency, min_documents) or len(strings) - len(base.tokens) >= _MOST_MERGES
        # A character saves at least as many tokens as any pair that holds it, so it always comes before them.
        while characters and (exhausted or characters[-1][0] >= count):
            yield NewToken(characters.pop()[1], None)
        if exhausted:
            return
        joined, string = data[left] + data[right], strings[left] + strings[right]
        if joined in taken or string in base.ids or BYTE_TOKEN.fullmatch(string) or not is_in_script(joined):
            continue
        if min_documents > 1 and not index.is_in_documents(pair, min_documents):
            continue
        index.merge(pair, len(strings))
        strings.append(string)
        data.append(joined)
        taken.add(joined)
        yield NewToken(string, (strings[left], strings[right]))


def _characters_by_gain(segmented: Segmented, base_size: int, min_frequency: int) -> list[tuple[int, str]]:
    """The tokens that each missing character would save, and the character; best last."""
    if not segmented.missing_characters:
        return []
    missing = np.flatnonzero(segmented.symbols >= base_size)
    weights = segmented.counts[_pretokens_at(segmented, missing)]
    counts = np.bincount(segmented.symbols[missing] - base_size, weights, len(segmented.missing_characters))
    return sorted(
        (int(count) * (len(character.encode()) - 1), character)
        for count, character in zip(counts, segmented.missing_characters, strict=True)
        if count >= max(1, min_frequency)
    )


def _drop_rare_characters(segmented: Segmented, base_size: int, min_documents: int) -> None:
    if segmented.documents is not None and segmented.missing_characters:
        missing = np.flatnonzero(segmented.symbols >= base_size)
        characters, seen = segmented.symbols[missing] - base_size, np.zeros(len(segmented.missing_characters), np.int64)
        np.bitwise_or.at(seen, characters, segmented.documents[_pretokens_at(segmented, missing)])
        segmented.symbols[missing[np.bitwise_count(seen.view(np.uint64))[characters] < min_documents]] = BARRIER


def _pretokens_at(segmented: Segmented, places: np.ndarray) -> np.ndarray:
    return np.searchsorted(segmented.starts, places, "right") - 1
