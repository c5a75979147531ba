"""The rule that leaves other languages alone: a new token holds part of a character that marks the target."""

from collections.abc import Callable

from tokext_assets.config.languages import Language
from tokext_assets.config.scripts import Characters

PLAIN_ASCII_SHARE = 0.02


def required_script_chars(language: Language, target_only: bool | None, sample: list[str]) -> Characters | None:
    """The script characters of which a new token must hold part, or None where the rule is lifted."""
    if target_only is None:
        target_only = not any(_is_plain_ascii(member, sample) for member in language.members)
    return language.script_chars or None if target_only else None


def _is_plain_ascii(language: Language, sample: list[str]) -> bool:
    """Also true of a profile that says `script: latin` for a language such as Indonesian."""
    if not any(character.isascii() for character in language.profile.characters):
        return False
    words = " ".join(sample).split()
    return sum(not language.script_chars.isdisjoint(word) for word in words) < PLAIN_ASCII_SHARE * len(words)


def holds_part_of(script_chars: Characters) -> Callable[[bytes], bool]:
    """A byte-level token may begin or end inside a character."""
    encoded = [character.encode() for character in script_chars]
    heads = {data[:end] for data in encoded for end in range(1, len(data))}
    tails = {data[start:] for data in encoded for start in range(1, len(data))}
    middles = {data[1:3] for data in encoded if len(data) == 4}
    continuation_bytes = bytes(range(0x80, 0xC0))

    def holds(token: bytes) -> bool:
        if not script_chars.isdisjoint(token.decode(errors="ignore")):
            return True
        tail = token[: len(token) - len(token.lstrip(continuation_bytes))]
        head = token[max(0, len(token.rstrip(continuation_bytes)) - 1) :]
        return tail in tails or head in heads or token in middles

    return holds
