"""Counts each distinct chunk of the training text once, whatever the base, method and budget.

Learning then works on distinct chunks, of which a corpus has far fewer than it has words.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokext_assets.corpus.chunks import Chunking
from tokext_assets.corpus.parts import TEXT, Part
from tokext_assets.corpus.stored import Corpus
from tokext_assets.corpus.word_table import WordTable
from tokext_assets.utils.files import read_json, write_json
from tokext_assets.utils.notices import progress
from tokext_assets.utils.system import in_parallel

FORMAT_VERSION = 1
REPORT = "counts_report.json"
BYTES_PER_WORD = 32
"""A chunk counts against the cap once for each of these that it begins, so that the cap bounds memory."""
CUT = "\0"
"""Cleaning deletes NUL, so it is free to mark cuts."""
_NEVER_PRUNED_BELOW = 2_000_000
_BYTES_BETWEEN_FLUSHES = 40_000_000


@dataclass(frozen=True)
class WordCounts:
    words: pa.Array
    counts: np.ndarray
    documents: np.ndarray | None = None
    """For each word, 64 bits: document n sets bit n modulo 64. So a word is in at least as many as it has bits set."""
    dropped: int = 0
    """Occurrences lost to the cap."""

    def save(self, folder: Path) -> None:
        columns = {"word": self.words, "count": self.counts, "documents": self.documents}
        pq.write_table(pa.table({k: v for k, v in columns.items() if v is not None}), folder / "counts.parquet")
        write_json(folder / REPORT, {"format_version": FORMAT_VERSION, "dropped": self.dropped})

    @classmethod
    def load(cls, folder: Path) -> "WordCounts":
        table, dropped = pq.ParquetFile(folder / "counts.parquet").read(), read_json(folder / REPORT)["dropped"]
        documents = table["documents"].to_numpy() if "documents" in table.column_names else None
        return cls(table["word"].combine_chunks(), table["count"].to_numpy(), documents, dropped)

    def select(self, mask: pa.Array) -> "WordCounts":
        return self.like(self.words.filter(mask), mask.to_numpy(zero_copy_only=False))

    def like(self, words: pa.Array, origins: np.ndarray | slice) -> "WordCounts":
        """Other words, with the figures of those that they came from."""
        documents = None if self.documents is None else self.documents[origins]
        return WordCounts(words, self.counts[origins], documents, self.dropped)

    def lengths(self) -> np.ndarray:
        return pc.binary_length(self.words).to_numpy()


@dataclass(frozen=True)
class Counting:
    """All that decides a corpus's counts."""

    max_words: int
    chunking: Chunking
    by_document: bool


class WordCounter:
    """Counts batches of documents, or adds up counts. `seen` is the number of its first document."""

    def __init__(self, counting: Counting, seen: int = 0) -> None:
        self.counting, self.seen, self._table, self._dropped = counting, seen, WordTable(), 0

    def add(self, chunks: pa.Array, per_document: np.ndarray) -> None:
        numbers = np.arange(self.seen, seen := self.seen + len(per_document))
        documents = np.repeat(1 << numbers % 64, per_document) if self.counting.by_document else None
        self.seen = seen
        self.add_counts(WordCounts(chunks, np.ones(len(chunks), np.int64), documents))

    def add_counts(self, counts: WordCounts) -> None:
        self._table.add(counts.words, counts.counts, counts.documents)
        self._dropped += counts.dropped
        # Pruning hashes what it keeps again, so it waits for as many new words: the work stays linear.
        cost = max(self._table.size, self._table.nbytes // BYTES_PER_WORD)
        if cost > max(2 * self.counting.max_words, _NEVER_PRUNED_BELOW):
            kept = self.result()
            self._table, self._dropped = WordTable(), kept.dropped
            self._table.add(kept.words, kept.counts, kept.documents)

    def totals(self) -> WordCounts:
        return WordCounts(*self._table.totals(), self._dropped)

    def result(self) -> WordCounts:
        return capped(self.totals(), self.counting.max_words)


def count_words(texts: Iterable[pa.Array], counting: Counting) -> WordCounts:
    counter = WordCounter(counting)
    for chunks in in_parallel(counting.chunking.of, progress("counting words", " batches", items=texts)):
        counter.add(*chunks)
    return counter.result()


def count_corpus(corpus: Corpus, counting: Counting) -> WordCounts:
    counter, chunking = WordCounter(counting), counting.chunking
    identity = repr(
        (sorted(chunking.phrase_characters or ()), chunking.keeps_whitespace, counting.max_words, counting.by_document)
    )
    for counts in corpus.map("counting words", identity.encode(), partial(_count_part, counting)):
        counter.add_counts(counts)
    return counter.result()


def _count_part(counting: Counting, task: tuple[int, Part], stem: Path) -> Iterator[WordCounts]:
    """Starts afresh now and then, so that a worker's memory does not follow the size of its shard."""
    (first, part), size = task, 0
    counter = WordCounter(counting, first)
    for table in part.tables([TEXT]):
        counter.add(*counting.chunking.of(table.column(0).combine_chunks()))
        if (size := size + table.nbytes) > _BYTES_BETWEEN_FLUSHES:
            yield counter.totals()
            counter, size = WordCounter(counting, counter.seen), 0
    if size:
        yield counter.totals()


def summed(parts: Iterable[WordCounts]) -> WordCounts:
    """Distinct words in order of first appearance, which keeps the cap's choice among ties deterministic."""
    table, dropped = WordTable(), 0
    for part in parts:
        table.add(part.words, part.counts, part.documents)
        dropped += part.dropped
    return WordCounts(*table.totals(), dropped)


def capped(counts: WordCounts, max_words: int) -> WordCounts:
    cost = -(-counts.lengths() // BYTES_PER_WORD)
    if cost.sum() <= max_words:
        return counts
    # Among equally rare words, keep ones from all over the corpus and not only from its start.
    shuffled = np.random.default_rng(0).permutation(len(cost))
    order = shuffled[np.argsort(-counts.counts[shuffled], kind="stable")]
    kept = np.sort(order[np.cumsum(cost[order]) <= max_words])
    dropped = counts.dropped + int(counts.counts.sum() - counts.counts[kept].sum())
    return replace(counts.like(counts.words.take(kept), kept), dropped=dropped)


def weighted(parts: Sequence[WordCounts], weights: Sequence[float], max_words: int) -> WordCounts:
    """Scales counts up until each part's share of all bytes is its share of the weights."""
    if len(parts) == 1:
        return parts[0]
    factors = np.array([w / max(1, part.lengths() @ part.counts) for part, w in zip(parts, weights, strict=True)])
    scaled = [_scaled(part, factor) for part, factor in zip(parts, factors / factors.min(), strict=True)]
    return capped(summed(scaled), max_words)


def _scaled(part: WordCounts, factor: float) -> WordCounts:
    # A single occurrence scaled by 1.4 would round back to 1; carrying the remainders keeps the total right.
    counts = np.diff(np.rint(np.cumsum(part.counts) * factor), prepend=0)
    return replace(part, counts=counts.astype(np.int64))
