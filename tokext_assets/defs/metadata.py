"""What the UI shows of a stage, and what Dagster last recorded of an asset."""

from typing import Any

import dagster as dg

from tokext_assets.pipeline.ensure import Outcome
from tokext_assets.pipeline.stage import ArtifactStage, Report
from tokext_assets.report.ui import Markdown

DATA_VERSION = "dagster/data_version"


def latest(instance: dg.DagsterInstance, key: dg.AssetKey, partition: str | None) -> dg.EventLogRecord | None:
    found = instance.fetch_materializations(dg.AssetRecordsFilter(key, [partition] if partition else None), 1)
    return found.records[0] if found.records else None


def as_metadata(shown: dict[str, Any]) -> dict[str, Any]:
    return {key: dg.MetadataValue.md(str(v)) if isinstance(v, Markdown) else v for key, v in shown.items()}


def metadata_of(outcome: Outcome) -> dict[str, Any]:
    step, stage, shown = outcome.step, outcome.stage, {"reused": outcome.reused}
    if isinstance(stage, ArtifactStage):
        return as_metadata(stage.describe(step) | {"path": step.store.folder(next(iter(stage.parts(step))))} | shown)
    assert isinstance(stage, Report) and outcome.record
    return as_metadata(stage.describe_record(outcome.record) | shown)
