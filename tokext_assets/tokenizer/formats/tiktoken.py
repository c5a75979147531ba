"""tiktoken vocabularies: Megatron's JSON list, Mistral's Tekken JSON, and text files of `base64 rank` lines."""

import base64
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from pydantic import NonNegativeInt, PositiveInt

from tokext_assets.config.settings import Settings
from tokext_assets.tokenizer.bpe import BYTE_ALPHABET
from tokext_assets.tokenizer.files import TokenizerFiles, converted
from tokext_assets.tokenizer.formats.conversion import added_token, merges_of, starting_with
from tokext_assets.utils.errors import UserError, first_line
from tokext_assets.utils.files import read_json

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SIGNS, _SPACES = r"[^\r\n\p{L}\p{N}]?", r" ?[^\s\p{L}\p{N}]+", r"\s+(?!\S)|\s+"
PATTERNS = {
    "v1": rf"{_LEAD}+\p{{L}}+|\p{{N}}|{_SIGNS}+[\r\n]*|\s*[\r\n]|{_SPACES}",
    "v2": rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SIGNS}[\r\n/]*|\s*[\r\n]+|{_SPACES}",
    "llama3": rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|\s*[\r\n]+|{_SPACES}",
}
_MEGATRON_SPECIALS = "<unk> <s> </s> <mask> <pad> <cls> <sep>"
_TEKKEN_SPECIALS = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]
[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX]
[SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"""
_LLAMA3_SPECIALS = """begin_of_text end_of_text reserved_special_token_0 reserved_special_token_1 finetune_right_pad_id
reserved_special_token_2 start_header_id end_header_id eom_id eot_id python_tag"""
_LLAMA3_DIGEST = "2868fa622979b04cec511f1d"
_ROLES = {
    "bos_token": ("<s>", "<|begin_of_text|>"),
    "eos_token": ("</s>", "<|end_of_text|>", "<|endoftext|>"),
    **{f"{role}_token": (f"<{role}>",) for role in ("unk", "mask", "pad", "cls", "sep")},
}


class TiktokenOptions(Settings):
    pattern: str | None = None
    num_special_tokens: NonNegativeInt | None = None
    vocab_size: PositiveInt | None = None
    special_tokens: list[str] | None = None
    specials_last: bool | None = None


@dataclass(frozen=True)
class _Defaults:
    """What a kind of file implies, where no option says otherwise. These are Megatron's."""

    pattern: str = "v2"
    specials: tuple[str, ...] = tuple(_MEGATRON_SPECIALS.split())
    special_count: int = 1000
    most: int = 2**17
    specials_last: bool = False
    adds_bos: bool = False


def read_tiktoken(path: Path, options: TiktokenOptions) -> TokenizerFiles:
    try:
        tokens, implied = _read_json(path) if path.suffix.lower() == ".json" else _read_lines(path, options)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is not a tiktoken vocabulary ({type(error).__name__}: {first_line(error)}). It must be a JSON "
            "list of rank and token_bytes, a Tekken JSON, or lines of a base64 token and its rank."
        ) from error
    count = implied.special_count if options.num_special_tokens is None else options.num_special_tokens
    named = options.special_tokens or implied.specials[:count]
    size = options.vocab_size or min(implied.most, len(tokens) + count)
    if not 256 <= size - count <= len(tokens) or len(set(named)) < len(named) or len(named) > count:
        raise UserError(
            f"{path} has {len(tokens):,} ranks, which cannot give vocab_size={size:,} with "
            f"num_special_tokens={count:,} and {len(named)} distinct special_tokens. Correct those options."
        )
    pattern = options.pattern or implied.pattern
    if pattern not in PATTERNS and "\\" not in pattern:
        raise UserError(f"unknown pattern '{pattern}'. Choose from {', '.join(PATTERNS)}, or give an expression.")
    specials = [*named, *(f"<SPECIAL_{i}>" for i in range(len(named), count))]
    last = implied.specials_last if options.specials_last is None else options.specials_last
    return _as_files(path, tokens[: size - count], specials, last, PATTERNS.get(pattern, pattern), implied.adds_bos)


def _read_json(path: Path) -> tuple[list[bytes], _Defaults]:
    content, implied = read_json(path, orjson.loads), _Defaults()
    if isinstance(content, dict):
        config, listed = content["config"], sorted(content.get("special_tokens") or (), key=lambda t: t["rank"])
        specials = tuple([token["token_str"] for token in listed] or _TEKKEN_SPECIALS.split())
        sizes = config["default_num_special_tokens"], config["default_vocab_size"]
        content, implied = content["vocab"], _Defaults(config["pattern"], specials, *sizes, adds_bos=True)
    return _in_order([(entry["rank"], entry["token_bytes"]) for entry in content]), implied


def _read_lines(path: Path, options: TiktokenOptions) -> tuple[list[bytes], _Defaults]:
    lines = (line.split() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip())
    tokens = _in_order([(int(rank), token) for token, rank in lines])
    if hashlib.sha256(b"\0".join(tokens)).hexdigest().startswith(_LLAMA3_DIGEST):
        names = [*_LLAMA3_SPECIALS.split(), *(f"reserved_special_token_{i}" for i in range(3, 248))]
        return tokens, _Defaults("llama3", tuple(f"<|{name}|>" for name in names), 256, 128_256, True, True)
    if not options.pattern:
        raise UserError(
            f"{path} holds ranks only, and not how its model cuts text. Set the option pattern to an expression, or to "
            f"{', '.join(PATTERNS)}. Unless special_tokens, num_special_tokens and specials_last say otherwise, 1,000 "
            "special tokens come first, as in Megatron."
        )
    return tokens, _Defaults(most=1 << 31)


def _in_order(entries: list[tuple[int, Any]]) -> list[bytes]:
    entries.sort()
    if [rank for rank, _ in entries] != list(range(len(entries))):
        raise ValueError("its ranks do not count up from 0")
    tokens = [base64.b64decode(token, validate=True) for _, token in entries]
    if len(set(tokens)) < len(tokens) or sum(len(token) == 1 for token in tokens) < 256:
        raise ValueError("a token is repeated, or a byte has none")
    return tokens


def _as_files(
    path: Path, tokens: list[bytes], specials: list[str], last: bool, pattern: str, adds_bos: bool
) -> TokenizerFiles:
    ranks = {token.decode("latin-1").translate(BYTE_ALPHABET): rank for rank, token in enumerate(tokens)}
    vocab = {token: i for i, token in enumerate([*ranks, *specials] if last else [*specials, *ranks])}
    if len(vocab) < len(ranks) + len(specials):
        raise UserError(f"a special token is also an ordinary token of {path}. Give other special_tokens.")
    roles = {role: name for role, names in _ROLES.items() for name in names if name in specials}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    bos = roles.get("bos_token")
    spec = {
        "version": "1.0",
        "added_tokens": [added_token(vocab[token], token) for token in specials],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "post_processor": starting_with(bos, vocab[bos]) if adds_bos and bos else None,
        "decoder": byte_level,
        "model": {"type": "BPE", "ignore_merges": True, "vocab": vocab, "merges": list(merges_of(ranks))},
    }
    return converted(spec, roles, str(path), path.parent)
