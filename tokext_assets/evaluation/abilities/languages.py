"""Which language a text is in, by py3langid's identifier, and how that language folds case."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import regex

LEAST_BYTES = 16
"""Of letters in a line. A name or a word or two could be of many languages."""
USUAL_SHARE, UNLIKELY, STRAY_SHARE = 0.02, 0.02, 0.25
_NOT_LETTERS = regex.compile(r"[^\p{L}\p{M}]")
_TURKIC = str.maketrans("İI", "iı")
_GREEK_ACCENT = regex.compile(r"(?<=\p{Greek}\p{M}*)\u0301")
"""Capitals are written without it."""


@dataclass(frozen=True)
class TextLanguage:
    """A language as the identifier sees it, so that it needs no profile, nor even a label of its own."""

    name: str
    codes: tuple[str, ...]
    """The labels that its own text gets, the commonest first."""

    @classmethod
    def of(cls, name: str, texts: Iterable[str]) -> "TextLanguage":
        counts = Counter(_identifier().classify(text)[0] for text in texts if _size(text) >= LEAST_BYTES)
        # Any text has some English in it, and that is what a damaged model drifts into.
        least = {code: (STRAY_SHARE if code in ENGLISH.codes else USUAL_SHARE) * counts.total() for code in counts}
        codes = tuple(code for code, count in counts.most_common() if count >= least[code])
        return cls(ENGLISH.name if codes[:1] == ENGLISH.codes else name, codes)

    def is_absent_from(self, text: str) -> bool:
        """Whether a quarter of it, line by line, is clearly in some other language."""
        lines = [line for line in text.splitlines() if _size(line) >= LEAST_BYTES]
        stray = (line for line in lines if sum(p for c, p in _identifier().rank(line) if c in self.codes) < UNLIKELY)
        return bool(self.codes) and sum(map(_size, stray)) > STRAY_SHARE * _size(text)

    def is_found_in(self, text: str) -> bool:
        return any(
            _identifier().classify(line)[0] in self.codes for line in text.splitlines() if _size(line) >= LEAST_BYTES
        )

    def folded(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text)
        if self.codes[:1] in (("tr",), ("az",)):
            text = text.translate(_TURKIC)
        decomposed = _GREEK_ACCENT.sub("", unicodedata.normalize("NFD", text.casefold()))
        return " ".join(unicodedata.normalize("NFC", decomposed).split())


ENGLISH, ANY = TextLanguage("English", ("en",)), TextLanguage("", ())


def _size(text: str) -> int:
    return len(_NOT_LETTERS.sub("", text).encode())


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
