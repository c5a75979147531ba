"""Any source as shards of raw, non-blank documents."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from tokext_assets.config.sources import EvaluationText, Source
from tokext_assets.corpus import hub
from tokext_assets.corpus.discovery import find_files, format_of
from tokext_assets.corpus.readers import MAX_RECORD_CHARS, read_values, too_long
from tokext_assets.corpus.tally import Tally
from tokext_assets.errors import UserError

T = TypeVar("T")
Shard = Callable[[Tally], Iterator[str]]
"""Opens one file or shard afresh."""

BATCH_CHARS = 2_000_000
_CHARS_PER_SHARD = 2000


def shards_of(source: Source) -> list[Shard]:
    if source.path:
        return [
            partial(_documents, partial(read_values, file, format_of(file, source), source.text_field), file)
            for file in find_files(source)
        ]
    return [partial(_documents, partial(_hub_values, shard, source), source.label) for shard in hub.open_shards(source)]


def _hub_values(shard: Any, source: Source, tally: Tally) -> Iterator[Any]:
    return hub.read_shard(shard, source)


def _documents(values: Callable[[Tally], Iterator[Any]], origin: object, tally: Tally) -> Iterator[str]:
    for value in values(tally):
        if not isinstance(value, str):
            tally.drop_row("not_text")
        elif not value or value.isspace():
            tally.drop_row("blank")
        elif len(value) > MAX_RECORD_CHARS:
            raise too_long(origin)
        else:
            tally.rows += 1
            yield value


def read_documents(source: Source, tally: Tally | None = None) -> Iterator[str]:
    """Raw documents in file order, within `skip_docs` and `num_docs` if the source has them."""
    tally = tally or Tally()
    documents: Iterator[str] = chain.from_iterable(shard(tally) for shard in shards_of(source))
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


def leading(documents: Iterable[str], max_chars: int, max_doc_chars: int | None = None) -> list[str]:
    """The first documents, up to the one that reaches `max_chars`."""
    cut = (document[:max_doc_chars] for document in documents)
    return next(batches(cut, max_chars, max_chars), [])


def spread_sample(source: Source, max_chars: int, max_doc_chars: int) -> list[str]:
    """The starts of files or shards from all over it, in equal parts. What a short one leaves goes to later ones."""
    shards, tally, sample = shards_of(source), Tally(), list[str]()
    shards = shards[:: 1 + len(shards) * _CHARS_PER_SHARD // max_chars]
    for index, shard in enumerate(shards):
        share = max(1, max_chars // (len(shards) - index))
        sample += (taken := leading(shard(tally), share, min(max_doc_chars, 4 * share)))
        max_chars -= sum(map(len, taken))
    tally.settle()
    if not sample:
        raise UserError(f"{source.label} holds no text. Check the path and text_field.")
    return sample


def parallel_of(text: EvaluationText, translation: Source) -> EvaluationText:
    """The same stretch of a translation."""
    return EvaluationText(**translation.given(), skip_docs=text.skip_docs, num_docs=text.num_docs)
