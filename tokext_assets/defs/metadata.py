"""What the UI shows of a stage, and what Dagster last recorded of an asset."""

from pathlib import Path
from typing import Any

import dagster as dg

from tokext_assets.evaluation.metric import Metric
from tokext_assets.evaluation.results import Record
from tokext_assets.pipeline.ensure import Outcome
from tokext_assets.pipeline.stage import ArtifactStage, Markdown, Report
from tokext_assets.report.tables import table

DATA_VERSION = "dagster/data_version"


def latest(instance: dg.DagsterInstance, key: dg.AssetKey, partition: str | None) -> dg.EventLogRecord | None:
    found = instance.fetch_materializations(dg.AssetRecordsFilter(key, [partition] if partition else None), 1)
    return found.records[0] if found.records else None


def metadata_of(outcome: Outcome) -> dict[str, Any]:
    step, stage = outcome.step, outcome.stage
    shown: dict[str, Any] = {}
    if isinstance(stage, ArtifactStage):
        shown = stage.describe(step) | {"path": step.store.folder(next(iter(stage.parts(step))))}
    elif isinstance(stage, Report) and outcome.record:
        shown = stage.describe_record(outcome.record) or _figures(stage.metric, outcome.record)
    return {key: _value(value) for key, value in shown.items()} | {"reused": outcome.reused}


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
