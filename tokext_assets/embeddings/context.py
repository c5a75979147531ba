"""What an engine is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from tokext_assets.config.embeddings import EngineSettings
from tokext_assets.config.languages import Language
from tokext_assets.corpus.stored import Corpus, Sampled
from tokext_assets.embeddings.plan import Plan
from tokext_assets.embeddings.tables import Mixture, Role, Table
from tokext_assets.errors import UserError
from tokext_assets.notices import warn


@dataclass(frozen=True)
class Job:
    """A checkpoint to make. Corpora are asked for only by the engines that read text."""

    settings: EngineSettings
    language: Language
    base_model: str
    extended_tokenizer: Path
    arm: str
    corpora: Callable[[], Sequence[tuple[Corpus, float]]]
    """With their weights."""
    reference: Callable[[], Sampled]
    text_start: Callable[[], list[str]]
    """The tokens that the base is given before plain text."""
    resume_file: Path
    trust_remote_code: bool


@dataclass(frozen=True)
class Context:
    job: Job
    folder: Path
    plan: Plan
    tables: list[Table]

    def table(self, role: Role) -> Table | None:
        return next((table for table in self.tables if table.role == role), None)

    @property
    def tied(self) -> bool:
        return self.table("output") is None

    def is_output(self, table: Table) -> bool:
        return table.role in ("output", "bias") or (table.role == "input" and self.tied)

    @cached_property
    def target_ids(self) -> list[int]:
        return self.plan.base.ids_containing(self.job.language.characters)

    def required_targets(self, table: Table, needed_by: str, instead: str) -> Tensor:
        if not len(targets := table.among(self.target_ids)):
            language = self.job.language.name
            raise UserError(f"{needed_by} needs target tokens, and the base has none of {language}. Set {instead}.")
        return targets

    def corrects_input(self, asked: bool | None) -> bool:
        if asked and self.tied:
            warn(
                "norm correction on a tied model also scales the output rows, which makes new tokens likely in "
                "every language. Leave the key unset, or set untie=true."
            )
        return not self.tied if asked is None else asked


@dataclass(frozen=True)
class NewRows:
    rows: dict[str, Tensor]
    """By table name; float32, in the order of the plan's new ids."""
    sources: Mixture | None
    """Where the input rows came from, for the report."""
    details: dict[str, Any] = field(default_factory=dict)
