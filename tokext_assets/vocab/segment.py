"""Segments each distinct pre-token with the base's merges, in compiled code on all cores."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tokext_assets.config.scripts import Characters
from tokext_assets.corpus.counting import WordCounts
from tokext_assets.corpus.word_table import buffers_of
from tokext_assets.tokenizer.bpe import BYTE_ALPHABET, METASPACE, Bpe
from tokext_assets.utils.jit import inlined, kernel
from tokext_assets.utils.system import CORES, in_parallel

BARRIER = -1
"""In place of a symbol that no merge may use."""
_UNRANKED = 2**31 - 1
_RECENT = 1 << 13


@dataclass(frozen=True)
class Segmented:
    symbols: np.ndarray
    """Token ids of all pre-tokens, each followed by a barrier. Ids from the base's size up are `missing_characters`."""
    starts: np.ndarray
    """Of each pre-token, and then the end of the last."""
    counts: np.ndarray
    documents: np.ndarray | None
    missing_characters: list[str]
    """Characters that a SentencePiece base spells in bytes, and that may become tokens."""


def segment(pretokens: WordCounts, base: Bpe, script_chars: Characters | None) -> Segmented:
    codes, ids, lengths, missing = _initial_symbols(pretokens, base, script_chars)
    symbols, starts, _ = _segmented(codes, ids, lengths, base)
    return Segmented(symbols, starts, pretokens.counts, pretokens.documents, missing)


def building_merges(bpe: Bpe) -> np.ndarray:
    """By id, the rank of the merge that makes the token, wherever it stands; -1 where the merges do not make it.

    A converted tiktoken file lists every way to split a token, but only one of them is ever taken.
    """
    alphabet = {ord(token): i for token, i in bpe.files.spec["model"]["vocab"].items() if len(token) == 1}
    codes = np.frombuffer("".join(bpe.tokens).encode("utf-32-le"), np.uint32)
    ids = np.full(codes.max() + 1, BARRIER, np.int32)
    ids[list(alphabet)] = list(alphabet.values())
    _, starts, last = _segmented(codes, ids, np.array(list(map(len, bpe.tokens))), bpe)
    return np.where(np.diff(starts) == 2, last, -1)


