"""A report's figures, declared as the columns of its table."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

_ARM = dict.fromkeys(("language", "method", "eval_set"), str)
_LINEAGE: dict[str, type] = {
    **dict.fromkeys(("eval_language", "role", "base_model", "result_id", "run_id"), str),
    "created_at": datetime,
    "is_latest": bool,
    **{f"{part}_fingerprint": str for part in ("corpus", "base", "tokenizer", "checkpoint", "text")},
    "comparison_key": str,
}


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


@dataclass(frozen=True, kw_only=True)
class ResultTable:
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
class Series(ResultTable):
    """One row for each point that a long build passes."""

    def columns(self) -> dict[str, dict[str, type]]:
        lineage = {key: _LINEAGE[key] for key in ("base_model", "result_id", "run_id", "created_at")}
        own = {figure.name: figure.type for figure in self.figures}
        return {self.name: {"language": str, "method": str} | own | lineage | {"checkpoint_fingerprint": str}}
