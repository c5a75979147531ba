"""Builds a stage, or finds it built."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tokext_assets.config.spec import Spec
from tokext_assets.evaluation.arm_results import with_sampled_reference
from tokext_assets.evaluation.results import Build, Lineage, Record
from tokext_assets.evaluation.verdict import Check
from tokext_assets.pipeline.arm import Arm, Step
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.registry import reports
from tokext_assets.pipeline.stage import ArtifactStage, Report, Stage
from tokext_assets.pipeline.store.builds import Builds
from tokext_assets.pipeline.store.overrides import OverrideStore
from tokext_assets.pipeline.store.results import Results
from tokext_assets.utils.errors import UserError, redacted
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.notices import collected_warnings
from tokext_assets.utils.version import __version__


@dataclass(frozen=True)
class Outcome:
    stage: Stage
    step: Step
    reused: bool
    record: Record | None = None

    @property
    def data_version(self) -> str:
        return self.step.lineage[self.stage.name] if self.record is None else fingerprint(self.step.lineage)


def arm_for(spec: Spec, inputs: Inputs, stages: Iterable[Stage]) -> Arm:
    """As a run of these stages sees it."""
    return Arm(spec, inputs, trains=any(stage.trains for stage in stages))


def require_upstream(arm: Arm, stage: Stage) -> None:
    if _is_missing(arm, stage) and (missing := missing_before(arm, stage)):
        raise UserError(
            f"{stage.asset} of {arm} needs {', '.join(each.asset for each in missing)}, as today's settings would "
            "build them. Materialize those with it, as the jobs and `tokext run` do."
        )


def build(arm: Arm, stage: Stage, run_id: str, on_progress: Callable[[dict[str, Any]], None] | None = None) -> Outcome:
    """That stage alone."""
    require_upstream(arm, stage)
    arm.step(stage).note_progress = partial(_note_progress, arm, stage, run_id, on_progress)
    outcome = _report(arm, stage, run_id) if isinstance(stage, Report) else _artifact(arm, stage, run_id)
    if stage.by_recipe:
        OverrideStore(arm.home).keep(arm.spec)
    return outcome


def ensure(arm: Arm, stages: Iterable[Stage], run_id: str) -> Outcome:
    """Builds them after their ancestors, for a command that opens no Dagster instance. Returns the last outcome."""
    needed = dict.fromkeys(each for stage in stages for each in stage.with_ancestors(arm.spec.recipe))
    return [build(arm, stage, run_id) for stage in needed][-1]


def is_pending(arm: Arm, stage: Stage) -> bool:
    """Whether the stage has work to do, beyond writing down what the store already knows."""
    step = arm.step(stage)
    if isinstance(stage, Report):
        return not (_current_record(arm, stage) or stage.is_measured(step))
    assert isinstance(stage, ArtifactStage)
    return not all(map(arm.store.has, stage.parts(step)))


def missing_before(arm: Arm, stage: Stage) -> list[Stage]:
    """What must be built first. Trained weights that are there need nothing of what they were made from."""

    def ancestors(of: Stage) -> list[Stage]:
        if of.trains and not is_pending(arm, of):
            return [each for each in of.with_ancestors() if not each.by_recipe]
        return [each for parent in of.parents for each in (*ancestors(parent), parent)]

    return [each for each in dict.fromkeys(ancestors(stage)) if _is_missing(arm, each)]


def _is_missing(arm: Arm, stage: Stage) -> bool:
    return not _recorded(arm, stage) if isinstance(stage, Report) else is_pending(arm, stage)


def is_declined(arm: Arm, stage: Stage) -> bool:
    """Whether it needs a training that is not there, and that the settings do not ask for."""
    trainings = (each for each in stage.with_ancestors() if each.trains)
    return any(not each.is_wanted(arm.spec.recipe) and is_pending(arm, each) for each in trainings)


def add_record(arm: Arm, stage: Report, run_id: str, fields: dict[str, Any]) -> Record:
    header = _header(arm, stage, run_id)
    warnings = [*dict.fromkeys([*header["warnings"], *fields.get("warnings", ())])]
    return Results(arm.home).add(header | fields | {"warnings": warnings})[0]


def _artifact(arm: Arm, stage: Stage, run_id: str) -> Outcome:
    assert isinstance(stage, ArtifactStage)
    step = arm.step(stage)
    require_verdict(arm, stage)
    artifacts = [arm.store.get(*part) for part in stage.parts(step).items()]
    if not all(artifact.reused for artifact in artifacts):
        stage.after_publishing(step)
    if stage.by_recipe:
        Builds(arm.home).note(Build(**_header(arm, stage, run_id), request=stage.request(step)))
    return Outcome(stage, step, all(artifact.reused for artifact in artifacts))


def failed_checks(arm: Arm) -> list[Check]:
    """Of its verdict."""
    judging, thresholds = [report for report in reports() if report.metric.in_verdict], arm.spec.recipe.thresholds
    records = with_sampled_reference({r.name: record for r in judging if (record := _recorded(arm, r))})
    checks = (check for r in judging for check in r.metric.checks(records.get(r.name), thresholds))
    return [check for check in checks if check.passed is False]


def require_verdict(arm: Arm, stage: Stage) -> None:
    if stage.trains and not arm.spec.recipe.force and is_pending(arm, stage) and (failed := failed_checks(arm)):
        raise UserError(
            f"{arm} failed its verdict, so it was not trained: {'; '.join(check.description for check in failed)}. "
            "Mend that, or train it all the same with --force (in the UI, the override force: true)."
        )


def _note_progress(
    arm: Arm, stage: Stage, run_id: str, on_progress: Callable[..., None] | None, number: int, figures: dict[str, Any]
) -> None:
    """A build that resumes passes its earlier points again, which are not stored twice."""
    assert isinstance(stage, ArtifactStage) and stage.progress
    header, results = _header(arm, stage, run_id) | {"kind": stage.progress.name}, Results(arm.home)
    lineage = arm.step(stage).lineage | {"point": str(number)}
    if not results.latest(header["language"], header["method"], header["kind"], lineage):
        results.add(header | figures | {"fingerprints": lineage})
        if on_progress:
            on_progress(figures)


def _report(arm: Arm, stage: Report, run_id: str) -> Outcome:
    step, current = arm.step(stage), _current_record(arm, stage)
    if not (record := current):
        with collected_warnings() as warnings:
            fields = stage.measure(step)
        record = add_record(arm, stage, run_id, fields | {"warnings": warnings})
    Builds(arm.home).note(record, Results(arm.home).path(record))
    return Outcome(stage, step, current is not None, record)


def _recorded(arm: Arm, stage: Report) -> Record | None:
    """Even if a run with other settings has added a newer record since."""
    return Results(arm.home).latest(arm.spec.language.name, arm.spec.recipe_name, stage.name, arm.step(stage).lineage)


def _current_record(arm: Arm, stage: Report) -> Record | None:
    latest = Results(arm.home).latest(arm.spec.language.name, arm.spec.recipe_name, stage.name)
    return latest if latest and latest.fingerprints == arm.step(stage).lineage else None


def _header(arm: Arm, stage: Stage, run_id: str) -> dict[str, Any]:
    lineage: Lineage = arm.step(stage).lineage
    names = {"language": arm.spec.language.name, "method": arm.spec.recipe_name, "base_model": arm.spec.base_model}
    made = (each for each in stage.with_ancestors() if isinstance(each, ArtifactStage))
    addresses = [address for each in made for address in each.parts(arm.step(each))]
    return names | {
        "tokext_version": __version__,
        "warnings": [*dict.fromkeys(message for address in addresses for message in arm.store.warnings(address))],
        "kind": stage.name,
        "corpus_source": redacted(", ".join(member.corpus.label for member in arm.spec.members)),
        "run_id": run_id,
        "fingerprints": lineage,
        "settings": arm.stored_settings(stage),
    }
