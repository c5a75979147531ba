"""Counts of adjacent pairs, kept up to date through merges in time proportional to what each merge touches.

Every symbol is a cell in two linked lists: its unit, and the occurrences of the pair that it begins. A merge only
creates pairs that hold the new token, so older counts only fall, and a heap can be corrected as it is popped.
"""

from typing import Any

import numba
import numpy as np
import pyarrow as pa

from tokext_assets.compiled import kernel
from tokext_assets.vocab.segment import Segmented

NONE = -1
# Columns of a cell, of a pair, and of a heap entry; slots of `sizes`.
SYMBOL, BEFORE, AFTER, PAIR, EARLIER, LATER, UNIT = range(7)
COUNT, PARTS, FIRST = range(3)
ENTRY = 2
PAIRS, HEAP = range(2)


class PairIndex:
    def __init__(self, segmented: Segmented, max_symbols: int) -> None:
        symbols = segmented.symbols
        units = np.repeat(np.arange(len(segmented.lengths), dtype=np.int32), segmented.lengths)
        begins = np.flatnonzero((units[:-1] == units[1:]) & (symbols[:-1] >= 0) & (symbols[1:] >= 0))
        distinct = pa.array(symbols[begins].astype(np.int64) << 32 | symbols[begins + 1]).dictionary_encode()
        # Each merged occurrence makes at most two pairs. Pages that are never reached cost no memory.
        room = len(distinct.dictionary) + 2 * len(begins) + 1
        self._cells = np.full((len(symbols), 7), NONE, np.int32)
        self._cells[:, SYMBOL], self._cells[:, UNIT] = symbols, units
        self._pairs = np.empty((room, 3), np.int64)
        self._heap = np.empty((room, 3), np.int64)
        self._sizes = np.array([len(distinct.dictionary), 0])
        self._weights = np.array(segmented.counts, np.int64)
        self._beside = np.zeros((2, max_symbols), np.int64)
        first = self._pairs[: self._sizes[PAIRS]]
        first[:, COUNT], first[:, PARTS], first[:, FIRST] = 0, distinct.dictionary.to_numpy(), NONE
        pair_of = distinct.indices.to_numpy().astype(np.int64)
        _fill(self._cells, self._pairs, self._heap, self._sizes, self._weights, begins, pair_of)

    def pop(self) -> tuple[int, int, int, int]:
        """The most frequent pair, lowest ids first among equals: (count, left, right, handle). Count 0 is the end."""
        count, parts, pair = _pop(self._pairs, self._heap, self._sizes)
        return count, parts >> 32, parts & 0xFFFFFFFF, pair

    def merge(self, pair: int, token: int) -> None:
        _merge(self._cells, self._pairs, self._heap, self._sizes, self._weights, self._beside, pair, token)


@numba.njit(forceinline=True)
def _link(cells: np.ndarray, pairs: np.ndarray, cell: int, pair: int, weight: int) -> None:
    first = pairs[pair, FIRST]
    cells[cell, PAIR], cells[cell, EARLIER], cells[cell, LATER] = pair, NONE, first
    if first != NONE:
        cells[first, EARLIER] = cell
    pairs[pair, FIRST] = cell
    pairs[pair, COUNT] += weight


@numba.njit(forceinline=True)
def _unlink(cells: np.ndarray, pairs: np.ndarray, cell: int, weight: int) -> None:
    pair, earlier, later = cells[cell, PAIR], cells[cell, EARLIER], cells[cell, LATER]
    if earlier == NONE:
        pairs[pair, FIRST] = later
    else:
        cells[earlier, LATER] = later
    if later != NONE:
        cells[later, EARLIER] = earlier
    cells[cell, PAIR] = NONE
    pairs[pair, COUNT] -= weight


@numba.njit(forceinline=True)
def _precedes(count: int, parts: int, heap: np.ndarray, at: int) -> bool:
    return count > heap[at, COUNT] or (count == heap[at, COUNT] and parts < heap[at, PARTS])


@numba.njit(forceinline=True)
def _place(heap: np.ndarray, at: int, count: int, parts: int, pair: int) -> None:
    heap[at, COUNT], heap[at, PARTS], heap[at, ENTRY] = count, parts, pair


