"""Writes a resized checkpoint: shards with a vocabulary-sized tensor are rewritten, and the others copied."""

import math
from collections import defaultdict
from functools import partial
from pathlib import Path

from torch import Tensor

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.model.embedding_matrix import EmbeddingMatrix
from tokext_assets.model.layout import Layout
from tokext_assets.model.shards import Replacement, copy_shard, read_header, rewrite_shard
from tokext_assets.utils import model_files
from tokext_assets.utils.files import read_json, require_free_space, write_config
from tokext_assets.utils.notices import progress


def require_space(
    layout: Layout, plan: ResizePlan, matrices: list[EmbeddingMatrix], hard_links: bool, folder: Path
) -> None:
    edited = {tensor.shard for tensor in layout.matrices}
    needed = sum(shard.stat().st_size for shard in layout.shards if shard in edited or not hard_links)
    needed += sum(matrix.values[0].nbytes * plan.rows for matrix in matrices)
    require_free_space(folder, needed, "the checkpoint", "set hard_links=true")


def write_weights(
    layout: Layout,
    plan: ResizePlan,
    by_name: dict[str, EmbeddingMatrix],
    new: dict[str, Tensor],
    hard_links: bool,
    folder: Path,
) -> None:
    stored = layout.tensors
    replacements = defaultdict(list)
    for name, matrix in by_name.items():
        # The head of a model that is being untied is new, and goes beside the input.
        place = name if name in stored else layout.input.name
        replacements[place].append(Replacement(name, plan.rows, partial(_resized, matrix, plan, new[matrix.name])))

    edited = {stored[name].shard for name in replacements}
    for shard in progress("writing shards", " shards", items=layout.shards):
        if shard in edited:
            rewrite_shard(shard, folder / shard.name, replacements)
        else:
            copy_shard(shard, folder / shard.name, hard_links)
    if index := model_files.index_of(layout.folder):
        _write_index(layout, stored, folder / index)


def _write_index(layout: Layout, before: dict, path: Path) -> None:
    index = read_json(layout.folder / path.name)
    tensors = [tensor for shard in layout.shards for tensor in read_header(path.with_name(shard.name)).values()]
    metadata = index.get("metadata", {}) | {"total_size": sum(tensor.size for tensor in tensors)}
    if "total_parameters" in metadata:
        added = sum(math.prod(t.shape) for t in tensors) - sum(math.prod(t.shape) for t in before.values())
        metadata["total_parameters"] += added
    weight_map = {tensor.name: tensor.shard.name for tensor in sorted(tensors, key=lambda tensor: tensor.name)}
    write_config(path, index | {"metadata": metadata, "weight_map": weight_map})


def _resized(matrix: EmbeddingMatrix, plan: ResizePlan, new_embeddings: Tensor) -> Tensor:
    """Padding is the mean embedding. Its logit is the mean logit, so each is less likely than the average token."""
    result = matrix.values.new_empty((plan.rows, matrix.values.shape[1]))
    for old, new in zip(plan.old_ids.split(4096), plan.kept_ids.split(4096), strict=True):
        result[new] = matrix.values[old]
    result[plan.new_ids] = new_embeddings.to(result.dtype)
    result[plan.padding_ids.start :] = matrix.mean.to(result.dtype)
    return result
