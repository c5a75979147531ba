"""Fertility: tokens a word, over raw text with no special tokens. Streams, in constant memory."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import xxhash

from tokext_assets.corpus.documents import batches
from tokext_assets.errors import UserError
from tokext_assets.formats.tokenizer import Encoder
from tokext_assets.metrics.intervals import MAX_GROUPS
from tokext_assets.notices import progress

FORMAT_VERSION = 1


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

    def metrics(self, new_tokens: int | None = None) -> dict[str, Any]:
        """New tokens have the last ids under every method."""
        unique = int(np.count_nonzero(self.uses))
        used = int(np.count_nonzero(self.uses[-new_tokens:])) if new_tokens else None
        return {
            "fertility": round(self.tokens / self.words, 4),
            "chars_per_token": round(self.chars / self.tokens, 3),
            "bytes_per_token": round(self.bytes / self.tokens, 3),
            "unique_tokens_used": unique,
            "vocab_coverage": round(unique / len(self.uses), 4),
            "new_tokens_used": used,
            "new_tokens_used_share": round(used / new_tokens, 4) if new_tokens and used is not None else None,
        }


def measure_fertility(encoder: Encoder, documents: Iterable[str], origin: str, batch_size: int = 1000) -> Fertility:
    started = time.perf_counter()
    uses, groups = np.zeros(encoder.size, np.int64), np.zeros(MAX_GROUPS, np.int64)
    docs = words = chars = size = 0
    digest = TextDigest()
    for batch in batches(progress("counting tokens", " docs", items=documents), batch_size):
        ids = encoder.encode(batch)
        lengths = list(map(len, ids))
        np.add.at(uses, np.fromiter(chain.from_iterable(ids), np.int64, sum(lengths)), 1)
        np.add.at(groups, np.arange(docs, docs + len(batch)) % MAX_GROUPS, lengths)
        docs += len(batch)
        for document in batch:
            digest.add(encoded := document.encode())
            size += len(encoded)
            chars += len(document)
            words += len(document.split())
    if not words or not uses.any():
        raise UserError(f"no words were scored in {origin} (wrong_text_field). Check text_field and skip_docs.")
    elapsed = round(time.perf_counter() - started, 2)
    return Fertility(docs, words, chars, size, uses, groups[:docs].tolist(), str(digest), elapsed)


def parity(target: Fertility, english: Fertility, origin: str) -> float:
    """Tokens spent on a text for each token spent on its English version; 1 is parity."""
    if target.docs != english.docs:
        raise UserError(
            f"{origin} holds {english.docs:,} documents and the text it should parallel holds {target.docs:,}. "
            "Give the same documents in both, one for one."
        )
    return round(target.tokens / english.tokens, 4)
