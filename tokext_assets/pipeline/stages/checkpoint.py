"""The checkpoint stage."""

import shutil
from functools import cache, partial
from pathlib import Path
from typing import Any

from tokext_assets.checkpoint.initialisers.fasttext_files import vectors_file
from tokext_assets.config.recipe import Recipe
from tokext_assets.pipeline.arm import RESUME, Step
from tokext_assets.pipeline.inputs import Reach
from tokext_assets.pipeline.stage import ArtifactStage, Input
from tokext_assets.pipeline.stages.base_inputs import BASE_WEIGHTS
from tokext_assets.pipeline.stages.base_text import kept_text, text_start
from tokext_assets.pipeline.stages.corpus import CORPUS
from tokext_assets.pipeline.stages.eval_sets import heldout_texts
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.report import steps
from tokext_assets.report.tables import fenced
from tokext_assets.report.ui import Markdown
from tokext_assets.tokenizer.files import ModelFacts
from tokext_assets.utils import model_files
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.notices import log


def _helpers(step: Step) -> str | None:
    init, found = step.settings.init, []
    if init.initialiser == "focus" and init.focus.fasttext_model:
        path = vectors_file(init.focus, step.language, step.inputs.reach == Reach.FETCH)
        found.append(step.inputs.files(str(path), [path]))
    weightings = {init.subword.input_averaging, init.subword.output_averaging} if init.initialiser == "subword" else ()
    names = {
        "bert_weighted": init.subword.bert_model or step.language.profile.encoder,
        "gemma_weighted": init.subword.gemma_model,
    }
    helpers = [name for weighting, name in names.items() if weighting in weightings]
    found += [step.inputs.other_model(name) or name for name in helpers]
    if init.initialiser == "focus" and init.focus.fasttext_url == "published":
        found.append(step.language.profile.fasttext or "")
    return fingerprint(found) if found else None


HELPERS = Input("helpers", "the initialiser's fastText file or helper model", _helpers)
BASE_FILES = Input(
    "base_files",
    "the base's licence or processor files",
    lambda step: fingerprint(step.inputs.base_files(step.base_model)),
    of_base=True,
)


class CheckpointStage(ArtifactStage):
    """The base with embeddings for the new tokens, verified: what continued pretraining starts from."""

    name, asset = "checkpoint", "resized_checkpoint"
    version = 2
    needs = (TOKENIZER, BASE_WEIGHTS, BASE_FILES, HELPERS)
    reads = ("init",)
    hardware = "init"
    is_verified = True
    kinds = frozenset({"pytorch"})

    def ignored(self, settings: Recipe) -> set[str]:
        return {f"init.{key}" for key in ("device", "hard_links", *settings.init.unused_initialisers)}

    def build(self, step: Step, folder: Path) -> None:
        from tokext_assets.checkpoint.context import ResizeJob
        from tokext_assets.checkpoint.resize import resize_checkpoint
        from tokext_assets.pipeline.initialisers import INITIALISERS

        work = step.home / RESUME / step.lineage[self.name]
        reference = cache(partial(kept_text, step, step.settings.init.calibrated.reference_tokens))
        start: list[str] = []
        if step.hardware:
            for text in heldout_texts(step):  # Before hours go into what nothing could judge.
                text.require_unseen_text(step)
            start = text_start(step)
            reference()  # It may need the device.
        with step.device() as settings:
            log.info("%s: making the checkpoint (%s)", step, settings.initialiser)
            job = ResizeJob(
                settings=settings,
                language=step.language,
                base=step.base,
                tokenizer=(tokenizer := TOKENIZER.opened(step)),
                vocab_method=tokenizer.vocab_method,
                corpora=lambda: [(CORPUS.text(step, member), member.weight) for member in step.members],
                reference=reference,
                text_start=lambda: start,
                work=work,
            )
            resize_checkpoint(job, INITIALISERS[settings.initialiser], folder)
        shutil.rmtree(work, ignore_errors=True)

    def estimated_bytes(self, step: Step, address: Address | None) -> int:
        facts, learning = ModelFacts.read(step.base.without_weights), step.of(TOKENIZER)
        rows = (TOKENIZER.budget(learning) + step.settings.init.pad_to_multiple_of) * (1 if facts.tied else 2)
        tokenizer = TOKENIZER.estimated_bytes(learning, None)
        return model_files.weights_size(step.base_model) + 4 * rows * (facts.hidden_size or 0) + tokenizer

    def describe(self, step: Step) -> dict[str, Any]:
        report = step.open(step.folder(self)).init_report
        counts = ("rows", "kept_rows", "new_rows", "padding_rows", "parameters_added", "tied", "dtype")
        return {key: report[key] for key in counts} | {
            **{part: step.lineage[part] for part in ("base_tokenizer", "base_weights")},
            "engine": report["method"],
            "engine_report": report["engine"],
            "sample_sources": Markdown(fenced(steps.sample_sources(report))),
            "warnings": " ".join(report["warnings"]) or "none",
        }


CHECKPOINT = CheckpointStage()
