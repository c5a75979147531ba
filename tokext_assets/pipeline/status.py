"""The state of every arm: fresh, stale, failed or missing. From local files alone: it asks no Hub."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tokext_assets.config.languages import profile_files
from tokext_assets.config.loading import Tree
from tokext_assets.config.project import Project
from tokext_assets.cores import paused_collector
from tokext_assets.errors import UserError
from tokext_assets.pipeline.freshness import Freshness, problems_of
from tokext_assets.store.failures import Failures
from tokext_assets.store.overrides import OverrideStore

FORMAT_VERSION = 1

State = Literal["fresh", "stale", "failed", "missing"]


@dataclass(frozen=True)
class ArmStatus:
    language: str
    method: str
    state: State
    built: str | None = None
    """The last stage that has a result: `tokenizer` or `bpb`."""
    reasons: list[str] = field(default_factory=list)
    overrides: Tree = field(default_factory=dict)


@dataclass(frozen=True)
class Status:
    arms: list[ArmStatus]
    problems: list[str]
    """Files that cannot be read."""
    format_version: int = FORMAT_VERSION


@paused_collector()
def project_status(project: Project, languages: list[str] | None = None) -> Status:
    freshness, failures = Freshness(project), Failures(project.home).by_partition()
    results, store = freshness.results, OverrideStore(project.home)
    try:
        recipes = list(project.recipes)
    except UserError:  # Listed among the problems.
        recipes = []
    arms = []
    for language in languages or sorted({*profile_files(project.root), *results.languages()}):
        overrides, built = store.read(language), results.methods(language)
        for method in dict.fromkeys([*recipes, *built]):
            notes = failures.get(f"{language}|{method}", [])
            if method in (overrides.last_run or recipes):
                notes = failures.get(language, []) + notes
            arms.append(_status(freshness, language, method, method in built, notes, overrides.of(method)))
    return Status(arms, problems_of(project))


def _status(
    freshness: Freshness, language: str, method: str, has_results: bool, notes: list[dict[str, Any]], overrides: Tree
) -> ArmStatus:
    state: State = "missing"
    built, reasons = None, []
    if has_results:
        record = freshness.results.furthest(language, method)
        built, reasons = "bpb" if record["kind"] == "bpb" else "tokenizer", freshness.stale_because(record, overrides)
        state = "stale" if reasons else "fresh"
        notes = [note for note in notes if note["failed_at"] > record["created_at"]]
    if notes and (state, built) != ("fresh", "bpb"):
        state, reasons = "failed", [f"{note['asset']}: {note['message']}" for note in notes]
    return ArmStatus(language, method, state, built, reasons, overrides)
