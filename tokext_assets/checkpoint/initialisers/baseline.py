"""`baseline`: every new token starts alike, at a mean."""

import torch
from torch import Tensor

from tokext_assets.checkpoint.context import Context, NewEmbeddings
from tokext_assets.checkpoint.mixture import scaled_to_median
from tokext_assets.model.embedding_matrix import EmbeddingMatrix


def initialise(context: Context) -> NewEmbeddings:
    settings, plan = context.job.settings, context.plan
    mode = settings.baseline.mode or ("mean_all" if plan.renumbers else "mean_target")
    generator = torch.Generator().manual_seed(settings.seed)
    embeddings = {}
    for matrix in context.matrices:
        if mode == "hf_default":
            embeddings[matrix.name] = _drawn(matrix, len(plan.new_ids), plan.renumbers, generator)
            continue
        mean = matrix.mean
        if mode == "mean_target":
            mean = matrix.mean_of(context.required_targets(matrix, "mean_target", "baseline.mode=mean_all"))
        new = mean.expand(len(plan.new_ids), -1)
        if matrix.role == "input" and context.corrects_input(settings.baseline.norm_correction):
            new = scaled_to_median(new, matrix, matrix.trained)
        embeddings[matrix.name] = new
    return NewEmbeddings(embeddings, None, {"mode": mode})


def _drawn(matrix: EmbeddingMatrix, count: int, replaces: bool, generator: torch.Generator) -> Tensor:
    """From a normal distribution with the base embeddings' mean, and a sliver of their covariance."""
    width = len(matrix.mean)
    covariance = torch.zeros(width, width)
    for block in matrix.blocks(matrix.trained):
        covariance.addmm_((block - matrix.mean).T, block - matrix.mean, alpha=1 / len(matrix.trained))
    variances, axes = torch.linalg.eigh(covariance)
    variances = 1e-5 * variances.clamp(min=0) + 1e-9 if replaces else 1e-9 * variances.clamp(min=0)
    return matrix.mean + (torch.randn(count, width, generator=generator) * variances.sqrt()) @ axes.T
