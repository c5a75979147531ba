"""Picks the passages, sentences and phrases that the probes and the tasks are made of."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate, chain, cycle, islice

import numpy as np
import regex

from tokext_assets.corpus.sentences import words_of
from tokext_assets.tokenizer.files import TokenizerFiles

PASSAGE = 4
"""Sentences in a passage, and so the fewest that a text must have."""
CUE_WORDS = 3
_PLAIN_WORD = regex.compile(r"\s*[\p{L}\p{M}\u200c\u200d]+")


def with_terms(documents: list[list[str]], terms: list[str]) -> list[list[str]]:
    """Every second word gives way to a term, since a user's terms may be in no text."""
    drawn = cycle(terms[index] for index in np.random.default_rng(0).permutation(len(terms)))
    return [
        [" ".join(next(drawn) if place % 2 else word for place, word in enumerate(text.split())) for text in document]
        for document in documents
    ]


@dataclass(frozen=True)
class EvalData:
    """Every length is counted in the base's tokens, so that the cost is the same in every script."""

    documents: list[list[str]]
    base: TokenizerFiles
    sentence_tokens: int

    @property
    def size(self) -> int:
        """In sentences."""
        return sum(map(len, self.documents))

    def passages(self, count: int) -> list[list[list[str]]]:
        """Runs of sentences, as words. Those within one document come first, and those that overlap come last."""
        flat = list(chain.from_iterable(self.documents))
        ends = list(accumulate(map(len, self.documents)))
        owners = [number for number, document in enumerate(self.documents) for _ in document]

        def rank(start: int) -> int:
            if start + PASSAGE <= (end := ends[owners[start]]):
                return 0 if (end - start) % PASSAGE == 0 else 2
            return 1 if start % PASSAGE == 0 else 2

        starts = sorted(self._shuffled(len(flat) - PASSAGE + 1, 0), key=rank)[:count]
        return [[self._cut(text, self.sentence_tokens) for text in flat[s : s + PASSAGE]] for s in starts]

    def sentences(self, count: int, seed: int) -> list[list[str]]:
        """As words."""
        flat = list(chain.from_iterable(self.documents))
        return [self._cut(flat[index], self.sentence_tokens) for index in self._shuffled(len(flat), seed)[:count]]

    def phrases(self, count: int, words: int, seed: int) -> list[str]:
        """Without digits or punctuation where the text allows, so that they are the language's own."""
        rng, flat, found = np.random.default_rng(seed), list(chain.from_iterable(self.documents)), []
        for index in np.resize(self._shuffled(len(flat), seed), count):
            every = words_of(flat[index])
            runs = [every[start : start + words] for start in range(max(1, len(every) - words + 1))]
            runs = [run for run in runs if all(map(_PLAIN_WORD.fullmatch, run))] or runs
            phrase = "".join(runs[rng.integers(len(runs))]).strip()
            found.append("".join(self._cut(phrase, self.sentence_tokens // 3)))
        return found

    def stretch(self, tokens: int, rng: np.random.Generator) -> list[str]:
        """Sentences in their order, from any place, as many as fit."""
        flat, found = list(chain.from_iterable(self.documents)), []
        for text in islice(cycle(flat), int(rng.integers(len(flat))), None):
            cut = "".join(self._cut(text, tokens))
            found.append(cut)
            if (tokens := tokens - 1 - len(self.base.encode([cut])[0])) <= 0:
                break
        return found

    def _cut(self, text: str, tokens: int) -> list[str]:
        offsets = self.base.backend.encode(text, add_special_tokens=False).offsets
        limit = max(1, offsets[tokens][0]) if len(offsets) > tokens else len(text)
        words = words_of(text)
        return words[: bisect_right(list(accumulate(map(len, words))), limit)] or [text[:limit]]

    @staticmethod
    def _shuffled(count: int, seed: int) -> list[int]:
        return np.random.default_rng(seed).permutation(count).tolist()
