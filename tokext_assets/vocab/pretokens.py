"""From counted chunks to counted units: the strings that the tokenizer's BPE model will be given."""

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


def count_units(
    chunks: WordCounts, base: Bpe, cutter: Tokenizer, language: Language, markers: Characters | None
) -> WordCounts:
    """With `markers`, units that hold none are left out: no token may be learned from them."""
    normalizer = unicode_normalizer(base)
    adds_space = base.files.backend.encode("a", add_special_tokens=False).tokens[0][0] in (METASPACE, "Ġ")
    plain_word = (
        f" ?{character_class(characters_matching(_LETTER, language.word_characters) or language.word_characters)}+"
    )
    marked = character_class(markers) if markers else None

    def units_of(start: int) -> list[WordCounts]:
        words = chunks.words.slice(start, _CHUNKS_PER_BLOCK)
        if adds_space:
            words = pc.replace_substring_regex(words, "^ ?", " ", max_replacements=1)
        if normalizer:
            words = pa.array(normalizer.normalize_str(CUT.join(words.to_pylist())).split(CUT), pa.large_string())
        parts = _units(chunks.like(words, slice(start, start + len(words))), plain_word, cutter)
        return [part.select(pc.match_substring_regex(part.words, marked)) for part in parts] if marked else parts

    blocks = progress("cutting words", " blocks", items=range(0, len(chunks.counts), _CHUNKS_PER_BLOCK))
    counted = summed(chain.from_iterable(in_parallel(units_of, blocks)))
    if base.ignore_merges:  # A unit that is in the vocabulary is looked up whole, and never sees a merge.
        whole = pc.is_in(counted.words.cast(pa.large_binary()), pa.array(base.token_bytes, pa.large_binary()))
        counted = counted.select(pc.invert(whole))
    return counted


def _units(block: WordCounts, plain_word: str, cutter: Tokenizer) -> list[WordCounts]:
    """Most chunks are a word, perhaps with a stop after it. If the pattern treats a fair sample so, they skip it."""
    parts = []
    for stop in ("", *_STOPS):
        is_plain = pc.match_substring_regex(block.words, f"^{plain_word}{re.escape(stop)}$")
        plain = block.select(is_plain)
        probe = plain.words[:: 1 + len(plain.words) // _PROBED].to_pylist()
        expected = [unit for chunk in probe for unit in (chunk.removesuffix(stop), stop) if unit]
        if probe and _cut(probe, cutter)[0].to_pylist() == expected:
            parts.append(replace(plain, words=pc.utf8_rtrim(plain.words, stop)) if stop else plain)
            if stop:
                parts.append(replace(plain, words=pa.repeat(pa.scalar(stop, pa.large_string()), len(plain.words))))
            block = block.select(pc.invert(is_plain))
    units, chunk_of_unit = _cut(block.words.to_pylist(), cutter)
    return [*parts, block.like(units, chunk_of_unit)]


def _cut(chunks: list[str], cutter: Tokenizer) -> tuple[pa.Array, np.ndarray]:
    """The units, and the chunk that each came from."""
    texts = [CUT.join(chunks[i : i + _CHUNKS_PER_TEXT]) + CUT for i in range(0, len(chunks), _CHUNKS_PER_TEXT)]
    encodings = cutter.encode_batch(texts)
    spans = np.fromiter(chain.from_iterable(chain.from_iterable(e.offsets for e in encodings)), np.int64)
    begins = np.cumsum([0, *map(len, texts)])[:-1]
    spans += np.repeat(begins, np.array([2 * len(encoding) for encoding in encodings], np.int64))
    # Offsets count characters. Every second string between them is a unit, and the others are gaps.
    data = np.frombuffer("".join(texts).encode(), np.uint8)
    in_bytes = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))[spans]
    units = strings_of(data, np.append(in_bytes, len(data))).take(np.arange(0, len(spans), 2))
    return units, np.searchsorted(np.flatnonzero(data == ord(CUT)), in_bytes[::2])


def unicode_normalizer(base: Bpe) -> normalizers.Normalizer | None:
    """The base's normalizer without SentencePiece's handling of spaces: units keep real spaces."""
    kinds = [step["type"] for step in steps_of(base.files.spec.get("normalizer"))]
    steps = [getattr(normalizers, kind)() for kind in kinds if kind in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase")]
    return normalizers.Sequence(steps) if steps else None
