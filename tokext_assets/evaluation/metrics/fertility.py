"""Fertility: tokens per word, over raw text with no special tokens. Streams, in constant memory.

A conversation counts as its traffic: the prompt and the completion of every request, in the chat template.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

import numpy as np
import xxhash

from tokext_assets.corpus.documents import batches
from tokext_assets.corpus.sentences import count_of_words
from tokext_assets.corpus.traffic import Traffic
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
    traffic: dict[str, int]
    """`requests`, `prompt_tokens` and `completion_tokens`. Empty for text with no conversation."""

    @property
    def tokens(self) -> int:
        return int(self.uses.sum())

    def totals(self) -> dict[str, int]:
        counts = {"docs": self.docs, "words": self.words, "tokens": self.tokens, "chars": self.chars}
        return counts | {"bytes": self.bytes} | self.traffic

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
    digest, traffic, by_kind = TextDigest(), Traffic.of(encoder), Counter[str]()

    def texts() -> Iterator[tuple[int, str, str]]:
        nonlocal docs
        for document in progress("counting tokens", " docs", items=documents):
            digest.add(document.encode())
            yield from ((docs, kind, text) for kind, text in traffic.texts(document))
            docs += 1

    for batch in batches(texts(), batch_size, length=lambda item: len(item[2])):
        whole = [len(text) <= LONG_DOCUMENT_CHARS for _, _, text in batch]
        ids = encoder.encode([text if short else "" for (_, _, text), short in zip(batch, whole, strict=True)])
        np.add.at(uses, np.fromiter(chain.from_iterable(compress(ids, whole)), np.int64), 1)
        for own, short, (number, kind, text) in zip(ids, whole, batch, strict=True):
            tokens = len(own) if short else _count_in_parts(encoder, text, uses)
            groups[number % MAX_GROUPS] += tokens
            words, chars, size = words + count_of_words(text), chars + len(text), size + len(text.encode())
            if kind != "text":
                by_kind.update({"requests": kind == "prompt", f"{kind}_tokens": tokens})
    traffic.settle(origin)
    if not words or not uses.any():
        raise UserError(f"no words were scored in {origin} (wrong_text_field). Check text_field and skip_docs.")
    elapsed = round(time.perf_counter() - started, 2)
    return Fertility(
        docs,
        words,
        chars,
        size,
        uses,
        groups[:docs].tolist(),
        str(digest),
        elapsed,
        {name: int(count) for name, count in by_kind.items()},
    )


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


def traffic_changes(base: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, float]:
    """From the `totals` of each. Nothing for text with no conversation."""
    kinds = (name for name in ("prompt_tokens", "completion_tokens") if base.get(name) and name in own)
    return {f"{name}_vs_base": round(own[name] / base[name] - 1, 4) for name in kinds}
