"""Distinct, cleaned documents, sampled across shards."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from tokext_assets.config.sources import CorpusSettings
from tokext_assets.corpus.cleaning import content_hash
from tokext_assets.corpus.documents import Shard, shards_of
from tokext_assets.corpus.tally import Tally


class Document(NamedTuple):
    hash: int
    raw: str
    cleaned: str


def sample_documents(settings: CorpusSettings, clean: Callable[[str], str], tally: Tally) -> Iterator[Document]:
    """Each shard gives an equal share of `samples`; what short shards leave over goes to the others."""
    wanted = settings.samples
    unfinished = [_Cursor(shard) for shard in shards_of(settings)]
    # An unnamed SQLite database spills to disk, so the hashes seen take constant memory.
    with closing(sqlite3.connect("")) as seen:
        seen.execute("create table seen (hash integer primary key)")

        def distinct(documents: Iterator[str]) -> Iterator[Document]:
            for raw in documents:
                cleaned = clean(raw)
                key = content_hash(cleaned)
                if not cleaned:
                    tally.dropped["empty_after_cleaning"] += 1
                elif seen.execute("insert or ignore into seen values (?)", (key,)).rowcount:
                    yield Document(key, raw, cleaned)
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
