"""The report on a language's arms, as one document. The terminal, the UI, the HTML page and the card all render it."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from tokext_assets.evaluation.arm_results import name_of
from tokext_assets.evaluation.comparison import ArmSummary, Comparison, ComparisonTable, Judgement, TrainedCheckpoint
from tokext_assets.evaluation.metric import Metric
from tokext_assets.report import abilities, serving, training
from tokext_assets.report.document import Block, Bullets, Charts, Document, Paragraph, Section, Segmentation, Table
from tokext_assets.report.opening import Shown, opening, state_of
from tokext_assets.report.overview import BASE_CHANGES, base_changes, model_name
from tokext_assets.report.steps import budget_cells, freed_cells, freed_sentence
from tokext_assets.report.tables import Cells, interval_text, table
from tokext_assets.utils.version import __version__

_LINEAGE = {
    "base_model": "base model",
    "corpus_source": "text",
    "run_id": "run",
    "created_at": "scored (UTC)",
    **{f"{part}_fingerprint": part for part in ("corpus", "tokenizer", "checkpoint")},
    "trained_on_fingerprint": "made from base",
    "base_fingerprint": "judged against base",
}
_OF_VERDICTS = (
    "An arm is one way to extend the base. Its verdict says whether it is worth training, and readiness whether a "
    "checkpoint can be used as it is. Until it is timed, the serving gain assumes that it writes every new token."
)
_OF_RESULTS = (
    "Fertility is tokens per word, and BPB is bits per byte; lower is better for both. Parity is tokens for each token "
    "of the same text in English. Intervals are paired bootstrap intervals over documents."
)
_OF_TRAINING = (
    "These curves are measured on validation text, and decide which step is kept. All else is on held-out text."
)
_OF_PRUNING = (
    "Growth is estimated from each script's own tokens. To measure it, add an evaluation set in that language."
)
_OF_SENTENCES = "Each piece is one token. A marked piece takes several, because they cut inside a letter or syllable."


def report_of(comparison: Comparison, main: Shown | None = None) -> Document:
    """`main` is the model that it opens with. Unset: the recommended arm's, as it would be shipped."""
    judged = {name: each for name, _, each in comparison.judgements()}
    records = [(name, each.abilities) for name, each in reversed(judged.items()) if each.abilities]
    reasons = [each.readiness_reason for each in judged.values()] if comparison.has_models() else []
    verdicts: list[Block] = [Table(verdict_cells(comparison), "verdicts"), Paragraph(_OF_VERDICTS, "legend")]
    remarks = [
        f"{a.method}: {remark}" for a in comparison.arms if a.serving for remark in serving.remarks_on(a.serving)
    ]
    return [
        opening(comparison, main),
        Section("Verdicts", [*verdicts, *[Bullets(reasons, "readiness")] * (len(reasons) > 1)]),
        Section(BASE_CHANGES, list(base_changes(comparison.overview.base_changes))),
        Section("Notes", [Bullets([*comparison.flags, comparison.caution], "flags")], is_private=True),
        abilities.section(records, {name: each.readiness_checks for name, each in judged.items()}),
        abilities.replies_section(records),
        Section("Serving", list(_timings(comparison))),
        Section("", [Bullets(remarks, "serving")] if remarks else [], is_private=True),
        Section("Tokens and bits per byte", list(_results(comparison))),
        Section("Scripts that lost tokens", list(_prunings(comparison))),
        Section("Training", list(_trainings(comparison))),
        Section("Sentences, token by token", list(_sentences(comparison)), is_private=True),
        Section("Lineage", list(_lineage(comparison)), is_private=True),
    ]


def summary_of(comparison: Comparison, main: Shown | None = None) -> Document:
    """What a run ends with: the opening, and any arm's failed verdict."""
    failed = [
        f"{arm.method} failed its verdict: {check.description}. {check.remedy or ''}".rstrip()
        for arm in comparison.arms
        for check in arm.checks
        if check.passed is False
    ]
    notes = f", with {len(comparison.flags)} note(s)" if comparison.flags else ""
    rest = Paragraph(f"`tokext compare {comparison.language}` has the whole report{notes}.")
    return [opening(comparison, main), Section("", [Bullets(failed, "verdicts"), rest])]


