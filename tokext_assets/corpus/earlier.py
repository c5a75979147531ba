"""Text of the languages that a base was extended for before."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from tokext_assets.config.sources import Source
from tokext_assets.corpus.discovery import find_files
from tokext_assets.corpus.documents import first_documents
from tokext_assets.corpus.stored import Sampled
from tokext_assets.errors import UserError
from tokext_assets.remote import is_address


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


def is_available(source: Source) -> bool:
    try:
        return bool(source.hf_dataset or is_address(source.path) or (source.path and find_files(source)))
    except UserError:
        return False
