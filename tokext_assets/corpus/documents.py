"""Any source as raw, non-blank documents."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, starmap
from operator import itemgetter
from typing import Any, TypeVar

from tokext_assets.config.sources import CorpusSettings, EvaluationText, Source
from tokext_assets.corpus.shards import files_as_shards
from tokext_assets.corpus.tally import Tally
from tokext_assets.utils.errors import UserError

T = TypeVar("T")

BATCH_CHARS = 2_000_000
_CHARS_PER_SHARD = 2000


def read_documents(source: Source, tally: Tally | None = None) -> Iterator[str]:
    """Raw documents in file order, within `skip_docs` and `num_docs` if the source has them."""
    if isinstance(source, CorpusSettings) and source.sources:
        yield from interleaved([(read_documents(own), share) for own, share in source.by_source().values()])
        return
    tally = tally or Tally()
    documents: Iterator[str] = chain.from_iterable(shard.documents(tally) for shard in files_as_shards(source))
    if isinstance(source, EvaluationText):
        stop = source.skip_docs + source.num_docs if source.num_docs else None
        documents = islice(documents, source.skip_docs, stop)
    yield from documents
    tally.settle()


def batches(
    documents: Iterable[T], size: int = 1000, max_chars: int = BATCH_CHARS, length: Callable[[Any], int] = len
) -> Iterator[list[T]]:
    """Batches bounded in characters too, so that long documents do not multiply memory."""
    batch: list[T] = []
    chars = 0
    for document in documents:
        batch.append(document)
        chars += length(document)
        if len(batch) >= size or chars >= max_chars:
            yield batch
            batch, chars = [], 0
    if batch:
        yield batch


def first_documents(documents: Iterable[str], max_chars: int, max_doc_chars: int | None = None) -> list[str]:
    """The first documents, up to the one that reaches `max_chars`."""
    cut = (document[:max_doc_chars] for document in documents)
    return next(batches(cut, max_chars, max_chars), [])


def interleaved(texts: Sequence[tuple[Iterable[str], float]]) -> Iterator[str]:
    """Any beginning of it follows the weights, by characters, for as long as no text has run out."""

    def placed(documents: Iterable[str], weight: float) -> Iterator[tuple[float, str]]:
        chars = 0
        for document in documents:
            yield chars / weight, document
            chars += len(document)

    return (document for _, document in heapq.merge(*starmap(placed, texts), key=itemgetter(0)))


def spread_sample(source: Source, max_chars: int, max_doc_chars: int) -> list[str]:
    """The starts of files or shards from all over it, in equal parts. What a short one leaves goes to later ones."""
    if isinstance(source, CorpusSettings) and source.sources:
        shares = source.by_source().values()
        return list(interleaved([(spread_sample(s, 1 + int(max_chars * w), max_doc_chars), w) for s, w in shares]))
    shards, tally, sample = files_as_shards(source), Tally(), list[str]()
    shards = shards[:: 1 + len(shards) * _CHARS_PER_SHARD // max_chars]
    for index, shard in enumerate(shards):
        share = max(1, max_chars // (len(shards) - index))
        sample += (taken := first_documents(shard.documents(tally), share, min(max_doc_chars, 4 * share)))
        max_chars -= sum(map(len, taken))
    tally.settle()
    if not sample:
        raise UserError(f"{source.label} holds no text. Check the path and text_field.")
    return sample


def parallel_of(text: EvaluationText, translation: Source) -> EvaluationText:
    """The same stretch of a translation."""
    return EvaluationText(**translation.given(), skip_docs=text.skip_docs, num_docs=text.num_docs)
