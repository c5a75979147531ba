"""Cuts a document into the windows that a model scores. Every token is scored in exactly one of them."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

_BREAKS = (re.compile(r"(?<=[.!?।॥۔؟።။។])\s|(?<=\S)\n"), re.compile(r"(?<=\S)\s"))
"""Where to end a window: after a sentence or, failing that, after a word."""


class Window(NamedTuple):
    ids: list[int]
    context: int
    """How many of the first ids are only read."""


def token_windows(ids: list[int], max_length: int, stride: int) -> Iterator[Window]:
    scored = start = 0
    while scored < len(ids):
        window = ids[start : start + max_length]
        yield Window(window, scored - start)
        scored = start + len(window)
        start += stride


def text_cuts(text: str, token_starts: Sequence[Sequence[int]], max_length: int) -> list[int]:
    """Offsets that leave at most `max_length` tokens between them under each tokenizer, given where its tokens start.

    Windows counted in tokens would give the better tokenizer more text as context.
    """
    cuts: list[int] = []
    start = 0
    while True:
        beyond = [(starts, bisect_left(starts, start) + max_length) for starts in token_starts]
        limits = [starts[index] for starts, index in beyond if index < len(starts)]
        if not limits:
            return cuts
        limit = max(min(limits), start + 1)  # One character may take more tokens than a tiny window holds.
        found = ([m.start() for m in at.finditer(text, (start + limit) // 2 + 1, limit + 1)] for at in _BREAKS)
        start = next((offsets[-1] for offsets in found if offsets), limit)
        cuts.append(start)


def split_at(ids: list[int], starts: Sequence[int], cuts: Sequence[int]) -> list[list[int]]:
    """Splits the whole document's own tokens; one that straddles a cut stays with the text before it."""
    bounds = [0, *(bisect_left(starts, cut) for cut in cuts), len(ids)]
    return [ids[a:b] for a, b in pairwise(bounds) if a < b]