@kernel()
def _push_from(pairs: np.ndarray, heap: np.ndarray, sizes: np.ndarray, first: int, end: int) -> None:
    for pair in range(first, end):
        count, parts = pairs[pair, COUNT], pairs[pair, PARTS]
        if count > 0:
            at = sizes[HEAP]
            sizes[HEAP] += 1
            while at > 0:
                parent = (at - 1) >> 1
                if not _precedes(count, parts, heap, parent):
                    break
                _place(heap, at, heap[parent, COUNT], heap[parent, PARTS], heap[parent, ENTRY])
                at = parent
            _place(heap, at, count, parts, pair)


@kernel()
def _pop(pairs: np.ndarray, heap: np.ndarray, sizes: np.ndarray) -> tuple[int, int, int]:
    while sizes[HEAP]:
        top_count, top = heap[0, COUNT], heap[0, ENTRY]
        sizes[HEAP] -= 1
        end, at = sizes[HEAP], 0
        count, parts, pair = heap[end, COUNT], heap[end, PARTS], heap[end, ENTRY]
        while 2 * at + 1 < end:
            child = 2 * at + 1
            if child + 1 < end and _precedes(heap[child + 1, COUNT], heap[child + 1, PARTS], heap, child):
                child += 1
            if _precedes(count, parts, heap, child):
                break
            _place(heap, at, heap[child, COUNT], heap[child, PARTS], heap[child, ENTRY])
            at = child
        _place(heap, at, count, parts, pair)
        if top_count == pairs[top, COUNT]:
            return top_count, pairs[top, PARTS], top
        _push_from(pairs, heap, sizes, top, top + 1)
    return 0, 0, NONE


@kernel()
def _fill(
    cells: np.ndarray,
    pairs: np.ndarray,
    heap: np.ndarray,
    sizes: np.ndarray,
    weights: np.ndarray,
    begins: np.ndarray,
    pair_of: np.ndarray,
) -> None:
    for i, cell in enumerate(begins):
        cells[cell, AFTER], cells[cell + 1, BEFORE] = cell + 1, cell
        _link(cells, pairs, cell, pair_of[i], weights[cells[cell, UNIT]])
    _push_from(pairs, heap, sizes, 0, sizes[PAIRS])


@kernel()
def _merge(
    cells: np.ndarray,
    pairs: np.ndarray,
    heap: np.ndarray,
    sizes: np.ndarray,
    weights: np.ndarray,
    beside: np.ndarray,
    pair: int,
    token: int,
) -> None:
    """`beside` finds the pairs made in this call by their other token, in place of a hash table."""
    first_new = sizes[PAIRS]
    while pairs[pair, FIRST] != NONE:
        cell: Any = np.int32(pairs[pair, FIRST])  # As narrow as its neighbours: a compiled tuple has one type.
        # In a run such as `aaa`, the leftmost pair merges first.
        while cells[cell, BEFORE] != NONE and cells[cells[cell, BEFORE], PAIR] == pair:
            cell = cells[cell, BEFORE]
        weight, absorbed = weights[cells[cell, UNIT]], cells[cell, AFTER]
        before, after = cells[cell, BEFORE], cells[absorbed, AFTER]
        for changed in (before, cell, absorbed):
            if changed != NONE and cells[changed, PAIR] != NONE:
                _unlink(cells, pairs, changed, weight)
        cells[cell, SYMBOL], cells[cell, AFTER] = token, after
        if after != NONE:
            cells[after, BEFORE] = cell
        for changed in (before, cell):
            if changed != NONE and cells[changed, AFTER] != NONE:
                left, right = np.int64(cells[changed, SYMBOL]), np.int64(cells[cells[changed, AFTER], SYMBOL])
                side, other = (0, right) if left == token else (1, left)
                if beside[side, other] < first_new:
                    beside[side, other] = new = sizes[PAIRS]
                    pairs[new, COUNT], pairs[new, PARTS], pairs[new, FIRST] = 0, left << 32 | right, NONE
                    sizes[PAIRS] += 1
                _link(cells, pairs, changed, beside[side, other], weight)
    _push_from(pairs, heap, sizes, first_new, sizes[PAIRS])
