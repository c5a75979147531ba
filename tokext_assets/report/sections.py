"""The sections of a comparison, as sentences and tables, for the terminal, the UI, the HTML page and the card."""

from collections.abc import Sequence
from typing import Any

from tokext_assets.evaluation.arm_results import name_of
from tokext_assets.evaluation.comparison import ArmSummary, Comparison, ComparisonTable, Judgement, TrainedCheckpoint
from tokext_assets.evaluation.metric import Metric
from tokext_assets.evaluation.statistics import Change
from tokext_assets.report import abilities, serving, training
from tokext_assets.report.steps import budget_curve, freed_cells, freed_sentence
from tokext_assets.report.tables import Cells, table


def title_of(found: ComparisonTable) -> str:
    return f"{_extent_of(found)}; base {found.base_model}"


def _extent_of(found: ComparisonTable) -> str:
    title = f"{found.eval_set}: {found.docs:,} documents"
    if scored := found.protocol:
        title += (
            f"; BPB on {scored['num_docs']:,} of them ({scored['num_bytes']:,} bytes), in {scored['windows']} "
            f"windows of {scored['max_length']:,} tokens"
        )
    return title


def cells_of(found: ComparisonTable, metrics: Sequence[Metric]) -> Cells:
    columns = {"method": [name_of(row.method, row.label) for row in found.rows]}
    for metric in (metric for metric in metrics if metric.name in found.keys):
        # What lies between spaces is a clause in some scripts.
        for figure in sorted(metric.figures, key=lambda figure: found.unspaced and figure.needs_words):
            values = [row.figures.get(figure.name) for row in found.rows]
            if figure.header and any(value is not None for value in values):
                columns[figure.header] = ["-" if value is None else format(value, figure.format) for value in values]
        columns[f"{metric.change_in} vs base (95%)"] = [_change(row.figures[metric.change_key]) for row in found.rows]
    return list(columns), [list(cells) for cells in zip(*columns.values(), strict=True)]


def unmet(judged: Judgement, stale: bool) -> list[str]:
    return [*dict.fromkeys(check.description for check in judged.checks if not check.passed)] + (
        ["not up to date"] if stale else []
    )


def state_of(arm: ArmSummary, judged: Judgement) -> str:
    """What stands after one row's verdict."""
    return " (removed)" if arm.removed else " (stale)" if judged.changed_since else ""


def verdict_cells(comparison: Comparison) -> Cells:
    rows = []
    for name, arm, judged in comparison.judgements():
        is_arm = judged is (arm.resized or arm)
        stale, is_candidate = bool(judged.changed_since) and not arm.removed, not isinstance(judged, TrainedCheckpoint)
        rows.append(
            [
                name,
                (judged.verdict if is_candidate else "-") + state_of(arm, judged),
                judged.readiness,
                f"{arm.tokens_spliced:,}" if is_arm and arm.tokens_spliced is not None else "-",
                _serving_gain(arm) if is_arm else "-",
                _reference_changed(arm) if is_arm else "-",
                "; ".join(unmet(judged, stale) if is_candidate else []) or "-",
            ]
        )
    return ["method", "verdict", "readiness", "new tokens", "serving gain", "reference changed", "not met"], rows


def _serving_gain(arm: ArmSummary) -> str:
    if arm.serving_gain:
        return f"{serving.ratio_text(arm.serving_gain)}, timed"
    return f"{arm.serving_gain_estimate:.2f}x, estimated" if arm.serving_gain_estimate else "-"


def _reference_changed(arm: ArmSummary) -> str:
    if arm.reference_changed_tokens is not None:
        return f"{arm.reference_changed_tokens:.1%} of tokens"
    return "-" if arm.reference_changed_share is None else f"{arm.reference_changed_share:.1%} of documents"


def ability_records(comparison: Comparison) -> abilities.Named:
    return [(name, judged.abilities) for name, _, judged in comparison.judgements() if judged.abilities]


def timings(comparison: Comparison) -> list[tuple[str, Cells]]:
    """A title and a table for each arm that was timed."""
    return [(serving.title_of(a.method, a.serving), serving.cells_of(a.serving)) for a in comparison.arms if a.serving]


def prunings(comparison: Comparison) -> list[tuple[str, Cells]]:
    """Likewise for each arm that pruned tokens."""
    freed = {arm.method: arm.freed for arm in comparison.arms if arm.freed and arm.freed["scripts"]}
    return [(f"{recipe_name}: {freed_sentence(own)}", freed_cells(own)) for recipe_name, own in freed.items()]


def as_text(comparison: Comparison, style: str = "simple") -> str:
    def drawn(cells: Cells) -> str:
        return table(cells[1], cells[0], style)

    parts = [f"{comparison.language}: {comparison.recommendation.reason}", drawn(verdict_cells(comparison))]
    parts += [training.sentence(name, report) for name, report in comparison.trainings().items()]
    for name, _, judged in comparison.judgements() if comparison.has_models() else ():
        examples = abilities.examples_of(judged.abilities, 1) if judged.abilities else []
        telling = [example for example in examples if example.is_lost or example.has_new_fault]
        parts.append(f"{judged.readiness_reason}\n{abilities.replies_text(name, telling)}".rstrip())
    parts += [f"{title_of(found)}\n\n{drawn(cells_of(found, comparison.metrics))}" for found in comparison.tables]
    for arm in comparison.arms[:1] if not comparison.has_models() else ():
        curve = budget_curve({"budget_curve": arm.budget_curve}, style)
        if arm.budget_curve:
            parts.append(f"{arm.method} with fewer new tokens, on held-out text\n\n{curve}")
    for arm in comparison.arms:
        if (own := arm.own_tokens) and own["terms"]:
            whole = own["terms"] - len(own["not_one_token"])
            parts.append(f"{arm.method}: {whole:,} of your {own['terms']:,} terms are always one token.")
    parts += filter(None, [abilities.as_text(ability_records(comparison))])
    parts += [f"{title}\n\n{drawn(cells)}" for title, cells in [*prunings(comparison), *timings(comparison)]]
    return "\n\n".join([*parts, "\n".join(f"- {note}" for note in [*comparison.flags, comparison.caution])])


def figures_text(comparison: Comparison) -> str:
    """For a model card: figures alone, with no prompt, reply, warning or path."""
    tables = [(_extent_of(found), cells_of(found, comparison.metrics)) for found in comparison.tables]
    headers, rows = verdict_cells(comparison)
    parts = [table(rows, headers), *(training.sentence(*each) for each in comparison.trainings().items())]
    parts += [f"{title}\n\n{table(rows, headers)}" for title, (headers, rows) in [*tables, *prunings(comparison)]]
    parts += filter(None, [abilities.as_text(ability_records(comparison))])
    parts += [table(rows, headers) for _, (headers, rows) in timings(comparison)]
    if any(getattr(each, "sampled", False) for _, record in ability_records(comparison) for each in record.sets):
        parts.append("The reference text was sampled from the base itself.")
    return "\n\n".join([*parts, comparison.caution])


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


def _change(change: Change | None) -> str:
    if change is None:
        return "-"
    return f"{change.value:+.1%}" + ("" if change.low is None else f" ({change.low:+.1%} to {change.high:+.1%})")
