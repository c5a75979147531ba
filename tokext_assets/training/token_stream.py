"""Text as one stream of token ids, from which snippets and their labels are drawn."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np

LABELS = (2, 4, 10)
"""Labels a position: copies of the true one, and draws from places that share its last two tokens, and its last."""


class TokenStream:
    """Tokenising is thousands of times cheaper than a forward pass, so each position that the model does see is
    also labelled with what follows the same tokens elsewhere in the corpus. Rare tokens then get a signal too.
    """

    def __init__(self, documents: Sequence[list[int] | np.ndarray], start: list[int], snippet_tokens: int) -> None:
        """`start` comes before each document. It may be a line break, which documents hold too."""
        self.start, self.snippet_tokens = start, snippet_tokens
        self.ids = np.fromiter(chain.from_iterable([*start, *ids] for ids in documents), np.int64)
        lengths = np.array([len(ids) for ids in documents])
        ends = np.cumsum(lengths + len(start))
        self.is_text = np.ones(len(self.ids), bool)
        self.is_text[(ends - lengths)[:, None] - 1 - np.arange(len(start))] = False
        starts = (range(end - length, end, snippet_tokens) for length, end in zip(lengths, ends, strict=True))
        self.starts = np.fromiter(chain.from_iterable(starts), np.int64)

    @cached_property
    def _alike(self) -> list["_Groups"]:
        last = np.roll(self.ids, 1)
        return [_Groups(np.roll(self.ids, 2) << 32 | last), _Groups(last)]

    def snippets(self, count: int, seed: int, skip: int = 0) -> np.ndarray:
        """Positions of the tokens to predict, [snippet, token]. No snippet repeats until all have been used."""
        order = np.random.default_rng(seed).permutation(self.starts)
        starts = order.take(range(skip, skip + count), mode="wrap")
        return (starts[:, None] + np.arange(self.snippet_tokens)) % len(self.ids)

    def inputs(self, positions: np.ndarray) -> np.ndarray:
        ids = self.ids[positions - 1]
        ids[:, : len(self.start)] = self.start
        return ids

    def labels(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[position, label]."""
        true = np.repeat(positions[:, None], LABELS[0], axis=1)
        drawn = [groups.draw(positions, count, rng) for groups, count in zip(self._alike, LABELS[1:], strict=True)]
        return self.ids[np.concatenate([true, *drawn], axis=1)]

    def frequencies(self, size: int) -> np.ndarray:
        return np.bincount(self.ids, minlength=size) / len(self.ids)


class _Groups:
    """Positions grouped by a key."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys
        self._order = np.argsort(keys, kind="stable")
        self._sorted = keys[self._order]

    def draw(self, positions: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        keys = self._keys[positions][:, None]
        first, end = np.searchsorted(self._sorted, keys), np.searchsorted(self._sorted, keys, side="right")
        return self._order[rng.integers(first, end, (len(positions), count))]
