"""Distinct, cleaned documents, sampled across shards."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

import numpy as np

from tokext_assets.config.sources import CorpusSettings
from tokext_assets.corpus.cleaning import Cleaner, content_hash
from tokext_assets.corpus.documents import Shard, shards_of
from tokext_assets.corpus.tally import Tally

_HASHES_IN_A_SET = 400_000


Document = tuple[int, str, bytes, int]
"""Its hash, its raw text, its cleaned text, and the characters in that. Plain, since millions are made."""


def sample_documents(settings: CorpusSettings, clean: Cleaner, tally: Tally) -> Iterator[Document]:
    """Each shard gives an equal share of `samples`; what short shards leave over goes to the others."""
    wanted = settings.samples
    unfinished = [_Cursor(shard) for shard in shards_of(settings)]
    seen = _Hashes()

    def distinct(documents: Iterator[str]) -> Iterator[Document]:
        for raw in documents:
            cleaned, data = clean(raw)
            if not data:
                tally.dropped["empty_after_cleaning"] += 1
            elif seen.add(key := content_hash(data)):
                yield key, raw, data, len(cleaned)
            else:
                tally.dropped["duplicate"] += 1

    while wanted and unfinished:
        for index, cursor in enumerate(unfinished):
            share = -(-wanted // (len(unfinished) - index)) if settings.diversify else wanted
            for document in islice(distinct(cursor.resume(tally)), share):
                wanted -= 1
                yield document
        unfinished = [cursor for cursor in unfinished if not cursor.finished]
    tally.settle()


class _Hashes:
    """A set in about 8 bytes a member, where Python's takes 80: all but the newest are in a sorted array."""

    def __init__(self) -> None:
        self._sorted = np.empty(0, np.int64).data
        self._newest: set[int] = set()

    def add(self, key: int) -> bool:
        """Whether it is new."""
        at = bisect_left(self._sorted, key)
        if key in self._newest or (at < len(self._sorted) and self._sorted[at] == key):
            return False
        self._newest.add(key)
        if len(self._newest) > max(_HASHES_IN_A_SET, len(self._sorted) // 16):
            self._sorted = np.sort(np.append(self._sorted, np.fromiter(self._newest, np.int64))).data
            self._newest = set()
        return True


class _Cursor:
    """A place in a shard. It reopens the shard to go on, since thousands cannot be held open."""

    def __init__(self, shard: Shard) -> None:
        self.shard, self.taken, self.finished = shard, 0, False

    def resume(self, tally: Tally) -> Iterator[str]:
        rows, dropped, places = tally.rows, tally.dropped.copy(), tally.unparsable_at.copy()
        documents = self.shard(tally)
        for _ in islice(documents, self.taken):
            pass
        tally.rows, tally.dropped, tally.unparsable_at = rows, dropped, places  # Those rows were counted before.
        for document in documents:
            self.taken += 1
            yield document
        self.finished = True
