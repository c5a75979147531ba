"""Every comparison comes from the warehouse, which is first brought up to today's results, settings and inputs.

A verdict follows from today's thresholds, and staleness from today's files, so neither can be stored with a result.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokext_assets.config.project import Project
from tokext_assets.config.spec import Spec
from tokext_assets.evaluation.comparison import Comparison, Overview
from tokext_assets.pipeline.inputs import Reach
from tokext_assets.pipeline.registry import warehouse_of
from tokext_assets.pipeline.stage import Stage
from tokext_assets.pipeline.state import States
from tokext_assets.pipeline.store.results import Results
from tokext_assets.pipeline.warehouse.database import VIEWS, Published
from tokext_assets.pipeline.warehouse.schema import Row
from tokext_assets.utils.errors import UserError, explained
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.notices import warn
from tokext_assets.utils.system import paused_collector

Built = tuple[Spec, Sequence[Stage]]
_LANGUAGES_AT_ONCE = 20


class Comparisons:
    def __init__(self, project: Project) -> None:
        self.project, self.warehouse = project, warehouse_of(project.home)

    @paused_collector()
    def refresh(self, languages: Sequence[str] | None = None) -> Published:
        """Judges those languages, or all, and any that the warehouse has never judged."""
        judged, states = self.warehouse.publish().judged, self._states(1 if languages else _LANGUAGES_AT_ONCE)
        chosen = (
            name for name in states.results.languages() if not languages or name in languages or name not in judged
        )
        with_results = filter(states.results.recipe_names, chosen)
        return self.warehouse.judge({name: list(_judgements(states.comparison(name))) for name in with_results})

    @paused_collector()
    def of(self, language: str, recipe_names: Sequence[str] = (), built: Mapping[str, Built] = {}) -> Comparison:
        """`built` has a run's own arms, which another run may have built since with other settings."""
        try:
            self.warehouse.publish()
            found = (states := self._states()).comparison(language)
            self.warehouse.judge({language: list(_judgements(found))})
            rows = self.as_published(language)
        except (UserError, OSError) as error:
            found, rows = (states := States(self.project)).comparison(language), Overview()
            warn(f"the warehouse is not up to date, so this is read from the result files: {explained(error) or error}")
        if recipe_names or built:
            arms = [
                states.of(language, name, built.get(name))
                for name in recipe_names or states.results.recipe_names(language)
            ]
            found = states.comparison(language, [arm for arm in arms if arm.records] or arms)
        return replace(found, overview=rows.of([arm.method for arm in found.arms]))

    def overview(self) -> Overview:
        self._require_results()
        self.refresh()
        return self.as_published()

    def query(self, sql: str) -> Any:
        """Returns an Arrow table. Judging every arm takes seconds in a large project, so only the views ask for it."""
        self._require_results()
        needs_judging = re.search("|".join(VIEWS), sql, re.IGNORECASE)
        for problem in (self.refresh() if needs_judging else self.warehouse.publish()).problems:
            warn(problem)
        return self.warehouse.query(sql)

    def _states(self, languages_at_once: int = 1) -> States:
        return States(self.project, results=self.warehouse.results(languages_at_once))

    def as_published(self, language: str | None = None) -> Overview:
        where = "(language = $1)" if language else "($1 is null)"
        checkpoints = f"from checkpoints where is_latest and {where} order by language, recipe, stage desc, label"
        changes = f"from base_changes where {where} order by language, recipe, stage desc, label, figure"
        return Overview(*(self.warehouse.rows(sql, language) for sql in (checkpoints, changes)))

    def _require_results(self) -> None:
        if not Results(self.project.home).languages():
            raise UserError(
                f"{self.project.home} holds no results yet. Run `tokext demo` or `tokext run LANGUAGE` first."
            )


def signature_of(project: Project, language: str) -> str:
    """Changes whenever the comparison may have. It reads no input's content, so a sensor can afford it."""
    states, arms = States(project, Reach.FILE_TIMES), []
    for state in (states.of(language, recipe_name) for recipe_name in states.built_recipes(language)):
        thresholds, built = states.thresholds(state), [build.time for build in state.builds.values()]
        arms.append((built, list(state.current.values()), state.reasons, thresholds and thresholds.tree()))
    return fingerprint(language, arms, [name for name, _ in states.results.entries(language)])


def _judgements(comparison: Comparison) -> Iterator[Row]:
    for _, arm, judged in comparison.judgements():
        is_scored = any(judged is each for each in arm.scored_checkpoints)
        is_shipped = judged is (arm.quantised or arm.adapted or arm)
        if judged.result_id:
            yield {
                "language": comparison.language,
                "result_id": judged.result_id,
                "verdict": (judged if is_scored else arm).verdict,
                "readiness": judged.readiness,
                "readiness_reason": judged.readiness_reason,
                "stale_reason": "; ".join(judged.changed_since) or None,
                "is_recommended": is_shipped and arm.method == comparison.recommendation.method,
            }
