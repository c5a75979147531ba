"""What a comparison of abilities finds. Records hold these."""

from dataclasses import dataclass

from tokext_assets.evaluation.sequential import Estimate
from tokext_assets.evaluation.statistics import Change

PROBES = {"alone": "alone", "context": "context", "copy": "copy", "lookup": "look-up"}
TASKS = {
    "reading": "reading",
    "writing": "writing",
    "passage": "questions on a passage",
    "copy": "copying",
    "long": "long prompts",
    "open": "open replies",
    "tools": "tool calls",
    "alone": "predicting a sentence",
    "context": "predicting text",
    "lookup": "looking up",
    "own_answers": "your expected answers",
    "own_calls": "your tool calls",
    "own_texts": "your expected replies",
    "own_replies": "your prompts",
}
"""By name, the ability that each task or probe tests."""
SCORED_TASKS = ("reading", "writing", "passage", "copy", "long", "tools")
SCORE, BITS, REPLY_BITS, SAVING = "score", "bits", "reply_bits", "saving"
"""What is measured of a task, beside its `FAULTS`."""
_CLEAR_SCORE = 0.1
TERMS = "own/terms"
"""The set that tests the user's terms."""
FAULTS = {
    "loops": "loops",
    "never_stops": "never stops",
    "broken_utf8": "broken UTF-8",
    "wrong_language": "wrong language",
    "too_short": "too short",
}
"""By name, with their titles."""


@dataclass(frozen=True)
class Count:
    """How many of the same prompts the base and the arm got right, or had a fault in."""

    of: int
    base: int
    arm: int
    difference: Change
    """Of the two shares."""


@dataclass(frozen=True)
class Finding:
    """One measure of one task, for the base and the arm on the same items."""

    task: str
    measure: str
    base: float | None = None
    arm: float | None = None
    """Both are means over the items."""
    estimate: Estimate | None = None
    """Of the arm over the base. For a fault, of the arm's share less the base's."""
    left_out: str | None = None
    """Why it is not judged."""
    remedy: str | None = None
    """What would give it more items, if it is undecided."""


@dataclass(frozen=True)
class Attribution:
    """The arm's extra bits, as shares of the base's, by their cause. They add up to the whole."""

    weights: float
    reading: float
    writing: float


@dataclass(frozen=True)
class Answer:
    text: str
    right: bool | None
    """None where the prompt has no one answer."""
    faults: list[str]
    score: float | None = None
    """From 0 to 1, less what chance gives."""


@dataclass(frozen=True)
class Exchange:
    task: str
    prompt: str
    expected: list[str]
    base: Answer
    arm: Answer

    @property
    def is_lost(self) -> bool:
        of_base, of_arm = (float(bool(a.right)) if a.score is None else a.score for a in (self.base, self.arm))
        return of_base > _CLEAR_SCORE and of_arm < of_base / 2

    @property
    def has_new_fault(self) -> bool:
        return not set(self.arm.faults) <= set(self.base.faults)


@dataclass(frozen=True)
class Replies:
    right: Count
    right_by_task: dict[str, Count]
    faulty: Count
    faults: dict[str, Count]
    examples: list[Exchange]
    """The most telling first."""


@dataclass(frozen=True)
class Benchmark:
    task: str
    metric: str
    higher_is_better: bool
    base: float
    arm: float
    difference: Change
    estimate: Estimate | None = None
    """Of the arm over the base. None for a metric that is no mean over examples."""
