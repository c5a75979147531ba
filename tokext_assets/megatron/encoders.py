"""Turns batches of documents into ids. Most words recur, so where it is exact, each distinct one is encoded once."""

import re
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokext_assets.config.scripts import character_class
from tokext_assets.corpus.chunks import Chunking
from tokext_assets.corpus.word_table import WordTable
from tokext_assets.tokenizer.bpe import METASPACE, Bpe, has_step, steps_of

CACHED_WORDS, CACHED_BYTES = 500_000, 20_000_000
CHECKED_CHARS, CHECKED_DOCUMENT_CHARS = 10_000, 100_000
"""Of each batch, about this much is also encoded whole, and compared."""
_WHITESPACE = frozenset(c for c in map(chr, range(0x3001)) if c.isspace()) | frozenset(f"\u180e\ufeff{METASPACE}")
_WORDS = Chunking(_WHITESPACE, cuts_long_chunks=False)
"""A word starts at a space that follows no other whitespace."""
_ENDS_IN_WHITESPACE = f"{character_class(_WHITESPACE)}$"
_JOINED = 100
_CUT = re.compile(r"(?<=\S) ")
_KINDS = ("a", "A", "7", ".", ",", "'s", "(", "_", "/", "।", "é", "中", "😀", "\n", " ")


class Encoded(NamedTuple):
    ids: np.ndarray
    lengths: np.ndarray
    """Of each document."""


class WordsDependOnContextError(Exception):
    """A document's ids were not those of its words, one after another."""


class PlainEncoder:
    def __init__(self, bpe: Bpe) -> None:
        self.files = bpe.files

    def encode(self, texts: list[str]) -> Encoded:
        ids = self.files.encode(texts)
        lengths = np.fromiter(map(len, ids), np.int64, len(ids))
        return Encoded(np.fromiter(chain.from_iterable(ids), np.int32, lengths.sum()), lengths)


class WordEncoder:
    """Only for a tokenizer that `encodes_words_alone`."""

    _ids: np.ndarray
    _spans: np.ndarray
    """For each known word, where it starts in `_ids`, and its length there."""

    def __init__(self, bpe: Bpe) -> None:
        self._plain, self._token_bytes = PlainEncoder(bpe), np.array(list(map(len, bpe.token_bytes)))
        self._normalizes = bool(bpe.files.spec.get("normalizer"))
        self._forget()

    def encode(self, texts: list[str]) -> Encoded:
        if self._words.size > CACHED_WORDS or self._words.nbytes > CACHED_BYTES:
            self._forget()
        words, per_document = _WORDS.of(pa.array(texts, pa.large_string()))
        known, indices = self._words.size, self._words.add(words, np.ones(len(words), np.int64), None)
        self._learn(self._words.totals()[0][known:])
        starts, lengths = self._spans[indices].T
        offsets = np.concatenate([[0], lengths.cumsum()])
        ids = self._ids[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])]
        bounds = offsets[np.concatenate([[0], per_document.cumsum()])]
        self._check(texts, ids, bounds)
        return Encoded(ids, np.diff(bounds))

    def _forget(self) -> None:
        self._words, self._ids, self._spans = WordTable(), np.empty(0, np.int32), np.empty((0, 2), np.int64)

    def _learn(self, words: pa.Array) -> None:
        joinable = pc.and_(pc.starts_with(words, " "), pc.invert(pc.match_substring_regex(words, _ENDS_IN_WHITESPACE)))
        if self._normalizes:
            joinable = pc.and_(joinable, pc.equal(words, pc.utf8_normalize(words, "NFC")))
        spans = np.empty((len(words), 2), np.int64)
        for mask, encode in ((joinable, self._encode_joined), (pc.invert(joinable), self._encode_each)):
            ids, lengths = encode(words.filter(mask))
            starts = len(self._ids) + lengths.cumsum() - lengths
            spans[mask.to_numpy(zero_copy_only=False)] = np.stack([starts, lengths], axis=1)
            self._ids = np.concatenate([self._ids, ids])
        self._spans = np.concatenate([self._spans, spans])

    def _encode_joined(self, words: pa.Array) -> Encoded:
        """The library spends more on each text than on a word. So it gets many at once, and bytes tell them apart."""
        listed = words.to_pylist()
        ids, _ = self._plain.encode(["".join(listed[i : i + _JOINED]) for i in range(0, len(listed), _JOINED)])
        token_ends, word_ends = self._token_bytes[ids].cumsum(), pc.binary_length(words).to_numpy().cumsum()
        counts = np.searchsorted(token_ends, word_ends, "right")
        if len(ids) and counts[-1] == len(ids) and np.array_equal(token_ends[counts - 1], word_ends):
            return Encoded(ids, np.diff(counts, prepend=0))
        return self._encode_each(words)  # An added token took the space before it.

    def _encode_each(self, words: pa.Array) -> Encoded:
        return self._plain.encode(words.to_pylist())

    def _check(self, texts: list[str], ids: np.ndarray, bounds: np.ndarray) -> None:
        step = 1 + sum(map(len, texts)) // CHECKED_CHARS
        numbers = [n for n in range(0, len(texts), step) if len(texts[n]) <= CHECKED_DOCUMENT_CHARS]
        for number, whole in zip(numbers, self._plain.files.encode([texts[n] for n in numbers]), strict=True):
            if whole != ids[bounds[number] : bounds[number + 1]].tolist():
                raise WordsDependOnContextError


def encodes_words_alone(bpe: Bpe, sample: list[str]) -> bool:
    """Whether no token, and no piece that the pattern leaves whole, can run from one word into the next."""
    spec = bpe.files.spec
    if any(step["type"] != "NFC" for step in steps_of(spec.get("normalizer"))):
        return False
    if any(t.get("rstrip") or t.get("single_word") or _CUT.search(t["content"]) for t in bpe.added.values()):
        return False
    space = bpe.spell(b" ")
    inner_spaces = (i for token, i in bpe.ids.items() if space in token[1:] and i not in bpe.added)
    # A token that starts inside a character may hold the end of a wide space.
    if any(_CUT.search(bpe.bytes_of(i).decode(errors="ignore")) for i in inner_spaces):
        return False
    if not bpe.byte_level:  # It has no pattern. With `ignore_merges`, a word that is alone would skip the merges.
        return [step["type"] for step in steps_of(spec["pre_tokenizer"])] == ["Metaspace"] and not bpe.ignore_merges
    if has_step(spec["pre_tokenizer"], "Metaspace"):
        return False
    probes = [f"{a * 2} {b * 2} {a}" for a, b in product(_KINDS, repeat=2)] + [text[:2000] for text in sample]
    return all(_cuts_between_words(bpe, text) for text in probes)


def _cuts_between_words(bpe: Bpe, text: str) -> bool:
    starts = {start for _, (start, _) in bpe.files.backend.pre_tokenizer.pre_tokenize_str(text)}
    return all(cut.start() in starts for cut in _CUT.finditer(text))
