"""What the demo prints: one arm beside its base, for a reader who knows none of tokext's terms yet."""

from tokext_assets.evaluation.comparison import ArmSummary, Comparison, ComparisonTable
from tokext_assets.evaluation.results import AbilityRecord, AbilitySet
from tokext_assets.report import abilities
from tokext_assets.report.document import Section
from tokext_assets.report.rendering import as_text
from tokext_assets.report.steps import SEGMENTATION_LEGEND, segmentation
from tokext_assets.report.tables import table

_PROBES = {"alone": "a sentence", "context": "a sentence in context", "copy": "copying", "lookup": "looking up"}
_READINESS = {
    "ready": "It is within every threshold of its base, so it is ready to use.",
    "needs_training": "It needs more training before it is used. The walk-through does that, with adapt.tokens.",
    "unknown": "The demo scores too little text to tell whether it is ready to use.",
}
_SAMPLE_PIECES = 14


def summary(comparison: Comparison, recipe_name: str) -> str:
    arm = next(arm for arm in comparison.arms if arm.method == recipe_name)
    own, reference = (_table_of(comparison, role, recipe_name) for role in ("heldout", "reference"))
    language, record = comparison.language.capitalize(), arm.abilities
    assert record
    by_role = {scored.role: scored for scored in record.sets}
    rows = [
        *_rows(language, own, recipe_name, by_role.get("heldout")),
        *_rows("English", reference, recipe_name, by_role.get("reference")),
    ]
    saved = -next(row for row in own.rows if row.method == recipe_name).figures["tokens_vs_base"].value
    parts = [
        f"1. With {arm.tokens_spliced:,} new tokens, {language} takes {saved:.0%} fewer tokens.",
        _sample(arm),
        "2. The extended model beside its base, on text that it has not seen. Lower is better, except for answers.",
        table(rows, ["", "base", "extended"]),
        "3. The same prompts, answered by both: one that went well and one that went badly, where there are such.",
        _replies(record),
        f"Checks on tokens and on English: {arm.verdict}. {_READINESS[arm.readiness]}",
    ]
    return "\n\n".join(parts)


def _table_of(comparison: Comparison, role: str, recipe_name: str) -> ComparisonTable:
    return next(t for t in comparison.tables if t.role == role and any(row.method == recipe_name for row in t.rows))


def _rows(language: str, found: ComparisonTable, recipe_name: str, tested: AbilitySet | None) -> list[list[str]]:
    sides = found.rows[0], next(row for row in found.rows if row.method == recipe_name)
    rows = [
        [f"{language}: {title}", *(f"{side.figures[name]:.2f}" for side in sides)]
        for name, title in {"fertility": "tokens per word", "bpb": "bits per byte"}.items()
    ]
    for probe, ratio in tested.ratios.items() if tested and found.role == "heldout" else ():
        rows.append([f"{language}: relative loss for {_PROBES[probe]}", "1.00", f"{ratio.value:.2f}"])
    if tested and tested.generation:
        right = tested.generation.right
        rows.append([f"{language}: correct answers", *(f"{n} of {right.of}" for n in (right.base, right.arm))])
    return rows


def _sample(arm: ArmSummary) -> str:
    """The same few words, as each tokenizer splits them."""
    after = arm.samples[0]["after"][:_SAMPLE_PIECES]
    chars, before = sum(len(text) for text, _ in after), []
    for piece in arm.samples[0]["before"]:
        if (chars := chars - len(piece[0])) >= 0:
            before.append(piece)
    lines = [
        f"  {name:8} {sum(count for _, count in pieces):3} tokens  {segmentation(pieces)}"
        for name, pieces in (("base", before), ("extended", after))
    ]
    return "\n".join([*lines, f"  {SEGMENTATION_LEGEND}"])


def _replies(record: AbilityRecord) -> str:
    examples = record.sets[0].generation.examples if record.sets and record.sets[0].generation else []
    good, bad = ([e for e in examples if e.expected and e.arm.right is right][:1] for right in (True, False))
    return as_text([Section("", [abilities.dialogues("extended", good + bad or examples[:1])])])
