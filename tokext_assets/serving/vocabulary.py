"""A tokenizer as the keys of a GGUF.

The converter would take the pattern's name from a hash, give all SentencePiece tokens one score, and for some models
want files that an extended tokenizer does not have. So tokext supplies this part, and leaves it the weights.
"""

from enum import IntEnum
from pathlib import Path
from typing import Any

from tokext_assets.tokenizer.bpe import BYTE_TOKEN, METASPACE, Bpe
from tokext_assets.tokenizer.llama_cpp.patterns import adds_space
from tokext_assets.tokenizer.load_rules import added_ends
from tokext_assets.utils.files import read_optional_json
from tokext_assets.utils.model_files import text_config


class TokenType(IntEnum):
    NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)


def vocabulary_of(bpe: Bpe, pattern: str, checkpoint: Path) -> dict[str, Any]:
    types = [_type_of(bpe, i) for i in range(len(bpe.tokens))]
    # llama.cpp seeks such a token in the raw text, and prints it as it stands.
    tokens = [
        t.replace(METASPACE, " ") if kind == TokenType.USER_DEFINED and not bpe.byte_level else t
        for t, kind in zip(bpe.tokens, types, strict=True)
    ]
    before, after = added_ends(bpe.files.spec.get("post_processor"))
    ids = {role: bpe.files.special_id(f"{role}_token") for role in ("bos", "eos", "unk", "pad")}
    ids |= dict(zip(["bos"], before, strict=False))
    config = read_optional_json(checkpoint / "config.json")
    generation = read_optional_json(checkpoint / "generation_config.json") or text_config(config) | config
    named = generation.get("eos_token_id")
    stops = [i for i in (named if isinstance(named, list) else [named]) if isinstance(i, int) and i < len(tokens)]
    # llama.cpp stops at these three, and at some tokens that it knows by their text.
    ids |= dict(
        zip(("eos", "eot", "eom"), dict.fromkeys(i for i in (ids["eos"], *stops) if i is not None), strict=False)
    )
    return {
        "model": "gpt2" if bpe.byte_level else "llama",
        "pre": pattern,
        "tokens": tokens,
        "types": types,
        "merges": list(map(" ".join, bpe.merges)) if bpe.byte_level else None,
        "scores": None if bpe.byte_level else _scores(bpe),
        "ids": {role: i for role, i in ids.items() if i is not None},
        "add_bos": bool(before),
        "add_eos": bool(after),
        "add_space_prefix": adds_space(bpe),
        "chat_templates": bpe.files.named_templates(),
    }


def _type_of(bpe: Bpe, token_id: int) -> TokenType:
    token = bpe.tokens[token_id]
    if token == bpe.files.spec["model"].get("unk_token") and not bpe.byte_level:
        return TokenType.UNKNOWN
    if added := bpe.added.get(token_id):
        return TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    return TokenType.BYTE if not bpe.byte_level and BYTE_TOKEN.fullmatch(token) else TokenType.NORMAL


def _scores(bpe: Bpe) -> list[float]:
    """llama.cpp joins the two neighbours that make the token of the highest score, so scores stand for the merges."""
    scores = [-float(len(bpe.merges))] * len(bpe.tokens)
    for rank, (left, right) in reversed(list(enumerate(bpe.merges))):
        scores[bpe.ids[left + right]] = -float(rank)
    return scores
