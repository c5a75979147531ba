"""What the UI shows of each materialisation."""

from typing import Any

import dagster as dg

from tokext_assets.report.step_text import segmentation, table
from tokext_assets.report.text import fenced
from tokext_assets.store.artifacts import Artifact
from tokext_assets.store.results import Record


def materialized(artifact: Artifact, metadata: dict[str, Any]) -> dg.MaterializeResult:
    located: dict[str, Any] = {"path": dg.MetadataValue.path(artifact.folder), "reused": artifact.reused}
    return dg.MaterializeResult(metadata=metadata | located, data_version=dg.DataVersion(artifact.fingerprint))


def verbatim(text: str) -> dg.MetadataValue:
    return dg.MetadataValue.md(fenced(text))


def chart(name: str, data_uri: str) -> dg.MetadataValue:
    return dg.MetadataValue.md(f"![{name}]({data_uri})")


def segmentations(samples: list[dict[str, Any]]) -> dg.MetadataValue:
    lines = (
        "\n".join(f"{side:6} {sum(n for _, n in s[side]):3} {segmentation(s[side])}" for side in ("before", "after"))
        for s in samples
    )
    return verbatim("\n\n".join(lines))


def figures(record: Record, name: str) -> dict[str, Any]:
    """Plain numbers, which the UI plots over time, and a table."""
    first = record["sets"][0]
    rows = [
        [s["eval_set"], f"{s['base'][name]:.4f}", f"{s['arm'][name]:.4f}", f"{s['vs_base']['value']:+.1%}"]
        for s in record["sets"]
    ]
    return {
        name: first["arm"][name],
        f"base_{name}": first["base"][name],
        "change_from_base": first["vs_base"]["value"],
        f"reference_{name}": record["sets"][-1]["arm"][name],
        "by_evaluation_set": dg.MetadataValue.md(table(rows, ["set", "base", "arm", "change"], "github")),
        "result_id": record["result_id"],
    }
