"""How often sampling until it can decide gives the wrong answer, in seeded simulations through the real rounds."""

from collections import Counter
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from tokext_assets.config.recipe import Thresholds
from tokext_assets.evaluation.abilities.findings import BITS, REPLY_BITS, SCORE
from tokext_assets.evaluation.abilities.margins import limit_of
from tokext_assets.evaluation.abilities.rounds import Sampling, run_rounds
from tokext_assets.evaluation.abilities.trials import Trial


class Measured(NamedTuple):
    """The base's mean, and two standard deviations as shares of it: of its items, and of their paired differences."""

    task: str
    measure: str
    mean: float
    deviation: float
    spread: float


GRANITE = (
    Measured("writing", SCORE, 0.10, 1.08, 0.62),
    Measured("reading", SCORE, 0.29, 0.61, 0.24),
    Measured("copy", SCORE, 0.83, 0.63, 0.01),
    Measured("passage", SCORE, 0.75, 0.65, 0.01),
    Measured("tools", SCORE, 0.94, 0.26, 0.0),
    Measured("long", SCORE, 0.85, 0.14, 0.03),
    Measured("context", BITS, 94, 0.2, 0.01),
    Measured("writing", REPLY_BITS, 50, 0.5, 0.029),
    Measured("open", "wrong_language", 0.37, 0, 0.18),
)
"""Granite on Arabic, against its own Q8_0."""
MOST_ITEMS = 5000
OUTSIDE = {SCORE: -0.051, BITS: 0.031, REPLY_BITS: 0.031, "wrong_language": 0.051}


class Simulated(Trial):
    def __init__(self, measured, change, in_few_items, rng):
        super().__init__(measured.task, MOST_ITEMS, [measured.measure])
        self.measured, self.change, self.in_few_items, self.rng = measured, change, in_few_items, rng

    def round(self, base, arm, numbers, wanted):
        (_, measure, mean, deviation, spread), rng, count = self.measured, self.rng, len(numbers)
        if measure == "wrong_language":
            base, draw = rng.random(count) < mean, rng.random(count)
            flips = spread**2 / 2 * (not self.in_few_items)
            arm = np.where(base, draw > flips / mean, draw < (flips + self.change) / (1 - mean))
        else:
            # Skewed, and half of the replies are the very same.
            shared = rng.gamma(1 / deviation**2, deviation**2, count)
            noise = rng.laplace(0, spread / 2**0.5, (2, count)) * (rng.random(count) < 0.5)
            base, arm = mean * (shared + noise)
            worst = 1 if measure == SCORE else 0.25
            is_hit = rng.random(count) < abs(self.change) / worst
            arm = arm * (1 + (np.sign(self.change) * worst * is_hit if self.in_few_items else self.change))
        self.values[measure] += zip(base.tolist(), arm.tolist(), strict=True)
        yield


def outcomes(tests, runs, is_outside=False, in_few_items=False):
    """How often the tests together end in each readiness, and the median of the most items that one took."""
    rng, found, items = np.random.default_rng(0), Counter(), []
    for _ in range(runs):
        trials = [Simulated(each, OUTSIDE[each.measure] * is_outside, in_few_items, rng) for each in tests]
        samplings = [Sampling(trial, partial(limit_of, role="heldout", thresholds=Thresholds())) for trial in trials]
        run_rounds(samplings, None, None, 1e9, 0)
        decided = {each.decide(own) for each in samplings for own in each.findings() if not own.left_out}
        found["needs_training" if False in decided else "unknown" if None in decided else "ready"] += 1 / runs
        items.append(max(each.items for each in samplings))
    return found, int(np.median(items))


@pytest.mark.parametrize(
    ("test", "in_few_items"),
    [(GRANITE[0], False), (GRANITE[5], True), (GRANITE[6], True), (GRANITE[8], True)],
    ids=lambda each: getattr(each, "task", each),
)
def test_a_model_just_outside_a_margin_is_seldom_ready(test, in_few_items):
    """A pass needs every test, so a model is ready no more often than its one bad test passes."""
    assert outcomes([test], 400, True, in_few_items)[0]["ready"] <= 0.05


def test_a_model_that_differs_but_is_as_good_is_mostly_ready():
    assert outcomes(GRANITE, 60)[0]["ready"] >= 0.8


def test_after_rounds_that_were_stored_the_time_limit_still_holds(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

    class StoredAtFirst(Simulated):
        def round(self, base, arm, numbers, wanted):
            clock.now += 10 * bool(numbers.start)
            yield from super().round(base, arm, numbers, wanted)

    monkeypatch.setattr("tokext_assets.evaluation.abilities.rounds.time", clock)
    trials = [StoredAtFirst(GRANITE[0], 0, False, np.random.default_rng(seed)) for seed in range(12)]
    limit = partial(limit_of, role="heldout", thresholds=Thresholds())
    run_rounds(samplings := [Sampling(trial, limit) for trial in trials], None, None, 60, 0)
    assert 30 <= clock.now <= 60 and all(each.items == len(each.trial.values[SCORE]) for each in samplings)
