"""How much of an evaluation set was also learned from."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from tokext_assets.corpus.chat import dialogue_text
from tokext_assets.corpus.cleaning import Cleaner, content_hash
from tokext_assets.corpus.parts import TEXT, Part
from tokext_assets.corpus.sentences import sentences_of
from tokext_assets.corpus.stored import Corpus

Training = Iterable[str | Corpus]
"""Cleaned documents, or whole corpora."""


def overlapping_documents(evaluation: Iterable[str], training: Training, clean: Cleaner) -> list[bool]:
    """For each evaluation document, whether at least half of it, by sentence, is in the training text."""
    documents = [_sentences(clean(dialogue_text(document))[0]) for document in evaluation]
    unseen = _unseen({key for sentences in documents for key in sentences}, training)
    return [
        2 * sum(chars for key, chars in sentences.items() if key not in unseen) >= sum(sentences.values())
        for sentences in documents
    ]


def unseen_sentences(evaluation: Iterable[str], training: Training, clean: Cleaner) -> list[list[str]]:
    """By document, the distinct sentences that are not in the training text."""
    documents = [{content_hash(clean(s)[0].encode()): s.strip() for s in sentences_of(text)} for text in evaluation]
    unseen, kept = _unseen({key for sentences in documents for key in sentences}, training), []
    for sentences in documents:
        kept.append([sentence for key, sentence in sentences.items() if key in unseen])
        unseen.difference_update(sentences)
    return list(filter(None, kept))


def _unseen(keys: set[int], training: Training) -> set[int]:
    for text in training:
        if isinstance(text, Corpus):
            wanted = np.sort(np.fromiter(keys, np.int64))
            keys.difference_update(text.map("checking for overlap", wanted.tobytes(), partial(_seen_in_part, wanted)))
        else:
            keys.difference_update(_sentences(text))
    return keys


def _seen_in_part(wanted: np.ndarray, task: tuple[int, Part], stem: Path) -> Iterable[int]:
    keys = set(wanted.tolist())
    unseen = _unseen(set(keys), (text for table in task[1].tables([TEXT]) for text in table.column(0).to_pylist()))
    return keys - unseen


def _sentences(text: str) -> dict[int, int]:
    """A document that is too short for a sentence counts whole."""
    return {content_hash(sentence.encode()): len(sentence) for sentence in sentences_of(text) or [text]}
