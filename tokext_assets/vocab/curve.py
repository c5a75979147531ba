"""Fertility against budget, from one training: a smaller budget is a prefix of the same list of tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from tokenizers import Tokenizer

from tokext_assets.config.vocabulary import AUTO_MAX
from tokext_assets.corpus.sentences import count_of_words
from tokext_assets.vocab.learn import NewToken

AUTO_STEP = 1000
AUTO_MIN_SAVING = 0.005
RARE_BELOW = 5
_BUDGETS = (100, 250, 500, 1000, 2000, 4000, 8000, 16_000, 24_000, 32_000, 48_000, 64_000, 128_000, 256_000, 512_000)

UsesAt = Callable[[int], np.ndarray]
"""From a budget to how often each id, up to that budget's last, occurs in the curve's text."""


def rule(row_cost: float | None) -> str:
    saving = f"under {AUTO_MIN_SAVING:.1%}" if row_cost is None else f"less than they slow a token ({row_cost:.2%})"
    return (
        f"the first multiple of {AUTO_STEP:,}, up to {AUTO_MAX:,}, at which {AUTO_STEP:,} more tokens would shorten "
        f"training text that was set aside by {saving}"
    )


def token_uses(tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    ids = chain.from_iterable(e.ids for e in tokenizer.encode_batch_fast(texts, add_special_tokens=False))
    return np.bincount(np.fromiter(ids, np.int64), minlength=tokenizer.get_vocab_size())


def by_undoing_merges(full: Tokenizer, tokens: Sequence[NewToken], texts: list[str]) -> UsesAt:
    """Encodes once. Without the last merge, each use of its token is one use of each part; and so on backwards."""
    at_full = token_uses(full, texts).tolist()
    first_new = len(at_full) - len(tokens)

    def uses_at(budget: int) -> np.ndarray:
        uses = at_full.copy()
        for token in reversed(tokens[budget:]):
            if count := uses.pop():
                for part in token.parts or (f"<0x{byte:02X}>" for byte in token.string.encode()):
                    uses[full.token_to_id(part)] += count
        return np.array(uses[: first_new + budget])

    return uses_at


@dataclass(frozen=True)
class Curve:
    uses_at: UsesAt
    texts: list[str]
    first_new: int

    def auto_budget(self, available: int, row_cost: float | None = None) -> int:
        """With `row_cost`, the share by which 1,000 more embeddings slow a token, it is the one that writes fastest."""
        budget = min(AUTO_STEP, available)
        tokens = self.uses_at(budget).sum()
        while budget < available:
            larger = min(budget + AUTO_STEP, available)
            fewer = self.uses_at(larger).sum()
            least = AUTO_MIN_SAVING
            if row_cost is not None:
                least = 1 - (1000 + row_cost * budget) / (1000 + row_cost * larger)
            if 1 - fewer / tokens < least:
                break
            budget, tokens = larger, fewer
        return budget

    def points(self, available: int, parameters_per_token: int | None) -> list[dict[str, float | None]]:
        budgets = sorted({0, available, *(budget for budget in _BUDGETS if budget < available)})
        points = []
        for budget in budgets:
            uses = self.uses_at(budget)
            new = uses[self.first_new :]
            points.append(
                {
                    "budget": budget,
                    **density(int(uses.sum()), self.texts),
                    "parameters_added": parameters_per_token and parameters_per_token * budget,
                    "never_used": int((new == 0).sum()),
                    "rarely_used": int(((new > 0) & (new < RARE_BELOW)).sum()),
                }
            )
        return points


def density(tokens: int, texts: list[str]) -> dict[str, float | None]:
    words = sum(map(count_of_words, texts))
    size = sum(len(text.encode()) for text in texts)
    return {"tokens": tokens, "fertility": round(tokens / words, 4), "bytes_per_token": round(size / tokens, 4)}
