"""The checkpoint stage."""

from functools import cache, partial
from pathlib import Path
from typing import Any

from tokext_assets.config.project import Recipe
from tokext_assets.files import read_json
from tokext_assets.formats import models
from tokext_assets.formats.fasttext_files import vectors_file
from tokext_assets.formats.huggingface import ModelFacts
from tokext_assets.graph.arm import RESUME, Step
from tokext_assets.graph.inputs import Reach
from tokext_assets.graph.stage import ArtifactStage, Input, Markdown
from tokext_assets.notices import log
from tokext_assets.report import step_text
from tokext_assets.report.text import fenced
from tokext_assets.stages.corpus import CORPUS
from tokext_assets.stages.inputs import BASE_WEIGHTS
from tokext_assets.stages.of_base import text_start, text_to_keep
from tokext_assets.stages.texts import heldout_texts
from tokext_assets.stages.tokenizer import TOKENIZER
from tokext_assets.store.artifacts import Address
from tokext_assets.store.fingerprints import fingerprint


def _helpers(step: Step) -> str | None:
    init, found = step.settings.init, []
    if init.method == "focus" and init.focus.fasttext_model:
        path = vectors_file(init.focus, step.language, step.inputs.reach == Reach.FETCH)
        found.append(step.inputs.files(str(path), [path]))
    weightings = {init.subword.input_averaging, init.subword.output_averaging} if init.method == "subword" else ()
    names = {
        "bert_weighted": init.subword.bert_model or step.language.profile.encoder,
        "gemma_weighted": init.subword.gemma_model,
    }
    helpers = [name for weighting, name in names.items() if weighting in weightings]
    found += [step.inputs.other_model(name) or name for name in helpers]
    if init.method == "focus" and init.focus.fasttext_url == "published":
        found.append(step.language.profile.fasttext or "")
    return fingerprint(found) if found else None


HELPERS = Input("helpers", "the engine's fastText file or helper model", _helpers)
BASE_FILES = Input(
    "base_files",
    "the base's licence or processor files",
    lambda step: fingerprint(step.inputs.base_files(step.base_model)),
    of_base=True,
)


class CheckpointStage(ArtifactStage):
    """The base with rows for the new tokens, verified: what continued pretraining starts from."""

    name, asset = "checkpoint", "resized_checkpoint"
    version = 2
    needs = (TOKENIZER, BASE_WEIGHTS, BASE_FILES, HELPERS)
    reads = ("init",)
    hardware = "init"
    kinds = frozenset({"pytorch"})

    def ignored(self, settings: Recipe) -> set[str]:
        return {f"init.{key}" for key in ("device", "hard_links", *settings.init.unused_engines)}

    def build(self, step: Step, folder: Path) -> None:
        from tokext_assets.embeddings.context import Job
        from tokext_assets.embeddings.resize import resize_checkpoint

        resume_file = step.home / RESUME / step.lineage[self.name]
        reference = cache(partial(text_to_keep, step, step.settings.init.calibrated.reference_tokens))
        start: list[str] = []
        if step.hardware:
            for text in heldout_texts(step):  # Before hours go into what nothing could judge.
                text.require_unseen_text(step)
            start = text_start(step)
            reference()  # It may need the device.
        with step.device() as settings:
            log.info("%s: making the checkpoint (%s)", step, settings.method)
            job = Job(
                settings=settings,
                language=step.language,
                base_model=step.base_model,
                extended_tokenizer=step.folder(TOKENIZER),
                arm=step.of(TOKENIZER).settings.method.replace("expand", "add"),
                corpora=lambda: [(CORPUS.text(step, member), member.weight) for member in step.members],
                reference=reference,
                text_start=lambda: start,
                resume_file=resume_file,
                trust_remote_code=step.trust_remote_code,
            )
            resize_checkpoint(job, folder)
        resume_file.unlink(missing_ok=True)

    def estimated_bytes(self, step: Step, address: Address | None) -> int:
        facts, learning = ModelFacts.read(models.tokenizer_folder(step.base_model)), step.of(TOKENIZER)
        rows = (TOKENIZER.budget(learning) + step.settings.init.pad_to_multiple_of) * (1 if facts.tied else 2)
        tokenizer = TOKENIZER.estimated_bytes(learning, None)
        return models.weights_size(step.base_model) + 4 * rows * (facts.hidden_size or 0) + tokenizer

    def describe(self, step: Step) -> dict[str, Any]:
        report = read_json(step.folder(self) / models.INIT_REPORT)
        counts = ("rows", "kept_rows", "new_rows", "padding_rows", "parameters_added", "tied", "dtype")
        return {key: report[key] for key in counts} | {
            **{part: step.lineage[part] for part in ("base_tokenizer", "base_weights")},
            "engine": report["method"],
            "engine_report": report["engine"],
            "sample_sources": Markdown(fenced(step_text.sample_sources(report))),
            "warnings": " ".join(report["warnings"]) or "none",
        }


CHECKPOINT = CheckpointStage()
