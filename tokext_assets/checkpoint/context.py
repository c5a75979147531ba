"""What an initialiser is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from tokext_assets.checkpoint.mixture import Mixture
from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.checkpoint.special_tokens import with_special_embeddings
from tokext_assets.config.initialisers import InitialiserSettings
from tokext_assets.config.languages import Language
from tokext_assets.corpus.samples import Sampled
from tokext_assets.corpus.stored import Corpus
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.embedding_matrix import EmbeddingMatrix, Role
from tokext_assets.tokenizer.extended import ExtendedTokenizer
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import warn


@dataclass(frozen=True)
class ResizeJob:
    """A checkpoint to make. Corpora are asked for only by the initialisers that read text."""

    settings: InitialiserSettings
    language: Language
    base: Checkpoint
    tokenizer: ExtendedTokenizer
    vocab_method: str
    corpora: Callable[[], Sequence[tuple[Corpus, float]]]
    """With their weights."""
    reference: Callable[[], Sampled]
    text_start: Callable[[], list[str]]
    """The tokens that the base is given before plain text."""
    work: Path
    """A folder for all that a later run needs to go on after a kill."""


@dataclass(frozen=True)
class Context:
    job: ResizeJob
    plan: ResizePlan
    matrices: list[EmbeddingMatrix]

    def matrix(self, role: Role) -> EmbeddingMatrix | None:
        return next((matrix for matrix in self.matrices if matrix.role == role), None)

    @property
    def tied(self) -> bool:
        return self.matrix("output") is None

    def is_output(self, matrix: EmbeddingMatrix) -> bool:
        return matrix.role in ("output", "bias") or (matrix.role == "input" and self.tied)

    def with_special_tokens(self, embeddings: Tensor, matrix: EmbeddingMatrix) -> Tensor:
        """Whatever an initialiser makes of the others, a special token starts from its description."""
        return with_special_embeddings(embeddings, matrix, self.plan, self.is_output(matrix))

    @cached_property
    def target_ids(self) -> list[int]:
        return self.plan.base.ids_containing(self.job.language.characters)

    def required_targets(self, matrix: EmbeddingMatrix, needed_by: str, instead: str) -> Tensor:
        if not len(targets := matrix.among(self.target_ids)):
            language = self.job.language.name
            raise UserError(f"{needed_by} needs target tokens, and the base has none of {language}. Set {instead}.")
        return targets

    def corrects_input(self, asked: bool | None) -> bool:
        if asked and self.tied:
            warn(
                "norm correction on a tied model also scales the output embeddings, which makes new tokens likely in "
                "every language. Leave the key unset, or set untie=true."
            )
        return not self.tied if asked is None else asked


@dataclass(frozen=True)
class NewEmbeddings:
    embeddings: dict[str, Tensor]
    """By their matrix's name; float32, in the order of the plan's new ids."""
    sources: Mixture | None
    """Where the input embeddings came from, for the report."""
    details: dict[str, Any] = field(default_factory=dict)


Initialiser = Callable[[Context], NewEmbeddings]
