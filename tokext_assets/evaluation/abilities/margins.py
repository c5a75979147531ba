"""How much worse than its base a model may be, in each thing that is measured."""

from tokext_assets.config.recipe import Thresholds
from tokext_assets.evaluation.abilities.findings import BITS, REPLY_BITS, SAVING, SCORE, Finding


def limit_of(found: Finding, role: str, thresholds: Thresholds) -> tuple[float, bool]:
    """And whether the figure must be at least that, or at most."""
    if found.measure in (SCORE, SAVING):
        return thresholds.min_tasks_ratio if found.measure == SCORE else thresholds.min_saving_kept, True
    if found.measure in (BITS, REPLY_BITS):
        return thresholds.of_probe(found.task, role in ("earlier", "reference")), False
    if found.measure == "wrong_language":
        return thresholds.max_language_slips_increase, False
    return thresholds.max_faulty_replies_increase, False
