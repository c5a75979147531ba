"""Counts of adjacent pairs, kept up to date through merges in time proportional to what each merge touches.

Only the most frequent pairs are indexed, each with a list of the places where it stood. A merge only creates pairs that
hold the new token, so older counts only fall: a heap can be corrected as it is popped, and no pair outside the index
can overtake one in it. When the index runs out, the text is packed and indexed anew. So memory stays near four bytes a
symbol, even for a base that spells the language in bytes.

A merged token keeps its id in its first cell. Its second and last cells hold its width, negated.
"""

import numpy as np

from tokext_assets.utils.jit import inlined, kernel
from tokext_assets.vocab.segment import BARRIER, Segmented, pair_hash, pair_key

MOST_PAIRS, MOST_PLACES = 200_000, 8_000_000
"""That an index starts with, unless the most frequent pairs alone have more."""
NONE = -1
# Columns of a pair and of a heap entry; slots of `sizes`.
PARTS, COUNT, FIRST, LENGTH = range(4)
ENTRY = 2
PAIRS, HEAP, PLACES, FLOOR = range(4)
_BLOCK_BITS = 4


class PairIndex:
    def __init__(self, segmented: Segmented, max_symbols: int) -> None:
        """Takes over the arrays of `segmented`."""
        self._symbols, self._starts = segmented.symbols, segmented.starts
        self._weights, self._documents = np.array(segmented.counts, np.int64), segmented.documents
        self._beside = np.zeros((2, max_symbols, 3), np.int64)
        self._ceiling = np.iinfo(np.int64).max
        """Any pair with a higher count has been popped."""
        self._index()

    def pop(self) -> tuple[int, int, int, int]:
        """The most frequent pair, lowest ids first among equals: (count, left, right, handle). Count 0 is the end."""
        while (pair := _pop(self._pairs, self._heap, self._sizes)) == NONE:
            if not self._sizes[FLOOR]:
                return 0, 0, 0, NONE
            self._ceiling = int(self._sizes[FLOOR])
            self._index()
        parts, self._ceiling = self._pairs[pair, :FIRST].tolist()
        return self._ceiling, parts >> 32, parts & 0xFFFFFFFF, pair

    def is_in_documents(self, pair: int, least: int) -> bool:
        """Whether it stands in at least so many."""
        assert self._documents is not None, "the words were counted without their documents"
        return _is_in_documents(*self._text, self._pairs, self._places, self._documents, pair, least)

    def merge(self, pair: int, token: int) -> None:
        index = self._pairs, self._places, self._slots, self._heap, self._sizes
        if not _merge(*self._text, self._weights, *index, self._beside, pair, token):
            self._index()

    def _index(self) -> None:
        self._pairs = self._places = self._heap = np.empty(0)  # Freed before the next are made.
        self._symbols = self._symbols[: _pack(self._symbols, self._starts)]
        pretokens = np.searchsorted(self._starts, np.arange(0, len(self._symbols), 1 << _BLOCK_BITS), "right") - 1
        self._text = self._symbols, self._starts, pretokens.astype(np.int32)
        found = _count_pairs(self._symbols, self._starts, self._weights)
        found = found[(found[:, 1] > 0) & (found[:, 1] <= self._ceiling)]
        found = found[np.argsort(-found[:, 1], kind="stable")]
        taken = min(MOST_PAIRS, int(np.searchsorted(np.cumsum(found[:, 2]), MOST_PLACES)))
        floor = min(found[taken, 1], found[0, 1] - 1) if taken < len(found) else 0
        found = found[found[:, 1] > floor]
        # A merge makes two pairs for each that it joins, but most of those stay under the floor.
        places = int(found[:, 2].sum())
        room = len(found) + min(2 * places, 3 * max(len(found), MOST_PAIRS)) + 1
        self._pairs, self._heap = np.empty((room, 4), np.int64), np.empty((room, 3), np.int64)
        width = np.int32 if len(self._symbols) < 2**31 else np.int64
        self._places = np.empty(places + min(2 * places, 2 * MOST_PLACES), width)
        self._slots = np.full(1 << (3 * room // 2).bit_length(), NONE, np.int32)
        self._sizes = np.array([len(found), 0, places, floor])
        first = self._pairs[: len(found)]
        first[:, :FIRST], first[:, FIRST], first[:, LENGTH] = found[:, :2], np.cumsum(found[:, 2]) - found[:, 2], 0
        _fill(self._symbols, self._pairs, self._places, self._slots, self._heap, self._sizes)


@inlined
def _slot(slots: np.ndarray, pairs: np.ndarray, parts: int) -> int:
    """Where the pair is, or else the free slot that would take it."""
    at = pair_hash(parts, len(slots))
    while slots[at] != NONE and pairs[slots[at], PARTS] != parts:
        at = (at + 1) & (len(slots) - 1)
    return at


@inlined
def _after(symbols: np.ndarray, place: int) -> int:
    return place - min(symbols[place + 1], -1)


@inlined
def _before(symbols: np.ndarray, place: int) -> int:
    """Before the first symbol comes the last, which is a barrier."""
    return place + min(symbols[place - 1], -1)


@inlined
def _holds(symbols: np.ndarray, place: int, parts: int) -> bool:
    return symbols[place] == parts >> 32 and symbols[_after(symbols, place)] == parts & 0xFFFFFFFF


@inlined
def _pretoken(starts: np.ndarray, pretokens: np.ndarray, place: int) -> int:
    pretoken = pretokens[place >> _BLOCK_BITS]
    while starts[pretoken + 1] <= place:
        pretoken += 1
    return int(pretoken)


@kernel()
def _pack(symbols: np.ndarray, starts: np.ndarray) -> int:
    packed = place = 0
    for pretoken in range(1, len(starts)):
        for cell in symbols[place : starts[pretoken]]:
            symbols[packed] = cell
            packed += cell >= BARRIER
        place, starts[pretoken] = starts[pretoken], packed
    return packed


@inlined
def _row(table: np.ndarray, parts: int) -> int:
    at = pair_hash(parts, len(table))
    while table[at, 2] and table[at, 0] != parts:
        at = (at + 1) & (len(table) - 1)
    return at


@kernel()
def _count_into(
    table: np.ndarray, size: int, symbols: np.ndarray, starts: np.ndarray, weights: np.ndarray, pretoken: int
) -> tuple[int, int]:
    """Stops at the pre-token that the table has no room for. Returns that, and the rows in use."""
    while pretoken < len(weights) and 3 * (size + starts[pretoken + 1] - starts[pretoken]) <= 2 * len(table):
        for place in range(starts[pretoken], starts[pretoken + 1] - 2):
            parts = pair_key(symbols[place], symbols[place + 1])
            if parts >= 0:
                at = _row(table, parts)
                size += not table[at, 2]
                table[at, 0] = parts
                table[at, 1] += weights[pretoken]
                table[at, 2] += 1
        pretoken += 1
    return pretoken, size


@kernel()
def _doubled(table: np.ndarray) -> np.ndarray:
    larger = np.zeros((2 * len(table), 3), np.int64)
    for row in range(len(table)):
        if table[row, 2]:
            at = _row(larger, table[row, 0])
            larger[at, 0], larger[at, 1], larger[at, 2] = table[row, 0], table[row, 1], table[row, 2]
    return larger


def _count_pairs(symbols: np.ndarray, starts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A hash table of packed text's pairs. A row has the parts, the count and the number of places."""
    table, pretoken, size = np.zeros((1 << 10, 3), np.int64), 0, 0
    while pretoken < len(weights):
        pretoken, size = _count_into(table := _doubled(table), size, symbols, starts, weights, pretoken)
    return table


@inlined
def _precedes(count: int, parts: int, heap: np.ndarray, at: int) -> bool:
    return count > heap[at, COUNT] or (count == heap[at, COUNT] and parts < heap[at, PARTS])


@inlined
def _place(heap: np.ndarray, at: int, count: int, parts: int, pair: int) -> None:
    heap[at, COUNT], heap[at, PARTS], heap[at, ENTRY] = count, parts, pair


@kernel()
def _push_from(pairs: np.ndarray, heap: np.ndarray, sizes: np.ndarray, first: int, end: int) -> None:
    for pair in range(first, end):
        count, parts = pairs[pair, COUNT], pairs[pair, PARTS]
        if count > sizes[FLOOR]:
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
def _pop(pairs: np.ndarray, heap: np.ndarray, sizes: np.ndarray) -> int:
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
            return int(top)
        _push_from(pairs, heap, sizes, top, top + 1)
    return NONE


@inlined
def _append(pairs: np.ndarray, places: np.ndarray, pair: int, place: int) -> None:
    if pair != NONE:
        places[pairs[pair, FIRST] + pairs[pair, LENGTH]] = place
        pairs[pair, LENGTH] += 1


@kernel()
def _fill(
    symbols: np.ndarray, pairs: np.ndarray, places: np.ndarray, slots: np.ndarray, heap: np.ndarray, sizes: np.ndarray
) -> None:
    for pair in range(sizes[PAIRS]):
        slots[_slot(slots, pairs, pairs[pair, PARTS])] = pair
    for place in range(len(symbols) - 1):
        parts = pair_key(symbols[place], symbols[place + 1])
        if parts >= 0:
            _append(pairs, places, slots[_slot(slots, pairs, parts)], place)
    _push_from(pairs, heap, sizes, 0, sizes[PAIRS])


@kernel()
def _is_in_documents(
    symbols: np.ndarray,
    starts: np.ndarray,
    pretokens: np.ndarray,
    pairs: np.ndarray,
    places: np.ndarray,
    documents: np.ndarray,
    pair: int,
    least: int,
) -> bool:
    seen = 0
    for place in places[pairs[pair, FIRST] : pairs[pair, FIRST] + pairs[pair, LENGTH]]:
        if _holds(symbols, place, pairs[pair, PARTS]):
            others = documents[_pretoken(starts, pretokens, place)] & ~seen
            seen |= others
            while others:
                others, least = others & (others - 1), least - 1
            if least <= 0:
                return True
    return False


@inlined
def _left_of(symbols: np.ndarray, place: int, token: int) -> int:
    """Where the new token stands twice, the pair between the two counts on the right of the first."""
    left = symbols[_before(symbols, place)]
    return BARRIER if left == token else int(left)


@inlined
def _note(beside: np.ndarray, met: np.ndarray, size: int, side: int, other: int, weight: int) -> int:
    """`beside` sums by the other token, so that the hash table is asked once for each, and not for each place."""
    if other == BARRIER:
        return size
    met[size] = 2 * other + side
    size += not beside[side, other, 1]
    beside[side, other, 0] += weight
    beside[side, other, 1] += 1
    return size


@kernel()
def _merge(
    symbols: np.ndarray,
    starts: np.ndarray,
    pretokens: np.ndarray,
    weights: np.ndarray,
    pairs: np.ndarray,
    places: np.ndarray,
    slots: np.ndarray,
    heap: np.ndarray,
    sizes: np.ndarray,
    beside: np.ndarray,
    pair: int,
    token: int,
) -> bool:
    """False if the index has no room for the new pairs, and must be made again."""
    parts, own = pairs[pair, PARTS], places[pairs[pair, FIRST] : pairs[pair, FIRST] + pairs[pair, LENGTH]]
    met, size, joined = np.empty(2 * min(len(own), token + 1) + 1, np.int64), 0, 0
    for place in own:  # In order, so that in a run such as `aaa` the leftmost pair merges first.
        if _holds(symbols, place, parts):
            weight, absorbed = weights[_pretoken(starts, pretokens, place)], _after(symbols, place)
            end = _after(symbols, absorbed)
            size = _note(beside, met, size, 0, _left_of(symbols, place, token), weight)
            size = _note(beside, met, size, 1, symbols[end], weight)
            symbols[place] = token
            symbols[place + 1] = symbols[absorbed] = symbols[end - 1] = place - end
            own[joined], joined = place, joined + 1
    for entry in met[:size]:
        side, other = entry & 1, entry >> 1
        was = pair_key(parts & 0xFFFFFFFF, other) if side else pair_key(other, parts >> 32)
        lost = slots[_slot(slots, pairs, was)]
        if lost != NONE:
            pairs[lost, COUNT] -= beside[side, other, 0]
        beside[side, other, 0] = beside[side, other, 1] = 0

    size, first_new, fits = 0, sizes[PAIRS], True
    for place in own[:joined]:
        weight = weights[_pretoken(starts, pretokens, place)]
        size = _note(beside, met, size, 0, _left_of(symbols, place, token), weight)
        size = _note(beside, met, size, 1, symbols[_after(symbols, place)], weight)
    for entry in met[:size]:
        side, other, new = entry & 1, entry >> 1, sizes[PAIRS]
        count, length = beside[side, other, 0], beside[side, other, 1]
        beside[side, other, 0], beside[side, other, 1], beside[side, other, 2] = 0, 0, NONE
        if count > sizes[FLOOR] and (new == len(pairs) or sizes[PLACES] + length > len(places)):
            fits = False
        elif count > sizes[FLOOR]:
            pairs[new, PARTS] = pair_key(token, other) if side else pair_key(other, token)
            pairs[new, COUNT], pairs[new, FIRST], pairs[new, LENGTH] = count, sizes[PLACES], 0
            slots[_slot(slots, pairs, pairs[new, PARTS])] = beside[side, other, 2] = new
            sizes[PAIRS], sizes[PLACES] = new + 1, sizes[PLACES] + length
    for place in own[: joined * fits]:
        left, right = _left_of(symbols, place, token), symbols[_after(symbols, place)]
        if left != BARRIER:
            _append(pairs, places, beside[0, left, 2], _before(symbols, place))
        if right != BARRIER:
            _append(pairs, places, beside[1, right, 2], place)
    _push_from(pairs, heap, sizes, first_new, sizes[PAIRS])
    return fits
