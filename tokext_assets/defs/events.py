"""What Dagster is told of a stage: its materialisation, its checks, and whether it is still up to date."""

from pathlib import Path
from typing import Any

import dagster as dg

from tokext_assets.config.languages import Language
from tokext_assets.config.recipe import Thresholds
from tokext_assets.config.spec import Spec
from tokext_assets.defs.partitions import arm_key
from tokext_assets.evaluation.metric import Metric
from tokext_assets.evaluation.results import Build, Record
from tokext_assets.pipeline.ensure import Outcome
from tokext_assets.pipeline.stage import ArtifactStage, Input, Markdown, Report, Stage
from tokext_assets.pipeline.state import ArmState
from tokext_assets.report.tables import fenced, table
from tokext_assets.utils.errors import redacted
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.yaml_files import dump_yaml

UP_TO_DATE = "up_to_date"
_DATA_VERSION = "dagster/data_version"


def check_descriptions(stage: Stage) -> dict[str, str]:
    described = stage.metric.check_descriptions() if isinstance(stage, Report) else {}
    described[UP_TO_DATE] = "Today's settings and inputs would build the same thing."
    return described if stage.by_recipe else {}


def checks_of(
    stage: Stage, build: Build | None, thresholds: Thresholds | None, stale: list[str]
) -> list[dict[str, Any]]:
    """They are verdicts on quality, and block nothing. A broken invariant has already raised."""
    checks = stage.metric.checks(build, thresholds) if isinstance(stage, Report) and isinstance(build, Record) else []
    found: list[dict[str, Any]] = [
        {
            "check_name": check.name,
            "passed": bool(check.passed),
            "description": f"{check.description}. {check.remedy}" if check.remedy else check.description,
            "metadata": {"value": check.value, "threshold": check.threshold},
        }
        for check in checks
    ]
    made = {UP_TO_DATE, *(check.name for check in checks)}
    others = [name for name in check_descriptions(stage) if name not in made] if checks else []
    found += [{"check_name": name, "passed": True, "description": "It does not apply to this arm."} for name in others]
    found.append({"check_name": UP_TO_DATE, "passed": not stale, "description": _freshness(stale)})
    return [check | {"severity": dg.AssetCheckSeverity.WARN} for check in found] if stage.by_recipe else []


def metadata_of(outcome: Outcome) -> dict[str, Any]:
    step, stage = outcome.step, outcome.stage
    shown: dict[str, Any] = {}
    if isinstance(stage, ArtifactStage):
        shown = stage.describe(step) | {"path": step.store.folder(next(iter(stage.parts(step))))}
    elif isinstance(stage, Report) and outcome.record:
        shown = stage.describe_record(outcome.record) or _figures(stage.metric, outcome.record)
    return {key: _value(value) for key, value in shown.items()} | {"reused": outcome.reused}


def language_result(language: Language) -> tuple[dict[str, Any], str]:
    """Its metadata, and its data version."""
    profile = language.profile.given()
    shown = {"scripts": ", ".join(language.scripts), "profile": verbatim(redacted(dump_yaml(profile)))}
    return shown, fingerprint(profile)


def verbatim(text: str) -> dg.MetadataValue:
    return dg.MetadataValue.md(fenced(text))


def latest_materialization(instance: dg.DagsterInstance, asset: str, partition: str | None) -> dg.EventLogRecord | None:
    found = instance.fetch_materializations(
        dg.AssetRecordsFilter(dg.AssetKey(asset), [partition] if partition else None), 1
    )
    return found.records[0] if found.records else None


def data_version_of(record: dg.EventLogRecord | None) -> str | None:
    made = (record.asset_materialization or record.asset_observation) if record else None
    return made.tags.get(_DATA_VERSION) if made and made.tags else None


def materialize_elsewhere(context: dg.OpExecutionContext, spec: Spec, outcome: Outcome) -> None:
    """Records a stage that this step built or found, and that has no step of its own in the run."""
    stage, name, instance = outcome.stage, spec.language.name, context.instance
    selected = {key.path[0] for key in context.job_def.asset_layer.executable_asset_keys}
    if stage.asset in selected:
        return
    if not (stage.parents or "language" in selected or latest_materialization(instance, "language", name)):
        shown, version = language_result(spec.language)
        context.log_event(dg.AssetMaterialization("language", None, shown, name, {_DATA_VERSION: version}))
    partition = arm_key(name, spec.recipe_name) if stage.by_recipe else name
    known = data_version_of(latest_materialization(instance, stage.asset, partition))
    # A language's recipes may read different text, so its one partition need not show this arm's.
    if outcome.reused and (known == outcome.data_version if stage.by_recipe else known):
        return
    tags = {_DATA_VERSION: outcome.data_version} | _provenance(instance, spec, stage)
    context.log_event(dg.AssetMaterialization(stage.asset, None, metadata_of(outcome), partition, tags))
    _evaluate(context, stage, partition, checks_of(stage, outcome.record, spec.recipe.thresholds, []))


