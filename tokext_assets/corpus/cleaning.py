"""Cleaning of training text. Held-out and evaluation text is never cleaned."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import xxhash

from tokext_assets.config.corpus_choice import Member
from tokext_assets.config.sources import CorpusSettings
from tokext_assets.utils.errors import needs_extra

# ASCII only: in a script without spaces, nothing else ends a link or an address.
_URL = re.compile(r"\b(?:https?://|www\.)[\w!#$%&()*+,./:;=?@~-]+", re.IGNORECASE | re.ASCII)
# The lookbehind lets a match start only where a run starts, which keeps the search linear.
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w.-]+\.[A-Za-z]{2,}", re.ASCII)
_SPACES = re.compile(r"[ \t]{2,}|\t")
_BOM_LEAD, _SLASH, _W, _CAPITAL_W, _AT, _TAB = b"\xef/wW@\t"

Cleaner = Callable[[str], tuple[str, bytes]]
"""Returns the cleaned text, and its UTF-8."""


@dataclass(frozen=True)
class Cleaning:
    normalizer: str = "none"
    max_chars: int = 0
    keep_whitespace: bool = False

    @classmethod
    def of(cls, member: Member) -> "Cleaning":
        return cls(member.normalizer, member.corpus.max_doc_chars, member.language.keeps_whitespace)

    @classmethod
    def of_reference(cls, source: CorpusSettings) -> "Cleaning":
        return cls(max_chars=source.max_doc_chars)

    def cleaner(self) -> Cleaner:
        return make_cleaner(self.normalizer, self.max_chars, self.keep_whitespace)


def make_normalizer(normalizer: str) -> Callable[[str], str]:
    if normalizer == "none":
        return lambda text: text
    if normalizer != "devanagari":
        return partial(unicodedata.normalize, "NFC" if normalizer == "nfc" else "NFKC")
    with needs_extra("indic", "indic-nlp-library", "script_normalizer=devanagari"):
        from indicnlp.normalize.indic_normalize import DevanagariNormalizer
    devanagari = DevanagariNormalizer()
    return lambda text: devanagari.normalize(unicodedata.normalize("NFKC", text))


def make_cleaner(normalizer: str = "none", max_chars: int = 0, keep_whitespace: bool = False) -> Cleaner:
    normalize = make_normalizer(normalizer)

    def clean(raw: str) -> tuple[str, bytes]:
        # Usually there is nothing to remove. A test for one byte says so many times faster than a search of the text.
        text, data = raw, raw.encode()
        if 0 in data or _BOM_LEAD in data:
            text = text.replace("\0", "").replace("\ufeff", "")
        if normalizer != "none":
            text = normalize(text)
        if text is not raw:
            data = text.encode()
        encoded = text
        if (_SLASH in data and b"://" in data) or ((_W in data or _CAPITAL_W in data) and b"www." in data.lower()):
            text = _URL.sub(" ", text)
        if _AT in data:
            text = _EMAIL.sub(" ", text)
        if keep_whitespace:
            text = "" if text.isspace() else text.replace("\r\n", "\n")[: max_chars or None]
        else:
            if _TAB in data or "  " in text:
                text = _SPACES.sub(" ", text)
            text = text.strip()[: max_chars or None].rstrip()
        return text, data if text is encoded else text.encode()

    return clean


def content_hash(cleaned: bytes) -> int:
    """63 bits, to fit signed integers. A million documents collide with odds of one in ten million."""
    return xxhash.xxh3_64_intdigest(cleaned) >> 1
