"""Fertility: tokens per word, over raw text with no special tokens. Streams, in constant memory."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

import numpy as np
import xxhash

from tokext_assets.corpus.documents import batches
from tokext_assets.evaluation.statistics import MAX_GROUPS
from tokext_assets.tokenizer.tokenizer import Encoder
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import progress

FORMAT_VERSION = 1
LONG_DOCUMENT_CHARS = 100_000
"""The library takes about 400 bytes a character while it encodes a text."""
_SEAM_CHARS = 2000


class TextDigest:
    """Identifies the text that was scored by its content, whatever file it came from."""

    def __init__(self) -> None:
        self._hash = xxhash.xxh3_128()

    def add(self, document: bytes) -> None:
        self._hash.update(len(document).to_bytes(8, "little"))
        self._hash.update(document)

    def __str__(self) -> str:
        return self._hash.hexdigest()[:20]


@dataclass(frozen=True)
class Fertility:
    docs: int
    words: int
    chars: int
    bytes: int
    uses: np.ndarray
    """How often each id occurred."""
    group_tokens: list[int]
    """Tokens by group of documents, for a paired interval."""
    text_fingerprint: str
    elapsed_sec: float

    @property
    def tokens(self) -> int:
        return int(self.uses.sum())

    def totals(self) -> dict[str, int]:
        return {"docs": self.docs, "words": self.words, "tokens": self.tokens, "chars": self.chars, "bytes": self.bytes}

    def metrics(self, new_ids: Sequence[int] = ()) -> dict[str, Any]:
        unique = int(np.count_nonzero(self.uses))
        used = int(np.count_nonzero(self.uses.take(new_ids))) if new_ids else None
        return {
            "fertility": round(self.tokens / self.words, 4),
            "chars_per_token": round(self.chars / self.tokens, 3),
            "bytes_per_token": round(self.bytes / self.tokens, 3),
            "unique_tokens_used": unique,
            "vocab_coverage": round(unique / len(self.uses), 4),
            "new_tokens_used": used,
            "new_tokens_used_share": round(used / len(new_ids), 4) if used is not None else None,
        }


def measure_fertility(encoder: Encoder, documents: Iterable[str], origin: str, batch_size: int = 1000) -> Fertility:
    started = time.perf_counter()
    uses, groups = np.zeros(encoder.size, np.int64), np.zeros(MAX_GROUPS, np.int64)
    docs = words = chars = size = 0
    digest = TextDigest()
    for batch in batches(progress("counting tokens", " docs", items=documents), batch_size):
        whole = [len(document) <= LONG_DOCUMENT_CHARS for document in batch]
        ids = encoder.encode([document if short else "" for document, short in zip(batch, whole, strict=True)])
        np.add.at(uses, np.fromiter(chain.from_iterable(compress(ids, whole)), np.int64), 1)
        lengths = [
            len(own) if short else _count_in_parts(encoder, text, uses)
            for own, short, text in zip(ids, whole, batch, strict=True)
        ]
        np.add.at(groups, np.arange(docs, docs + len(batch)) % MAX_GROUPS, lengths)
        docs += len(batch)
        for document in batch:
            digest.add(encoded := document.encode())
            size += len(encoded)
            chars += len(document)
            words += (
                len(document.split())
                if len(document) <= LONG_DOCUMENT_CHARS
                else sum(1 for _ in re.finditer(r"\S+", document))
            )
    if not words or not uses.any():
        raise UserError(f"no words were scored in {origin} (wrong_text_field). Check text_field and skip_docs.")
    elapsed = round(time.perf_counter() - started, 2)
    return Fertility(docs, words, chars, size, uses, groups[:docs].tolist(), str(digest), elapsed)


def _count_in_parts(encoder: Encoder, document: str, uses: np.ndarray) -> int:
    """Parts overlap, and each overlap is counted off again, so what a cut does to the tokens near it cancels."""
    before = uses.sum()
    for start in range(0, len(document), LONG_DOCUMENT_CHARS):
        opening, end = max(0, start - _SEAM_CHARS), start + LONG_DOCUMENT_CHARS + _SEAM_CHARS
        (part,) = encoder.encode([document[opening:end]])
        np.add.at(uses, part, 1)
        if start:
            np.subtract.at(uses, encoder.encode([document[opening : start + _SEAM_CHARS]])[0], 1)
    np.maximum(uses, 0, out=uses)  # A run of one letter that is longer than a seam can be off by a token.
    return int(uses.sum() - before)


def parity(encoder: Encoder, target: Fertility, translations: Iterable[str], origin: str) -> float:
    """Tokens spent on a text for each token spent on its English version; 1 is parity."""
    english = measure_fertility(encoder, translations, origin)
    if target.docs != english.docs:
        raise UserError(
            f"{origin} holds {english.docs:,} documents and the text it should parallel holds {target.docs:,}. "
            "Give the same documents in both, one for one."
        )
    return round(target.tokens / english.tokens, 4)
