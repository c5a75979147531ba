"""Counts each distinct chunk of the training text once, whatever the base, method and budget.

A chunk ends before a space, where every known pre-tokenizer cuts too. Learning then works on distinct chunks,
of which a corpus has far fewer than it has words.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokext_assets.config.scripts import Characters, character_class
from tokext_assets.cores import in_parallel
from tokext_assets.corpus.word_table import WordTable, buffers_of, strings_of
from tokext_assets.files import read_json, write_json
from tokext_assets.notices import progress

FORMAT_VERSION = 1
REPORT = "counts_report.json"
BYTES_PER_WORD = 32
"""A chunk counts against the cap once for each of these that it begins, so that the cap bounds memory."""
MAX_CHUNK_CHARS = 256
CUT = "\0"
"""Cleaning deletes NUL, so it is free to mark cuts."""
_NEVER_PRUNED_BELOW = 2_000_000


@dataclass(frozen=True)
class WordCounts:
    words: pa.Array
    counts: np.ndarray
    dropped: int = 0
    """Occurrences lost to the cap."""

    def save(self, folder: Path) -> None:
        pq.write_table(pa.table({"word": self.words, "count": self.counts}), folder / "counts.parquet")
        write_json(folder / REPORT, {"format_version": FORMAT_VERSION, "dropped": self.dropped})

    @classmethod
    def load(cls, folder: Path) -> "WordCounts":
        table = pq.ParquetFile(folder / "counts.parquet").read()
        return cls(table["word"].combine_chunks(), table["count"].to_numpy(), read_json(folder / REPORT)["dropped"])

    def select(self, mask: pa.Array) -> "WordCounts":
        return WordCounts(self.words.filter(mask), self.counts[mask.to_numpy(zero_copy_only=False)], self.dropped)

    def lengths(self) -> np.ndarray:
        return pc.binary_length(self.words).to_numpy()


class WordCounter:
    """Counts batches of documents. With `phrase_characters`, a space after one of them does not end a chunk."""

    def __init__(self, max_words: int, phrase_characters: Characters | None = None) -> None:
        self.max_words, self.phrase_characters = max_words, phrase_characters
        self._table, self._dropped = WordTable(), 0

    def chunks(self, documents: pa.Array) -> pa.Array:
        return _chunks(documents.cast(pa.large_string()), self.phrase_characters)

    def add(self, chunks: pa.Array) -> None:
        self._table.add(chunks, np.ones(len(chunks), np.int64))
        # Pruning hashes what it keeps again, so it waits for as many new words: the work stays linear.
        cost = max(self._table.size, self._table.nbytes // BYTES_PER_WORD)
        if cost > max(2 * self.max_words, _NEVER_PRUNED_BELOW):
            kept = self.result()
            self._table, self._dropped = WordTable(), kept.dropped
            self._table.add(kept.words, kept.counts)

    def result(self) -> WordCounts:
        return capped(WordCounts(*self._table.totals(), self._dropped), self.max_words)


def count_words(texts: Iterable[pa.Array], max_words: int, phrase_characters: Characters | None = None) -> WordCounts:
    counter = WordCounter(max_words, phrase_characters)
    for chunks in in_parallel(counter.chunks, progress("counting words", " batches", items=texts)):
        counter.add(chunks)
    return counter.result()


def _chunks(texts: pa.Array, phrase_characters: Characters | None) -> pa.Array:
    if phrase_characters:
        others = character_class(phrase_characters, negated=True)
        chunks = pc.split_pattern(pc.replace_substring_regex(texts, f"({others}) ", rf"\1{CUT} "), CUT).flatten()
    else:  # The same bytes under more offsets.
        text, offsets = buffers_of(texts)
        cuts = np.append(text[: offsets[-1]] == ord(" "), True)
        cuts[: offsets[0]], cuts[offsets] = False, True
        chunks = strings_of(text, np.flatnonzero(cuts))
    # Unspaced scripts give chunks as long as a paragraph, and segmenting one is quadratic.
    long = pc.greater(pc.binary_length(chunks), 4 * MAX_CHUNK_CHARS)
    if not pc.any(long).as_py():
        return chunks
    pieces = [
        text[start : start + MAX_CHUNK_CHARS]
        for text in chunks.filter(long).to_pylist()
        for start in range(0, len(text), MAX_CHUNK_CHARS)
    ]
    return pa.concat_arrays([chunks.filter(pc.invert(long)), pa.array(pieces, pa.large_string())])


def summed(parts: Sequence[WordCounts]) -> WordCounts:
    """Distinct words in order of first appearance, which keeps the cap's choice among ties deterministic."""
    table = WordTable()
    for part in parts:
        table.add(part.words, part.counts)
    return WordCounts(*table.totals(), sum(part.dropped for part in parts))


def capped(counts: WordCounts, max_words: int) -> WordCounts:
    cost = -(-counts.lengths() // BYTES_PER_WORD)
    if cost.sum() <= max_words:
        return counts
    # Among equally rare words, keep ones from all over the corpus and not only from its start.
    shuffled = np.random.default_rng(0).permutation(len(cost))
    order = shuffled[np.argsort(-counts.counts[shuffled], kind="stable")]
    kept = np.sort(order[np.cumsum(cost[order]) <= max_words])
    dropped = counts.dropped + int(counts.counts.sum() - counts.counts[kept].sum())
    return WordCounts(counts.words.take(kept), counts.counts[kept], dropped)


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
    return WordCounts(part.words, counts.astype(np.int64), part.dropped)
