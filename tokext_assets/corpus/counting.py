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
from tokext_assets.files import read_json, write_json
from tokext_assets.notices import progress

FORMAT_VERSION = 1
REPORT = "counts_report.json"
BYTES_PER_WORD = 32
"""A chunk counts against the cap once for each of these that it begins, so that the cap bounds memory."""
MAX_CHUNK_CHARS = 256
CUT = "\0"
"""Cleaning deletes NUL, so it is free to mark cuts."""
_MERGE_AFTER_BYTES = 96 << 20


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


def count_words(texts: Iterable[pa.Array], max_words: int, phrase_characters: Characters | None = None) -> WordCounts:
    """Counts batches of documents. With `phrase_characters`, a space after one of them does not end a chunk."""

    def count(batch: pa.Array) -> WordCounts:
        chunks = _chunks(batch.cast(pa.large_string()), phrase_characters)
        return summed([WordCounts(chunks, np.ones(len(chunks), np.int64))])

    total = summed([])
    pending: list[WordCounts] = []
    for counted in in_parallel(count, progress("counting words", " batches", items=texts)):
        pending.append(counted)
        # Merging rehashes the total, so it waits for as much new text: the work stays linear.
        if sum(part.words.nbytes for part in pending) > max(_MERGE_AFTER_BYTES, total.words.nbytes):
            total, pending = capped(summed([total, *pending]), max_words), []
    return capped(summed([total, *pending]), max_words)


def _chunks(texts: pa.Array, phrase_characters: Characters | None) -> pa.Array:
    if phrase_characters:
        others = character_class(phrase_characters, negated=True)
        marked = pc.replace_substring_regex(texts, f"({others}) ", rf"\1{CUT} ")
    else:
        marked = pc.replace_substring(texts, " ", f"{CUT} ")
    chunks = pc.split_pattern(marked, CUT).flatten()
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
    encoded = pa.concat_arrays([pa.array([], pa.large_string()), *(part.words for part in parts)]).dictionary_encode()
    counts = np.zeros(len(encoded.dictionary), np.int64)
    if parts:
        np.add.at(counts, encoded.indices.to_numpy(), np.concatenate([part.counts for part in parts]))
    return WordCounts(encoded.dictionary, counts, sum(part.dropped for part in parts))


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
