"""Cuts text into sentences and words, in any script."""

import re

import regex

MIN_SENTENCE_CHARS = 30
"""Shorter sentences recur by chance, and say little."""
_SENTENCE_END = re.compile(r"(?<=[.!?।॥۔؟።။។。])\s+|\s*\n\s*")
_WORD = regex.compile(r"\s*\S+")
_SYLLABLES = regex.compile(r"\s*(?:(?!\s)\X){1,4}")


def sentences_of(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text) if len(sentence) >= MIN_SENTENCE_CHARS]


def words_of(text: str, unspaced: bool) -> list[str]:
    """Each with the space before it. In a script without spaces, four letters stand for a word."""
    return (_SYLLABLES if unspaced else _WORD).findall(text)
