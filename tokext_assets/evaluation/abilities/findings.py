"""What a comparison of abilities finds. Records hold these."""

from dataclasses import dataclass

from tokext_assets.evaluation.statistics import Change

PROBES = {"alone": "alone", "context": "context", "copy": "copy", "lookup": "look-up"}
TERMS = "own/terms"
"""The set that tests the user's terms."""
FAULTS = {
    "loops": "loops",
    "never_stops": "never stops",
    "broken_utf8": "broken UTF-8",
    "wrong_language": "wrong language",
}
"""Both by name, with their titles."""


@dataclass(frozen=True)
class Count:
    """How many of the same prompts the base and the arm got right, or had a fault in."""

    of: int
    base: int
    arm: int
    difference: Change
    """Of the two shares."""


@dataclass(frozen=True)
class Answer:
    text: str
    right: bool | None
    """None where the prompt has no one answer."""
    faults: list[str]


@dataclass(frozen=True)
class Exchange:
    task: str
    prompt: str
    expected: list[str]
    base: Answer
    arm: Answer

    @property
    def is_lost(self) -> bool:
        return bool(self.base.right and not self.arm.right)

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
