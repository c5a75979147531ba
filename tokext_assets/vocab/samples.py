"""Text cut into its tokens, for people to read."""

from itertools import pairwise

import regex
from tokenizers import Tokenizer

from tokext_assets.utils.text import up_to_a_space

SAMPLE_CHARS = 120
Piece = tuple[str, int]
"""Some text, and the number of tokens that spell it."""


def excerpt(text: str) -> str:
    text = " ".join(text.split())
    return up_to_a_space(text[:SAMPLE_CHARS], SAMPLE_CHARS // 2) if len(text) > SAMPLE_CHARS else text


def legible_pieces(tokenizer: Tokenizer, text: str) -> list[Piece]:
    """Cuts only between grapheme clusters: half a syllable, or a third of a character, cannot be drawn."""
    starts = [start for start, _ in tokenizer.encode(text, add_special_tokens=False).offsets]
    clusters = {match.start() for match in regex.finditer(r"\X", text)}
    cuts = sorted({0, len(text), *clusters.intersection(starts)})
    return [(text[a:b], sum(a <= start < b for start in starts)) for a, b in pairwise(cuts)]
