"""`baseline`: every new token starts alike, at a mean."""

import torch
from torch import Tensor

from tokext_assets.checkpoint.context import Context, NewRows
from tokext_assets.checkpoint.mixture import scaled_to_median
from tokext_assets.model.embedding_matrix import EmbeddingMatrix


def initialise(context: Context) -> NewRows:
    settings, plan = context.job.settings, context.plan
    mode = settings.baseline.mode or ("mean_all" if plan.renumbers else "mean_target")
    generator = torch.Generator().manual_seed(settings.seed)
    rows = {}
    for table in context.tables:
        if mode == "hf_default":
            rows[table.name] = _drawn(table, len(plan.new_ids), plan.renumbers, generator)
            continue
        mean = table.mean
        if mode == "mean_target":
            mean = table.mean_of(context.required_targets(table, "mean_target", "baseline.mode=mean_all"))
        new = mean.expand(len(plan.new_ids), -1)
        if table.role == "input" and context.corrects_input(settings.baseline.norm_correction):
            new = scaled_to_median(new, table, table.trained)
        rows[table.name] = new
    return NewRows(rows, None, {"mode": mode})


def _drawn(table: EmbeddingMatrix, count: int, replaces: bool, generator: torch.Generator) -> Tensor:
    """From a normal distribution with the base rows' mean, and a sliver of their covariance."""
    width = len(table.mean)
    covariance = torch.zeros(width, width)
    for block in table.blocks(table.trained):
        covariance.addmm_((block - table.mean).T, block - table.mean, alpha=1 / len(table.trained))
    variances, axes = torch.linalg.eigh(covariance)
    variances = 1e-5 * variances.clamp(min=0) + 1e-9 if replaces else 1e-9 * variances.clamp(min=0)
    return table.mean + (torch.randn(count, width, generator=generator) * variances.sqrt()) @ axes.T
