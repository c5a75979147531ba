"""A result's row of `lineage`, and the few figures of it that `checkpoints` shows."""

from datetime import datetime
from typing import Any

from tokext_assets.evaluation import speed
from tokext_assets.evaluation.abilities.findings import SCORE, SCORED_TASKS
from tokext_assets.evaluation.results import TRAINED_ON, AbilityRecord, LikelihoodRecord, Record, base_key, weights_key
from tokext_assets.pipeline.warehouse.schema import Row

LINEAGE, FIGURES = "lineage", "warehouse_figures"
_PARTS = ("corpus", "reference_corpus", "tokenizer", "checkpoint", "base", "trained_on")
LINEAGE_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("result_id", "kind", "language", "recipe", "stage", "label", "base_model", "corpus_source"), str),
    **{f"{part}_fingerprint": str for part in _PARTS},
    **dict.fromkeys(("run_id", "tokext_version"), str),
    "created_at": datetime,
}
FIGURE_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("result_id", "family", "base_tokenizer", "precision", "weakest_task"), str),
    **dict.fromkeys(("tokens_saved", "bpb", "base_bpb", "bpb_vs_base", "reference_bpb_vs_base"), float),
    **dict.fromkeys(("cost_per_token", "writing_gain", "weakest_task_kept", "speedup"), float),
    **dict.fromkeys(("speedup_low", "speedup_high", *(f"{task}_score" for task in SCORED_TASKS)), float),
}
_STAGES = {"gguf": "gguf", "control": "control", "adapted": "adapted", "trained_weights": "adapted"}


def lineage_row(record: Record) -> Row:
    keys = record.fingerprints
    stage = next(
        (_STAGES[name] for name in _STAGES if name in keys), "resized" if "checkpoint" in keys else "tokenizer"
    )
    base = base_key(keys) if {"base_tokenizer", "base_weights"} <= keys.keys() and "checkpoint" in keys else None
    parts = keys | {
        "checkpoint": weights_key(keys),
        "base": base or keys.get("base_tokenizer"),
        "trained_on": None if record.label else keys.get(TRAINED_ON, base),
    }
    return (
        dict(record)
        | {f"{part}_fingerprint": parts.get(part) for part in _PARTS}
        | {"recipe": record.method, "stage": "scored" if record.label else stage}
        | {"corpus_source": record.corpus_source or _source_in_settings(record)}
        | {"created_at": record.created_at.replace(tzinfo=None)}
    )


def figures_row(record: Record) -> Row:
    """Of several languages or sets, each figure is the worst."""
    row: Row = {"result_id": record.result_id, "base_tokenizer": record.fingerprints.get("base_tokenizer")}
    counted = record.sets if record.kind == "fertility" else getattr(record, "counted", None) or ()
    row["tokens_saved"] = min((-each.vs_base.value for each in _with_role(counted, "heldout")), default=None)
    if record.kind == "fertility":
        return row | {"family": "fertility"}
    if isinstance(record, LikelihoodRecord):
        return row | _of_bits(record)
    if isinstance(record, AbilityRecord):
        return row | _of_abilities(record)
    if record.kind == speed.METRIC.name:
        gain = speed.gain(found := speed.findings(record)) or {}
        ends = {"speedup": gain.get("value"), "speedup_low": gain.get("low"), "speedup_high": gain.get("high")}
        return row | ends | {"family": "serving", "precision": found.get("precision")}
    return row


def _of_bits(record: LikelihoodRecord) -> Row:
    worst = max(_with_role(record.sets, "heldout"), key=lambda each: each.vs_base.value, default=None)
    reference, passed = _with_role(record.sets, "reference"), getattr(record, "parameters_per_token", None)
    return {
        "family": "bpb",
        **({"bpb": worst.arm.bpb, "base_bpb": worst.base.bpb, "bpb_vs_base": worst.vs_base.value} if worst else {}),
        "reference_bpb_vs_base": reference[0].vs_base.value if reference else None,
        "cost_per_token": passed["resized"] / passed["base"] if passed else None,
    }


def _of_abilities(record: AbilityRecord) -> Row:
    languages = {each.eval_language for each in _with_role(record.sets, "heldout")}
    sets = [each for each in record.sets if each.eval_language in languages]
    tasks = [found for each in sets for found in each.findings if found.measure == SCORE and not found.left_out]
    kept = [(found.estimate.interval.value, found.task) for found in tasks if found.estimate]
    return {
        "family": "abilities",
        "precision": record.gguf and record.gguf["type"],
        **(
            {"tokens_saved": 0} if record.gguf and record.gguf["base"] != record.gguf["type"] else {}
        ),  # The base's own.
        "writing_gain": min((each.writing_gain.value for each in sets if each.writing_gain), default=None),
        **dict(zip(("weakest_task_kept", "weakest_task"), min(kept, default=()), strict=False)),
        **{
            name: min((score for each in sets if (score := getattr(each.arm, name, None)) is not None), default=None)
            for name in (f"{task}_score" for task in SCORED_TASKS)
        },
    }


def _with_role(sets: Any, role: str) -> list[Any]:
    return [each for each in sets if each.role == role]


def _source_in_settings(record: Record) -> str | None:
    """Of a record that does not name it. A language's own default corpus is not among its settings."""
    blocks = (record.settings.get("corpora") or {}).get(record.language), record.settings.get("corpus")
    return next((name for block in blocks if block and (name := block.get("path") or block.get("hf_dataset"))), None)
