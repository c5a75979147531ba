"""The state of every arm: fresh, stale, failed or missing."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tokext_assets.config.languages import profile_files
from tokext_assets.config.project import Project
from tokext_assets.pipeline.registry import all_stages, reports
from tokext_assets.pipeline.resolve import language_name, problems_of
from tokext_assets.pipeline.state import ArmState, States
from tokext_assets.pipeline.store.failures import Failures
from tokext_assets.utils.system import paused_collector
from tokext_assets.utils.trees import Tree

FORMAT_VERSION = 1

State = Literal["fresh", "stale", "failed", "missing"]


@dataclass(frozen=True)
class ArmStatus:
    language: str
    method: str
    state: State
    built: str | None = None
    """The furthest `--until` whose result counts in the verdict: `tokenizer` or `bpb`."""
    reasons: list[str] = field(default_factory=list)
    overrides: Tree = field(default_factory=dict)
    stages: dict[str, State] = field(default_factory=dict)
    """Empty for an arm that has built nothing."""


@dataclass(frozen=True)
class Status:
    arms: list[ArmStatus]
    problems: list[str]
    """Files that cannot be read."""
    format_version: int = FORMAT_VERSION
    notices: list[str] = field(default_factory=list)


@paused_collector()
def project_status(project: Project, languages: list[str] | None = None) -> Status:
    states, failures, arms = States(project), Failures(project.home).by_partition(), []
    notices: list[str] = []
    recipes = [recipe_name for recipe_name in states.recipe_names if recipe_name in project.recipes]
    named = [language_name(project, name) for name in languages or ()]
    for language in named or sorted({*profile_files(project.root), *states.languages()}):
        built, last_run = states.built_recipes(language), states.overrides(language).last_run
        tried = [
            recipe_name
            for recipe_name in states.recipe_names
            if f"{language}|{recipe_name}" in failures or recipe_name in last_run
        ]
        for recipe_name in dict.fromkeys([*recipes, *built, *tried]):
            notes = failures.get(f"{language}|{recipe_name}", [])
            if recipe_name in (last_run or recipes):
                notes = failures.get(language, []) + notes
            overrides = states.overrides_of(language, recipe_name)
            state = (
                states.of(language, recipe_name)
                if recipe_name in built
                else ArmState(language, recipe_name, overrides, {}, {})
            )
            arms.append(_status(state, notes))
            notices += state.notices
        states.results.inspect(language)
    states.results.languages()  # A stray file beside the languages' folders.
    return Status(arms, [*problems_of(project), *states.results.problems.values()], notices=notices)


def _status(arm: ArmState, notes: list[dict[str, Any]]) -> ArmStatus:
    # Homes from before builds were noted know of an artifact only through the results that it led to.
    made = {each for stage in arm.builds for each in stage.with_ancestors()} & set(all_stages())
    optional = arm.optional_stages
    stages: dict[str, State] = {
        stage.name: "stale" if stage in arm.stale | arm.set_aside else "fresh" if stage in made else "missing"
        for stage in all_stages()
        if stage.by_recipe and (arm.builds or arm.stale) and (not stage.is_optional or stage in optional)
    }
    state: State = "stale" if arm.stale else "fresh" if arm.builds else "missing"
    reasons, scored = arm.reasons, [report for report in reports() if report in arm.builds and report.metric.in_verdict]
    notes = [note for note in notes if all(note["failed_at"] > record.time for record in arm.records.values())]
    if notes and not (state == "fresh" and "missing" not in stages.values()):
        state, reasons = "failed", [f"{note['asset']}: {note['message']}" for note in notes]
    built = (scored[-1].goes_with or scored[-1]).name if scored else None
    return ArmStatus(arm.language, arm.recipe_name, state, built, reasons, arm.overrides, stages)
