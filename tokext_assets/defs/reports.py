"""Assets that show the warehouse. They read whatever is recorded, so none waits on an arm that failed."""

from pathlib import Path
from typing import Any

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.defs.checks import unchecked_arms
from tokext_assets.defs.metadata import as_metadata
from tokext_assets.defs.resources import ProjectResource, WarehouseResource
from tokext_assets.defs.steps import Context, NoConfig, step
from tokext_assets.pipeline.comparisons import signature_of
from tokext_assets.pipeline.registry import reports
from tokext_assets.report.overview import TITLE, overview_of
from tokext_assets.report.rendering import as_html, as_markdown
from tokext_assets.report.sections import report_of
from tokext_assets.report.ui import of_comparison
from tokext_assets.utils.files import to_json, write_bytes

ARMS_TO_CHECK = "arms_to_check"


def report_page(project: Project, language: str) -> Path:
    return project.home / "reports" / f"{language}.html"


def report_assets(project: ProjectResource) -> list[dg.AssetsDefinition]:
    measured = [report.asset for report in reports()]

    @dg.asset(**project.asset("comparison", "results", *measured), partitions_def=project.by_language)
    def comparison(context: Context, config: NoConfig, tokext_warehouse: WarehouseResource) -> dg.MaterializeResult:
        """The language's arms side by side, with a verdict, and as one HTML file to send on."""
        opened, language = tokext_warehouse.open(), context.partition_key
        with step(context, tokext_warehouse.store):
            signature = signature_of(opened.project, language)  # First, so that a change from here on is noticed.
            report = report_of(found := opened.of(language))
            write_bytes(page := report_page(opened.project, language), as_html(report, language).encode())
            write_bytes(page.with_suffix(".json"), to_json(found.as_dict()))
        unchecked = {ARMS_TO_CHECK: [*unchecked_arms(context.instance, tokext_warehouse.store.project, language)]}
        shown = as_metadata(of_comparison(found, report) | unchecked)
        return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(signature))

    @dg.asset(**project.asset("warehouse", "results", *measured), kinds={"duckdb"})
    def warehouse(context: Context, config: NoConfig, tokext_warehouse: WarehouseResource) -> dg.MaterializeResult:
        """Every result ever recorded, with its lineage and today's judgement of it, in one DuckDB file."""
        with step(context, tokext_warehouse.store):
            published = (opened := tokext_warehouse.open()).refresh()
        shown: dict[str, Any] = {f"{table}_rows": count for table, count in published.rows.items()}
        shown |= {"ignored_files": " ".join(published.problems) or "none", "path": opened.warehouse.path}
        return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(published.version))

    @dg.asset(**project.asset("overview", "results", "warehouse"))
    def overview(context: Context, config: NoConfig, tokext_warehouse: WarehouseResource) -> dg.MaterializeResult:
        """Every language against every recipe, and what the last change of base did."""
        with step(context, tokext_warehouse.store):
            document = overview_of((opened := tokext_warehouse.open()).as_published())
            write_bytes(page := opened.project.home / "overview.html", as_html(document, TITLE).encode())
        return dg.MaterializeResult(metadata={"overview": dg.MetadataValue.md(as_markdown(document)), "path": page})

    return [comparison, warehouse, overview]
