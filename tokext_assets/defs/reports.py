"""Assets that gather results. Both read whatever is recorded, so neither waits on an arm that failed."""

from pathlib import Path
from typing import Any

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.defs import metadata
from tokext_assets.defs.partitions import by_language
from tokext_assets.defs.steps import step
from tokext_assets.files import to_json, write_bytes
from tokext_assets.pipeline.freshness import current_comparison
from tokext_assets.report.text import as_text
from tokext_assets.store.warehouse import DATABASE, publish

_REPORTS = ["fertility_report", "bpb_report"]


def report_page(project: Project, language: str) -> Path:
    return project.home / "reports" / f"{language}.html"


@dg.asset(partitions_def=by_language, deps=_REPORTS, group_name="results")
def comparison(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """The language's arms side by side, with a verdict, and as one HTML file to send on."""
    from tokext_assets.report.charts import charts_of
    from tokext_assets.report.html import as_html

    project = Project.here()
    with step(context):
        found = current_comparison(project, context.partition_key)
    charts = charts_of(found)
    page = report_page(project, found.language)
    write_bytes(page, as_html(found, charts).encode())
    write_bytes(page.with_suffix(".json"), to_json(found.as_dict()))
    shown: dict[str, Any] = {
        "recommendation": found.recommendation.reason,
        "comparison": metadata.verbatim(as_text(found)),
        **{name: metadata.chart(name, uri) for name, uri in charts.items()},
        "html_report": dg.MetadataValue.path(page),
    }
    return dg.MaterializeResult(metadata=shown)


@dg.asset(deps=_REPORTS, group_name="results", kinds={"duckdb"})
def warehouse(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """Every result ever recorded, with its lineage, rebuilt from the result files."""
    home = Project.here().home
    with step(context):
        rows = {f"{table}_rows": count for table, count in publish(home).items()}
    return dg.MaterializeResult(metadata=rows | {"path": dg.MetadataValue.path(home / DATABASE)})


compare_language = dg.define_asset_job("compare_language", [comparison])
publish_warehouse = dg.define_asset_job("publish_warehouse", [warehouse])
