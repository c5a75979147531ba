"""The training stage: a resized checkpoint in, a trained one and its report out."""

import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tokext_assets.corpus.samples import Sampled
from tokext_assets.corpus.stored import Corpus
from tokext_assets.model.devices import release_models
from tokext_assets.training.job import TrainingJob
from tokext_assets.training.launch import launch
from tokext_assets.training.preparation import prepare
from tokext_assets.training.states import NOT_FINITE, Point, Progress, Reporter, started
from tokext_assets.training.writing import write_trained
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_json, write_json
from tokext_assets.utils.model_files import ADAPT_REPORT, KEPT_FOLDER
from tokext_assets.utils.notices import collected_warnings, recall
from tokext_assets.utils.outputs import staged_folder

FORMAT_VERSION = 1
_WARNINGS = "warnings.json"


def adapt(
    job: TrainingJob,
    corpora: Sequence[tuple[Corpus, float]],
    reference: Sampled,
    folder: Path,
    on_point: Callable[[Point], None] = lambda _: None,
) -> dict[str, Any]:
    """`on_point` is given each validation once, and again after a kill."""
    began, plan, on_saved = time.perf_counter(), job.plan, Reporter(on_point)

    def prepared() -> dict[str, Any]:
        with collected_warnings() as warnings:
            parts = prepare(job, corpora, reference).packed()
        write_json(job.work / _WARNINGS, warnings)
        return parts

    started(job.work, prepared)
    release_models()
    launch(job, on_saved)
    release_models()
    on_saved(progress := Progress.read(job.work))
    if progress.ended == NOT_FINITE:
        shutil.rmtree(job.work / KEPT_FOLDER, ignore_errors=True)
        with staged_folder(job.work / KEPT_FOLDER) as kept:
            write_trained(job, plan, kept)
        raise UserError(
            f"the loss was not finite after step {progress.step:,}, so training stopped. Its best state, of step "
            f"{progress.best.step:,}, is the checkpoint {job.work / KEPT_FOLDER}. Lower adapt.backbone_rate and "
            "adapt.embedding_rate, or set adapt.dtype=float32."
        )
    if not (progress.best.step or job.is_control):
        raise UserError(
            f"training did not improve the model: none of its {len(progress.curve) - 1} validations found it better "
            "than before the first step, so no trained checkpoint was stored. Lower adapt.backbone_rate and "
            "adapt.embedding_rate, or give more text and tokens. The resized checkpoint is still there."
        )
    for warning in (warnings := read_json(job.work / _WARNINGS)):  # A run that resumed did not prepare.
        recall(warning)
    last = progress.curve[-1]
    return write_report(
        folder,
        recipe=job.settings.recipe,
        imitated=bool(job.settings.imitate),
        dtype=job.settings.dtype,
        text_start=job.text_start,
        new_token_bias=progress.new_token_bias,
        ended=progress.ended,
        tokens_trained=last.tokens,
        tokens_kept=progress.best.tokens,
        steps_kept=progress.best.step,
        resumed_at_step=progress.resumed_at_step,
        curve=[point.model_dump(exclude={"bpb"}) for point in progress.curve],
        changed_tensors=write_trained(job, plan, folder),
        warnings=warnings,
        elapsed_sec=round(time.perf_counter() - began, 2),
    )


def write_report(folder: Path, **fields: Any) -> dict[str, Any]:
    write_json(folder / ADAPT_REPORT, report := {"format_version": FORMAT_VERSION} | fields)
    return report
