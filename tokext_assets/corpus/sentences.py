"""Cuts text into sentences and words, in any script. Where no spaces help, ICU applies Unicode's rules (UAX #29)."""

import re
from itertools import accumulate

import regex
from icu4py.breakers import SentenceBreaker, WordBreaker

from tokext_assets.config.scripts import UNSPACED_SCRIPTS

MIN_SENTENCE_CHARS, MIN_IDEOGRAPHIC_CHARS = 30, 12
"""Shorter sentences recur by chance, and say little. A Han character says about as much as three letters."""
# It starts with a set of characters, which Python searches for many times faster than for a lookbehind.
_SENTENCE_END = re.compile(r"[.!?।॥۔؟።။។。\n](?:(?<=\n)\s*|\s+)")
_WORD = regex.compile(r"\s*\S+")
_UNSPACED, _IDEOGRAPHIC = regex.compile(UNSPACED_SCRIPTS), regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_MAY_BE_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"
)
"""Whole blocks, which are searched for far faster than scripts are."""
_LETTER = regex.compile(r"[\p{L}\p{N}]")
_WITHIN_A_WORD = regex.compile(r"[\p{L}\p{M}\p{N}\u200c\u200d]{2}")
_THAI_SPACE = re.compile("(?<=[\u0e01-\u0eff]) +(?=[\u0e01-\u0eff])")
"""Thai and Lao end a sentence with a space alone, which Unicode's rules do not know."""
_OPENING_BRACKETS = "「『（【《〈“‘(["
_LOCALE = "und"
"""ICU chooses its dictionary by the script."""


def sentences_of(text: str) -> list[str]:
    sentences, start = [], 0
    for end in _SENTENCE_END.finditer(text):
        sentences.append(text[start : end.start() + 1].rstrip())
        start = end.end()
    sentences.append(text[start:])
    if not _has_unspaced(text):
        return [sentence for sentence in sentences if len(sentence) >= MIN_SENTENCE_CHARS]
    parts = (part for each in sentences for part in (_by_rules(each) if _has_unspaced(each) else [each]))
    return [p for p in parts if len(p) >= (MIN_IDEOGRAPHIC_CHARS if _IDEOGRAPHIC.search(p) else MIN_SENTENCE_CHARS)]


def words_of(text: str) -> list[str]:
    """Each with the space before it, and with the punctuation that touches it."""
    runs = _WORD.findall(text)
    return [word for run in runs for word in _words_of_run(run)] if _has_unspaced(text) else runs


def count_of_words(text: str) -> int:
    """What lies between spaces, in a script that has them."""
    if len(text) < 100_000 and not _has_unspaced(text):
        return len(text.split())
    return sum(len(_words_of_run(run[0])) for run in re.finditer(r"\S+", text))


def is_between_words(text: str, at: int) -> bool:
    if not _WITHIN_A_WORD.fullmatch(pair := text[max(0, at - 1) : at + 1]):
        return True
    return _has_unspaced(pair) and at in accumulate(map(len, WordBreaker(text, _LOCALE)))


def _has_unspaced(text: str) -> bool:
    found = not text.isascii() and _MAY_BE_UNSPACED.search(text)
    return bool(found and _UNSPACED.search(text, found.start()))


def _by_rules(text: str) -> list[str]:
    """The rules leave the 「 that opens a sentence with the one before it."""
    sentences, opening = [], ""
    for segment in SentenceBreaker(text, _LOCALE):
        sentences.append((opening + (kept := segment.rstrip(_OPENING_BRACKETS))).strip())
        opening = segment[len(kept) :]
    return [part for sentence in sentences for part in _THAI_SPACE.split(sentence)]


def _words_of_run(run: str) -> list[str]:
    if not _has_unspaced(run):
        return [run]
    words, leading = list[str](), ""
    for segment in WordBreaker(run, _LOCALE):
        if _LETTER.search(segment):
            words.append(leading + segment)
            leading = ""
        elif words:
            words[-1] += segment
        else:
            leading += segment
    return words or [run]
