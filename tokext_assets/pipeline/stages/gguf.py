"""The GGUF stage."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokext_assets.config.recipe import Recipe
from tokext_assets.corpus.documents import first_documents
from tokext_assets.corpus.stored import Corpus
from tokext_assets.evaluation.results import Lineage
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import ArtifactStage, Input
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.stages.corpus import CORPUS
from tokext_assets.pipeline.stages.pinning import beside_todays_base
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.serving import programs
from tokext_assets.serving.gguf import Texts, convert, write_gguf
from tokext_assets.tokenizer.llama_cpp.patterns import LLAMA_CPP_REMEDY
from tokext_assets.tokenizer.llama_cpp.readability import readability_of
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import NotFetchedError, UserError
from tokext_assets.utils.files import read_json

VERIFIED_CHARS, VERIFIED_DOCUMENT_CHARS = 400_000, 5000
"""Of each language."""


def _trained_weights(step: Step) -> str | None:
    """Whether or not today's settings ask for training: it is passed over only when `gguf.stage` says so."""
    if step.settings.gguf.stage:
        return None
    training = step.of(ADAPTED)
    key, last = training.lineage[ADAPTED.name], training.last_build()
    if ADAPTED.is_wanted(training.settings) or step.store.has(Address(ADAPTED.name, key)):
        return key
    return last.fingerprints[ADAPTED.name] if last else None


TRAINED_WEIGHTS = Input("trained_weights", "the adapted checkpoint", _trained_weights)


def as_served(step: Step, lineage: Lineage) -> Lineage:
    if TRAINED_WEIGHTS.name in lineage and lineage[TRAINED_WEIGHTS.name] == step.of(ADAPTED).lineage[ADAPTED.name]:
        return beside_todays_base(step, lineage, step.of(ADAPTED).lineage)
    return lineage


def served_checkpoint(step: Step) -> Checkpoint:
    if not (key := step.lineage.get(TRAINED_WEIGHTS.name)):
        return step.open(step.folder(CHECKPOINT))
    if key != step.of(ADAPTED).lineage[ADAPTED.name]:
        raise UserError(
            f"{step} has a trained checkpoint, but it was made from other settings or inputs than these. Set "
            "adapt.tokens to train again, give --stage resized to take the untrained one, or take the trained one as "
            "it was with `tokext export --stale --format gguf`."
        )
    return step.open(step.store.folder(Address(ADAPTED.name, key)))


def texts_to_verify(own: Sequence[Corpus], reference: Corpus) -> Texts:
    def some(corpora: Sequence[Corpus]) -> list[str]:
        chars = VERIFIED_CHARS // len(corpora)
        return [
            text for corpus in corpora for text in first_documents(corpus.heldout(), chars, VERIFIED_DOCUMENT_CHARS)
        ]

    return {"held-out": some(own), "reference": some([reference])}


class GgufStage(ArtifactStage):
    """The adapted checkpoint, or else the resized one, as a GGUF that the real llama.cpp ran as the same model.
    A run builds it only with `--until gguf` or gguf.enabled."""

    name, asset, group = "gguf", "gguf_model", "serving"
    version = 2
    needs = (CHECKPOINT, TRAINED_WEIGHTS)
    after_if_wanted = (ADAPTED,)
    reads = ("gguf",)
    intermediate_kinds = ("base_gguf",)
    on_request = is_verified = True

    def is_wanted(self, recipe: Recipe) -> bool:
        return recipe.gguf.enabled

    def ignored(self, settings: Recipe) -> set[str]:
        return {"gguf.enabled", "gguf.stage"}

    def own_keys(self, step: Step, needs: Lineage) -> Lineage:
        """A new base leaves the file of a trained model as it is."""
        return super().own_keys(step, needs | {CHECKPOINT.name: as_served(step, needs)[CHECKPOINT.name]})

    def lineage_of(self, step: Step) -> Lineage:
        return as_served(step, super().lineage_of(step))

    def check_ready_to_run(self, step: Step) -> None:
        programs.require_for_a_gguf(step.settings.gguf.quantize)
        with suppress(NotFetchedError):  # Then it was never trained here.
            served_checkpoint(step)
        if self._expands(step):
            raise UserError(f"llama.cpp cannot read the added tokens of expand, so it has no GGUF. {LLAMA_CPP_REMEDY}")
        readability = TOKENIZER.opened(step.of(TOKENIZER)).summary.get("llama_cpp")
        if readability and not readability["readable"]:
            raise UserError(f"a GGUF is asked for, but {readability['note']}")

    def build(self, step: Step, folder: Path) -> None:
        write_gguf(served_checkpoint(step), self._expands(step), step.settings.gguf.quantize, self.texts(step), folder)

    def texts(self, step: Step) -> Texts:
        return texts_to_verify([CORPUS.text(step, member) for member in step.members], CORPUS.text(step, None))

    def models_to_time(self, step: Step) -> list[Path]:
        """The base's and the arm's, of one type."""
        ((address, build),) = self.parts(step).items()
        own = step.store.get(address, build).folder / model_files.GGUF
        return [self.of_the_base(step, step.settings.gguf.quantize), own]

    def of_the_base(self, step: Step, quantize: str | None) -> Path:
        """It is never shipped, so it takes the closest pattern."""

        def convert_base(folder: Path) -> None:
            pattern = readability_of(step.base.bpe, self.texts(step)["held-out"]).name
            convert(step.base, pattern, quantize, folder / model_files.GGUF)

        return step.store.get(self._base_address(step, quantize), convert_base).folder / model_files.GGUF

    def intermediates(self, step: Step) -> list[Address]:
        return [self._base_address(step, step.settings.gguf.quantize)]

    def _base_address(self, step: Step, quantize: str | None) -> Address:
        return step.address("base_gguf", step.lineage["base_weights"], step.lineage["base_tokenizer"], quantize)

    def estimated_bytes(self, step: Step, address: Address | None) -> int:
        return CHECKPOINT.estimated_bytes(step.of(CHECKPOINT), None)

    def describe(self, step: Step) -> dict[str, Any]:
        report = read_json(step.folder(self) / model_files.GGUF_REPORT)
        stage = "adapted" if TRAINED_WEIGHTS.name in step.lineage else "resized"
        return {key: report[key] for key in ("pattern", "type", "bytes", "verified_texts")} | {"checkpoint": stage}

    def _expands(self, step: Step) -> bool:
        return step.of(TOKENIZER).settings.vocab_method == "expand"


GGUF = GgufStage()
