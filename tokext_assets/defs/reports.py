"""Assets that gather results. Both read whatever is recorded, so neither waits on an arm that failed."""

from pathlib import Path
from typing import Any

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.defs import events
from tokext_assets.defs.partitions import by_language, is_partition
from tokext_assets.defs.steps import NO_CONFIG, step
from tokext_assets.pipeline.inputs import Reach
from tokext_assets.pipeline.registry import reports, warehouse_of
from tokext_assets.pipeline.state import ArmState, States
from tokext_assets.report.document import Section
from tokext_assets.report.opening import state_of
from tokext_assets.report.rendering import as_html, as_markdown, as_text
from tokext_assets.report.sections import report_of
from tokext_assets.utils.files import to_json, write_bytes
from tokext_assets.utils.fingerprints import fingerprint

_REPORTS = [report.asset for report in reports()]


def report_page(project: Project, language: str) -> Path:
    return project.home / "reports" / f"{language}.html"


def comparison_signature(project: Project, language: str) -> str:
    """Changes whenever the comparison may have. It reads no input's content, so a sensor can afford it."""
    states = States(project, Reach.FILE_TIMES)
    arms = [_digest(states, states.of(language, recipe_name)) for recipe_name in states.built_recipes(language)]
    return fingerprint(arms, [path.name for path in states.results.files(language)])


def _digest(states: States, state: ArmState) -> str:
    thresholds, built = states.thresholds(state), [build.time for build in state.builds.values()]
    return fingerprint(
        state.recipe_name, built, list(state.current.values()), state.reasons, thresholds and thresholds.tree()
    )


@dg.asset(partitions_def=by_language, deps=_REPORTS, group_name="results", config_schema=NO_CONFIG)
def comparison(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """The language's arms side by side, with a verdict, and as one HTML file to send on."""
    project, language = Project.here(), context.partition_key
    with step(context):
        signature = comparison_signature(project, language)  # First, so that a change from here on is noticed.
        states = States(project)
        arms = [states.of(language, recipe_name) for recipe_name in states.built_recipes(language)]
        found = states.comparison(language, [arm for arm in arms if arm.records])
        report, page = report_of(found), report_page(project, language)
        write_bytes(page, as_html(report, language).encode())
        write_bytes(page.with_suffix(".json"), to_json(found.as_dict()))
    shown: dict[str, Any] = {
        "summary": as_text([Section("", report[0].blocks[:1])]),
        "recommendation": found.recommendation.reason,
        "verdicts": ", ".join(f"{arm.method}: {arm.verdict}{state_of(arm, arm.resized or arm)}" for arm in found.arms),
        "readiness": ", ".join(f"{arm.method}: {arm.readiness}" for arm in found.arms),
        "comparison": dg.MetadataValue.md(as_markdown(report)),
        "arms_checked": _recheck(context.op_execution_context, states, language, arms),
    }
    return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(signature))


def _recheck(context: dg.OpExecutionContext, states: States, language: str, arms: list[ArmState]) -> dict[str, str]:
    """Tells Dagster of each arm whose state is not what the last comparison found."""
    last = events.latest_materialization(context.instance, "comparison", language)
    entry = last.asset_materialization.metadata.get("arms_checked") if last and last.asset_materialization else None
    before: Any = entry.value if entry else {}
    digests = {arm.recipe_name: _digest(states, arm) for arm in arms}
    for arm in arms:
        if before.get(arm.recipe_name) != digests[arm.recipe_name] and is_partition(
            context.instance, language, arm.recipe_name
        ):
            events.report_state(context, arm, states.thresholds(arm))
    return digests


@dg.asset(deps=_REPORTS, group_name="results", kinds={"duckdb"}, config_schema=NO_CONFIG)
def warehouse(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """Every result ever recorded, with its lineage, in one DuckDB file."""
    database = warehouse_of(Project.here().home)
    with step(context):
        published = database.publish()
    shown: dict[str, Any] = {f"{table}_rows": count for table, count in published.rows.items()}
    shown |= {"ignored_files": " ".join(published.problems) or "none", "path": dg.MetadataValue.path(database.path)}
    return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(published.results))


compare_language = dg.define_asset_job(
    "compare_language", [comparison], description="Redoes a language's comparison, and marks its stale arms."
)
publish_warehouse = dg.define_asset_job(
    "publish_warehouse", [warehouse], description="Adds any new results to the DuckDB warehouse."
)
