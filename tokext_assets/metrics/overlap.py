"""How much of an evaluation set was also learned from."""

import re
from collections.abc import Iterable

from tokext_assets.corpus.cleaning import Cleaner, content_hash

MIN_SENTENCE_CHARS = 30
"""Shorter sentences recur by chance, so they count only when they are a whole document."""
_SENTENCE_END = re.compile(r"(?<=[.!?।॥۔؟።။។。])\s+|\s*\n\s*")


def overlapping_documents(evaluation: Iterable[str], training: Iterable[str], clean: Cleaner) -> int:
    """Counts the evaluation documents of which at least half, by sentence, is in the training text."""
    documents = [_sentences(clean(document)[0]) for document in evaluation]
    unseen = {key for sentences in documents for key in sentences}
    for document in training:
        unseen.difference_update(_sentences(document))
    return sum(
        2 * sum(chars for key, chars in sentences.items() if key not in unseen) >= sum(sentences.values())
        for sentences in documents
    )


def _sentences(text: str) -> dict[int, int]:
    sentences = [sentence for sentence in _SENTENCE_END.split(text) if len(sentence) >= MIN_SENTENCE_CHARS]
    return {content_hash(sentence.encode()): len(sentence) for sentence in sentences or [text]}
