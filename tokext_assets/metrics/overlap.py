"""How much of an evaluation set was also learned from."""

from collections.abc import Iterable

from tokext_assets.corpus.cleaning import Cleaner, content_hash
from tokext_assets.corpus.sentences import sentences_of


def overlapping_documents(evaluation: Iterable[str], training: Iterable[str], clean: Cleaner) -> int:
    """Counts the evaluation documents of which at least half, by sentence, is in the training text."""
    documents = [_sentences(clean(document)[0]) for document in evaluation]
    unseen = _unseen({key for sentences in documents for key in sentences}, training)
    return sum(
        2 * sum(chars for key, chars in sentences.items() if key not in unseen) >= sum(sentences.values())
        for sentences in documents
    )


def unseen_sentences(evaluation: Iterable[str], training: Iterable[str], clean: Cleaner) -> list[list[str]]:
    """By document, the distinct sentences that are not in the training text."""
    documents = [{content_hash(clean(s)[0].encode()): s.strip() for s in sentences_of(text)} for text in evaluation]
    unseen, kept = _unseen({key for sentences in documents for key in sentences}, training), []
    for sentences in documents:
        kept.append([sentence for key, sentence in sentences.items() if key in unseen])
        unseen.difference_update(sentences)
    return list(filter(None, kept))


def _unseen(keys: set[int], training: Iterable[str]) -> set[int]:
    for document in training:
        keys.difference_update(_sentences(document))
    return keys


def _sentences(text: str) -> dict[int, int]:
    """A document that is too short for a sentence counts whole."""
    return {content_hash(sentence.encode()): len(sentence) for sentence in sentences_of(text) or [text]}
