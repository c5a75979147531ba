"""Assets that show the warehouse. They read whatever is recorded, so none waits on an arm that failed."""

from pathlib import Path
from typing import Any

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.defs.checks import is_checked
from tokext_assets.defs.resources import ProjectResource, StoreResource, WarehouseResource
from tokext_assets.defs.steps import NoConfig, step
from tokext_assets.pipeline.comparisons import signature_of
from tokext_assets.pipeline.registry import reports
from tokext_assets.pipeline.state import States
from tokext_assets.report.document import Section
from tokext_assets.report.opening import state_of
from tokext_assets.report.overview import TITLE, overview_of
from tokext_assets.report.rendering import as_html, as_markdown, as_text
from tokext_assets.report.sections import report_of
from tokext_assets.utils.files import to_json, write_bytes

ARMS_TO_CHECK = "arms_to_check"


def report_page(project: Project, language: str) -> Path:
    return project.home / "reports" / f"{language}.html"


def report_assets(project: ProjectResource) -> list[dg.AssetsDefinition]:
    measured = [report.asset for report in reports()]

    @dg.asset(**project.asset("comparison", "results", *measured), partitions_def=project.by_language)
    def comparison(
        context: dg.AssetExecutionContext,
        config: NoConfig,
        tokext_store: StoreResource,
        tokext_warehouse: WarehouseResource,
    ) -> dg.MaterializeResult:
        """The language's arms side by side, with a verdict, and as one HTML file to send on."""
        opened, language = tokext_store.project.open(), context.partition_key
        with step(context, tokext_store):
            signature = signature_of(opened, language)  # First, so that a change from here on is noticed.
            report = report_of(found := tokext_warehouse.open().of(language))
            write_bytes(page := report_page(opened, language), as_html(report, language).encode())
            write_bytes(page.with_suffix(".json"), to_json(found.as_dict()))
        states = States(opened)
        arms = (states.of(language, recipe_name) for recipe_name in states.built_recipes(language))
        shown: dict[str, Any] = {
            "summary": as_text([Section("", report[0].blocks[:1])]),
            "recommendation": found.recommendation.reason,
            "verdicts": ", ".join(f"{a.method}: {a.verdict}{state_of(a, a.resized or a)}" for a in found.arms),
            "readiness": ", ".join(f"{arm.method}: {arm.readiness}" for arm in found.arms),
            "comparison": dg.MetadataValue.md(as_markdown(report)),
            ARMS_TO_CHECK: [arm.recipe_name for arm in arms if not is_checked(context.instance, project, states, arm)],
        }
        return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(signature))

    @dg.asset(**project.asset("warehouse", "results", *measured), kinds={"duckdb"})
    def warehouse(
        context: dg.AssetExecutionContext,
        config: NoConfig,
        tokext_store: StoreResource,
        tokext_warehouse: WarehouseResource,
    ) -> dg.MaterializeResult:
        """Every result ever recorded, with its lineage and today's judgement of it, in one DuckDB file."""
        with step(context, tokext_store):
            published = (opened := tokext_warehouse.open()).refresh()
        shown: dict[str, Any] = {f"{table}_rows": count for table, count in published.rows.items()}
        shown |= {"ignored_files": " ".join(published.problems) or "none", "path": opened.warehouse.path}
        return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(published.version))

    @dg.asset(**project.asset("overview", "results", "warehouse"))
    def overview(
        context: dg.AssetExecutionContext,
        config: NoConfig,
        tokext_store: StoreResource,
        tokext_warehouse: WarehouseResource,
    ) -> dg.MaterializeResult:
        """Every language against every recipe, and what the last change of base did."""
        with step(context, tokext_store):
            document = overview_of((opened := tokext_warehouse.open()).as_published())
            write_bytes(page := opened.project.home / "overview.html", as_html(document, TITLE).encode())
        return dg.MaterializeResult(metadata={"overview": dg.MetadataValue.md(as_markdown(document)), "path": page})

    return [comparison, warehouse, overview]
