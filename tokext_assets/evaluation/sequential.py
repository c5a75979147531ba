"""Confidence sequences: paired intervals that stay valid however often they are looked at as items come in.

The boundary is Robbins' normal mixture, one-sided, with the variance taken from the items (Waudby-Smith and others,
"Time-uniform central limit theory and asymptotic confidence sequences", 2024).
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokext_assets.evaluation.statistics import Change

ERROR_RATE = 0.025
"""The chance that one end of the interval ever passes the true value, for normal items. Skewed ones can double it."""
MIXTURE_ITEMS = 32
"""The boundary is tightest at about eight times this many items, and little wider from 50 to 5,000."""
UNSEEN_LOSSES = 2
"""The variance is raised as if so many items had gone badly. Two models that agree on every item so far show no
variance at all, though one may fail on every tenth."""
MOST_ITEMS = 100_000


@dataclass(frozen=True)
class Estimate:
    interval: Change
    items: int
    spread: float
    """The standard deviation of one item, in the interval's units."""
    unseen_loss: float
    """Likewise in those units."""

    def items_to_decide(self, limit: float) -> int | None:
        """How many more, if the figure and its spread stay as they are. None if it is too near the limit to tell."""

        def decides(items: int) -> bool:
            variance = items * self.spread**2 + UNSEEN_LOSSES * self.unseen_loss**2
            return (items * (self.interval.value - limit)) ** 2 > _squared_boundary(items) * variance

        counts = range(self.items + 1, MOST_ITEMS)
        found = bisect_left(counts, True, key=decides)
        return found + 1 if found < len(counts) else None


def ratio_of(base: Sequence[float], arm: Sequence[float], worst_share: float) -> Estimate | None:
    """Of the two totals, by Fieller's method. An item that goes badly differs by `worst_share` of a typical one.

    None where the base's total is not above zero.
    """
    pairs = np.array([base, arm], dtype=float)
    (of_base, of_arm), count = pairs.sum(axis=1).tolist(), len(base)
    if of_base <= 0:
        return None
    value, mean, unseen = of_arm / of_base, of_base / count, worst_share * math.sqrt(np.square(pairs[0]).mean())
    if count < 2:
        return Estimate(Change(value, None, None), count, 0.0, unseen / mean)
    scale = _squared_boundary(count)
    (base_squares, products), (_, arm_squares) = (count * np.cov(pairs)).tolist()
    # The ends are the ratios r at which the sum of arm - r * base meets the boundary: a r² - 2 b r + c = 0.
    a, b = of_base**2 - scale * base_squares, of_base * of_arm - scale * products
    c = of_arm**2 - scale * (arm_squares + UNSEEN_LOSSES * unseen**2)
    root = math.sqrt(max(0.0, b * b - a * c))
    interval = Change(value, (b - root) / a, (b + root) / a) if a > 0 else Change(value, None, None)
    return Estimate(interval, count, float(np.std(pairs[1] - value * pairs[0], ddof=1)) / mean, unseen / mean)


def difference_of(base: Sequence[float], arm: Sequence[float]) -> Estimate | None:
    """Of two shares."""
    return ratio_of([1.0] * len(base), [b - a for a, b in zip(base, arm, strict=True)], 1.0)


def _squared_boundary(items: int) -> float:
    """In standard deviations of the sum."""
    growth = 1 + items / MIXTURE_ITEMS
    return 2 * (1 + MIXTURE_ITEMS / items) * math.log(1 + math.sqrt(growth) / (2 * ERROR_RATE))
