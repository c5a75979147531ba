"""Whether an arm meets the project's thresholds, and which arm to take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tokext_assets.config.project import Thresholds
from tokext_assets.metrics.intervals import paired_change
from tokext_assets.store.results import Record

Status = Literal["pass", "fail", "incomplete"]

CLOSE_IN_TOKENS = 0.01
CLOSE_IN_BPB = 0.05
"""Wide, because scores before any training misrank close candidates."""


@dataclass(frozen=True)
class Check:
    name: str
    value: float | None
    threshold: float
    passed: bool | None
    description: str


def sets_of(record: Record, role: str) -> list[Record]:
    return [scored for scored in record["sets"] if scored["role"] == role]


def fertility_checks(record: Record, thresholds: Thresholds) -> list[Check]:
    saved, least = -max(s["vs_base"]["value"] for s in sets_of(record, "heldout")), thresholds.min_token_reduction
    unused, most = record["unused_share"], thresholds.max_unused_new_tokens
    return [
        Check("token_reduction", saved, least, saved >= least, f"{saved:.1%} fewer tokens (at least {least:.0%})"),
        Check(
            "unused_new_tokens", unused, most, unused <= most, f"{unused:.0%} of new tokens unused (at most {most:.0%})"
        ),
    ]


def reference_check(record: Record | None, thresholds: Thresholds) -> Check:
    most = thresholds.max_reference_bpb_increase
    if record is None:
        return Check("reference_bpb", None, most, None, "reference BPB not measured")
    rise = sets_of(record, "reference")[0]["vs_base"]["value"]
    return Check("reference_bpb", rise, most, rise <= most, f"reference BPB {rise:+.1%} (at most {most:+.1%})")


def status_of(checks: Sequence[Check]) -> Status:
    outcomes = {check.passed for check in checks}
    return "fail" if False in outcomes else "incomplete" if None in outcomes else "pass"


@dataclass(frozen=True)
class Candidate:
    """An arm that passed, with its scores on held-out text, document by document."""

    method: str
    key: tuple[str, ...]
    tokens: list[float]
    nats: list[float]

    @classmethod
    def of(cls, method: str, fertility: Record, bpb: Record) -> "Candidate":
        counted, scored = sets_of(fertility, "heldout"), sets_of(bpb, "heldout")
        tokens = [count for s in counted for count in s["arm"]["group_tokens"]]
        nats = [value for s in scored for value in s["arm"]["documents"]["nats"]]
        return cls(method, tuple(s["comparison_key"] for s in counted + scored), tokens, nats)


@dataclass(frozen=True)
class Recommendation:
    method: str | None
    reason: str


def recommend(candidates: Sequence[Candidate]) -> Recommendation:
    """Fewest tokens, since that saving lasts; among arms that are level in tokens, a clearly better start."""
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
    return Recommendation(None, f"{_names(tied)} pass, and cannot be told apart by tokens or by starting BPB.")


def _level_with_best(candidates: Sequence[Candidate], figure: str, margin: float) -> list[Candidate]:
    best = min((getattr(candidate, figure) for candidate in candidates), key=sum)
    changes = [paired_change(best, getattr(candidate, figure)) for candidate in candidates]
    return [c for c, change in zip(candidates, changes, strict=True) if change.value < margin or not change.is_clear]


def _names(candidates: Sequence[Candidate]) -> str:
    *others, last = (candidate.method for candidate in candidates)
    return f"{', '.join(others)} and {last}"