def _segmented(
    codes: np.ndarray, ids: np.ndarray, lengths: np.ndarray, base: Bpe
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The symbols, the pre-tokens' starts, and the rank of each pre-token's last merge."""
    table, starts = _merge_table(base), np.concatenate([[0], np.cumsum(lengths)])
    merged, last = np.zeros(len(lengths) + 1, np.int64), np.full(len(lengths), -1, np.int32)

    def run(span: tuple[int, int]) -> np.ndarray:
        first, end = span
        own = ids.take(codes[starts[first] : starts[end]])
        return _apply_merges(own, starts[first : end + 1] - starts[first], merged[first + 1 :], last[first:], *table)

    # Pages that are never reached cost no memory.
    symbols, size = np.empty(len(codes) + len(lengths), np.int32), 0
    for part in in_parallel(run, pairwise(np.linspace(0, len(lengths), 64 * CORES + 1, dtype=np.int64))):
        symbols[size : (size := size + len(part))] = part
    return symbols[:size], np.cumsum(merged), last


def _initial_symbols(
    pretokens: WordCounts, base: Bpe, script_chars: Characters | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """The bytes or code points of all pre-tokens, the id of each such code, their lengths, and what is missing."""
    data, offsets = buffers_of(pretokens.words)
    text = data[offsets[0] : offsets[-1]]
    if base.byte_level:
        ids = np.array([base.ids.get(character, BARRIER) for character in BYTE_ALPHABET], np.int32)
        return text, ids, pretokens.lengths(), []
    codes = np.frombuffer(text.tobytes().decode().replace(" ", METASPACE).encode("utf-32-le"), np.uint32)
    ids = np.full(codes.max(initial=0) + 1, BARRIER, np.int32)
    missing: list[str] = []
    for character in map(chr, np.flatnonzero(np.bincount(codes))):
        if character in base.ids:
            ids[ord(character)] = base.ids[character]
        elif not character.isascii() and (not script_chars or character in script_chars):
            ids[ord(character)] = len(base.tokens) + len(missing)
            missing.append(character)
    return codes, ids, pc.utf8_length(pretokens.words).to_numpy(), missing


def _merge_table(base: Bpe) -> tuple[np.ndarray, np.ndarray]:
    """A hash table from a merge's parts to its rank, and each rank's result."""
    left, right, joined = base.merge_ids.T
    return _hashed(left.astype(np.int64) << 32 | right), joined.copy()


@inlined
def _slot(table: np.ndarray, parts: int) -> int:
    """Where the parts are, or else the free slot that would take them."""
    at = pair_hash(parts, len(table))
    while table[at, 0] != parts and table[at, 1] != _UNRANKED:
        at = (at + 1) & (len(table) - 1)
    return at


@kernel()
def _hashed(parts: np.ndarray) -> np.ndarray:
    size = 2
    while size < 3 * len(parts):
        size *= 2
    table = np.full((size, 2), _UNRANKED, np.int64)
    for rank in range(len(parts)):  # Of a merge that is listed twice the library keeps the last, as this does.
        at = _slot(table, parts[rank])
        table[at, 0], table[at, 1] = parts[rank], rank
    return table


@inlined
def _rank(left: int, right: int, table: np.ndarray, recent: np.ndarray) -> int:
    """A barrier makes the key negative, which no merge's is. One language meets few pairs, so `recent` has most."""
    parts = pair_key(left, right)
    at = np.uint64(pair_hash(parts, _RECENT))
    if recent[at, 0] != parts:
        recent[at, 0], recent[at, 1] = parts, table[_slot(table, parts), 1]
    return int(recent[at, 1])


@kernel(nogil=True)
def _apply_merges(
    symbols: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    last: np.ndarray,
    table: np.ndarray,
    results: np.ndarray,
) -> np.ndarray:
    """Merges each pre-token in place, lowest rank first. Returns what remains, with a barrier after each pre-token."""
    longest, remaining = 1, np.empty(len(symbols) + len(starts), np.int32)
    for pretoken in range(len(starts) - 1):
        longest = max(longest, starts[pretoken + 1] - starts[pretoken])
    before, after = np.empty(longest, np.int64), np.empty(longest, np.int64)
    # A rank above its position, so that one minimum, which the compiler vectorises, finds the leftmost lowest.
    queue = np.empty(longest, np.int64)
    packed, recent = 0, np.full((_RECENT, 2), _UNRANKED, np.int64)
    for pretoken in range(len(starts) - 1):
        size = starts[pretoken + 1] - starts[pretoken]
        word = symbols[starts[pretoken] : starts[pretoken + 1]]
        for i in range(size):
            before[i], after[i] = i - 1, i + 1
            queue[i] = (_rank(word[i], word[i + 1], table, recent) if i + 1 < size else _UNRANKED) << 32 | i
        while size:
            lowest = queue[0]
            for j in range(np.uint64(size)):
                lowest = min(lowest, queue[j])
            if lowest >> 32 == _UNRANKED:
                break
            at = lowest & 0xFFFFFFFF
            left, absorbed = before[at], after[at]
            right = after[at] = after[absorbed]
            word[at], last[pretoken] = results[lowest >> 32], lowest >> 32
            queue[absorbed] = queue[at] = _UNRANKED << 32
            if right < size:
                before[right] = at
                queue[at] = _rank(word[at], word[right], table, recent) << 32 | at
            if left >= 0:
                queue[left] = _rank(word[left], word[at], table, recent) << 32 | left
        at, first = 0, packed
        while at < size:
            remaining[packed], packed, at = word[at], packed + 1, after[at]
        remaining[packed], packed = BARRIER, packed + 1
        lengths[pretoken] = packed - first
    return remaining[:packed]


@inlined
def pair_key(left: int, right: int) -> Any:
    return np.int64(left) << 32 | right


@inlined
def pair_hash(parts: int, size: int) -> int:
    return (parts * 0x2545F4914F6CDD1D >> 32) & (size - 1)
