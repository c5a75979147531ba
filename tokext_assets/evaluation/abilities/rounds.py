"""Runs trials, round after round, until readiness is decided, the items run out, or the time is up."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev

from tokext_assets.evaluation import sequential
from tokext_assets.evaluation.abilities.examinees import Examinee
from tokext_assets.evaluation.abilities.findings import FAULTS, SAVING, SCORE, Finding
from tokext_assets.evaluation.abilities.trials import Pair, Trial
from tokext_assets.evaluation.sequential import MOST_ITEMS
from tokext_assets.model.generation import CannotGenerateError

FIRST_ROUND = 8
LEAST_SCORE, LEAST_ITEMS = 0.05, 32
"""The base cannot do a task on which it is under this score above chance, and surely under twice that. Fewer
items, all wrong, would not show that."""
WORST_SHARE_OF_BITS = 0.25
"""A score can be lost whole. Bits are a sum over many tokens, and move far less on one item."""
CANNOT_DO = "the base cannot do it"


def round_after(items: int) -> int:
    """The items of the next round. Small rounds stop sooner, and large ones make fuller batches.

    They are the same for every arm, since the base's answers are stored by round.
    """
    return max(min(3 * items, 64), items // 4) or FIRST_ROUND


def finding_of(task: str, measure: str, pairs: Sequence[Pair]) -> Finding:
    if not pairs:
        return Finding(task, measure)
    base, arm = (list(map(float, side)) for side in zip(*pairs, strict=True))
    if measure in FAULTS:
        estimate = sequential.difference_of(base, arm)
    else:
        estimate = sequential.ratio_of(base, arm, 1 if measure in (SCORE, SAVING) else WORST_SHARE_OF_BITS)
    found = Finding(task, measure, fmean(base), fmean(arm), estimate)
    if len(base) >= LEAST_ITEMS and measure == SCORE:
        highest = fmean(base) + 3 * stdev(base) / math.sqrt(len(base))
        return replace(found, left_out=CANNOT_DO) if fmean(base) < LEAST_SCORE and highest < 2 * LEAST_SCORE else found
    return found


@dataclass(eq=False)
class Sampling:
    """How far one trial has come."""

    trial: Trial
    limit: Callable[[Finding], tuple[float, bool]]
    cap: int | None = None
    cap_key: str = ""
    """A number of items that the user fixed, and its setting."""
    more_items: str = "give it more text"
    items: int = 0
    seconds_per_item: float = 0
    settled: dict[str, Finding] = field(default_factory=dict)
    """By measure. One that is decided stays so, though its trial goes on for another."""
    failure: str | None = None

    @property
    def wanted(self) -> list[str]:
        return [] if self.failure else [measure for measure in self.trial.values if measure not in self.settled]

    @property
    def most(self) -> int:
        return min(self.trial.size, self.cap or MOST_ITEMS)

    @property
    def numbers(self) -> range:
        """Of the next round. Items that the user fixed are all asked at once."""
        return range(self.items, min(self.most, self.cap or self.items + round_after(self.items)))

    def decide(self, found: Finding) -> bool | None:
        return found.estimate.interval.clears(*self.limit(found)) if found.estimate else None

    @property
    def has_failed(self) -> bool:
        return any(not found.left_out and self.decide(found) is False for found in self.settled.values())

    def settle(self) -> None:
        for measure in self.wanted:
            found = finding_of(self.trial.task, measure, self.trial.values[measure])
            if found.left_out or self.decide(found) is not None:
                self.settled[measure] = found
            elif not found.estimate and self.items >= min(LEAST_ITEMS, self.trial.size) and not found.base:
                why = "no reply could use a new token" if measure == SAVING else CANNOT_DO
                self.settled[measure] = replace(found, left_out=why)
        if (score := self.settled.get(SCORE)) and score.left_out and self.trial.values[SCORE]:
            self.leave_out([measure for measure in self.trial.values if measure not in FAULTS], CANNOT_DO)

    def leave_out(self, measures: Sequence[str], why: str) -> None:
        for measure in measures:
            self.settled[measure] = replace(
                finding_of(self.trial.task, measure, self.trial.values[measure]), left_out=why
            )

    def findings(self) -> list[Finding]:
        remedy = "raise abilities.minutes"
        if self.items >= self.most:
            remedy = f"raise or unset {self.cap_key}" if self.most == self.cap else self.more_items
        undecided = {m: finding_of(self.trial.task, m, self.trial.values[m]) for m in self.wanted}
        found = self.settled | {measure: replace(each, remedy=remedy) for measure, each in undecided.items()}
        return [found[measure] for measure in self.trial.values if measure in found]


def run_rounds(
    samplings: Sequence[Sampling],
    base: Examinee,
    arm: Examinee,
    seconds: float,
    least_items: int,
    after_round: Callable[[], None] = lambda: None,
) -> None:
    """One failure decides readiness. After it, trials go on only up to `least_items`, to name what else is wrong."""
    started = time.monotonic()
    while True:
        has_failed, left, chosen = any(s.has_failed for s in samplings), started + seconds - time.monotonic(), {}
        for sampling in sorted(samplings, key=lambda s: s.items * s.seconds_per_item):
            numbers = sampling.numbers
            if sampling.items:  # The first round is never cut short.
                numbers = numbers[: max(0, int(left / max(sampling.seconds_per_item, 1e-6)))]
            is_worth_it = not (has_failed and sampling.items >= max(1, least_items))
            if sampling.wanted and is_worth_it and len(numbers) >= min(FIRST_ROUND, len(sampling.numbers)) > 0:
                chosen[sampling] = numbers
                left -= len(numbers) * sampling.seconds_per_item
        if not chosen:
            return
        _run_round(chosen, base, arm, started + seconds)
        after_round()


def _run_round(chosen: dict[Sampling, range], base: Examinee, arm: Examinee, deadline: float) -> None:
    turns = {each: each.trial.round(base, arm, numbers, each.wanted) for each, numbers in chosen.items()}
    spent = dict.fromkeys(chosen, 0.0)
    for whose in ("the base", "the arm", "the base again"):
        for sampling, turn in list(turns.items()):
            started = time.monotonic()
            # A round whose answers were stored took no time, which says nothing of this one. The arm takes as long.
            if whose == "the base" and sampling.items and started + sum(spent.values()) > deadline:
                del turns[sampling], chosen[sampling]
                continue
            try:
                next(turn, None)
            except CannotGenerateError as error:
                sampling.failure = str(error)
            spent[sampling] += time.monotonic() - started
    for sampling, numbers in chosen.items():
        sampling.items, sampling.seconds_per_item = numbers.stop, spent[sampling] / len(numbers)
        sampling.settle()
