"""Segments each distinct unit with the base's merges, in compiled code on all cores."""

from dataclasses import dataclass
from itertools import pairwise

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokext_assets.config.scripts import Characters
from tokext_assets.cores import CORES, in_parallel
from tokext_assets.corpus.counting import WordCounts
from tokext_assets.formats.bpe import BYTE_ALPHABET, METASPACE, Bpe
from tokext_assets.vocab.units import code_points

BARRIER = -1
"""In place of a symbol that no merge may use."""
_NOTHING = pa.scalar("", pa.large_string())
_UNRANKED = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Segmented:
    symbols: np.ndarray
    """Token ids of all units, one after another. Ids from the base's size up are `missing_characters`."""
    lengths: np.ndarray
    counts: np.ndarray
    missing_characters: list[str]
    """Characters that a SentencePiece base spells in bytes, and that may become tokens."""


def segment(units: WordCounts, base: Bpe, markers: Characters | None) -> Segmented:
    symbols, lengths, missing = _initial_symbols(units, base, markers)
    table = _merge_table(base, len(base.tokens) + len(missing))
    starts = np.concatenate([[0], np.cumsum(lengths)])
    merged = np.zeros(len(lengths), np.int64)

    def run(span: tuple[int, int]) -> np.ndarray:
        first, last = span
        size = _apply_merges(symbols, starts[first : last + 1], merged[first:last], *table)
        return symbols[starts[first] : starts[first] + size]

    parts = list(in_parallel(run, pairwise(np.linspace(0, len(lengths), 8 * CORES + 1, dtype=np.int64))))
    return Segmented(np.concatenate(parts), merged, units.counts, missing)


def _initial_symbols(
    units: WordCounts, base: Bpe, markers: Characters | None
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    text = pc.binary_join(pa.LargeListArray.from_arrays([0, len(units.words)], units.words), _NOTHING)[0]
    if base.byte_level:
        ids = np.array([base.ids.get(character, BARRIER) for character in BYTE_ALPHABET], np.int32)
        return ids[np.frombuffer(text.as_buffer(), np.uint8)], units.lengths(), []
    codes = code_points(text.as_py().replace(" ", METASPACE))
    ids = np.full(codes.max(initial=0) + 1, BARRIER, np.int32)
    missing: list[str] = []
    for character in map(chr, np.flatnonzero(np.bincount(codes))):
        if character in base.ids:
            ids[ord(character)] = base.ids[character]
        elif not character.isascii() and (not markers or character in markers):
            ids[ord(character)] = len(base.tokens) + len(missing)
            missing.append(character)
    return ids[codes], pc.utf8_length(units.words).to_numpy(), missing


def _merge_table(base: Bpe, symbol_count: int) -> tuple[np.ndarray, ...]:
    """Merges sorted by their parts, with where each left part's begin, and each rank's result."""
    ids = base.ids
    left = np.array([ids[a] for a, _ in base.merges], np.int64)
    right = np.array([ids[b] for _, b in base.merges], np.int64)
    results = np.array([ids[a + b] for a, b in base.merges], np.int32)
    ranks = np.argsort(left * symbol_count + right, kind="stable").astype(np.int32)
    return np.searchsorted(left[ranks], np.arange(symbol_count + 1)), right[ranks].astype(np.int32), ranks, results


@numba.njit(forceinline=True)
def _rank(left: int, right: int, begins: np.ndarray, rights: np.ndarray, ranks: np.ndarray) -> int:
    if left < 0:
        return _UNRANKED
    low, high = begins[left], begins[left + 1]
    while low < high:
        middle = (low + high) >> 1
        if rights[middle] <= right:
            low = middle + 1
        else:
            high = middle
    # Of a merge that is listed twice the library keeps the last, as this does.
    return ranks[low - 1] if low > begins[left] and rights[low - 1] == right else _UNRANKED


@numba.njit(cache=True, nogil=True)
def _apply_merges(
    symbols: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    begins: np.ndarray,
    rights: np.ndarray,
    ranks: np.ndarray,
    results: np.ndarray,
) -> int:
    """Merges each unit in place, lowest rank first, and packs the results. Returns how many symbols remain."""
    longest = 1
    for unit in range(len(lengths)):
        longest = max(longest, starts[unit + 1] - starts[unit])
    pair_ranks = np.empty(longest, np.int32)
    packed = starts[0]
    for unit in range(len(lengths)):
        size = starts[unit + 1] - starts[unit]
        word = symbols[packed : packed + size]
        for i in range(size):
            word[i] = symbols[starts[unit] + i]
        for i in range(size - 1):
            pair_ranks[i] = _rank(word[i], word[i + 1], begins, rights, ranks)
        while size > 1:
            at, lowest = 0, pair_ranks[0]
            for i in range(1, size - 1):
                if pair_ranks[i] < lowest:
                    at, lowest = i, pair_ranks[i]
            if lowest == _UNRANKED:
                break
            word[at] = results[lowest]
            size -= 1
            for i in range(at + 1, size):
                word[i] = word[i + 1]
                pair_ranks[i] = pair_ranks[i + 1]
            for i in range(max(at - 1, 0), min(at + 1, size - 1)):
                pair_ranks[i] = _rank(word[i], word[i + 1], begins, rights, ranks)
        lengths[unit] = size
        packed += size
    return packed - starts[0]
