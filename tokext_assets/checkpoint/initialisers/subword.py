"""`subword`: a new token starts as a weighted sum of the base tokens that spell it."""

from functools import cache

import torch
from torch import Tensor

from tokext_assets.checkpoint.context import Context, NewEmbeddings
from tokext_assets.checkpoint.initialisers import similarity
from tokext_assets.checkpoint.mixture import Mixture, scaled_to_median
from tokext_assets.model.embedding_matrix import EmbeddingMatrix
from tokext_assets.utils.notices import warn


def initialise(context: Context) -> NewEmbeddings:
    settings = context.job.settings.subword
    mixture = cache(lambda weighting: mixture_of_subtokens(context, weighting))
    if settings.output_norm_correction and not context.tied:
        warn("output_norm_correction scales logits, and often raises the initial loss. Leave it false.")
    if context.tied and (
        settings.output_averaging not in ("uniform", settings.input_averaging) or settings.output_norm_correction
    ):
        warn("the model is tied, so the subword.output_* keys have no effect. Set untie=true to use them.")
    embeddings = {}
    for matrix in context.matrices:
        on_output = matrix.role in ("output", "bias") and not context.tied
        new = mixture(settings.output_averaging if on_output else settings.input_averaging).of(matrix)
        if matrix.role == "input" and context.corrects_input(settings.input_norm_correction):
            new = _corrected(new, matrix, context, settings.input_target_norm)
        elif matrix.role == "output" and settings.output_norm_correction:
            new = _corrected(new, matrix, context, settings.output_target_norm)
        embeddings[matrix.name] = new
    return NewEmbeddings(embeddings, mixture(settings.input_averaging))


def mixture_of_subtokens(context: Context, weighting: str) -> Mixture:
    subtokens = context.plan.subtokens
    if weighting in ("bert_weighted", "gemma_weighted"):
        return Mixture(subtokens, similarity.subtoken_weights(context, weighting))
    text = context.plan.base.text
    return Mixture(subtokens, [_weights([len(text(i)) for i in ids], weighting) if ids else [] for ids in subtokens])


def _weights(lengths: list[int], weighting: str) -> list[float]:
    if weighting in ("first", "max_char"):
        chosen = 0 if weighting == "first" else lengths.index(max(lengths))
        return [float(index == chosen) for index in range(len(lengths))]
    shares = [max(1, length) if weighting == "char_weighted" else 1 for length in lengths]
    return [share / sum(shares) for share in shares]


def _corrected(embeddings: Tensor, matrix: EmbeddingMatrix, context: Context, to_targets: bool) -> Tensor:
    """Averaging shrinks an embedding. A copy of one subtoken, or the mean embedding, is left as it is."""
    ids = matrix.among(context.target_ids) if to_targets else matrix.trained
    if not len(ids):
        warn(f"the base has no {context.job.language.name} tokens, so norms are corrected to the median of all.")
        ids = matrix.trained
    averaged = torch.tensor([len(subtokens) > 1 for subtokens in context.plan.subtokens])
    return torch.where(averaged[:, None], scaled_to_median(embeddings, matrix, ids), embeddings)