def observe_progress(context: dg.OpExecutionContext, spec: Spec, stage: Stage, figures: dict[str, Any]) -> None:
    context.log_event(
        dg.AssetObservation(stage.asset, "A validation", figures, arm_key(spec.language.name, spec.recipe_name))
    )


def _provenance(instance: dg.DagsterInstance, spec: Spec, stage: Stage) -> dict[str, str]:
    """The tags that Dagster gives a step's own materialisation. Without them, the UI calls this one unsynced."""
    tags, name = {"dagster/code_version": str(stage.version)}, spec.language.name
    for need in (need for need in (*stage.needs, *stage.after, *stage.after_if_wanted) if need.asset):
        observed = isinstance(need, Input) and need.of_base
        partition = arm_key(name, spec.recipe_name) if isinstance(need, Stage) and need.by_recipe else name
        record = instance.get_latest_data_version_record(
            dg.AssetKey(str(need.asset)), observed, None if observed else partition
        )
        tags[f"dagster/input_data_version/{need.asset}"] = data_version_of(record) or "INITIAL"
        tags[f"dagster/input_event_pointer/{need.asset}"] = str(record.storage_id) if record else "NULL"
    return tags


def report_state(context: dg.OpExecutionContext, state: ArmState, thresholds: Thresholds | None) -> None:
    """Brings an arm's checks up to date with today's thresholds, settings and inputs."""
    partition = arm_key(state.language, state.recipe_name)
    superseded = {stage: ["it was made with an earlier tokenizer"] for stage in state.superseded} | state.set_aside
    for stage in dict.fromkeys([*state.builds, *superseded, *state.stale]):
        stale = (superseded | state.stale).get(stage, [])
        checks = checks_of(stage, state.builds.get(stage), thresholds, stale)
        _evaluate(context, stage, partition, checks)
        observed = {"status": _freshness(stale)}
        context.log_event(dg.AssetObservation(stage.asset, _freshness(stale), observed, partition))


def _evaluate(context: dg.OpExecutionContext, stage: Stage, partition: str, checks: list[dict[str, Any]]) -> None:
    from dagster._core.definitions.asset_checks.asset_check_evaluation import (
        AssetCheckEvaluationTargetMaterializationData as Target,
    )

    made = latest_materialization(context.instance, stage.asset, partition)
    # Without the materialisation that it is about, the UI takes an evaluation for an outdated one.
    target = made and Target(storage_id=made.storage_id, run_id=made.run_id, timestamp=made.timestamp)
    for check in checks:
        about: dict[str, Any] = {"partition": partition, "target_materialization_data": target}
        log_check(context, stage.asset, **check, **about)


def log_check(context: dg.OpExecutionContext, asset: str, **evaluation: Any) -> None:
    """Of an asset that is not this step's own. It belongs to the run, since Dagster can store only one evaluation of a
    partition that belongs to none."""
    context.log_event(dg.AssetCheckEvaluation(dg.AssetKey(asset), **evaluation))  # type: ignore[arg-type]


def _freshness(stale: list[str]) -> str:
    return redacted(f"Stale: {'; '.join(stale)}. Materialize it again.") if stale else "Up to date."


def _value(value: Any) -> Any:
    if isinstance(value, Markdown):
        return dg.MetadataValue.md(str(value))
    return dg.MetadataValue.path(value) if isinstance(value, Path) else value


def _figures(metric: Metric, record: Record) -> dict[str, Any]:
    """Plain numbers, which the UI plots over time, and a table."""
    first, headline = record.sets[0], metric.headline.name
    shown: dict[str, Any] = {}
    for name in (figure.name for figure in metric.figures if figure.header):
        sides = {name: first.arm, f"base_{name}": first.base, f"reference_{name}": record.sets[-1].arm}
        shown |= {key: value for key, side in sides.items() if (value := getattr(side, name, None)) is not None}
    rows = [
        [s.eval_set, *(f"{getattr(side, headline):.4f}" for side in (s.base, s.arm)), f"{s.vs_base.value:+.1%}"]
        for s in record.sets
    ]
    return shown | {
        "change_from_base": first.vs_base.value,
        "by_evaluation_set": Markdown(table(rows, ["set", "base", "arm", "change"], "github")),
        "result_id": record.result_id,
    }
