"""A record and a comparison as the metadata that the UI shows."""

from typing import Any

from tokext_assets.evaluation.comparison import Comparison
from tokext_assets.evaluation.metric import Metric
from tokext_assets.evaluation.results import Record
from tokext_assets.report.document import Document, Section
from tokext_assets.report.opening import state_of
from tokext_assets.report.rendering import as_markdown, as_text
from tokext_assets.report.tables import table


class Markdown(str):
    """Text that the UI renders."""


def of_comparison(found: Comparison, report: Document) -> dict[str, Any]:
    return {
        "summary": as_text([Section("", report[0].blocks[:1])]),
        "recommendation": found.recommendation.reason,
        "verdicts": ", ".join(f"{arm.method}: {arm.verdict}{state_of(arm, arm.resized or arm)}" for arm in found.arms),
        "readiness": ", ".join(f"{arm.method}: {arm.readiness}" for arm in found.arms),
        "comparison": Markdown(as_markdown(report)),
    }


def of_record(metric: Metric, record: Record) -> dict[str, Any]:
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
