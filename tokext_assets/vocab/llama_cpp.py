"""Whether llama.cpp can read a tokenizer, and which of its built-in patterns a base should be given so that it can."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from tokext_assets.config.corpus_choice import SAMPLES
from tokext_assets.config.languages import Language
from tokext_assets.errors import UserError, first_line
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.chat import dialogue, is_chat_model
from tokext_assets.formats.huggingface import Json
from tokext_assets.formats.llama_cpp import LLAMA_CPP_REMEDY, Pattern, as_read_under, patterns_for, text_steps
from tokext_assets.notices import warn
from tokext_assets.vocab.patterns import PatternChoice, count_cuts, without_vocabulary
from tokext_assets.vocab.verify import AWKWARD_TEXTS

COSTLY_IN_REFERENCE, COSTLY_IN_CODE = 0.01, 0.02
"""Shares of the base's tokens that change. The model must get used to each such change."""
FREE_IN_TOKENS, FREE_IN_FLOOR = 0.005, 0.02
"""Up to these, a pattern costs about nothing: the share of tokens that change, and what it adds to the lower bound."""
_MORE_AWKWARD = (
    "It's 1234567, WE'LL see; camelCase HTTPServer a1b2 ٣٤٥ १२३४ 3.14",
    "a\u00a0b\u2003c\u3000d  \n \n\n  e\t\tf \u200b(g)[h]/i/\n/",
    "漢字とカナ、한글。“x”—y… ไทยน้ำ \u0301mark क्\u200dष",
)
_NUMBERS = "In 2024, 17 of 100 paid 1234567 or 3.14159, and 10,000 paid 25."
_ADDED_TOKENS_TRIED, _EXAMPLE_CHARS = 40, 200


def code_sample() -> list[str]:
    return (SAMPLES / "code.txt").read_text(encoding="utf-8").split("----\n")


def awkward_texts(bpe: Bpe) -> list[str]:
    """Where two programs are likeliest to part: odd spaces, marks and digits, code, and around added tokens."""
    return [*AWKWARD_TEXTS, *_MORE_AWKWARD, *code_sample(), *_around_added_tokens(bpe)]


