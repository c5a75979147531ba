"""Writing systems as sets of characters."""

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import groupby

import regex

from tokext_assets.utils.errors import unknown

Characters = frozenset[str]

_VIETNAMESE = ("1EA0-1EFF", "01A0-01A1", "01AF-01B0", "031B")
# Whole blocks where Unicode's script property would leave out shared signs, such as the danda.
SCRIPT_RANGES: dict[str, tuple[str, ...]] = {
    "arabic": ("0600-06FF",),
    "ascii": ("0041-005A", "0061-007A"),
    "bengali": ("0980-09FF",),
    "cyrillic": ("0400-052F",),
    "devanagari": ("0900-097F",),
    "ethiopic": ("1200-139F",),
    "georgian": ("10A0-10FF", "1C90-1CBF"),
    "gujarati": ("0A80-0AFF",),
    "gurmukhi": ("0A00-0A7F",),
    "hangul": ("1100-11FF", "3130-318F", "AC00-D7AF"),
    "kannada": ("0C80-0CFF",),
    "katakana": ("30A0-30FF",),
    "khmer": ("1780-17FF",),
    "latin": ("0041-005A", "0061-007A", "00C0-00D6", "00D8-00F6", "00F8-02AF", "1E00-1EFF"),
    "malayalam": ("0D00-0D7F",),
    "myanmar": ("1000-109F",),
    "oriya": ("0B00-0B7F",),
    "tamil": ("0B80-0BFF",),
    "telugu": ("0C00-0C7F",),
    "thai": ("0E00-0E7F",),
    "vietnamese": _VIETNAMESE,
    "vietnamese_broad": (*_VIETNAMESE, "0102-0103", "0110-0111"),
}
UNSPACED_SCRIPTS = r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Han}\p{Hiragana}\p{Katakana}]"
_RANGE = re.compile(r"(?:U\+|0x)?([0-9A-F]{2,6})(?:\s*(?:-|\.\.)\s*(?:U\+|0x)?([0-9A-F]{2,6}))?", re.IGNORECASE)


def characters_in(ranges: Iterable[str]) -> Characters:
    """The characters of hexadecimal, inclusive ranges such as `0900-097F`."""
    characters: set[str] = set()
    for text in ranges:
        match = _RANGE.fullmatch(text.strip())
        first, last = (int(match[1], 16), int(match[2] or match[1], 16)) if match else (1, 0)
        if not first <= last <= sys.maxunicode:
            raise ValueError(f"'{text}' is not a range of code points. Write it like U+0900-U+097F, or U+200D")
        characters.update(chr(code) for code in range(first, last + 1) if not 0xD800 <= code <= 0xDFFF)
    return frozenset(characters)


@cache
def script_characters(name: str) -> Characters:
    """The characters of a script of the table above, or of any script that Unicode names."""
    if name in SCRIPT_RANGES:
        return characters_in(SCRIPT_RANGES[name])
    with suppress(regex.error):
        # A name with a space in it is no error to the library, and matches nothing.
        if found := "".join(regex.findall(rf"\p{{Script={regex.escape(name)}}}+", _all_scripts())):
            return frozenset(found)
    raise ValueError(unknown("script", name, SCRIPT_RANGES) + ", or any Unicode script name")


@cache
def _all_scripts() -> str:
    """Planes 0 to 3; the others hold no script."""
    return "".join(map(chr, range(0x40000)))


def union(sets: Iterable[Characters]) -> Characters:
    return frozenset().union(*sets)


def characters_matching(pattern: str, characters: Iterable[str]) -> Characters:
    return frozenset(regex.findall(pattern, "".join(characters)))


def character_class(characters: Characters, negated: bool = False) -> str:
    """A class that Oniguruma, RE2 and Python read alike: they share no escape for a code point, so it is literal."""
    runs = groupby(enumerate(sorted(characters)), key=lambda item: ord(item[1]) - item[0])
    parts = []
    for _, run in runs:
        first, *rest = (re.escape(character) for _, character in run)
        parts.append(f"{first}-{rest[-1]}" if rest else first)
    return f"[{'^' if negated else ''}{''.join(parts)}]"
