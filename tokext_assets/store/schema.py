"""The warehouse's tables, and how result records become their rows."""

from datetime import datetime
from typing import Any

import pyarrow as pa

from tokext_assets.config.project import BASE
from tokext_assets.store.results import Record

SCHEMA_VERSION = 1

Row = dict[str, Any]


def _columns(kind: pa.DataType, names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names.split(), kind)


_ARM = _columns(pa.string(), "language method eval_set")
_LINEAGE = {
    **_columns(pa.string(), "eval_language role base_model result_id run_id"),
    "created_at": pa.timestamp("us"),
    "is_latest": pa.bool_(),
    **_columns(pa.string(), "corpus_fingerprint base_fingerprint tokenizer_fingerprint checkpoint_fingerprint"),
    **_columns(pa.string(), "text_fingerprint comparison_key"),
}
TABLES: dict[str, dict[str, pa.DataType]] = {
    "fertility": {
        **_ARM,
        **_columns(pa.float64(), "fertility bytes_per_token chars_per_token parity"),
        **_columns(pa.float64(), "vs_base vs_base_low vs_base_high new_tokens_used_share"),
        **_columns(pa.int64(), "docs words tokens bytes tokens_spliced overlapping_docs"),
        **_LINEAGE,
    },
    "bpb": {
        **_ARM,
        **_columns(pa.float64(), "bpb loss vs_base vs_base_low vs_base_high"),
        **_columns(pa.int64(), "num_docs num_tokens num_bytes max_length stride"),
        **_columns(pa.string(), "windows dtype label"),
        **_LINEAGE,
    },
    "bpb_documents": {
        **_ARM,
        "result_id": pa.string(),
        "nats": pa.float64(),
        **_columns(pa.int64(), "document tokens bytes"),
    },
}


def rows_of(records: list[Record]) -> dict[str, list[Row]]:
    """`records` come oldest first. Each holds the base's figures too, of which the first copy becomes the row."""
    tables: dict[str, list[Row]] = {name: [] for name in TABLES}
    latest = {(r["kind"], r["language"], r["method"], r["label"]): r["result_id"] for r in records}
    current = set(latest.values())
    base_rows: dict[tuple[str, ...], Row] = {}
    for record in records:
        table = "fertility" if record["kind"] == "fertility" else "bpb"
        is_latest = record["result_id"] in current
        for scored in record["sets"]:
            rows: list[Row] = [_row(record, scored, of_base=False) | {"is_latest": is_latest}]
            key = (table, record["language"], scored["eval_set"], scored["comparison_key"])
            if key not in base_rows:
                base_rows[key] = _row(record, scored, of_base=True) | {"is_latest": False}
                rows.insert(0, base_rows[key])
            base_rows[key]["is_latest"] |= is_latest
            tables[table] += rows
            for row in rows if table == "bpb" else ():
                scores = zip(*(row["documents"][key] for key in ("nats", "tokens", "bytes")), strict=True)
                tables["bpb_documents"] += [
                    row | {"document": index, "nats": nats, "tokens": tokens, "bytes": size}
                    for index, (nats, tokens, size) in enumerate(scores)
                ]
    return tables


def _row(record: Record, scored: Record, of_base: bool) -> Row:
    prints = record["fingerprints"]
    row = record | scored | scored["base" if of_base else "arm"]
    row |= {
        "created_at": datetime.fromisoformat(record["created_at"]).replace(tzinfo=None),
        "corpus_fingerprint": prints["corpus"],
        "base_fingerprint": prints["base"],
        "tokenizer_fingerprint": prints["base_tokenizer" if of_base else "tokenizer"],
        "checkpoint_fingerprint": prints.get("base_weights" if of_base else "checkpoint"),
    }
    if of_base:
        return row | {"method": BASE, "label": None, "vs_base": None, "tokens_spliced": None}
    change = scored["vs_base"]
    return row | {"vs_base": change["value"], "vs_base_low": change["low"], "vs_base_high": change["high"]}
