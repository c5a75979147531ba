"""How a record becomes rows of the warehouse's tables."""

from collections.abc import Iterator
from typing import Any

from tokext_assets.config.project import BASE
from tokext_assets.evaluation.results import Figures, Record, ScoredSet, weights_key

SCHEMA_VERSION = 2
Row = dict[str, Any]
Columns = dict[str, dict[str, type]]
"""By table."""

FILES, RECORDS, JUDGEMENTS = "warehouse_files", "warehouse_records", "warehouse_judgements"
OWN_COLUMNS: Columns = {
    FILES: dict.fromkeys(("file", "version", "kind", "language", "method", "label", "result_id"), str),
    RECORDS: {"file": str, "language": str, "record": bytes},
    JUDGEMENTS: {
        **dict.fromkeys(("language", "result_id", "verdict", "readiness", "readiness_reason", "stale_reason"), str),
        "is_recommended": bool,
    },
}
"""Of the tables that are not for users. Only the newest records are kept whole, compressed, for a report."""


def sides(record: Record) -> Iterator[tuple[ScoredSet[Figures], bool]]:
    """Each set twice: for the base, then for the arm."""
    return ((scored, of_base) for scored in record.sets for of_base in (True, False))


def row_of(record: Record, scored: ScoredSet[Figures], of_base: bool) -> Row:
    keys, change = record.fingerprints, scored.vs_base
    row = {
        "created_at": record.created_at.replace(tzinfo=None),
        "is_latest": False,
        "corpus_fingerprint": keys.get("corpus"),
        "base_fingerprint": keys.get("base", keys.get("base_tokenizer")),
        "tokenizer_fingerprint": keys.get("base_tokenizer" if of_base else "tokenizer"),
        "checkpoint_fingerprint": keys.get("base_weights") if of_base else weights_key(keys),
    }
    if of_base:  # The record's own figures describe the arm.
        header = {key: getattr(record, key) for key in ("language", "base_model", "result_id", "run_id")}
        return header | dict(scored) | dict(scored.base) | row | {"method": BASE, "vs_base": None}
    row |= {"vs_base": change.value, "vs_base_low": change.low, "vs_base_high": change.high}
    return dict(record) | dict(scored) | dict(scored.arm) | row


def point_row(record: Record) -> Row:
    keys = {"checkpoint_fingerprint": weights_key(record.fingerprints)}
    return dict(record) | keys | {"created_at": record.created_at.replace(tzinfo=None)}
