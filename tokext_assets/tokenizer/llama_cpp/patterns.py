"""What llama.cpp does to text before the merges, as the steps of a `tokenizer.json`.

A GGUF holds no pattern, only the name of one that llama.cpp has built in. The patterns here are written as its engine
runs them, which is not always as it spells them: there, every class of letters means any letter. A test compares
each with the real program.

Those that let tokens cross spaces are left out: under them, a long line of ordinary words crashes llama.cpp.
"""

from dataclasses import dataclass, replace

from tokext_assets.tokenizer.bpe import METASPACE, Bpe
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.load_rules import Json

LLAMA_CPP_REMEDY = "Build it with runtime=llama.cpp, method=add or replace, and no phrases."
_CONTRACTION = r"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_SIGNS, _SIGNS_AND_SLASH = r" ?[^\s\p{L}\p{N}]+[\r\n]*", r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_LETTERS, _WITH_MARKS = _LEAD + r"\p{L}+", _LEAD + r"[\p{L}\p{M}]+"
_NOT_LOWER, _NOT_UPPER = r"[^\P{L}a-z]", r"[^\P{L}A-Z]"
_CASED = (f"{_LEAD}{_NOT_LOWER}*{_NOT_UPPER}+", f"{_LEAD}{_NOT_LOWER}+{_NOT_UPPER}*")
_HAN_AND_KANA = r"[\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+"
_BETWEEN_STOPS = r" ?[^(\s|.,!?…。，、।۔،)]+"
GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
"""Also what ByteLevel's `use_regex` applies."""
_MATCHED_AS_WRITTEN = {"lstrip": False, "rstrip": False, "single_word": False}


def _split(*alternatives: str, behavior: str = "Isolated") -> Json:
    return {"type": "Split", "pattern": {"Regex": "|".join(alternatives)}, "behavior": behavior, "invert": False}


@dataclass(frozen=True)
class Pattern:
    name: str
    """Under `tokenizer.ggml.pre`."""
    steps: tuple[Json, ...]
    ignore_merges: bool = False

    @property
    def overflows(self) -> bool:
        """Whether llama.cpp runs it with `std::regex`, which an unbroken run of 100,000 characters crashes."""
        return self.name not in ("gpt-2", "smollm", "llama-bpe", "dbrx", "qwen2", "qwen35", "default")


_LLAMA3 = _split(_CONTRACTION, _LETTERS, _THREE_DIGITS, _SIGNS, _SPACES)
BYTE_LEVEL = (
    Pattern("gpt-2", (_split(GPT2_PATTERN),)),
    Pattern("smollm", (_split(_DIGIT), _split(GPT2_PATTERN))),
    Pattern("llama-bpe", (_LLAMA3,), ignore_merges=True),
    Pattern("dbrx", (_LLAMA3,)),
    Pattern("qwen2", (_split(_CONTRACTION, _LETTERS, _DIGIT, _SIGNS, _SPACES),)),
    Pattern("tekken", (_split(*_CASED, _DIGIT, _SIGNS_AND_SLASH, _SPACES),), ignore_merges=True),
    Pattern("gpt-4o", (_split(*(f"{w}{_CONTRACTION}?" for w in _CASED), _THREE_DIGITS, _SIGNS_AND_SLASH, _SPACES),)),
    # From here on, combining marks stay inside words.
    Pattern("qwen35", (_split(_CONTRACTION, _WITH_MARKS, _DIGIT, r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", _SPACES),)),
    Pattern(
        "deepseek-v3",
        (
            _split(_THREE_DIGITS),
            _split(_HAN_AND_KANA),
            _split(
                r"[!-/:-@\[-`{-~][A-Za-z]+", r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+", r" ?[\p{P}\p{S}]+[\r\n]*", _SPACES
            ),
        ),
    ),
    Pattern(
        "youtu",
        (
            _split(
                r"[\x{AC00}-\x{D7A3}\x{3131}-\x{318E}]+",
                r"[！…“”‘’—：；，\x{3001}-\x{303F}\x{FE30}-\x{FE4F}]+",
                r"[\x{3105}-\x{312F}]+",
                _HAN_AND_KANA,
            ),
            _split(f"{_WITH_MARKS}{_CONTRACTION}?", _DIGIT, _SIGNS_AND_SLASH, _SPACES),
        ),
        ignore_merges=True,
    ),
    Pattern(
        "tiny_aya",
        (
            _split(r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))", behavior="MergedWithPrevious"),
            _split(f"{_WITH_MARKS}{_CONTRACTION}?", _THREE_DIGITS, _SIGNS_AND_SLASH, _SPACES),
        ),
    ),
    Pattern("bloom", (_split(_BETWEEN_STOPS),)),
    Pattern("viking", (_split(_BETWEEN_STOPS), _split(_DIGIT))),
)
SENTENCEPIECE = Pattern("default", ())
"""llama.cpp never cuts the text of such a vocabulary."""


def patterns_for(bpe: Bpe) -> tuple[Pattern, ...]:
    return BYTE_LEVEL if bpe.byte_level else (SENTENCEPIECE,)


def pattern_named(bpe: Bpe, name: str) -> Pattern:
    return next(pattern for pattern in patterns_for(bpe) if pattern.name == name)


def pattern_written_into(bpe: Bpe) -> Pattern | None:
    """That of a tokenizer which `as_read_under` made."""
    return next((p for p in patterns_for(bpe) if text_steps(bpe, p).items() <= bpe.files.spec.items()), None)


def adds_space(bpe: Bpe) -> bool:
    """llama.cpp can put one before a text, and after each special token, but only for SentencePiece."""
    return not bpe.byte_level and bpe.files.backend.encode("a", add_special_tokens=False).tokens[0][0] == METASPACE


def text_steps(bpe: Bpe, pattern: Pattern) -> Json:
    """The normalizer and the pre-tokenizer. llama.cpp has no Unicode normalisation."""
    if bpe.byte_level:
        to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
        return {"normalizer": None, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*pattern.steps, to_bytes]}}
    steps = [{"type": "Prepend", "prepend": METASPACE}] if adds_space(bpe) else []
    spaces = {"type": "Replace", "pattern": {"String": " "}, "content": METASPACE}
    return {"normalizer": {"type": "Sequence", "normalizers": [*steps, spaces]}, "pre_tokenizer": None}


def as_read_under(bpe: Bpe, pattern: Pattern) -> TokenizerFiles:
    """The tokenizer that llama.cpp makes of this vocabulary under that name."""
    # A token that is matched after the space is put in would be sought with that space.
    flags = _MATCHED_AS_WRITTEN | ({"normalized": False} if adds_space(bpe) else {})
    spec = bpe.files.spec | text_steps(bpe, pattern)
    spec["model"] = spec["model"] | {"ignore_merges": pattern.ignore_merges}
    spec["added_tokens"] = [token | flags for token in spec["added_tokens"]]
    return replace(bpe.files, spec=spec)
