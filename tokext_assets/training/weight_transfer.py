"""Carries what was trained on one model over to its sibling, such as from a base model to its chat model."""

from functools import partial
from pathlib import Path

from torch import Tensor

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.layout import stored_tensors
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.training.adapt import write_report
from tokext_assets.training.job import TrainingJob
from tokext_assets.training.writing import write_over
from tokext_assets.utils.errors import UserError


def carry(job: TrainingJob, trained: Checkpoint, its_base: Checkpoint, folder: Path) -> None:
    """The new embeddings are taken as they are. Every other weight gains what training added to the sibling's."""
    plan, report = job.plan, trained.adapt_report
    _require_same_tokens(plan, trained.bpe, trained.name)
    own, after, before = job.resized.layout.tensors, stored_tensors(trained.folder), stored_tensors(its_base.folder)
    shapes = [{name: tensor.shape for name, tensor in stored.items()} for stored in (own, after)]
    if differing := sorted(dict(shapes[0].items() ^ shapes[1].items())):
        raise UserError(
            f"adapt.carry_from: {trained.name} and this arm's checkpoint differ in {differing[0]}. They must be of one "
            "architecture and size, and have the same init.untie, init.pad_to_multiple_of and aim.minutes."
        )
    layout = job.resized.layout
    matrices = {tensor.name for tensor in layout.matrices}

    def carried(name: str) -> Tensor:
        values, theirs = own[name].read().float(), after[name].read().float()
        if name not in matrices:
            return values + (theirs - before[name].read().float())
        original = before.get(name, before[layout.input.name]).read()  # A head that `untie` added was the input.
        values[plan.kept_ids] += theirs[plan.kept_ids] - original[plan.old_ids].float()
        values[plan.new_ids] = theirs[plan.new_ids]
        return values

    names = sorted({*report["changed_tensors"], *matrices})
    write_over(job.resized, {name: partial(carried, name) for name in names}, folder)
    untrained = {"tokens_trained": 0, "tokens_kept": 0, "steps_kept": 0, "curve": [], "warnings": []}
    write_report(folder, recipe=report["recipe"], ended="carried", changed_tensors=names, **untrained)


def _require_same_tokens(plan: ResizePlan, theirs: Bpe, trained: str) -> None:
    """Special tokens may differ: a chat model often gives names to reserved ones."""
    own = plan.extended
    for i in (i for i in range(len(own.tokens)) if i not in own.added):
        if theirs.tokens[i : i + 1] != [own.tokens[i]]:
            raise UserError(
                f"adapt.carry_from: {trained} does not have this arm's token {i}, {own.tokens[i]!r}. Give both arms "
                "the same corpus, method, extension_size and aim.minutes (the sibling's adapt.minutes, if it had any), "
                "on bases with one vocabulary."
            )
