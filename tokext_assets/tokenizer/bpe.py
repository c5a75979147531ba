"""A BPE tokenizer's vocabulary and merges, and how its token strings spell bytes."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np
import orjson
from tokenizers import Tokenizer

from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.load_rules import Json
from tokext_assets.utils.errors import UserError

Family = Literal["byte-level BPE", "SentencePiece BPE"]
METASPACE = "▁"
BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")


def _byte_alphabet() -> str:
    """GPT-2's stand-ins for bytes: a printable Latin-1 character is itself, and the others follow U+00FF in order."""
    stand_ins = map(chr, range(0x100, 0x200))
    return "".join(c if c.isprintable() and c != " " else next(stand_ins) for c in map(chr, range(256)))


BYTE_ALPHABET = _byte_alphabet()
BYTE_ALPHABET_SET = frozenset(BYTE_ALPHABET)
_FROM_ALPHABET = {ord(character): byte for byte, character in enumerate(BYTE_ALPHABET)}


def steps_of(component: Json | None) -> Iterator[Json]:
    """The steps of a normalizer, pre-tokenizer, post-processor or decoder, with sequences flattened."""
    if component and component["type"] == "Sequence":
        for step in next(value for value in component.values() if isinstance(value, list)):
            yield from steps_of(step)
    elif component:
        yield component


def has_step(component: Json | None, kind: str) -> bool:
    return any(step["type"] == kind for step in steps_of(component))


def model_kind(spec: Json) -> str:
    """Older files name no type."""
    model = spec["model"]
    return model.get("type") or ("BPE" if "merges" in model else "Unigram" if "unk_id" in model else "WordPiece")


def family_of(files: TokenizerFiles) -> Family:
    model: dict[str, Any] = files.spec["model"]
    supported = "tokext extends byte-level BPE, and SentencePiece BPE with byte fallback. Choose another base."
    if (kind := model_kind(files.spec)) != "BPE":
        raise UserError(f"{files.name} is a {kind} tokenizer, not a BPE. {supported}")
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise UserError(f"{files.name} is a BPE that marks the ends or middles of words. {supported}")
    if has_step(files.spec.get("pre_tokenizer"), "ByteLevel"):
        return "byte-level BPE"
    if model.get("byte_fallback"):
        return "SentencePiece BPE"
    raise UserError(f"{files.name} is a BPE over characters with no byte fallback. {supported}")


class Bpe:
    def __init__(self, files: TokenizerFiles) -> None:
        self.files = files
        self.family = family_of(files)
        self.byte_level = self.family == "byte-level BPE"
        self.ignore_merges = bool(files.spec["model"].get("ignore_merges"))
        self.added: dict[int, Json] = {token["id"]: token for token in files.spec["added_tokens"]}
        self.ids: dict[str, int] = files.spec["model"]["vocab"] | {t["content"]: i for i, t in self.added.items()}
        self.tokens = sorted(self.ids, key=self.ids.__getitem__)
        if len(self.tokens) != files.size or len(set(self.ids.values())) != files.size:
            raise UserError(
                f"{files.name} has {len(self.tokens):,} tokens, but ids up to {files.size - 1:,}: some are missing "
                "or shared. Fill the gaps with placeholder tokens, and give each token its own id."
            )

    @cached_property
    def merges(self) -> list[list[str]]:
        merges = self.files.spec["model"]["merges"]
        return [merge.split(" ") for merge in merges] if merges and isinstance(merges[0], str) else merges

    @cached_property
    def merge_ids(self) -> np.ndarray:
        """By rank: the two parts, and their result."""
        strings = chain.from_iterable((left, right, left + right) for left, right in self.merges)
        return np.fromiter(map(self.ids.__getitem__, strings), np.int32).reshape(-1, 3)

    def to_bytes(self, token: str) -> bytes:
        """The bytes that a string of the BPE vocabulary stands for."""
        if self.byte_level:
            try:
                return codecs.charmap_encode(token, "strict", _FROM_ALPHABET)[0]
            except UnicodeEncodeError:  # A special token, kept in the vocabulary.
                return token.encode()
        if byte := BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(byte[1])
        return token.replace(METASPACE, " ").encode()

    def spell(self, data: bytes) -> str:
        """The inverse of `to_bytes`."""
        if self.byte_level:
            return data.decode("latin-1").translate(BYTE_ALPHABET)
        return data.decode().replace(" ", METASPACE)

    def decodes_as_bytes(self, added: str) -> bool:
        """The byte-level decoder reads an added token of only such characters as bytes: `ào` would become U+FFFD."""
        return self.byte_level and not added.isascii() and BYTE_ALPHABET_SET.issuperset(added)

    def bytes_of(self, token_id: int) -> bytes:
        """An added token stands for the text that it matches."""
        if not (token := self.added.get(token_id)):
            return self.to_bytes(self.tokens[token_id])
        text = token["content"]
        if token["normalized"] and self.files.spec.get("normalizer"):
            text = self.files.backend.normalizer.normalize_str(text)
        return text.encode() if self.byte_level else self.to_bytes(text)

    @cached_property
    def token_bytes(self) -> list[bytes]:
        """By id."""
        data = list(map(self.to_bytes, self.tokens))
        for token_id in self.added:
            data[token_id] = self.bytes_of(token_id)
        return data

    def spec_with(self, tokens: Sequence[str], merges: Iterable[Sequence[str]]) -> Json:
        # `ids` includes the added tokens. Left outside the model's vocabulary, as Llama 3 and Qwen store theirs, they
        # would be renumbered at load to follow the new tokens.
        vocab = self.ids | {token: len(self.tokens) + offset for offset, token in enumerate(tokens)}
        model = {"type": "BPE", "vocab": vocab, "merges": [*self.merges, *map(list, merges)]}
        return self.files.spec | {"model": self.files.spec["model"] | model}

    def with_tokens(self, tokens: Sequence[str], merges: Iterable[Sequence[str]]) -> "Bpe":
        return Bpe(replace(self.files, spec=self.spec_with(tokens, merges)))

    def text(self, token_id: int) -> str:
        return self.token_bytes[token_id].decode(errors="replace")

    def ids_containing(self, characters: frozenset[str]) -> list[int]:
        """The ids of the tokens that, decoded alone, hold one of `characters`."""
        return [i for i, data in enumerate(self.token_bytes) if not characters.isdisjoint(data.decode(errors="ignore"))]

    def subtokens(self, data: bytes) -> list[int]:
        """Segments bytes with the merges alone. Going through text would turn partial UTF-8 into U+FFFD."""
        return [token.id for token in self.files.backend.model.tokenize(self.spell(data))]


def without_vocabulary(steps: Json) -> Tokenizer:
    """It only cuts text. `steps` are a `normalizer`, a `pre_tokenizer` or both."""
    model = {"type": "WordLevel", "vocab": {"": 0}, "unk_token": ""}
    return Tokenizer.from_buffer(orjson.dumps({"version": "1.0", "model": model} | steps))
