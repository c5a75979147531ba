"""A corpus that was built: its report, its held-out text, and its training text in parts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from tokext_assets.config.sources import CorpusSettings, Source
from tokext_assets.corpus.chat import Chat, as_chat
from tokext_assets.corpus.cleaning import Cleaning
from tokext_assets.corpus.documents import first_documents, interleaved, read_documents
from tokext_assets.corpus.parts import MESSAGES, TEXT, Part, SourcePart, StoredPart
from tokext_assets.corpus.shards import even_shards, signature_of
from tokext_assets.utils.files import read_versioned
from tokext_assets.utils.workers import Work, Workers

R = TypeVar("R")

FORMAT_VERSION = 3
"""Version 1 is always a copy, in one part, with no chats. Version 2 holds a chat as its turns alone."""
REPORT, HELDOUT, CHOSEN = "corpus_report.json", "heldout.parquet", "chosen.npz"
SOURCES = "sources"
_SAMPLED_GROUPS, _CHARS_PER_GROUP = 24, 4000


def part_name(number: int) -> str:
    return f"train-{number:06}.parquet" if number else "train.parquet"


@dataclass(frozen=True)
class Corpus:
    """Of a large source, the folder holds only a sample of the training text, and which documents make up the rest.

    One that is made of several sources has a corpus in a folder for each.
    """

    folder: Path
    source: CorpusSettings | None = field(default=None, compare=False)
    """Where the source is today. It may have moved since."""
    workers: Workers = field(default_factory=Workers, compare=False)

    @cached_property
    def report(self) -> dict[str, Any]:
        return read_versioned(self.folder / REPORT, FORMAT_VERSION)

    @cached_property
    def by_source(self) -> list[tuple["Corpus", float]]:
        """With their shares."""
        settings = self.source.by_source() if self.source else {}
        return [
            (Corpus(self.folder / SOURCES / name, settings[name][0] if settings else None, self.workers), share)
            for name, share in sorted(self.report.get("sources", {}).items())
        ] or [(self, 1.0)]

    def heldout(self) -> Iterator[str]:
        """Raw documents, in order of their hashes, so that any prefix is a fair sample."""
        if "sources" in self.report:
            return interleaved([(corpus.heldout(), share) for corpus, share in self.by_source])
        return read_documents(Source(path=str(self.folder / HELDOUT)))

    def train(self) -> Iterator[str]:
        """Cleaned documents, in the source's order."""
        return (text for batch in self.train_batches() for text in batch.to_pylist())

    def train_batches(self, fraction: float = 1) -> Iterator[pa.Array]:
        """The same documents without a trip through Python, or an evenly spaced share of them."""
        return _evenly((table for part in self.parts for table in part.tables([TEXT])), fraction)

    def train_sample(self, max_chars: int, max_doc_chars: int = 2000) -> list[str]:
        """Training documents from even steps through the corpus."""
        if "sources" in self.report:
            samples = ((c.train_sample(1 + int(max_chars * w), max_doc_chars), w) for c, w in self.by_source)
            return list(interleaved(list(samples)))
        return first_documents(self._sample(TEXT, max_chars, max_doc_chars), max_chars, max_doc_chars)

    def chats(self, max_chars: int, max_doc_chars: int) -> Iterator[Chat]:
        """Those of the same sample that are chats, as they were before cleaning."""
        rows = self._sample(MESSAGES, max_chars, max_doc_chars) if self.report.get("has_chats") else ()
        return filter(None, map(as_chat, rows))

    def map(self, label: str, identity: bytes, work: Work[tuple[int, Part], R]) -> Iterator[R]:
        """Each task is a part, after the number of its first document. `identity` tells this work from any other."""
        firsts = np.cumsum([0, *(part.docs for part in self.parts)]).tolist()
        tasks = {f"part-{number}": task for number, task in enumerate(zip(firsts, self.parts, strict=False))}
        read_again = [each.source for each, _ in self.by_source if each.source and each.report.get("in_place")]
        layout = repr((self.folder.name, firsts, signature_of(read_again))).encode()
        with self.workers.job(xxhash.xxh3_128_hexdigest(layout + identity)) as job:
            yield from job.map(label, work, tasks, self.report["train_chars"])

    @cached_property
    def parts(self) -> list[Part]:
        if "sources" in self.report:
            return [part for corpus, _ in self.by_source for part in corpus.parts]
        if not (in_place := self.report.get("in_place")):
            return list(self._stored)
        assert self.source, "a corpus that was not copied needs its source"
        shards, cleaning = even_shards(self.source, in_place["shard_bytes"]), Cleaning(**in_place["cleaning"])
        with np.load(self.folder / CHOSEN) as chosen:
            return [SourcePart(shards[int(number)], cleaning, bits) for number, bits in chosen.items()]

    @cached_property
    def _stored(self) -> list[StoredPart]:
        paths = (self.folder / part_name(number) for number in range(self.report.get("stored_parts", 1)))
        return [StoredPart(path, pq.read_metadata(path).num_rows) for path in paths]

    def _sample(self, column: str, max_chars: int, max_doc_chars: int) -> Iterator[Any]:
        """A small sample of a large corpus need not unpack all of it."""
        per_document = min(self.report["train_chars"] / self.report["train_docs"], max_doc_chars)
        wanted, stored_docs = max_chars / per_document, sum(part.docs for part in self._stored)
        parts: list[Any] = self._stored if wanted <= stored_docs else self.parts
        fraction = min(1, wanted / sum(part.docs for part in parts))
        skip = max(1, min(int(1 / fraction), len(parts) // _SAMPLED_GROUPS))
        parts, fraction = parts[::skip], fraction * skip
        if isinstance(parts[0], SourcePart):
            tables = (table for part in parts for table in part.tables([column]))
        else:
            groups = sum(pq.read_metadata(part.path).num_row_groups for part in parts)
            most = min(groups // max(len(parts), _SAMPLED_GROUPS), groups * _CHARS_PER_GROUP // max_chars)
            every = max(1, min(int(1 / fraction), most))
            tables, fraction = (table for part in parts for table in part.tables([column], every)), fraction * every
        return (value for batch in _evenly(tables, fraction) for value in batch.to_pylist())


def _evenly(tables: Iterable[pa.Table], fraction: float) -> Iterator[pa.Array]:
    seen = 0
    for table in tables:
        taken = np.flatnonzero(np.diff(np.ceil(np.arange(seen, seen + len(table) + 1) * fraction)))
        seen += len(table)
        if len(taken):
            values = table.column(0).combine_chunks()
            yield values if len(taken) == len(table) else values.take(taken)
