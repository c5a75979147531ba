"""Paired bootstrap intervals. Both models scored the same documents, so documents are resampled for both at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES = 2000
MAX_GROUPS = 2000
"""Beyond this many, document i joins group i mod this, and groups are resampled: the same interval, in fixed memory."""


@dataclass(frozen=True)
class Change:
    """A relative change of a total, such as -0.4 for 40% fewer, with its interval."""

    value: float
    low: float | None
    high: float | None

    def __neg__(self) -> "Change":
        return Change(-self.value, self.high and -self.high, self.low and -self.low)

    def plus(self, amount: float) -> "Change":
        """Plus 1, it is a ratio."""
        low, high = (None if end is None else end + amount for end in (self.low, self.high))
        return Change(self.value + amount, low, high)

    def clears(self, limit: float, at_least: bool) -> bool | None:
        """Whether the whole interval is within the limit, or beyond it. None if it is neither."""
        if self.low is None or self.high is None:
            return None
        worst, best = (self.low - limit, self.high - limit) if at_least else (limit - self.high, limit - self.low)
        return True if worst >= 0 else False if best < 0 else None

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


def paired_change(before: Sequence[float], after: Sequence[float]) -> Change:
    groups = np.arange(len(before)) % MAX_GROUPS
    totals = np.stack([np.bincount(groups, before), np.bincount(groups, after)])
    value = float(totals[1].sum() / totals[0].sum() - 1)
    count = totals.shape[1]
    if count < 2:
        return Change(value, None, None)
    drawn = np.random.default_rng(0).integers(count, size=(RESAMPLES, count), dtype=np.int32)
    resampled = totals[1][drawn].sum(axis=1) / np.maximum(totals[0][drawn].sum(axis=1), np.finfo(float).tiny)
    low, high = np.quantile(resampled - 1, [0.025, 0.975])
    return Change(value, float(low), float(high))


def paired_rate_change(amounts: np.ndarray, costs: np.ndarray) -> Change:
    """Of the total amount for the total cost, such as characters a second. Each has a row for before and for after."""
    count = amounts.shape[1]
    drawn = np.vstack([np.arange(count), np.random.default_rng(0).integers(count, size=(RESAMPLES, count))])
    before, after = amounts[:, drawn].sum(axis=2) / costs[:, drawn].sum(axis=2)
    value, *resampled = after / np.maximum(before, 1e-12) - 1
    return Change(float(value), *map(float, np.quantile(resampled, [0.025, 0.975])))


def paired_difference(before: Sequence[float], after: Sequence[float]) -> Change:
    """Of the means. Unlike a ratio, it exists where `before` is all zeros."""
    return paired_change([1.0] * len(before), [1.0 + b - a for a, b in zip(before, after, strict=True)])
