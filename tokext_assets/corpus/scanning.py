"""The first pass over a source: reads enough of it, and notes each document's hash and length."""

from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokext_assets.corpus.chat import Chat, document_hash
from tokext_assets.corpus.cleaning import Cleaning
from tokext_assets.corpus.documents import batches
from tokext_assets.corpus.parts import table_of, write_tables
from tokext_assets.corpus.shards import Shard
from tokext_assets.corpus.tally import Tally
from tokext_assets.utils.files import replacing
from tokext_assets.utils.notices import progress
from tokext_assets.utils.workers import ShardJob

EMPTY = -1
"""In place of the hash of a document that cleaning leaves nothing of."""


@dataclass(frozen=True)
class Amount:
    """Reading may stop once it has both."""

    docs: int
    chars: int

    def __mul__(self, factor: float) -> "Amount":
        return Amount(int(np.ceil(self.docs * factor)), int(np.ceil(self.chars * factor)))


@dataclass(frozen=True)
class Scan:
    number: int
    """Of the shard, in the source's order."""
    docs: int
    chars: int
    is_whole: bool
    has_chats: bool
    tally: Tally
    index: Path
    copy: Path | None
    """The cleaned documents."""

    def hashes(self) -> np.ndarray:
        return self._row(0)

    def lengths(self) -> np.ndarray:
        return self._row(1)

    def with_hashes_between(self, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
        """Those hashes, both ends included, and their documents' positions."""
        ordered = self._row(2)
        span = slice(np.searchsorted(ordered, low), np.searchsorted(ordered, high, "right"))
        return np.array(ordered[span]), np.array(self._row(3)[span])

    def _row(self, row: int) -> np.ndarray:
        return np.load(self.index, mmap_mode="r")[row]


@dataclass(frozen=True)
class Scanner:
    job: ShardJob
    shards: Sequence[Shard]
    label: str
    cleaning: Cleaning
    copied_columns: list[str]
    """Empty for no copy."""
    batch_size: int = 1000

    def scan(self, numbers: Sequence[int], most: Amount | None = None) -> list[Scan]:
        """`most` is of each shard."""
        limit = f"-{most.docs}-{most.chars}" if most else ""
        tasks = {f"scan-{number}{limit}": (number, self.shards[number]) for number in numbers}
        work = partial(_scan, self.cleaning, self.copied_columns, self.batch_size, most)
        size = sum(self.shards[number].size for number in numbers)
        return list(self.job.map(f"reading {self.label}", work, tasks, size))


def _scan(
    cleaning: Cleaning, columns: list[str], batch_size: int, most: Amount | None, task: tuple[int, Shard], stem: Path
) -> Iterator[Scan]:
    (number, shard), tally, clean = task, Tally(), cleaning.cleaner()
    hashes, lengths, chars, is_whole, has_chats = array("q"), array("q"), 0, False, False

    def read() -> Iterator[tuple[str, tuple[str, bytes]]]:
        nonlocal chars, is_whole, has_chats
        for raw in progress("reading", " docs", items=shard.documents(tally)):
            text, data = cleaned = clean(raw)
            hashes.append(document_hash(raw, data) if data else EMPTY)
            lengths.append(len(text))
            chars, has_chats = chars + len(text), has_chats or isinstance(raw, Chat)
            yield raw, cleaned
            if most and len(hashes) >= most.docs and chars >= most.chars:
                return
        is_whole = True

    def tables(documents: Iterator[tuple[str, tuple[str, bytes]]]) -> Iterator[pa.Table]:
        for batch in batches(documents, batch_size, length=lambda document: len(document[0])):
            yield table_of([raw for raw, _ in batch], [cleaned for _, cleaned in batch], columns)

    if copy := stem.with_suffix(".parquet") if columns else None:
        write_tables(copy, columns, tables(read()))
    else:
        deque(read(), maxlen=0)
    tally.dropped["empty_after_cleaning"] += hashes.count(EMPTY)
    order = np.argsort(hashes, kind="stable")
    with replacing(index := stem.with_suffix(".npy")) as temporary, temporary.open("wb") as file:
        np.save(file, np.array([hashes, lengths, np.take(hashes, order), order], np.int64))
    yield Scan(number, len(hashes), chars, is_whole, has_chats, tally, index, copy)
