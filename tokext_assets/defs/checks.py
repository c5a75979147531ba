"""Judges what is built by today's thresholds, settings and inputs. These steps build nothing, and need no GPU."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import dagster as dg

from tokext_assets.config.recipe import Thresholds
from tokext_assets.defs.partitions import is_partition
from tokext_assets.defs.resources import ProjectResource
from tokext_assets.evaluation.results import Record
from tokext_assets.pipeline.registry import all_stages
from tokext_assets.pipeline.stage import Report, Stage
from tokext_assets.pipeline.state import ArmState, States
from tokext_assets.utils.errors import redacted
from tokext_assets.utils.fingerprints import fingerprint

UP_TO_DATE = "up_to_date"
_WARN, _ERROR = dg.AssetCheckSeverity.WARN, dg.AssetCheckSeverity.ERROR


def stage_checks(project: ProjectResource) -> list[dg.AssetChecksDefinition]:
    """A step for each set of stages that are asked for together, since Dagster skips one if it skips any input."""

    def asked_with(stage: Stage) -> str:
        return next((each.name for each in reversed(stage.with_ancestors()) if each.on_request), "arm")

    stages = sorted((stage for stage in all_stages() if stage.by_recipe), key=asked_with)
    return [_checks_of(project, name, list(own)) for name, own in groupby(stages, asked_with)]


def unchecked_arms(instance: dg.DagsterInstance, project: ProjectResource, language: str) -> Iterator[str]:
    """The partitions whose checks, as Dagster shows them, were made in another state."""
    for recipe_name in (states := States(project.open())).built_recipes(language):
        arm, thresholds = f"{language}|{recipe_name}", states.thresholds(state := states.of(language, recipe_name))
        for stage, stale in state.by_stage().items() if is_partition(instance, project, arm) else ():
            seen = instance.fetch_observations(dg.AssetRecordsFilter(project.key(stage.asset), [arm]), 1).records
            last = seen[0].asset_observation.metadata.get("checked") if seen and seen[0].asset_observation else None
            if (last and last.value) != _digest(state, stage, stale, thresholds):
                yield arm
                break


def _checks_of(project: ProjectResource, name: str, stages: list[Stage]) -> dg.AssetChecksDefinition:
    specs = [
        dg.AssetCheckSpec(check, asset=project.key(stage.asset), description=text, partitions_def=project.by_arm)
        for stage in stages
        for check, text in _descriptions(stage).items()
    ]

    @dg.multi_asset_check(name=project.named(f"checks_of_{name}"), specs=specs, can_subset=True)
    def judge(context: dg.AssetCheckExecutionContext, tokext_project: ProjectResource) -> Iterator[dg.AssetCheckResult]:
        states, own = States(tokext_project.open()), context.op_execution_context
        language, recipe_name = own.partition_key.split("|")
        thresholds = states.thresholds(state := states.of(language, recipe_name))
        for stage, stale in state.by_stage().items():
            key = project.key(stage.asset)
            if selected := {check.name for check in context.selected_asset_check_keys if check.asset_key == key}:
                status = redacted(f"Stale: {'; '.join(stale)}. Materialize it again.") if stale else "Up to date."
                found = {UP_TO_DATE: {"passed": not stale, "description": status, "severity": _WARN}}
                for check, result in (found | _criteria(stage, state.builds.get(stage), thresholds)).items():
                    if result["passed"] is None:  # Dagster shows a check without a result as skipped.
                        context.log.info("%s of %s is undecided: %s", check, stage.asset, result["description"])
                    elif check in selected:
                        yield dg.AssetCheckResult(asset_key=key, check_name=check, **result)
                shown = {"status": status, "checked": _digest(state, stage, stale, thresholds)}
                own.log_event(dg.AssetObservation(key, status, shown, own.partition_key))

    return judge


def _descriptions(stage: Stage) -> dict[str, str]:
    described = stage.metric.check_descriptions() if isinstance(stage, Report) else {}
    return described | {UP_TO_DATE: "Today's settings and inputs would build the same thing."}


def _criteria(stage: Stage, record: object, thresholds: Thresholds | None) -> dict[str, Any]:
    if not (isinstance(stage, Report) and isinstance(record, Record)):
        return {}
    found: dict[str, Any] = {
        name: {"passed": True, "description": "It does not apply to this arm."}
        for name in stage.metric.check_descriptions()
    }
    for check in stage.metric.checks(record, thresholds):
        found[check.name] = {
            "passed": check.passed,
            "description": ". ".join(filter(None, (check.description, check.remedy))),
            "metadata": {"value": check.value, "threshold": check.threshold},
            # A checkpoint that is not yet trained is expected to fall short in its abilities.
            "severity": _ERROR if stage.metric.in_verdict or stage.is_optional else _WARN,
        }
    return found


def _digest(state: ArmState, stage: Stage, stale: list[str], thresholds: Thresholds | None) -> str:
    return fingerprint(stale, thresholds and thresholds.tree(), stage in state.builds and state.builds[stage].time)
