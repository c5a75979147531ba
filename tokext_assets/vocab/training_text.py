"""All the text that the tokenizer stage reads, and its counts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokext_assets.config.corpus_choice import Member
from tokext_assets.config.sources import Source
from tokext_assets.config.vocabulary import VocabularySettings
from tokext_assets.corpus.counting import Counting, WordCounts, count_words, weighted
from tokext_assets.corpus.documents import first_documents, spread_sample
from tokext_assets.corpus.samples import Blend, Documents, Sampled
from tokext_assets.corpus.stored import Corpus
from tokext_assets.corpus.traffic import Traffic
from tokext_assets.tokenizer.files import TokenizerFiles

SAMPLE_CHARS = 100_000
CURVE_CHARS = 2_000_000
REFERENCE_CHARS = 300_000
PROTECTED_CHARS, PROTECTED_DOCUMENT_CHARS = 8_000_000, 50_000
"""Of each text that `swap` and `trim` protect."""
TUNING_ONE_IN = 10


@dataclass(frozen=True)
class TrainingText:
    members: Sequence[Member]
    corpora: Sequence[Corpus]
    count: Callable[[Corpus, Counting], WordCounts]
    """As `count_words` does; the pipeline's is cached."""
    heldout: list[str]
    """For the curves. Where empty, a sample of the training text stands in."""
    reference: list[str]
    unchanging: Blend
    """The reference language and the base's earlier ones. It may decide something, as held-out text may not."""
    protect: Sequence[Sampled]
    """What else `swap` and `trim` must not lengthen."""

    @property
    def min_frequency(self) -> int:
        return max(member.corpus.min_frequency for member in self.members)

    def sample(self) -> list[str]:
        return [line for corpus in self.corpora for line in corpus.train_sample(SAMPLE_CHARS // len(self.corpora))]

    def protected(self) -> list[list[str]]:
        texts = [*self.corpora, *self.unchanging.corpora, *self.protect]
        return [text.train_sample(PROTECTED_CHARS, PROTECTED_DOCUMENT_CHARS) for text in texts]

    def counts(self, counting: Counting) -> WordCounts:
        return self._weighted([self.count(corpus, counting) for corpus in self.corpora], counting)

    def counts_of_share(self, counting: Counting, share: float) -> WordCounts:
        return self._weighted([count_words(corpus.train_batches(share), counting) for corpus in self.corpora], counting)

    def counts_without(self, counting: Counting, aside: list[str]) -> WordCounts:
        """Puts a part of the text into `aside`, and counts the rest."""
        parts = []
        for corpus in self.corpora:
            every = max(TUNING_ONE_IN, corpus.report["train_chars"] * len(self.corpora) // CURVE_CHARS)
            parts.append(count_words(_setting_aside(corpus, every, aside), counting))
        return self._weighted(parts, counting)

    def _weighted(self, parts: list[WordCounts], counting: Counting) -> WordCounts:
        return weighted(parts, [member.weight for member in self.members], counting.max_words)


def curve_sample(sets: Sequence[Iterable[str]], base: TokenizerFiles) -> list[str]:
    """Conversations are in it as they are served, so that the curve promises what the traffic will save."""
    served = (Traffic.of(base).as_documents(documents) for documents in sets)
    return [text for documents in served for text in first_documents(documents, CURVE_CHARS // len(sets), 20_000)]


def reference_sample(documents: Iterable[str]) -> list[str]:
    return first_documents(documents, REFERENCE_CHARS, 5000)


def samples_of(sources: Iterable[Source], settings: VocabularySettings) -> list[Documents]:
    """Of text that is no corpus, as much as the stage will use."""
    sizes = (PROTECTED_CHARS, PROTECTED_DOCUMENT_CHARS) if settings.prunes else (SAMPLE_CHARS, 2000)
    return [Documents(spread_sample(source, *sizes)) for source in sources]


def _setting_aside(corpus: Corpus, every: int, aside: list[str]) -> Iterator[pa.Array]:
    seen = 0
    for batch in corpus.train_batches():
        chosen = np.arange(seen, seen := seen + len(batch)) % every == every - 1
        aside += (document[:20_000] for document in batch.filter(chosen).to_pylist())
        yield batch.filter(~chosen)
