"""What limits a tokenizer on a text, before any training."""

from collections import Counter
from typing import Any

import regex

from tokext_assets.config.languages import Language, Profile
from tokext_assets.config.scripts import SCRIPT_RANGES, script_characters
from tokext_assets.tokenizer.bpe import Bpe, model_kind
from tokext_assets.tokenizer.tokenizer import Tokenizer
from tokext_assets.utils.errors import UserError
from tokext_assets.vocab.curve import density
from tokext_assets.vocab.patterns import choose_mode
from tokext_assets.vocab.samples import excerpt, legible_pieces


def inspect_tokenizer(tokenizer: Tokenizer, texts: list[str], language: Language | None) -> dict[str, Any]:
    encoder = tokenizer.as_encoder()
    report: dict[str, Any] = {"tokenizer": tokenizer.path, "family": tokenizer.library, "vocab_size": encoder.size}
    report |= {"docs": len(texts), **density(sum(map(len, encoder.encode(texts))), texts), "sample": []}
    try:
        files = tokenizer.as_files()
        report |= {"family": model_kind(files.spec), "sample": legible_pieces(files.backend, excerpt(texts[0]))}
        base = Bpe(files)
    except UserError as refusal:
        return report | {"advice": str(refusal)}
    language = language or _language_of(texts)
    choice = choose_mode(base, language, "auto", texts)
    return report | {
        "family": base.family,
        "script": ",".join(language.scripts),
        "target_tokens": len(base.ids_containing(language.characters)),
        "floor": round(choice.floor_keep, 4),
        "floor_with_whole_words": round(choice.floor_words, 4),
        "pattern_share_of_floor": round(max(0.0, 1 - choice.floor_words / choice.floor_keep), 4),
        "advice": f"pretokenizer=auto would choose {choice.mode}: {choice.reason}.",
    }


def _language_of(texts: list[str]) -> Language:
    """A stand-in profile: the script that most letters belong to or, failing that, the letters themselves."""
    letters = Counter(regex.findall(r"[\p{L}\p{M}]", "".join(texts)))
    covered = {name: sum(letters[c] for c in script_characters(name)) for name in SCRIPT_RANGES}
    script = max(covered, key=covered.__getitem__)
    if 2 * covered[script] >= letters.total():
        return Language(Profile(name="text", script=[script]))
    return Language(
        Profile(name="text", script=["other"], ranges=[f"{ord(c):04X}" for c in letters if not c.isascii()])
    )
