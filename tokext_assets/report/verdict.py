"""Whether an arm meets the project's thresholds, and which arm to take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tokext_assets.metrics.intervals import paired_change
from tokext_assets.store.records import BpbRecord, FertilityRecord

Status = Literal["pass", "fail", "incomplete"]

CLOSE_IN_TOKENS = 0.01
CLOSE_IN_BPB = 0.05
"""Wide, because scores before any training misrank close candidates."""
CLOSE_AFTER_TRAINING = 0.005


@dataclass(frozen=True)
class Check:
    name: str
    value: float | None
    threshold: float | None
    passed: bool | None
    description: str


def status_of(checks: Sequence[Check], stale: bool) -> Status:
    """A stale arm's figures are of something that today's settings would not build, so they cannot pass it."""
    outcomes = {check.passed for check in checks}
    return "fail" if False in outcomes else "incomplete" if stale or None in outcomes else "pass"


@dataclass(frozen=True)
class Candidate:
    """An arm that passed, with its scores on held-out text, document by document."""

    method: str
    key: tuple[str, ...]
    tokens: list[float]
    nats: list[float]
    training: object = None
    """Equal where two arms were trained alike, and for as long."""
    trained_nats: Sequence[float] = ()

    @classmethod
    def of(cls, method: str, fertility: FertilityRecord, bpb: BpbRecord, trained: Any = None) -> "Candidate":
        counted, scored = (
            [s for s in fertility.sets if s.role == "heldout"],
            [s for s in bpb.sets if s.role == "heldout"],
        )
        tokens: list[float] = [count for s in counted for count in s.arm.group_tokens]
        nats = [value for s in scored for value in s.arm.documents.nats]
        key = (*(s.comparison_key for s in counted), *(s.comparison_key for s in scored))
        if not (trained and trained.training["tokens_trained"]):
            return cls(method, key, tokens, nats)
        after = [s for s in trained.sets if s.role == "heldout"]
        training = trained.settings["adapt"], trained.training["tokens_trained"], [s.comparison_key for s in after]
        return cls(method, key, tokens, nats, training, [value for s in after for value in s.arm.documents.nats])


@dataclass(frozen=True)
class Recommendation:
    method: str | None
    reason: str


def recommend(candidates: Sequence[Candidate], stale: Sequence[str] = ()) -> Recommendation:
    """Fewest tokens, since that saving lasts; among arms that are level in tokens, a clearly better start."""
    if stale and not candidates:
        return Recommendation(
            None, f"No arm is recommended while its results are stale. Run again: {', '.join(stale)}."
        )
    if not candidates:
        return Recommendation(None, "No arm has passed every check, so none is recommended.")
    if len({candidate.key for candidate in candidates}) > 1:
        return Recommendation(None, "The arms that pass differ in base, text or protocol, so they cannot be ranked.")
    if len(candidates) == 1:
        return Recommendation(candidates[0].method, f"Take {candidates[0].method}: it is the only arm that passes.")
    level = _level_with_best(candidates, "tokens", CLOSE_IN_TOKENS)
    if len(level) == 1:
        return Recommendation(
            level[0].method, f"Take {level[0].method}: of the arms that pass, it needs the fewest tokens."
        )
    tied = _level_with_best(level, "nats", CLOSE_IN_BPB)
    if len(tied) == 1:
        reason = f"{_names(level)} are level in tokens, and it starts with clearly the lowest BPB"
        return Recommendation(tied[0].method, f"Take {tied[0].method}: {reason}.")
    undecided = f"{_names(tied)} pass, and cannot be told apart by tokens or by starting BPB."
    if not all(candidate.training and candidate.training == tied[0].training for candidate in tied):
        advice = "To rank them, run each with the same short adapt.tokens, and adapt.stop_when_ready=false."
        return Recommendation(None, f"{undecided} {advice}")
    if len(ahead := _level_with_best(tied, "trained_nats", CLOSE_AFTER_TRAINING)) > 1:
        return Recommendation(None, f"{undecided} After the same training, {_names(ahead)} are still level.")
    reason = f"{_names(tied)} start level, and after the same training it has clearly the lowest BPB"
    return Recommendation(ahead[0].method, f"Take {ahead[0].method}: {reason}.")


def _level_with_best(candidates: Sequence[Candidate], figure: str, margin: float) -> list[Candidate]:
    best = min((getattr(candidate, figure) for candidate in candidates), key=sum)
    changes = [paired_change(best, getattr(candidate, figure)) for candidate in candidates]
    return [c for c, change in zip(candidates, changes, strict=True) if change.value < margin or not change.is_clear]


def _names(candidates: Sequence[Candidate]) -> str:
    *others, last = (candidate.method for candidate in candidates)
    return f"{', '.join(others)} and {last}"
