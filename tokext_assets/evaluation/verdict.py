"""Whether an arm meets the project's thresholds, and which arm to take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tokext_assets.evaluation.results import BpbRecord, FertilityRecord
from tokext_assets.evaluation.statistics import Change, paired_change

Status = Literal["pass", "fail", "incomplete"]

CLOSE_IN_COST = 0.01
CLOSE_IN_ROWS = 1.25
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
    remedy: str | None = None
    """What would help, where it failed."""
    interval: Change | None = None
    ability: str | None = None
    """What a check of readiness tests, in words."""
    more_items: int | None = None
    """About how many would decide it."""


def status_of(checks: Sequence[Check], stale: bool) -> Status:
    """A stale arm's figures are of something that today's settings would not build, so they cannot pass it."""
    outcomes = {check.passed for check in checks}
    return "fail" if False in outcomes else "incomplete" if stale or None in outcomes else "pass"


@dataclass(frozen=True)
class Candidate:
    """An arm that passed, with its scores on held-out text, document by document."""

    recipe_name: str
    key: tuple[str, ...]
    tokens: list[float]
    nats: list[float]
    new_tokens: int = 0
    parameters_per_token: int = 1
    training: object = None
    """Equal where two arms were trained alike, and for as long."""
    trained_nats: Sequence[float] = ()

    @classmethod
    def of(cls, recipe_name: str, fertility: FertilityRecord, bpb: BpbRecord, trained: Any = None) -> "Candidate":
        counted, scored = (
            [s for s in fertility.sets if s.role == "heldout"],
            [s for s in bpb.sets if s.role == "heldout"],
        )
        tokens: list[float] = [count for s in counted for count in s.arm.group_tokens]
        nats = [value for s in scored for value in s.arm.documents.nats]
        key = (*(s.comparison_key for s in counted), *(s.comparison_key for s in scored))
        size = fertility.tokens_spliced, bpb.parameters_per_token["resized"]
        if not (trained and trained.training["tokens_trained"]):
            return cls(recipe_name, key, tokens, nats, *size)
        after = [s for s in trained.sets if s.role == "heldout"]
        read, budget = trained.training["tokens_trained"], trained.settings["adapt"].get("tokens")
        if isinstance(budget, int) and budget:  # Each arm's last step passes it by another amount.
            read = min(read, budget)
        training = trained.settings["adapt"], read, [s.comparison_key for s in after]
        return cls(recipe_name, key, tokens, nats, *size, training, [n for s in after for n in s.arm.documents.nats])

    @property
    def cost(self) -> list[float]:
        """Of writing each group of documents. Every embedding of the output layer slows every token."""
        return [count * self.parameters_per_token for count in self.tokens]


@dataclass(frozen=True)
class Recommendation:
    method: str | None
    reason: str


NOT_YET = Recommendation(
    None, "No model has been scored yet, so no arm is recommended. `tokext run`, without --until, does the rest."
)


def recommend(candidates: Sequence[Candidate], stale: Sequence[str] = ()) -> Recommendation:
    """The least cost, since that saving lasts. Among ties, far fewer new tokens, and then a clearly better start."""
    if stale and not candidates:
        return Recommendation(
            None, f"No arm is recommended while its results are stale. Run again: {', '.join(stale)}."
        )
    if not candidates:
        return Recommendation(None, "No arm has passed every check, so none is recommended.")
    if len({candidate.key for candidate in candidates}) > 1:
        return Recommendation(None, "The arms that pass differ in base, text or protocol, so they cannot be ranked.")
    if len(candidates) == 1:
        return Recommendation(
            candidates[0].recipe_name, f"Take {candidates[0].recipe_name}: it is the only arm that passes."
        )
    cheapest = _tied_with_best(candidates, "cost", CLOSE_IN_COST)
    fewest = min(candidate.new_tokens for candidate in cheapest)
    small = [candidate for candidate in cheapest if candidate.new_tokens <= CLOSE_IN_ROWS * fewest]
    if len(small) == 1:
        return Recommendation(
            small[0].recipe_name, f"Take {small[0].recipe_name}: {_why_cheapest(small[0], candidates)}."
        )
    tied = _tied_with_best(small, "nats", CLOSE_IN_BPB)
    if len(tied) == 1:
        reason = f"{_names(small)} are statistically tied in tokens, and it has clearly the lowest BPB"
        return Recommendation(tied[0].recipe_name, f"Take {tied[0].recipe_name}: {reason}.")
    undecided = f"{_names(tied)} pass, and are statistically tied in tokens and in BPB before training."
    if not all(candidate.training and candidate.training == tied[0].training for candidate in tied):
        advice = "To rank them, run each with the same short adapt.tokens, and adapt.stop_when_ready=false."
        return Recommendation(None, f"{undecided} {advice}")
    if len(ahead := _tied_with_best(tied, "trained_nats", CLOSE_AFTER_TRAINING)) > 1:
        return Recommendation(None, f"{undecided} After the same training, {_names(ahead)} are still tied.")
    reason = f"{_names(tied)} are tied before training, and after the same training it has clearly the lowest BPB"
    return Recommendation(ahead[0].recipe_name, f"Take {ahead[0].recipe_name}: {reason}.")


def _why_cheapest(best: Candidate, candidates: Sequence[Candidate]) -> str:
    shortest = min([best, *candidates], key=lambda candidate: sum(candidate.tokens))
    if shortest is best:
        return "of the arms that pass, it needs the fewest tokens"
    rows = shortest.new_tokens - best.new_tokens
    price = f"{rows:,} more new embeddings" if rows > 0 else "larger vocabulary"
    fewer = 1 - sum(shortest.tokens) / sum(best.tokens)
    return f"{shortest.recipe_name} needs {fewer:.1%} fewer tokens, which is too little for its {price}"


def _tied_with_best(candidates: Sequence[Candidate], figure: str, margin: float) -> list[Candidate]:
    best = min((getattr(candidate, figure) for candidate in candidates), key=sum)
    changes = [paired_change(best, getattr(candidate, figure)) for candidate in candidates]
    return [c for c, change in zip(candidates, changes, strict=True) if change.value < margin or not change.is_clear]


def _names(candidates: Sequence[Candidate]) -> str:
    *others, last = (candidate.recipe_name for candidate in candidates)
    return f"{', '.join(others)} and {last}"
