"""A comparison as tables of text, for the terminal, the Dagster UI and the HTML report."""

import re
from typing import Any

from tokext_assets.metrics.intervals import Change
from tokext_assets.report.comparison import Comparison, Row, Table
from tokext_assets.report.step_text import table

Cells = tuple[list[str], list[list[str]]]
"""Headers, and rows."""


def title_of(found: Table) -> str:
    title = f"{found.eval_set}: {found.docs:,} documents"
    if scored := found.protocol:
        title += (
            f"; BPB on {scored['num_docs']:,} of them ({scored['num_bytes']:,} bytes), in {scored['windows']} "
            f"windows of {scored['max_length']:,} tokens"
        )
    return f"{title}; base {found.base_model}"


def cells_of(found: Table) -> Cells:
    columns: dict[str, Any] = {
        "method": lambda row: f"{row.method} ({row.label})" if row.label else row.method,
        "fertility": lambda row: f"{row.fertility:.3f}",
        "bytes/token": lambda row: f"{row.bytes_per_token:.2f}",
    }
    if found.unspaced:  # What lies between spaces is a clause there, so fertility comes second.
        columns["fertility"] = columns.pop("fertility")
    columns["tokens vs base (95%)"] = lambda row: _change(row.tokens_vs_base)
    if any(row.parity for row in found.rows):
        columns["parity"] = lambda row: f"{row.parity:.2f}" if row.parity else "-"
    if found.protocol:
        columns |= {"BPB": _bpb, "BPB vs base (95%)": lambda row: _change(row.bpb_vs_base)}
    return list(columns), [[cell(row) for cell in columns.values()] for row in found.rows]


def verdict_cells(comparison: Comparison) -> Cells:
    rows = [
        [
            arm.method,
            arm.verdict + " (stale)" * bool(arm.stale),
            f"{arm.tokens_spliced:,}",
            f"{arm.serving_gain_estimate:.2f}x" if arm.serving_gain_estimate else "-",
            "; ".join(check.description for check in arm.checks if not check.passed) or "-",
        ]
        for arm in comparison.arms
    ]
    return ["method", "verdict", "new tokens", "serving gain (estimate)", "not met"], rows


def as_text(comparison: Comparison, style: str = "simple") -> str:
    def drawn(cells: Cells) -> str:
        return table(cells[1], cells[0], style)

    parts = [f"{comparison.language}: {comparison.recommendation.reason}", drawn(verdict_cells(comparison))]
    parts += [f"{title_of(found)}\n\n{drawn(cells_of(found))}" for found in comparison.tables]
    return "\n\n".join([*parts, "\n".join(f"- {note}" for note in [*comparison.flags, comparison.caution])])


def fenced(text: str) -> str:
    """A Markdown code block, fenced by more backticks than the text holds, so that users' text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def timeline_text(rows: list[dict[str, Any]]) -> str:
    cells = (
        [
            row["created_at"][:19],
            row["label"] or row["kind"],
            ", ".join(f"{name} {figure:.4f}" for name, figure in row["figures"].items()),
            "; ".join(row["changed"]) or "-",
        ]
        for row in rows
    )
    return table(cells, ["when (UTC)", "result", "figures", "what changed"])


def _bpb(row: Row) -> str:
    return "-" if row.bpb is None else f"{row.bpb:.3f}"


def _change(change: Change | None) -> str:
    if change is None:
        return "-"
    return f"{change.value:+.1%}" + ("" if change.low is None else f" ({change.low:+.1%} to {change.high:+.1%})")
