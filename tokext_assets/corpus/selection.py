"""Which of the scanned documents are kept. It is decided on hashes alone, so no text has to be held or moved."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import xxhash

from tokext_assets.corpus.scanning import EMPTY, Scan
from tokext_assets.corpus.tally import Tally
from tokext_assets.utils.workers import ShardJob

HASHES_IN_A_TASK = 2_000_000
_HASH_BITS, _BIN_BITS = 63, 12


class Selection:
    """Starts as the first of each set of equal documents. It takes one byte for each document that was read."""

    def __init__(self, job: ShardJob, scans: Sequence[Scan]) -> None:
        self.scans, self.tally = scans, Tally.total(scan.tally for scan in scans)
        self.kept = np.concatenate([scan.hashes() != EMPTY for scan in scans])
        self._starts = np.cumsum([0, *(scan.docs for scan in scans)])
        count = max(1, -(-len(self.kept) // HASHES_IN_A_TASK))
        edges = [(number << _HASH_BITS) // count for number in range(count + 1)]
        name = xxhash.xxh3_64_hexdigest(repr([scan.index.name for scan in scans]).encode())
        tasks = {f"duplicates-{name}-{low}": (low, high - 1) for low, high in pairwise(edges)}
        for duplicates in job.map("finding duplicates", partial(_duplicates, scans), tasks, 16 * len(self.kept)):
            self.drop(duplicates, "duplicate")

    def __len__(self) -> int:
        return int(np.count_nonzero(self.kept))

    def by_scan(self, mask: np.ndarray) -> list[np.ndarray]:
        return np.split(mask, self._starts[1:-1])

    def chosen(self) -> dict[int, np.ndarray]:
        """By the number of each shard that has a kept document, one bit for each of its documents."""
        return {scan.number: np.packbits(own) for scan, own in self._kept_by_scan() if own.any()}

    def drop(self, documents: np.ndarray, reason: str) -> None:
        """By a mask, or by their positions."""
        self.tally.dropped[reason] += int(np.count_nonzero(self.kept[documents]))
        self.kept[documents] = False

    def first(self, count: int) -> np.ndarray:
        mask = self.kept.copy()
        mask[np.flatnonzero(mask)[count:]] = False
        return mask

    def highest(self, count: int) -> np.ndarray:
        """The kept documents of highest hash: a uniform sample, which neither their order nor their files affect."""
        if not 0 < count < len(self):
            return self.kept & bool(count)
        shift = _HASH_BITS - _BIN_BITS
        bins = sum(np.bincount(hashes >> shift, minlength=1 << _BIN_BITS) for hashes in self._kept_hashes())
        from_top = np.cumsum(np.flip(bins))
        edge = (1 << _BIN_BITS) - 1 - (steps := int(np.searchsorted(from_top, count)))
        inside = np.sort(np.concatenate([hashes[hashes >> shift == edge] for hashes in self._kept_hashes()]))
        least = inside[from_top[steps] - count]
        return self.kept & np.concatenate([scan.hashes() >= least for scan in self.scans])

    def among(self, hashes: Sequence[int]) -> np.ndarray:
        return np.concatenate([np.isin(scan.hashes(), np.array(hashes, np.int64)) for scan in self.scans])

    def chars(self) -> int:
        return sum(int(scan.lengths()[own].sum()) for scan, own in self._kept_by_scan())

    def _kept_by_scan(self) -> Iterator[tuple[Scan, np.ndarray]]:
        return zip(self.scans, self.by_scan(self.kept), strict=True)

    def _kept_hashes(self) -> Iterator[np.ndarray]:
        return (scan.hashes()[own] for scan, own in self._kept_by_scan())


def _duplicates(scans: Sequence[Scan], between: tuple[int, int], stem: Path) -> Iterator[np.ndarray]:
    """The positions of all but the first document with each hash in that range."""
    hashes, positions, start = [], [], 0
    for scan in scans:
        own_hashes, own_positions = scan.with_hashes_between(*between)
        hashes.append(own_hashes)
        positions.append(own_positions + start)
        start += scan.docs
    _, firsts = np.unique(np.concatenate(hashes), return_index=True)
    yield np.delete(np.concatenate(positions), firsts)
