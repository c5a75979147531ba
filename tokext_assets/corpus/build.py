"""The corpus stage: a source in, `train.parquet` and `heldout.parquet` out."""

import heapq
import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokext_assets.config.languages import Language
from tokext_assets.config.scripts import having
from tokext_assets.config.sources import CorpusSettings, Source
from tokext_assets.cores import in_parallel
from tokext_assets.corpus.cleaning import make_cleaner
from tokext_assets.corpus.documents import batches, leading, read_documents
from tokext_assets.corpus.sampling import Document, sample_documents
from tokext_assets.corpus.tally import Tally
from tokext_assets.errors import UserError
from tokext_assets.files import read_json, write_json
from tokext_assets.notices import collected_warnings, progress, warn

FORMAT_VERSION = 1
REPORT = "corpus_report.json"
_SAMPLED_GROUPS, _CHARS_PER_GROUP = 24, 4000
DECOMPOSED_SHARE = 0.1
_SCHEMA = pa.schema([("text", pa.string())])


class Sampled(Protocol):
    def train_sample(self, max_chars: int, max_doc_chars: int = 2000) -> list[str]: ...


@dataclass(frozen=True)
class Corpus:
    """A folder that `build_corpus` wrote."""

    folder: Path

    @cached_property
    def report(self) -> dict[str, Any]:
        return read_json(self.folder / REPORT)

    def train(self) -> Iterator[str]:
        """Cleaned documents, in the source's order."""
        return read_documents(Source(path=str(self.folder / "train.parquet")))

    def heldout(self) -> Iterator[str]:
        """Raw documents, in order of their hashes, so that any prefix is a fair sample."""
        return read_documents(Source(path=str(self.folder / "heldout.parquet")))

    def train_batches(self, fraction: float = 1, stride: int = 1) -> Iterator[pa.Array]:
        """The same documents without a trip through Python, or an evenly spaced share of every `stride`-th batch."""
        seen = 0
        with pq.ParquetFile(self.folder / "train.parquet") as file:
            for group in range(0, file.num_row_groups, stride):
                count = file.metadata.row_group(group).num_rows
                taken = np.flatnonzero(np.diff(np.ceil(np.arange(seen, seen + count + 1) * fraction)))
                seen += count
                if len(taken):
                    texts = file.read_row_group(group, use_threads=False).column(0).combine_chunks()
                    yield texts if len(taken) == count else texts.take(taken)

    def train_sample(self, max_chars: int, max_doc_chars: int = 2000) -> list[str]:
        """Training documents from even steps through the corpus."""
        available = min(self.report["train_chars"], self.report["train_docs"] * max_doc_chars)
        step = max(1, available // max_chars)
        # A small sample of a large corpus need not unpack all of it.
        groups = pq.read_metadata(self.folder / "train.parquet").num_row_groups
        stride = max(1, min(step, groups // _SAMPLED_GROUPS, groups * _CHARS_PER_GROUP // max_chars))
        sampled = self.train_batches(stride / step, stride)
        return leading((text for batch in sampled for text in batch.to_pylist()), max_chars, max_doc_chars)


def build_corpus(
    settings: CorpusSettings,
    folder: Path,
    language: Language | None = None,
    normalizer: str = "none",
    hold_out: bool = True,
    batch_size: int = 1000,
    on_batch: Callable[[pa.Array], None] | None = None,
    keep_whitespace: bool = False,
) -> Corpus:
    """`on_batch` is given the training documents as they are written, on another thread."""
    folder.mkdir(exist_ok=True)
    tally = Tally()
    heldout: list[Document] = []
    with collected_warnings() as warnings:
        keeps = language.keeps_whitespace if language else keep_whitespace
        documents = sample_documents(settings, make_cleaner(normalizer, settings.max_doc_chars, keeps), tally)
        if hold_out:
            documents = _withhold(documents, settings, heldout)
        with progress(f"reading {Path(settings.label).name}", " docs") as bar:
            texts = map(itemgetter(2, 3), documents)
            train_docs, train_chars = _write(folder / "train.parquet", texts, batch_size, on_batch, bar.update)
        raw = ((text.encode(), len(text)) for _, text, _, _ in heldout)
        heldout_docs, heldout_chars = _write(folder / "heldout.parquet", raw, batch_size)
        if not train_docs:
            problem = "holds one document, and one must be held out" if heldout else "holds no text"
            raise UserError(
                f"{settings.label} {problem} ({tally.rows:,} rows read, dropped: {dict(tally.dropped) or 'none'}). "
                "Check the source and text_field."
            )
        report = {
            "format_version": FORMAT_VERSION,
            "source": settings.label,
            "normalizer": normalizer,
            "rows_read": tally.rows,
            "dropped": dict(tally.dropped),
            "reached_samples": train_docs + heldout_docs == settings.samples,
            "train_docs": train_docs,
            "train_chars": train_chars,
            "heldout_docs": heldout_docs,
            "heldout_chars": heldout_chars,
        }
        write_json(folder / REPORT, report)
        share = _script_share(Corpus(folder), language) if language else None
        if language:
            _warn_if_decomposed(Corpus(folder))
    write_json(folder / REPORT, report | {"script_share": share, "warnings": warnings})
    return Corpus(folder)


def _withhold(documents: Iterable[Document], settings: CorpusSettings, heldout: list[Document]) -> Iterator[Document]:
    """Passes on all but the documents of highest hash, which end in `heldout`: an even sample, in bounded memory."""
    total = 0
    for document in documents:
        total += 1
        heapq.heappush(heldout, document)
        if len(heldout) > settings.heldout_docs:
            yield heapq.heappop(heldout)
    while len(heldout) > max(1, int(total * settings.heldout_fraction)):
        yield heapq.heappop(heldout)
    heldout.sort(reverse=True)


def _write(
    path: Path,
    texts: Iterable[tuple[bytes, int]],
    batch_size: int,
    on_batch: Callable[[pa.Array], None] | None = None,
    advance: Callable[[int], object] = int,
) -> tuple[int, int]:
    """`texts` come with their lengths in characters."""

    documents = chars = 0

    def write(batch: list[tuple[bytes, int]]) -> pa.Array:
        nonlocal documents, chars
        data, lengths = zip(*batch, strict=True)
        # Joined at once, where Arrow's builder would grow its buffer many times.
        offsets = np.cumsum([0, *map(len, data)], dtype=np.int32)
        column = pa.StringArray.from_buffers(len(data), pa.py_buffer(offsets), pa.py_buffer(b"".join(data)))
        writer.write_table(pa.table([column], schema=_SCHEMA))
        documents, chars = documents + len(batch), chars + sum(lengths)
        advance(len(batch))
        return column

    with pq.ParquetWriter(path, _SCHEMA, compression="lz4", use_dictionary=False, write_statistics=False) as writer:
        # A thread each, in order: reading holds the GIL, and writing and counting do not.
        written = in_parallel(write, batches(texts, batch_size, length=itemgetter(1)), threads=1)
        with closing(written):
            deque(in_parallel(on_batch, written, threads=1) if on_batch else written, maxlen=0)
    return documents, chars


def _warn_if_decomposed(corpus: Corpus) -> None:
    words = " ".join(corpus.train_sample(100_000)).split()
    # Longer only: NFC also takes some letters apart, such as Hindi's with a dot below.
    share = sum(len(unicodedata.normalize("NFC", word)) < len(word) for word in words) / max(1, len(words))
    if share > DECOMPOSED_SHARE:
        warn(
            f"{share:.0%} of the words of {corpus.report['source']} are in decomposed Unicode (NFD), with accents "
            "apart from letters. Most text is composed, and tokens of one form do not match the other. Set "
            "script_normalizer=nfc, unless the model will read decomposed text."
        )


def _script_share(corpus: Corpus, language: Language) -> float:
    counts = Counter("".join(corpus.train_sample(100_000)))
    letters = having(r"[\p{L}\p{M}]", counts)
    ours = letters & (language.word_characters | language.characters)
    share = sum(counts[c] for c in ours) / max(1, sum(counts[c] for c in letters))
    if share < 0.5:
        warn(
            f"{corpus.report['source']} is mostly in another script: {share:.0%} of its letters are "
            f"{', '.join(language.scripts)}, the script of {language.name}. Check `language` and the corpus."
        )
    return round(share, 4)
