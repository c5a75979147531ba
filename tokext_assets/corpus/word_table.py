"""Running totals of distinct strings, in a compiled hash table over Arrow's buffers.

Arrow's own `dictionary_encode` keeps no table between batches, so each merge would hash every word again.
"""

import numpy as np
import pyarrow as pa

from tokext_assets.utils.jit import inlined, kernel

_FREE = 0
_LOW = 0xFFFFFFFF
_BLOCK = 128


class WordTable:
    def __init__(self) -> None:
        self.size = 0
        self._documents = np.empty(0, np.int64)
        self._text = np.empty(0, np.uint8)
        self._ends = np.zeros(1, np.int64)
        self._counts = np.empty(0, np.int64)
        self._slots = np.zeros(16, np.int64)
        """31 bits of a word's hash, above its index plus one."""

    @property
    def nbytes(self) -> int:
        return int(self._ends[self.size])

    def add(self, words: pa.Array, counts: np.ndarray, documents: np.ndarray | None) -> np.ndarray:
        """Returns each word's index.

        `documents` are sets of bits, of which it keeps the union. They come with every call, or with none.
        """
        text, offsets = buffers_of(words)
        most = self.size + len(words)
        self._text = _with_room(self._text, self.nbytes, self.nbytes + int(offsets[-1] - offsets[0]) + 1)
        self._ends = _with_room(self._ends, self.size + 1, most + 1)
        self._counts = _with_room(self._counts, self.size, most)
        if 1.5 * most > len(self._slots):
            self._slots = _spread(self._slots, 2 << most.bit_length())
        before, indices = self.size, np.array(counts, np.int64)
        self.size, _ = _add(text, offsets, indices, self._slots, self._text, self._ends, self._counts, self.size)
        if documents is not None:
            self._documents = _with_room(self._documents, before, most)
            self._documents[before : self.size] = 0
            _unite(self._documents, indices, np.array(documents, np.int64))
        return indices

    def totals(self) -> tuple[pa.Array, np.ndarray, np.ndarray | None]:
        """The words in order of first appearance, their counts, and their documents."""
        words = strings_of(self._text[: self.nbytes], self._ends[: self.size + 1])
        return words, self._counts[: self.size], self._documents[: self.size] if len(self._documents) else None


def buffers_of(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes, and the offset at which each string begins and the last one ends. Neither is copied."""
    strings = strings.cast(pa.large_string())
    _, offsets, text = strings.buffers()
    arrays = np.frombuffer(text, np.uint8), np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    for array in arrays:
        array.flags.writeable = False  # Numba would compile once for each kind.
    return arrays


def strings_of(text: np.ndarray, offsets: np.ndarray) -> pa.Array:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))


def _with_room(array: np.ndarray, used: int, needed: int) -> np.ndarray:
    if needed <= len(array):
        return array
    larger = np.empty(2 * needed, array.dtype)
    larger[:used] = array[:used]
    return larger


@kernel(nogil=True)
def _unite(sets: np.ndarray, indices: np.ndarray, others: np.ndarray) -> None:
    for i in range(len(indices)):
        sets[indices[i]] |= others[i]


@kernel(nogil=True)
def _spread(slots: np.ndarray, size: int) -> np.ndarray:
    spread = np.zeros(size, np.int64)
    for entry in slots:
        if entry != _FREE:
            at = (entry >> 32) & (size - 1)
            while spread[at] != _FREE:
                at = (at + 1) & (size - 1)
            spread[at] = entry
    return spread


@inlined
def _hash(source: np.ndarray, start: int, end: int) -> int:
    """FNV-1a, with its high bits mixed; 31 bits."""
    state = np.uint64(0xCBF29CE484222325)
    for byte in range(np.uint64(start), np.uint64(end)):
        state = (state ^ np.uint64(source[byte])) * np.uint64(0x100000001B3)
    return int(np.int64(state * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33)))


@kernel(nogil=True)
def _add(
    source: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    slots: np.ndarray,
    text: np.ndarray,
    ends: np.ndarray,
    counts: np.ndarray,
    size: int,
) -> tuple[int, int]:
    """Byte positions are unsigned, which spares Numba's test for a negative index, and nothing is sliced.

    Each weight gives way to its word's index. Returns the new size, and a sum whose only use is to keep the early reads
    from being optimised away.
    """
    mask = len(slots) - 1
    hashes, likely = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.int64)
    touched = 0
    for first in range(0, len(weights), _BLOCK):
        block = min(_BLOCK, len(weights) - first)
        for i in range(block):
            hashes[i] = _hash(source, offsets[first + i], offsets[first + i + 1])
        # A lookup is three cache misses in a row. In short loops with no branch, those of many words overlap.
        for i in range(block):
            likely[i] = max(0, (slots[hashes[i] & mask] & _LOW) - 1)
        for i in range(block):
            touched += counts[likely[i]] + text[ends[likely[i]]]
        for i in range(block):
            start, length = np.uint64(offsets[first + i]), np.uint64(offsets[first + i + 1] - offsets[first + i])
            at = hashes[i] & mask
            while slots[at] != _FREE:
                index = (slots[at] & _LOW) - 1
                if slots[at] >> 32 == hashes[i] and ends[index + 1] - ends[index] == np.int64(length):
                    known, differences = np.uint64(ends[index]), 0
                    for byte in range(length):
                        differences |= text[known + byte] ^ source[start + byte]
                    if not differences:
                        counts[index], weights[first + i] = counts[index] + weights[first + i], index
                        break
                at = (at + 1) & mask
            else:
                known = np.uint64(ends[size])
                for byte in range(length):
                    text[known + byte] = source[start + byte]
                ends[size + 1], counts[size] = known + length, weights[first + i]
                weights[first + i], size = size, size + 1
                slots[at] = hashes[i] << 32 | size
    return size, touched
