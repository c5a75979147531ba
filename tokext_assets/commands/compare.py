"""`tokext compare`."""

from collections.abc import Sequence
from typing import Any

from tokext_assets.config.project import Project
from tokext_assets.evaluation.comparison import Comparison, Judgement
from tokext_assets.pipeline.changes import timeline
from tokext_assets.pipeline.comparisons import Comparisons
from tokext_assets.pipeline.resolve import with_results
from tokext_assets.pipeline.store.results import Results
from tokext_assets.utils.errors import UserError, unknown


def compare(project: Project, language: str, recipe_names: Sequence[str] = ()) -> Comparison:
    recipe_names = [recipe_name.lower() for recipe_name in recipe_names]
    return Comparisons(project).of(with_results(project, language, recipe_names), recipe_names)


def labelled(comparison: Comparison, label: str) -> Sequence[Judgement]:
    scored = [each for arm in comparison.arms for each in arm.scored_checkpoints]
    if not (found := [each for each in scored if each.label == label]):
        raise UserError(f"--label: {unknown('label', label, [e.label for e in scored])}. `tokext score` gives them.")
    return found


def history(project: Project, language: str, recipe_name: str) -> list[dict[str, Any]]:
    return timeline(Results(project.home).history(with_results(project, language, [recipe_name]), recipe_name))
