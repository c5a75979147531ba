"""Cleaning of training text. Held-out and evaluation text is never cleaned."""

import re
import unicodedata
from collections.abc import Callable

import xxhash

from tokext_assets.errors import optional_module

_URL = re.compile(r"""\b(?:https?://|www\.)[^\s<>\[\]{}|\\^`"']+""", re.IGNORECASE)
# The lookbehind lets a match start only where a run starts, which keeps the search linear.
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w.-]+\.[A-Za-z]{2,}")
_SPACES = re.compile(r"[ \t]{2,}|\t")


def make_cleaner(normalizer: str = "none", max_chars: int = 0) -> Callable[[str], str]:
    devanagari = None
    if normalizer == "devanagari":
        needed_for = "script_normalizer=devanagari"
        module = optional_module("indicnlp.normalize.indic_normalize", "indic-nlp-library", needed_for)
        devanagari = module.DevanagariNormalizer()

    def clean(text: str) -> str:
        text = text.replace("\0", "").replace("\ufeff", "")
        if normalizer != "none":
            text = unicodedata.normalize("NFKC", text)
        if devanagari:
            text = devanagari.normalize(text)
        # A substring test is many times faster than a pattern that finds nothing, which is the usual case.
        # Likewise, a test for one character is faster than a test for two.
        if ("/" in text and "://" in text) or ("w" in text and "w." in text) or ("W" in text and "W." in text):
            text = _URL.sub(" ", text)
        if "@" in text:
            text = _EMAIL.sub(" ", text)
        if "  " in text or "\t" in text:
            text = _SPACES.sub(" ", text)
        return text.strip()[: max_chars or None].rstrip()

    return clean


def content_hash(cleaned: bytes) -> int:
    """63 bits, to fit signed integers. A million documents collide with odds of one in ten million."""
    return xxhash.xxh3_64_intdigest(cleaned) >> 1
