"""Text that is only ever sampled, and mixtures of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice, zip_longest
from typing import Protocol, TypeVar

from tokext_assets.corpus.documents import first_documents
from tokext_assets.corpus.stored import Corpus

WRITTEN_CHARS_PER_TOKEN, WRITTEN_DOCUMENT_CHARS = 4, 500
"""About what a base writes of English."""
LEAST_WRITTEN_DOCUMENTS = 16
T = TypeVar("T")


class Sampled(Protocol):
    def train_sample(self, max_chars: int, max_doc_chars: int = 2000) -> list[str]: ...


@dataclass(frozen=True)
class Blend:
    """The reference language and the earlier ones, in equal parts: all that must stay as it is."""

    corpora: Sequence[Sampled]

    def train_sample(self, max_chars: int, max_doc_chars: int = 2000) -> list[str]:
        """In turns, since a caller may take only the first."""
        samples = (
            corpus.train_sample(max(1, max_chars // len(self.corpora)), max_doc_chars) for corpus in self.corpora
        )
        return list(filter(None, chain.from_iterable(zip_longest(*samples))))


@dataclass(frozen=True)
class Documents:
    """A small corpus in memory."""

    texts: list[str]

    def train_sample(self, max_chars: int, max_doc_chars: int = 2000) -> list[str]:
        step = max(1, sum(min(len(text), max_doc_chars) for text in self.texts) // max_chars)
        return first_documents(self.texts[::step], max_chars, max_doc_chars)


def samples_by_weight(corpora: Sequence[tuple[Sampled, float]], max_chars: int, max_doc_chars: int) -> list[list[str]]:
    total = sum(weight for _, weight in corpora)
    return [corpus.train_sample(1 + int(max_chars * weight / total), max_doc_chars) for corpus, weight in corpora]


def mixed_sample(corpora: Sequence[tuple[Sampled, float]], max_chars: int, max_doc_chars: int = 2000) -> list[str]:
    return list(chain.from_iterable(samples_by_weight(corpora, max_chars, max_doc_chars)))


def text_to_keep(
    reference: Corpus | None,
    prior: Sequence[Sampled],
    tokens: int,
    written_by_the_base: Callable[[int], list[str]],
    tops_up: bool = False,
) -> Blend:
    """What a model is trained to stay as it is on. With no reference corpus, the base writes so many documents.

    With `tops_up`, it also writes what that corpus lacks.
    """
    missing = WRITTEN_CHARS_PER_TOKEN * tokens - (reference.report["train_chars"] if reference else 0)
    if reference and not (tops_up and missing > 0):
        return Blend([reference, *prior])
    own = reference.train() if reference else ()
    return Blend([Documents([*own, *written_by_the_base(documents_to_write(missing))]), *prior])


def documents_to_write(chars: int) -> int:
    return max(LEAST_WRITTEN_DOCUMENTS, -(-chars // WRITTEN_DOCUMENT_CHARS))


def repeats(sizes: Sequence[int], weights: Sequence[float]) -> list[float]:
    """How often each sample must be gone through for the sizes to follow the weights. The amplest goes once."""
    most = max((size / weight for size, weight in zip(sizes, weights, strict=True)), default=0)
    return [most * weight / size if size else 0 for size, weight in zip(sizes, weights, strict=True)]


def repeated(items: list[T], times: float) -> list[T]:
    return list(islice(cycle(items), round(times * len(items))))
