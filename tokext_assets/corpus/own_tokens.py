"""The user's own terms and special tokens, from the settings or from files."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tokext_assets.config.vocabulary import VocabularySettings
from tokext_assets.corpus.formats import format_by_name, read_values
from tokext_assets.corpus.tally import Tally
from tokext_assets.utils.errors import UserError, shortened

MAX_TOKENS, MAX_CHARS, MAX_DESCRIPTION_CHARS = 100_000, 200, 2000


@dataclass(frozen=True)
class OwnTokens:
    terms: list[str]
    specials: dict[str, str]
    """Each with its description, which may be empty."""
    repeats: int
    """Entries that were given before."""

    def __bool__(self) -> bool:
        return bool(self.terms or self.specials)


def read_own_tokens(settings: VocabularySettings) -> OwnTokens:
    terms = _lines("tokens", given) if isinstance(given := settings.tokens or [], str) else given
    if isinstance(named := settings.special_tokens or [], str):
        entries = [(token, text) for token, _, text in (x.partition("\t") for x in _lines("special_tokens", named))]
    else:
        blocks = [named] if isinstance(named, dict) else [{x: ""} if isinstance(x, str) else x for x in named]
        entries = [(token, text or "") for block in blocks for token, text in block.items()]
    words = Counter(_checked("tokens", term, MAX_CHARS) for term in terms)
    specials: dict[str, str] = {}
    for token, text in entries:
        token = _checked("special_tokens", token, MAX_CHARS)
        text = text.strip() and _checked("special_tokens", " ".join(text.split()), MAX_DESCRIPTION_CHARS)
        if text and specials.get(token, "") not in ("", text):
            raise UserError(f"special_tokens gives {token} two descriptions. Keep one.")
        specials[token] = text or specials.get(token, "")
    if both := [token for token in specials if token in words]:
        raise UserError(f"{both[0]} is in tokens and in special_tokens. Keep it in one of them.")
    return OwnTokens(list(words), specials, len(terms) - len(words) + len(entries) - len(specials))


def _lines(key: str, name: str) -> list[str]:
    if not (path := Path(name).expanduser()).is_file():
        raise UserError(f"{key}: {name} is not a file. Check the path, or give a list, such as {key}=[one,two].")
    if format_by_name(path) in ("parquet", "arrow", "json", "jsonl") or path.suffix.lower() == ".csv":
        raise UserError(f"{key}: {name} is a table. Save its column as a .txt file, with one entry on each line.")
    lines, tally = list[str](), Tally()
    for line in read_values(path, "text", "", tally):
        lines += filter(None, [line.strip()])
        if len(lines) > MAX_TOKENS:
            raise UserError(f"{key}: {name} has over {MAX_TOKENS:,} lines. For so many, learn them from a corpus.")
    if tally.unparsable_at:
        raise UserError(f"{key}: cannot read {tally.unparsable_at[0]}. Save the file as UTF-8.")
    if not lines:
        raise UserError(f"{key}: {name} is empty. Put one entry on each line.")
    return lines


def _checked(key: str, entry: str, max_chars: int) -> str:
    if not 0 < len(entry := entry.strip()) <= max_chars:
        raise UserError(f"{key}: {shortened(entry)} must have 1 to {max_chars:,} characters. Give one entry at a time.")
    if any(character < " " for character in entry):
        raise UserError(f"{key}: {shortened(entry)} holds a tab or another control character. Remove it.")
    return entry
