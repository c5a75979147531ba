"""Text of the languages that a base was extended for before."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from tokext_assets.config.sources import Source
from tokext_assets.corpus.discovery import find_files
from tokext_assets.corpus.stored import Corpus
from tokext_assets.errors import UserError
from tokext_assets.remote import is_address


@dataclass(frozen=True)
class Blend:
    """The reference language and the earlier ones, in equal parts: all that must stay as it is."""

    corpora: Sequence[Corpus]

    def train_sample(self, max_chars: int, max_doc_chars: int = 2000) -> list[str]:
        """In turns, since a caller may take only the first."""
        samples = (
            corpus.train_sample(max(1, max_chars // len(self.corpora)), max_doc_chars) for corpus in self.corpora
        )
        return list(filter(None, chain.from_iterable(zip_longest(*samples))))


def is_available(source: Source) -> bool:
    try:
        return bool(source.hf_dataset or is_address(source.path) or (source.path and find_files(source)))
    except UserError:
        return False
