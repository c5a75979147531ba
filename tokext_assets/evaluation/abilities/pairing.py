"""Sets what an arm read and wrote beside what its base did."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokext_assets.evaluation.abilities.findings import FAULTS, PROBES, Count, Exchange, Replies
from tokext_assets.evaluation.abilities.probes import Item, LogProbs, paired_bits
from tokext_assets.evaluation.statistics import Change, paired_change, paired_difference

EXAMPLES = 4
_NONE = Change(0, None, None)


@dataclass(frozen=True)
class ProbeBits:
    """By item."""

    base: Sequence[float]
    arm: Sequence[float]
    bytes: Sequence[int]

    @property
    def ratio(self) -> Change:
        return paired_change(self.base, self.arm).plus(1)


def probe_bits(items: Sequence[Item], base: Sequence[LogProbs], arm: Sequence[LogProbs]) -> dict[str, ProbeBits]:
    """Leaves out a probe in which the two tokenizers never start a token at the same place."""
    by_probe: dict[str, list[Any]] = {probe: [] for probe in PROBES}
    for item, *all_log_probs in zip(items, base, arm, strict=True):
        if all((bits := paired_bits(item, *all_log_probs))[::2]):
            by_probe.setdefault(item.probe, []).append(bits)
    return {probe: ProbeBits(*zip(*found, strict=True)) for probe, found in by_probe.items() if found}


def agreement_of(all_log_probs: Iterable[LogProbs]) -> Change | None:
    by_item = [log_probs["agreement"] for log_probs in all_log_probs if log_probs.get("agreement")]
    return paired_change([len(i) for i in by_item], [sum(i) for i in by_item]).plus(1) if by_item else None


def counted_replies(exchanges: list[Exchange]) -> Replies:
    checkable = [exchange for exchange in exchanges if exchange.base.right is not None]
    by_task = {task: [e for e in checkable if e.task == task] for task in dict.fromkeys(e.task for e in checkable)}
    return Replies(
        right=_count(checkable, lambda answer: answer.right),
        right_by_task={task: _count(own, lambda answer: answer.right) for task, own in by_task.items()},
        faulty=_count(exchanges, lambda answer: answer.faults),
        faults={fault: _count(exchanges, lambda answer, f=fault: f in answer.faults) for fault in FAULTS},
        examples=_worst_first(exchanges),
    )


def _count(exchanges: Sequence[Exchange], holds: Any) -> Count:
    base, arm = ([bool(holds(getattr(exchange, side))) for exchange in exchanges] for side in ("base", "arm"))
    return Count(
        of=len(exchanges), base=sum(base), arm=sum(arm), difference=paired_difference(base, arm) if base else _NONE
    )


def _worst_first(exchanges: list[Exchange]) -> list[Exchange]:
    """First what the base could do and the arm cannot, and then one of each task before a second of any.

    Then, where those do not show one: each kind of new fault, since one can decide readiness; and a right reply.
    """
    seen: dict[tuple[str, int], int] = {}
    ranked = []
    for exchange in exchanges:
        kind = exchange.task, (loss := 0 if exchange.is_lost else 1 if exchange.has_new_fault else 2)
        seen[kind] = seen.get(kind, 0) + 1
        ranked.append(((loss, seen[kind]), exchange))
    ordered = [exchange for _, exchange in sorted(ranked, key=lambda pair: pair[0])]
    kinds = [[e for e in ordered if fault in e.arm.faults and fault not in e.base.faults] for fault in FAULTS]
    shown = ordered[:EXAMPLES]
    for found in [*kinds, [exchange for exchange in ordered if exchange.arm.right]]:
        shown += [exchange for exchange in found[:1] if exchange not in shown]
    return shown
