"""Chooses which of llama.cpp's built-in patterns a base is given, so that llama.cpp can read the result."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any

from tokext_assets.config.languages import Language
from tokext_assets.tokenizer.awkward_texts import around_added_tokens, awkward_texts, chats, code_sample
from tokext_assets.tokenizer.bpe import Bpe, without_vocabulary
from tokext_assets.tokenizer.llama_cpp.patterns import (
    Pattern,
    as_read_under,
    patterns_for,
    text_steps,
)
from tokext_assets.tokenizer.llama_cpp.readability import PatternTrials, differences
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import warn
from tokext_assets.vocab.patterns import PatternChoice, count_cuts

COSTLY_IN_REFERENCE, COSTLY_IN_CODE = 0.01, 0.02
"""Shares of the base's tokens that change. The model must get used to each such change."""
FREE_IN_TOKENS, FREE_IN_LOWER_BOUND = 0.005, 0.02
"""Up to these, a pattern costs about nothing: the share of tokens that change, and what it adds to the lower bound."""
_NUMBERS = "In 2024, 17 of 100 paid 1234567 or 3.14159, and 10,000 paid 25."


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
    lower_bound: float
    """The fewest tokens per word that any vocabulary could reach under it."""
    prices: dict[str, Price]
    """In `reference` and `code`, and in `chat` for a chat model."""

    def summary(self) -> dict[str, Any]:
        return {"name": self.pattern.name, "floor": round(self.lower_bound, 4)} | {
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
    base: Bpe,
    language: Language,
    choice: PatternChoice,
    sample: list[str],
    reference: list[str],
    at_any_price: bool,
    whole_words: bool,
) -> Fitting | None:
    """Takes the least sum of three shares: the rise in the lower bound, and the changes to reference text and code.

    Unless `at_any_price`, None where that costs more than about nothing.
    """
    if base.byte_level and choice.mode == "phrases":
        raise UserError(
            "llama.cpp's only patterns that let tokens cross spaces crash it on a long line. Drop "
            "pretokenizer=phrases, or unset runtime and serve with Transformers or vLLM."
        )
    texts = {"reference": reference, "code": code_sample(), "chat": chats(base, reference)}
    before = {kind: base.files.encode(own) for kind, own in texts.items() if own}
    trials, words, candidates = PatternTrials(base), max(1, sum(len(text.split()) for text in sample)), []
    keeps = (choice.requested if at_any_price else choice.mode) == "keep"
    awkward, aim = awkward_texts(base), choice.floor_keep if keeps else choice.floor_words
    # The flag decides whether some tokens can be used at all, in languages that no sample here holds.
    harmless = [p for p in patterns_for(base) if not p.overflows and p.ignore_merges == base.ignore_merges]
    usable = [pattern for pattern in patterns_for(base) if pattern.ignore_merges or not whole_words]
    for pattern in usable if at_any_price else harmless:
        prices = {kind: Price.of(ids, trials.encode(pattern, texts[kind])) for kind, ids in before.items()}
        if at_any_price or all(price.tokens_changed <= FREE_IN_TOKENS for price in prices.values()):
            cuts = sum(map(len, without_vocabulary(text_steps(base, pattern)).encode_batch_fast(sample)))
            lower_bound = cuts / words if base.byte_level else count_cuts(base, language, choice.mode, sample) / words
            candidates.append(Candidate(pattern, lower_bound, prices))

    def cost(candidate: Candidate) -> tuple[float, int]:
        changes = sum(price.tokens_changed for kind, price in candidate.prices.items() if kind != "chat")
        return round(changes + max(0, candidate.lower_bound / aim - 1), 4), differences(
            base, candidate.pattern, awkward
        )

    def is_free(candidate: Candidate) -> bool:
        exact = [_NUMBERS, *around_added_tokens(base)]  # Few tokens of any text, but much rests on them.
        is_low = candidate.lower_bound <= (1 + FREE_IN_LOWER_BOUND) * aim
        return is_low and base.files.encode(exact) == trials.encode(candidate.pattern, exact)

    ranked = sorted(candidates, key=cost)
    if not (best := next((candidate for candidate in ranked if at_any_price or is_free(candidate)), None)):
        return None
    candidates = [best, *(candidate for candidate in ranked if candidate is not best)]
    name, same_ids = best.pattern.name, base.files.encode(awkward) == trials.encode(best.pattern, awkward)
    if same_ids and not differences(base, best.pattern, [*awkward, *sample, *reference]):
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
        f"{choice.reason}. It takes llama.cpp's {name}, with a lower bound of {best.lower_bound:.2f} tokens per "
        f"word: {price}"
    )
    return Fitting(Bpe(as_read_under(base, best.pattern)), replace(choice, reason=reason), candidates)
