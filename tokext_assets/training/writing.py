"""Writes a trained checkpoint: the shards of its start, in which only the tensors that were trained are replaced."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.model import adapters
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.embedding_matrix import EmbeddingMatrix, load_matrices
from tokext_assets.model.layout import stored_tensors
from tokext_assets.model.loading import load_as_stored
from tokext_assets.model.shards import FLOAT_TYPES, Replacement, copy_shard, rewrite_shard
from tokext_assets.training.changes import BACKBONE, CHANGES, NEW_EMBEDDINGS, OLD_EMBEDDINGS
from tokext_assets.training.job import TrainingJob
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import VerificationError
from tokext_assets.utils.files import require_free_space
from tokext_assets.utils.model_files import ADAPTER_FOLDER

Makers = dict[str, Callable[[], Tensor]]
"""By stored name. Each tensor is made when its turn comes."""


def write_trained(job: TrainingJob, plan: ResizePlan, folder: Path) -> list[str]:
    """Returns the names of the tensors that were replaced."""
    start = job.base if job.is_control else job.resized
    with safe_open(job.work / CHANGES, "pt") as changes, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        trained = _backbone(start, changes, job.work / ADAPTER_FOLDER, Path(scratch))
        makers = _as_stored(start, Path(scratch), trained) | _matrices(start, changes, plan, job)
        write_over(start, makers, folder)
    if trained:
        loaded = dict(load_as_stored(folder, start.trust_remote_code).named_parameters())
        if wrong := [name for name, value in trained[1].items() if not _same(loaded[name], value)]:
            raise VerificationError(f"{wrong[0]} does not load as it was trained. Set adapt.recipe=rows for this base.")
    if (job.work / ADAPTER_FOLDER).is_dir():
        shutil.copytree(job.work / ADAPTER_FOLDER, folder / ADAPTER_FOLDER)
    return sorted(makers)


def write_over(start: Checkpoint, makers: Mapping[str, Callable[[], Tensor]], folder: Path) -> None:
    """A copy of the checkpoint `start`, with these tensors in place of its own."""
    stored, shards = start.layout.tensors, start.layout.shards
    require_free_space(folder, sum(shard.stat().st_size for shard in shards), "the checkpoint", "move TOKEXT_HOME")

    def checked(name: str) -> Tensor:
        tensor = makers[name]().to(FLOAT_TYPES[stored[name].dtype]).reshape(stored[name].shape)
        if not tensor.isfinite().all():
            raise VerificationError(f"{name} is not finite in {tensor.dtype}. Lower adapt's learning rates.")
        return tensor

    for shard in shards:
        own = [name for name in makers if stored[name].shard == shard]
        replacements = {name: [Replacement(name, None, partial(checked, name))] for name in own}
        if own:
            rewrite_shard(shard, folder / shard.name, replacements)
        else:
            copy_shard(shard, folder / shard.name, False)
    others = (
        *model_files.TOKENIZER_FILES,
        *model_files.CONFIG_FILES,
        *model_files.COMPANION_FILES,
        model_files.INIT_REPORT,
    )
    model_files.copy_files(start.folder, (*others, *filter(None, [model_files.index_of(start.folder)])), folder)


def _matrices(start: Checkpoint, changes: Any, plan: ResizePlan, job: TrainingJob) -> Makers:
    names, layout = set(changes.keys()), start.layout
    matrices, copies = load_matrices(layout, len(plan.base.tokens), untie=False)
    by_name = {matrix.name: matrix for matrix in matrices} | copies
    if layout.output and not layout.tied:  # An untied head that merely equals the input is trained apart from it.
        by_name[layout.output.name] = EmbeddingMatrix(
            layout.output.name, "output", layout.output.read(), matrices[0].trained
        )

    def of_old_embeddings(role: str) -> str:
        """The head of a base that `untie` split is still its input while it trains."""
        return OLD_EMBEDDINGS + ("input" if role == "output" and OLD_EMBEDDINGS + role not in names else role)

    def changed(matrix: EmbeddingMatrix) -> Tensor:
        values = matrix.values.clone()
        if of_old_embeddings(matrix.role) in names:
            difference = changes.get_tensor(of_old_embeddings(matrix.role)).view(-1, values.shape[1])
            old, kept = (slice(None), slice(None)) if job.is_control else (plan.old_ids, plan.kept_ids)
            values[kept] = (values[kept].float() + difference[old]).to(values.dtype)
        if NEW_EMBEDDINGS + matrix.role in names:
            values[plan.new_ids] = changes.get_tensor(NEW_EMBEDDINGS + matrix.role).to(values.dtype)
        return values

    trained = {name: t for name, t in by_name.items() if names & {NEW_EMBEDDINGS + t.role, of_old_embeddings(t.role)}}
    return {name: partial(changed, matrix) for name, matrix in trained.items()}


@torch.no_grad()
def _backbone(start: Checkpoint, changes: Any, adapter: Path, scratch: Path) -> tuple[str, dict[str, Tensor]] | None:
    """Saves the trained weights into `scratch` through Transformers, which alone knows the names that they are stored
    under. Returns the model's prefix, and those weights by their loaded names."""
    names = [name.removeprefix(BACKBONE) for name in changes.keys() if name.startswith(BACKBONE)]  # noqa: SIM118
    if not (names or adapter.is_dir()):
        return None
    model = load_as_stored(start.folder, start.trust_remote_code)
    for name in names:
        parameter = model.get_parameter(name)
        parameter.data = (parameter.float() + changes.get_tensor(BACKBONE + name)).to(parameter.dtype)
    if adapter.is_dir():
        names = adapters.adapted_weights(adapter)
        model = adapters.merge_adapter(model, adapter)
    trained = {name: model.get_parameter(name).data for name in names}
    model.save_pretrained(scratch, state_dict=dict(trained))
    return f"{model.base_model_prefix}.", trained


def _as_stored(start: Checkpoint, scratch: Path, trained: tuple[str, Any] | None) -> Makers:
    """Older checkpoints are stored without the model's prefix."""
    stored, makers = start.layout.tensors, {}
    for name, tensor in stored_tensors(scratch).items() if trained else ():
        place = name if name in stored or not trained else name.removeprefix(trained[0])
        if place not in stored or stored[place].shape != tensor.shape:
            raise VerificationError(
                f"{start.name} holds no place for the trained {name}. Set adapt.recipe=rows for this base."
            )
        makers[place] = tensor.read
    return dict(makers)


def _same(loaded: Tensor, trained: Tensor) -> bool:
    """A tensor may be stored in a coarser dtype than the model's others."""
    return any(torch.equal(loaded, trained.to(dtype).to(loaded.dtype)) for dtype in FLOAT_TYPES.values())
