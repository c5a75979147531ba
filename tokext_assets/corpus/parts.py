"""A part of a corpus: cleaned documents that are either stored, or read again from a shard of the source."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokext_assets.corpus.chat import Chat
from tokext_assets.corpus.cleaning import Cleaning
from tokext_assets.corpus.documents import batches
from tokext_assets.corpus.shards import Shard
from tokext_assets.corpus.tally import Tally
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import replacing

TEXT, MESSAGES, RAW = "text", "messages", "raw"
"""The columns: cleaned text; a chat as JSON; and the text before cleaning, where that differs."""


@dataclass(frozen=True)
class StoredPart:
    path: Path
    docs: int

    def tables(self, columns: list[str], every: int = 1) -> Iterator[pa.Table]:
        with pq.ParquetFile(self.path) as file:
            for group in range(0, file.num_row_groups, every):
                yield file.read_row_group(group, columns, use_threads=False)


@dataclass(frozen=True)
class SourcePart:
    shard: Shard
    cleaning: Cleaning
    chosen: np.ndarray
    """One bit for each document of the shard."""

    @property
    def docs(self) -> int:
        return int(np.bitwise_count(self.chosen).sum())

    def raw_documents(self) -> Iterator[str]:
        found, docs = 0, self.docs
        for document in islice(compress(self.shard.documents(Tally()), np.unpackbits(self.chosen).data), docs):
            found += 1
            yield document
        if found < docs:
            raise UserError("a file of the corpus changed while it was being read. Run again once it is complete.")

    def tables(self, columns: list[str]) -> Iterator[pa.Table]:
        clean = self.cleaning.cleaner()
        for raw in batches(self.raw_documents()):
            yield table_of(raw, list(map(clean, raw)), columns)


Part = StoredPart | SourcePart


def table_of(raw: list[str], cleaned: list[tuple[str, bytes]], columns: list[str]) -> pa.Table:
    # Joined at once, where Arrow's builder would grow its buffer many times.
    data = [encoded for _, encoded in cleaned]
    offsets = np.cumsum([0, *map(len, data)], dtype=np.int32)
    table = {TEXT: pa.StringArray.from_buffers(len(data), pa.py_buffer(offsets), pa.py_buffer(b"".join(data)))}
    if MESSAGES in columns:
        table[MESSAGES] = pa.array([each.as_json() if isinstance(each, Chat) else None for each in raw], pa.string())
    if RAW in columns:
        changed = [None if before == after else before for before, (after, _) in zip(raw, cleaned, strict=True)]
        table[RAW] = pa.array(changed, pa.string())
    return pa.table(table).select(columns)


def write_tables(path: Path, columns: list[str], tables: Iterable[pa.Table]) -> None:
    schema = pa.schema(dict.fromkeys(columns, pa.string()))
    with (
        replacing(path) as temporary,
        pq.ParquetWriter(temporary, schema, compression="lz4", use_dictionary=False, write_statistics=False) as writer,
    ):
        for table in filter(len, tables):
            writer.write_table(table.select(columns))
