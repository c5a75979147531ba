"""Turns the forms that tools leave in text into the ones that people type. A token of one never matches the other.

macOS and some converters store accents apart from their letters. Text from a PDF holds the shapes that were printed:
Arabic presentation forms, ligatures, and radicals in place of Han characters. This is far less than NFKC, which would
also rewrite x², Thai ำ and joiners.
"""

import re
import unicodedata

from tokext_assets.corpus.chat import Chat

LOOKED_AT = 400
"""Characters. A document in such a form shows it at once, and searching all of each would slow every corpus."""
# U+FDF0 to U+FDFF are whole words and signs, which people do type.
_PRINTED = "\u2f00-\u2fd5\ufb00-\ufdef\ufe70-\ufefc"
_SHAPES = re.compile(f"[{_PRINTED}]+")
_SIGN_OF_IT = re.compile(
    f"[{_PRINTED}\u0300-\u0345\u0653-\u0655\u1161-\u11c2\u3099\u309a"
    "\u09c7\u0b47\u0b92\u0bc6\u0bc7\u0c56\u0cc6\u0cd5\u0d46\u0d47\u0dd9\u1025]"
)
"""Also a half of each vowel sign that Unicode composes from two."""
_WORD = re.compile(r"\S+")


def typed_form(document: str) -> str:
    """The same object, if it is in that form already."""
    if document.isascii() or not _SIGN_OF_IT.search(document, 0, LOOKED_AT):
        return document
    head = document[:LOOKED_AT]
    if not _SHAPES.search(head) and len(unicodedata.normalize("NFC", head)) >= len(head):
        return document
    if isinstance(document, Chat):
        return Chat.of(document.conversation.map_text(_typed))
    return _typed(document)


def _typed(text: str) -> str:
    return _WORD.sub(_composed, _SHAPES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text))


def _composed(word: re.Match[str]) -> str:
    """Only where that joins something: NFC also takes Hindi's letters with a dot apart, and reorders Arabic's marks."""
    composed = unicodedata.normalize("NFC", word[0])
    return composed if len(composed) < len(word[0]) else word[0]