def _results(comparison: Comparison) -> Iterator[Block]:
    yield Paragraph(_OF_RESULTS, "legend")
    has_several_bases = len({found.base_model for found in comparison.tables}) > 1
    for found in comparison.tables:
        title = _extent_of(found) + (f"; base {found.base_model}" if has_several_bases else "")
        yield Table(cells_of(found, comparison.metrics), "results", title)
    if any(getattr(s, "sampled", False) for arm in comparison.arms if arm.abilities for s in arm.abilities.sets):
        yield Paragraph("The reference text was sampled from the base itself.", "legend")
    for arm in comparison.arms[:1] if not comparison.has_models() else ():
        if arm.budget_curve:
            yield Table(
                budget_cells(arm.budget_curve), "budget", f"{arm.method} with fewer new tokens, on held-out text"
            )
    for arm in comparison.arms:
        if (own := arm.own_tokens) and own["terms"]:
            whole = own["terms"] - len(own["not_one_token"])
            yield Paragraph(f"{arm.method}: {whole:,} of your {own['terms']:,} terms are always one token.")
    yield Charts(cache(lambda: _charts().charts_of(comparison)))


def _timings(comparison: Comparison) -> Iterator[Block]:
    for arm in comparison.arms:
        if arm.serving:
            yield Table(serving.cells_of(arm.serving), "serving", serving.title_of(arm.method, arm.serving))


def _prunings(comparison: Comparison) -> Iterator[Block]:
    yield Paragraph(_OF_PRUNING, "legend")
    for arm in comparison.arms:
        if arm.freed and arm.freed["scripts"]:
            yield Table(freed_cells(arm.freed), "pruning", f"{arm.method}: {freed_sentence(arm.freed)}")


def _trainings(comparison: Comparison) -> Iterator[Block]:
    if reports := comparison.trainings():
        yield Bullets([training.sentence(name, report) for name, report in reports.items()], "training")
        yield from (Paragraph(_OF_TRAINING, "legend"), Charts(cache(lambda: _charts().training_charts(reports))))


def _sentences(comparison: Comparison) -> Iterator[Block]:
    sentences: dict[str, dict[str, list[Any]]] = {}
    for arm in comparison.arms:
        for sample in arm.samples:
            sentences.setdefault(repr(sample["before"]), {"base": sample["before"]})[arm.method] = sample["after"]
    yield Paragraph(_OF_SENTENCES, "legend")
    yield from map(Segmentation, list(sentences.values())[:4])


def _lineage(comparison: Comparison) -> Iterator[Block]:
    if models := comparison.overview.checkpoints:
        rows = [[title, *(str(model[key] or "-") for model in models)] for key, title in _LINEAGE.items()]
        yield Table((["", *map(model_name, models)], rows), "lineage")
    for arm in (arm for arm in comparison.arms if arm.pretokenizer):
        changed = f"{arm.reference_changed_share:.2%} of reference documents changed"
        own = arm.pretokenizer
        yield Paragraph(f"{arm.method}: pretokenizer {own['mode']}; {changed}. {own['note']}", "legend")
    yield Paragraph(f"Made by tokext {__version__}.", "legend")


def _charts() -> Any:
    """Matplotlib takes a second to import."""
    from tokext_assets.report import charts

    return charts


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
        columns[f"{metric.change_in} vs base (95%)"] = [
            interval_text(row.figures[metric.change_key], "+.1%") for row in found.rows
        ]
    return list(columns), [list(cells) for cells in zip(*columns.values(), strict=True)]


def unmet(judged: Judgement, stale: bool) -> list[str]:
    return [*dict.fromkeys(check.description for check in judged.checks if not check.passed)] + (
        ["not up to date"] if stale else []
    )


def verdict_cells(comparison: Comparison) -> Cells:
    rows = []
    for name, arm, judged in comparison.judgements():
        is_arm = judged is (arm.resized or arm)
        stale, is_candidate = (
            bool(judged.changed_since) and not arm.removed,
            not (isinstance(judged, TrainedCheckpoint) or (judged.abilities and judged.abilities.gguf)),
        )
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
