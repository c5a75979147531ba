"""Cuts documents into chunks. A chunk ends before a space, where every known pre-tokenizer cuts too."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tokext_assets.config.scripts import Characters
from tokext_assets.corpus.word_table import buffers_of, strings_of
from tokext_assets.utils.jit import inlined, kernel

MAX_CHUNK_CHARS = 256
"""Unspaced scripts give chunks as long as a paragraph, and segmenting one is quadratic."""
_SPACE = ord(" ")


@dataclass(frozen=True)
class Chunking:
    phrase_characters: Characters | None = None
    """A space after one of these does not end a chunk."""
    keeps_whitespace: bool = False
    """Of a run of whitespace, only the last space starts a chunk, so that indentation stays in one piece."""
    cuts_long_chunks: bool = True

    def of(self, documents: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """The chunks, which share the documents' bytes, and how many each document has."""
        text, offsets = buffers_of(documents)
        # Pages that are never reached cost no memory.
        cuts, counts = np.empty(offsets[-1] - offsets[0] + 2, np.int64), np.zeros(len(documents), np.int64)
        size = _find_cuts(text, offsets, self._joins, self.keeps_whitespace, self.cuts_long_chunks, cuts, counts)
        return strings_of(text, cuts[:size]), counts

    @cached_property
    def _joins(self) -> np.ndarray:
        """By code point."""
        codes = list(map(ord, self.phrase_characters or ()))
        return np.bincount(codes).astype(bool) if codes else np.zeros(0, bool)


@inlined
def _code_before(text: np.ndarray, end: int) -> int:
    """The code point whose UTF-8 ends there."""
    code, shift = 0, 0
    while text[end - 1] & 0xC0 == 0x80:
        code, shift, end = code | (text[end - 1] & 0x3F) << shift, shift + 6, end - 1
    return int(code | (text[end - 1] & (0x3F >> shift // 6 if shift else 0x7F)) << shift)


@kernel(nogil=True)
def _find_cuts(
    text: np.ndarray,
    offsets: np.ndarray,
    joins: np.ndarray,
    keeps: bool,
    limits: bool,
    cuts: np.ndarray,
    counts: np.ndarray,
) -> int:
    cuts[0], size = offsets[0], 1
    spaces = np.empty(np.diff(offsets).max() + 1 if len(counts) else 0, np.int64)
    for document in range(len(counts)):
        end, first, found = offsets[document + 1], size, 0
        for at in range(np.uint64(offsets[document] + 1), np.uint64(end)):  # With no branch, which would be a guess.
            spaces[found] = at
            found += text[at] == _SPACE
        spaces[found] = end
        for cut in spaces[: found + (end > offsets[document])]:
            if cut < end and keeps and (cut + 1 == end or text[cut + 1] <= _SPACE):
                continue
            code = _code_before(text, cut) if len(joins) else 0
            if cut < end and code < len(joins) and joins[code]:
                continue
            if limits and cut - cuts[size - 1] > 4 * MAX_CHUNK_CHARS:
                characters = 0
                for inside in range(cuts[size - 1], cut):
                    if text[inside] & 0xC0 != 0x80:
                        if characters and characters % MAX_CHUNK_CHARS == 0:
                            cuts[size], size = inside, size + 1
                        characters += 1
            cuts[size], size = cut, size + 1
        counts[document] = size - first
    return size