def _around_added_tokens(bpe: Bpe) -> list[str]:
    added = [token["content"] for token in bpe.added.values()]
    return [
        f"a {token} b{token}c\n" for token in added[: _ADDED_TOKENS_TRIED // 2] + added[-_ADDED_TOKENS_TRIED // 2 :]
    ]


def chats(bpe: Bpe, texts: Sequence[str]) -> list[str]:
    """Some of the texts as prompts and replies, inside the model's template."""
    try:
        turns = [[a, b, "Thank you."] for a, b in zip(texts[:5], texts[-5:], strict=True)]
        return [dialogue(bpe.files, each) for each in turns] if is_chat_model(bpe.files) else []
    except Exception as error:  # A template may need more than text, and is free to fail in any way.
        warn(f"the chat template of {bpe.files.name} is not tried with llama.cpp, since it fails: {first_line(error)}")
        return []


@dataclass(frozen=True)
class Reading:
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


def reading_of(bpe: Bpe, texts: Sequence[str], expands: bool = False) -> Reading:
    """`expands`: its new tokens are added ones."""
    probes, trials = awkward_texts(bpe), _Trials(bpe)
    likeliest = sorted(patterns_for(bpe), key=lambda pattern: _differences(bpe, pattern, probes))
    if expands:
        return Reading(likeliest[0].name, "it matches added tokens, which expand makes, in another order")
    # The language's own text comes first, to be the example. A few texts rule most patterns out.
    for stop in (8, None):
        tried = [*texts[:stop], *probes]
        ours = bpe.files.encode(tried)
        unequal = {p.name: _unequal(tried, ours, trials.encode(p, tried)) for p in likeliest}
        closest = min(likeliest, key=lambda p: len(unequal[p.name])).name
        if not (likeliest := [pattern for pattern in likeliest if unequal.get(pattern.name) == []]):
            example = unequal[closest][0][:_EXAMPLE_CHARS]
            return Reading(closest, f"even under {closest}, its closest pattern, {example!r} gets other ids")
    return Reading(likeliest[0].name, None)


@dataclass(frozen=True)
class Price:
    """What a pattern changes in one kind of text, before any token is added."""

    texts_changed: float
    tokens_changed: float
    length_change: float

    @classmethod
    def of(cls, before: list[list[int]], after: list[list[int]]) -> "Price":
        pairs, total = list(zip(before, after, strict=True)), max(1, sum(map(len, before)))
        lost = sum((Counter(a) - Counter(b)).total() for a, b in pairs if a != b)
        changed = sum(a != b for a, b in pairs) / max(1, len(pairs))
        return cls(round(changed, 4), round(lost / total, 4), round(sum(len(b) - len(a) for a, b in pairs) / total, 4))

    def __str__(self) -> str:
        return f"{self.tokens_changed:.1%} of tokens change, and the length by {self.length_change:+.1%}"


@dataclass(frozen=True)
class Candidate:
    pattern: Pattern
    floor: float
    """The fewest tokens per word that any vocabulary could reach under it."""
    prices: dict[str, Price]
    """In `reference` and `code`, and in `chat` for a chat model."""

    def summary(self) -> dict[str, Any]:
        return {"name": self.pattern.name, "floor": round(self.floor, 4)} | {
            kind: asdict(price) for kind, price in self.prices.items()
        }


@dataclass(frozen=True)
class Fitting:
    """A base that reads text as llama.cpp will."""

    base: Bpe
    choice: PatternChoice
    candidates: list[Candidate]
    """The chosen one first."""


def fit(
    base: Bpe, language: Language, choice: PatternChoice, sample: list[str], reference: list[str], at_any_price: bool
) -> Fitting | None:
    """Takes the least sum of three shares: the floor above whole words', and the changes to reference text and code.

    Unless `at_any_price`, None where that costs more than about nothing.
    """
    if base.byte_level and choice.mode == "phrases":
        raise UserError(
            "llama.cpp's only patterns that let tokens cross spaces crash it on a long line. Drop "
            "pretokenizer=phrases, or unset runtime and serve with Transformers or vLLM."
        )
    texts = {"reference": reference, "code": code_sample(), "chat": chats(base, reference)}
    before = {kind: base.files.encode(own) for kind, own in texts.items() if own}
    trials, words, candidates = _Trials(base), max(1, sum(len(text.split()) for text in sample)), []
    keeps = (choice.requested if at_any_price else choice.mode) == "keep"
    awkward, aim = awkward_texts(base), choice.floor_keep if keeps else choice.floor_words
    # The flag decides whether some tokens can be used at all, in languages that no sample here holds.
    harmless = [p for p in patterns_for(base) if not p.overflows and p.ignore_merges == base.ignore_merges]
    for pattern in patterns_for(base) if at_any_price else harmless:
        prices = {kind: Price.of(ids, trials.encode(pattern, texts[kind])) for kind, ids in before.items()}
        if at_any_price or all(price.tokens_changed <= FREE_IN_TOKENS for price in prices.values()):
            cuts = sum(map(len, without_vocabulary(text_steps(base, pattern)).encode_batch_fast(sample)))
            floor = cuts / words if base.byte_level else count_cuts(base, language, choice.mode, sample) / words
            candidates.append(Candidate(pattern, floor, prices))

    def cost(candidate: Candidate) -> tuple[float, int]:
        changes = sum(price.tokens_changed for kind, price in candidate.prices.items() if kind != "chat")
        return round(changes + max(0, candidate.floor / aim - 1), 4), _differences(base, candidate.pattern, awkward)

    def is_free(candidate: Candidate) -> bool:
        exact = [_NUMBERS, *_around_added_tokens(base)]  # Few tokens of any text, but much rests on them.
        is_low = candidate.floor <= (1 + FREE_IN_FLOOR) * aim
        return is_low and base.files.encode(exact) == trials.encode(candidate.pattern, exact)

    ranked = sorted(candidates, key=cost)
    if not (best := next((candidate for candidate in ranked if at_any_price or is_free(candidate)), None)):
        return None
    candidates = [best, *(candidate for candidate in ranked if candidate is not best)]
    name, same_ids = best.pattern.name, base.files.encode(awkward) == trials.encode(best.pattern, awkward)
    if same_ids and not _differences(base, best.pattern, [*awkward, *sample, *reference]):
        reason = f"{choice.reason}; llama.cpp has it built in, as {name}"
        return Fitting(base, replace(choice, reason=reason), candidates)
    price = "; ".join(f"in {kind}, {price}" for kind, price in best.prices.items())
    limits = {"reference": COSTLY_IN_REFERENCE, "code": COSTLY_IN_CODE, "chat": COSTLY_IN_CODE}
    if any(own.tokens_changed > limits[kind] for kind, own in best.prices.items()):
        warn(
            f"every pattern of llama.cpp's that suits {language.name} is costly for {base.files.name}. Under the best, "
            f"{name}: {price}. Check the model on such text, or unset runtime and serve with Transformers or vLLM."
        )
    reason = (
        f"{choice.reason}. It takes llama.cpp's {name}, with a lower bound of {best.floor:.2f} tokens per word: {price}"
    )
    return Fitting(Bpe(as_read_under(base, best.pattern)), replace(choice, reason=reason), candidates)


class _Trials:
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


def _differences(bpe: Bpe, pattern: Pattern, texts: list[str]) -> int:
    """From the tokenizer's own steps, whatever the vocabulary: texts that are cut elsewhere, and the flag."""

    def units(steps: Json) -> Iterator[list[str]]:
        cutter = without_vocabulary(steps)
        for text in texts:
            text = cutter.normalizer.normalize_str(text) if cutter.normalizer else text
            cut = cutter.pre_tokenizer.pre_tokenize_str(text) if cutter.pre_tokenizer else [(text, None)]
            yield [unit for unit, _ in cut if unit]

    own = {key: bpe.files.spec.get(key) for key in ("normalizer", "pre_tokenizer")}
    pairs = zip(units(own), units(text_steps(bpe, pattern)), strict=True)
    return sum(a != b for a, b in pairs) + (bpe.ignore_merges != pattern.ignore_merges)


def _unequal(texts: list[str], ours: list[list[int]], theirs: list[list[int]]) -> list[str]:
    return [text for text, a, b in zip(texts, ours, theirs, strict=True) if a != b]
