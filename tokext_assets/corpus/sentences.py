"""Cuts text into sentences and words, in any script."""

import re

import regex

MIN_SENTENCE_CHARS = 30
"""Shorter sentences recur by chance, and say little."""
# It starts with a set of characters, which Python searches for many times faster than for a lookbehind.
_SENTENCE_END = re.compile(r"[.!?।॥۔؟።။។。\n](?:(?<=\n)\s*|\s+)")
_WORD = regex.compile(r"\s*\S+")
_SYLLABLES = regex.compile(r"\s*(?:(?!\s)\X){1,4}")


def sentences_of(text: str) -> list[str]:
    sentences, start = [], 0
    for end in _SENTENCE_END.finditer(text):
        sentences.append(text[start : end.start() + 1].rstrip())
        start = end.end()
    return [sentence for sentence in (*sentences, text[start:]) if len(sentence) >= MIN_SENTENCE_CHARS]


def words_of(text: str, unspaced: bool) -> list[str]:
    """Each with the space before it. In a script without spaces, four letters stand for a word."""
    return (_SYLLABLES if unspaced else _WORD).findall(text)
