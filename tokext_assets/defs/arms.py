"""Assets by language and method: the tokenizer, the checkpoint, and their reports."""

from typing import Any

import dagster as dg

from tokext_assets.defs import metadata
from tokext_assets.defs.partitions import arm_of, by_arm
from tokext_assets.defs.steps import step
from tokext_assets.files import read_json
from tokext_assets.formats.models import INIT_REPORT
from tokext_assets.pipeline import build
from tokext_assets.pipeline.bpb import score_bpb
from tokext_assets.pipeline.fertility import score_fertility
from tokext_assets.report import step_text, verdict
from tokext_assets.store.fingerprints import fingerprint
from tokext_assets.store.results import Record
from tokext_assets.vocab.summary import SUMMARY


@dg.asset(partitions_def=by_arm, deps=["corpus", "base_tokenizer"], group_name="arms", kinds={"huggingface"})
def extended_tokenizer(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """The base's tokenizer with new tokens learned from the corpus, verified."""
    with step(context):
        artifact = build.tokenizer(arm_of(context))
    summary = read_json(artifact.folder / SUMMARY)
    counts = ("base_vocab_size", "final_vocab_size", "tokens_spliced", "removed", "reference_changed_share")
    shown: dict[str, Any] = {key: summary[key] for key in counts if key in summary} | {
        "pretokenizer": "{mode}: {reason}. {note}".format(**summary["pretokenizer"]),
        "sample_segmentations": metadata.segmentations(summary["samples"]),
        "budget_curve": dg.MetadataValue.md(step_text.budget_curve(summary, "github")),
        "warnings": " ".join(summary["warnings"]) or "none",
    }
    return metadata.materialized(artifact, shown)


@dg.asset(partitions_def=by_arm, deps=[extended_tokenizer, "base_weights"], group_name="arms", kinds={"pytorch"})
def resized_checkpoint(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """The base with rows for the new tokens, verified: what continued pretraining starts from."""
    with step(context):
        arm = arm_of(context)
        artifact = build.checkpoint(arm)
    report = read_json(artifact.folder / INIT_REPORT)
    counts = ("rows", "kept_rows", "new_rows", "padding_rows", "parameters_added", "tied", "dtype")
    shown = {key: report[key] for key in counts} | {
        **{part: arm.checkpoint_inputs[part] for part in ("base_tokenizer", "base_weights")},
        "engine": report["method"],
        "engine_report": report["engine"],
        "sample_sources": metadata.verbatim(step_text.sample_sources(report)),
        "warnings": " ".join(report["warnings"]) or "none",
    }
    return metadata.materialized(artifact, shown)


def _checks(asset: str, *names: str) -> list[dg.AssetCheckSpec]:
    return [dg.AssetCheckSpec(name, asset=asset, partitions_def=by_arm) for name in names]


@dg.asset(
    partitions_def=by_arm,
    deps=[extended_tokenizer],
    group_name="arms",
    check_specs=_checks("fertility_report", "token_reduction", "unused_new_tokens"),
)
def fertility_report(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """Tokens a word, for the arm and its base, on each evaluation set."""
    with step(context):
        arm = arm_of(context)
        record, is_new = score_fertility(arm, context.run.run_id)
    return _reported(record, is_new, "fertility", verdict.fertility_checks(record, arm.recipe.thresholds))


@dg.asset(
    partitions_def=by_arm,
    deps=[resized_checkpoint],
    group_name="arms",
    kinds={"pytorch"},
    check_specs=_checks("bpb_report", "reference_bpb"),
)
def bpb_report(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """Bits per byte, for the arm and its base, on each evaluation set."""
    with step(context):
        arm = arm_of(context)
        record, is_new = score_bpb(arm, context.run.run_id)
    return _reported(record, is_new, "bpb", [verdict.reference_check(record, arm.recipe.thresholds)])


def _reported(record: Record, is_new: bool, figure: str, checks: list[verdict.Check]) -> dg.MaterializeResult:
    """The checks are verdicts on quality, and block nothing. A broken invariant has already raised."""
    outcomes = [
        dg.AssetCheckResult(
            check_name=check.name,
            passed=bool(check.passed),
            severity=dg.AssetCheckSeverity.WARN,
            description=check.description,
            metadata={"value": check.value, "threshold": check.threshold},
        )
        for check in checks
    ]
    return dg.MaterializeResult(
        metadata=metadata.figures(record, figure) | {"reused": not is_new},
        data_version=dg.DataVersion(fingerprint(record["fingerprints"])),
        check_results=outcomes,
    )
