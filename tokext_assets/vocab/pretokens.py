"""From counted chunks to counted pre-tokens: the strings that the tokenizer's BPE model will be given."""

import re
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer, normalizers

from tokext_assets.config.languages import Language
from tokext_assets.config.scripts import Characters, character_class, characters_matching
from tokext_assets.corpus.counting import CUT, WordCounts, summed
from tokext_assets.corpus.word_table import strings_of
from tokext_assets.tokenizer.bpe import METASPACE, Bpe, steps_of
from tokext_assets.utils.notices import progress
from tokext_assets.utils.system import in_parallel

_CHUNKS_PER_TEXT = 250
"""The library spends more on each call than on a word, so chunks go to it joined."""
_CHUNKS_PER_BLOCK = 25_000
_PROBED = 250
_STOPS = ".,"
_LETTER = r"[\p{L}\p{M}]"


def count_pretokens(
    chunks: WordCounts, base: Bpe, pretokenizer: Tokenizer, language: Language, script_chars: Characters | None
) -> WordCounts:
    """With `script_chars`, pre-tokens that hold none are left out: no token may be learned from them."""
    normalizer = unicode_normalizer(base)
    adds_space = base.files.backend.encode("a", add_special_tokens=False).tokens[0][0] in (METASPACE, "Ġ")
    plain_word = (
        f" ?{character_class(characters_matching(_LETTER, language.word_characters) or language.word_characters)}+"
    )
    in_script = character_class(script_chars) if script_chars else None

    def pretokens_of(start: int) -> list[WordCounts]:
        words = chunks.words.slice(start, _CHUNKS_PER_BLOCK)
        if adds_space:
            words = pc.replace_substring_regex(words, "^ ?", " ", max_replacements=1)
        if normalizer:
            words = pa.array(normalizer.normalize_str(CUT.join(words.to_pylist())).split(CUT), pa.large_string())
        parts = _pretokens(chunks.like(words, slice(start, start + len(words))), plain_word, pretokenizer)
        return [part.select(pc.match_substring_regex(part.words, in_script)) for part in parts] if in_script else parts

    blocks = progress("cutting words", " blocks", items=range(0, len(chunks.counts), _CHUNKS_PER_BLOCK))
    counted = summed(chain.from_iterable(in_parallel(pretokens_of, blocks)))
    if base.ignore_merges:  # A pre-token that is in the vocabulary is looked up whole, and never sees a merge.
        whole = pc.is_in(counted.words.cast(pa.large_binary()), pa.array(base.token_bytes, pa.large_binary()))
        counted = counted.select(pc.invert(whole))
    return counted


def _pretokens(block: WordCounts, plain_word: str, pretokenizer: Tokenizer) -> list[WordCounts]:
    """Most chunks are a word, perhaps with a stop after it. If the pattern treats a fair sample so, they skip it."""
    parts = []
    for stop in ("", *_STOPS):
        is_plain = pc.match_substring_regex(block.words, f"^{plain_word}{re.escape(stop)}$")
        plain = block.select(is_plain)
        probe = plain.words[:: 1 + len(plain.words) // _PROBED].to_pylist()
        expected = [pretoken for chunk in probe for pretoken in (chunk.removesuffix(stop), stop) if pretoken]
        if probe and _cut(probe, pretokenizer)[0].to_pylist() == expected:
            parts.append(replace(plain, words=pc.utf8_rtrim(plain.words, stop)) if stop else plain)
            if stop:
                parts.append(replace(plain, words=pa.repeat(pa.scalar(stop, pa.large_string()), len(plain.words))))
            block = block.select(pc.invert(is_plain))
    pretokens, chunk_of_pretoken = _cut(block.words.to_pylist(), pretokenizer)
    return [*parts, block.like(pretokens, chunk_of_pretoken)]


def _cut(chunks: list[str], pretokenizer: Tokenizer) -> tuple[pa.Array, np.ndarray]:
    """The pre-tokens, and the chunk that each came from."""
    texts = [CUT.join(chunks[i : i + _CHUNKS_PER_TEXT]) + CUT for i in range(0, len(chunks), _CHUNKS_PER_TEXT)]
    encodings = pretokenizer.encode_batch(texts)
    spans = np.fromiter(chain.from_iterable(chain.from_iterable(e.offsets for e in encodings)), np.int64)
    begins = np.cumsum([0, *map(len, texts)])[:-1]
    spans += np.repeat(begins, np.array([2 * len(encoding) for encoding in encodings], np.int64))
    # Offsets count characters. Every second string between them is a pre-token, and the others are gaps.
    data = np.frombuffer("".join(texts).encode(), np.uint8)
    in_bytes = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))[spans]
    pretokens = strings_of(data, np.append(in_bytes, len(data))).take(np.arange(0, len(spans), 2))
    return pretokens, np.searchsorted(np.flatnonzero(data == ord(CUT)), in_bytes[::2])


def unicode_normalizer(base: Bpe) -> normalizers.Normalizer | None:
    """The base's normalizer without SentencePiece's handling of spaces: pre-tokens keep real spaces."""
    kinds = [step["type"] for step in steps_of(base.files.spec.get("normalizer"))]
    steps = [getattr(normalizers, kind)() for kind in kinds if kind in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase")]
    return normalizers.Sequence(steps) if steps else None
