"""The warehouse's tables, as reports declare them, and how a record becomes their rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tokext_assets.config.project import BASE
from tokext_assets.store.records import Figures, Record, ScoredSet, weights_key

SCHEMA_VERSION = 1

Row = dict[str, Any]


@dataclass(frozen=True)
class Figure:
    """A column of a report's table. It is looked for in a model's figures, then in the set's, then in the record."""

    name: str
    type: type = float
    compared: bool = False
    """Whether the comparison has it."""
    header: str | None = None
    """With one, it is also a column of the comparison's tables, and a number that the UI plots."""
    format: str = ".3f"
    needs_words: bool = False
    """Such a figure comes second in a script without spaces."""


CHANGE = (Figure("vs_base"), Figure("vs_base_low"), Figure("vs_base_high"))
_ARM = dict.fromkeys(("language", "method", "eval_set"), str)
_LINEAGE: dict[str, type] = {
    **dict.fromkeys(("eval_language", "role", "base_model", "result_id", "run_id"), str),
    "created_at": datetime,
    "is_latest": bool,
    **{f"{part}_fingerprint": str for part in ("corpus", "base", "tokenizer", "checkpoint", "text")},
    "comparison_key": str,
}


@dataclass(frozen=True, kw_only=True)
class Table:
    """One row for each result and evaluation set, and one for the base on each."""

    name: str
    figures: Sequence[Figure]
    other_kinds: Sequence[str] = ()
    """Records that land here beside those of the table's own name."""
    per_document: Sequence[Figure] = ()
    """Lists under a model's `documents`, which become the table `<name>_documents`."""

    @property
    def kinds(self) -> list[str]:
        return [self.name, *self.other_kinds]

    @property
    def documents_name(self) -> str:
        return f"{self.name}_documents"

    def columns(self) -> dict[str, dict[str, type]]:
        """By table."""
        tables = {self.name: _ARM | {figure.name: figure.type for figure in self.figures} | _LINEAGE}
        if self.per_document:
            first, *others = ({figure.name: figure.type} for figure in self.per_document)
            tables[self.documents_name] = _ARM | {"result_id": str} | first | {"document": int}
            for other in others:
                tables[self.documents_name] |= other
        return tables


@dataclass(frozen=True, kw_only=True)
class Series(Table):
    """One row for each point that a long build passes."""

    def columns(self) -> dict[str, dict[str, type]]:
        lineage = {key: _LINEAGE[key] for key in ("base_model", "result_id", "run_id", "created_at")}
        own = {figure.name: figure.type for figure in self.figures}
        return {self.name: {"language": str, "method": str} | own | lineage | {"checkpoint_fingerprint": str}}

    def row_of(self, record: Record) -> Row:
        keys = {"checkpoint_fingerprint": weights_key(record.fingerprints)}
        return dict(record) | keys | {"created_at": record.created_at.replace(tzinfo=None)}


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
