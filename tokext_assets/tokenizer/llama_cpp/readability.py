"""Whether llama.cpp gives a tokenizer's own ids, and under which of its patterns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from tokext_assets.tokenizer.awkward_texts import awkward_texts
from tokext_assets.tokenizer.bpe import Bpe, without_vocabulary
from tokext_assets.tokenizer.llama_cpp.patterns import (
    LLAMA_CPP_REMEDY,
    Pattern,
    as_read_under,
    patterns_for,
    text_steps,
)
from tokext_assets.tokenizer.load_rules import Json

_EXAMPLE_CHARS = 200


@dataclass(frozen=True)
class Readability:
    """What llama.cpp would make of a tokenizer, worked out without running it."""

    name: str
    """Of the built-in pattern that comes closest."""
    obstacle: str | None
    """None if that gives the same ids."""

    def summary(self) -> dict[str, Any]:
        return {"readable": not self.obstacle, "name": None if self.obstacle else self.name, "note": self.note}

    @property
    def note(self) -> str:
        if self.obstacle:
            return f"llama.cpp cannot read it: {self.obstacle}. {LLAMA_CPP_REMEDY}"
        return f"llama.cpp can read it under the name {self.name}, which `tokext export --format gguf` writes."


def readability_of(bpe: Bpe, texts: Sequence[str], expands: bool = False) -> Readability:
    """`expands`: its new tokens are added ones."""
    probes, trials = awkward_texts(bpe), PatternTrials(bpe)
    likeliest = sorted(patterns_for(bpe), key=lambda pattern: differences(bpe, pattern, probes))
    if expands:
        return Readability(likeliest[0].name, "it matches added tokens, which expand makes, in another order")
    # The language's own text comes first, to be the example. A few texts rule most patterns out.
    for stop in (8, None):
        tried = [*texts[:stop], *probes]
        ours = bpe.files.encode(tried)
        unequal = {p.name: _unequal(tried, ours, trials.encode(p, tried)) for p in likeliest}
        closest = min(likeliest, key=lambda p: len(unequal[p.name])).name
        if not (likeliest := [pattern for pattern in likeliest if unequal.get(pattern.name) == []]):
            example = unequal[closest][0][:_EXAMPLE_CHARS]
            return Readability(closest, f"even under {closest}, its closest pattern, {example!r} gets other ids")
    return Readability(likeliest[0].name, None)


class PatternTrials:
    """One vocabulary under each pattern. Loading takes longer than a trial, so it borrows the loaded one if it can."""

    def __init__(self, bpe: Bpe) -> None:
        self.bpe = bpe

    @cached_property
    def _backend(self) -> Tokenizer:
        own, read = self.bpe.files, as_read_under(self.bpe, patterns_for(self.bpe)[0])
        differs = any((own.spec.get(key) or None) != (read.spec[key] or None) for key in ("normalizer", "added_tokens"))
        return read.backend if differs or not self.bpe.byte_level else own.backend

    def encode(self, pattern: Pattern, texts: list[str]) -> list[list[int]]:
        backend = self._backend
        before = backend.pre_tokenizer, backend.model.ignore_merges
        try:
            if self.bpe.byte_level:
                backend.pre_tokenizer = without_vocabulary(text_steps(self.bpe, pattern)).pre_tokenizer
                backend.model.ignore_merges = pattern.ignore_merges
            return [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]
        finally:
            if self.bpe.byte_level:
                backend.pre_tokenizer, backend.model.ignore_merges = before


def differences(bpe: Bpe, pattern: Pattern, texts: list[str]) -> int:
    """From the tokenizer's own steps, whatever the vocabulary: texts that are cut elsewhere, and the flag."""

    def pretokens(steps: Json) -> Iterator[list[str]]:
        pretokenizer = without_vocabulary(steps)
        for text in texts:
            text = pretokenizer.normalizer.normalize_str(text) if pretokenizer.normalizer else text
            cut = pretokenizer.pre_tokenizer.pre_tokenize_str(text) if pretokenizer.pre_tokenizer else [(text, None)]
            yield [pretoken for pretoken, _ in cut if pretoken]

    own = {key: bpe.files.spec.get(key) for key in ("normalizer", "pre_tokenizer")}
    pairs = zip(pretokens(own), pretokens(text_steps(bpe, pattern)), strict=True)
    return sum(a != b for a, b in pairs) + (bpe.ignore_merges != pattern.ignore_merges)


def _unequal(texts: list[str], ours: list[list[int]], theirs: list[list[int]]) -> list[str]:
    return [text for text, a, b in zip(texts, ours, theirs, strict=True) if a != b]
