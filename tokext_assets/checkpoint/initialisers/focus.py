"""`focus`: a new token starts as a sparse mixture of the base tokens that fastText finds nearest to it.

After Dobler and de Melo, 2023.
"""

import numpy as np
import torch
from torch import Tensor

from tokext_assets.checkpoint.context import Context, NewEmbeddings
from tokext_assets.checkpoint.initialisers.subword import mixture_of_subtokens
from tokext_assets.checkpoint.initialisers.word_vectors import load_vectors, word_of
from tokext_assets.checkpoint.mixture import Mixture
from tokext_assets.utils.errors import VerificationError

MIN_VARIANCE = 1e-6
_TOKENS_AT_ONCE = 64


def initialise(context: Context) -> NewEmbeddings:
    settings, plan, inputs = context.job.settings.focus, context.plan, context.matrices[0]
    pool = inputs.trained
    if settings.candidate_pool == "target":
        pool = context.required_targets(inputs, "focus.candidate_pool=target", "focus.candidate_pool=all")
    model = load_vectors(context)

    def unit_vectors(words: list[str]) -> Tensor:
        vectors = np.stack(
            [model.get_word_vector(word) if word else np.zeros(model.get_dimension(), np.float32) for word in words]
        )
        return torch.nn.functional.normalize(torch.from_numpy(vectors).float(), dim=1)

    candidates = unit_vectors([word_of(plan.base, i) for i in pool.tolist()])
    tokens = unit_vectors([word_of(plan.extended, i) for i in plan.new_ids])
    by_subtokens = mixture_of_subtokens(context, "uniform")
    ids, weights = list(by_subtokens.ids), list(by_subtokens.weights)
    # A token with no vector, such as part of a character, is equally near to all: it keeps the mean of its subtokens.
    known = tokens.any(dim=1).nonzero()[:, 0]
    for indices in known.split(_TOKENS_AT_ONCE):
        shares = sparsemax(tokens[indices] @ candidates.T / settings.sparsemax_temperature)
        for index, row in zip(indices.tolist(), shares, strict=True):
            ids[index], weights[index] = pool[row > 0].tolist(), row[row > 0].tolist()

    mixture = Mixture(ids, weights)
    embeddings = {matrix.name: mixture.of(matrix) for matrix in context.matrices}
    if not plan.renumbers and (variance := float(embeddings[inputs.name].var())) < MIN_VARIANCE:
        raise VerificationError(
            f"the new embeddings' variance is {variance:.1e}, under {MIN_VARIANCE}: the vectors do not tell the tokens "
            "apart. Use vectors of this language, or lower focus.sparsemax_temperature."
        )
    return NewEmbeddings(
        embeddings, mixture, {"pool_size": len(pool), "tokens_without_vector": len(tokens) - len(known)}
    )


def sparsemax(scores: Tensor) -> Tensor:
    """The nearest point of the simplex to each row (Martins and Astudillo, 2016)."""
    ordered = scores.sort(dim=1, descending=True).values
    sums = ordered.cumsum(1)
    support = (1 + torch.arange(1, scores.shape[1] + 1) * ordered > sums).sum(1, keepdim=True)
    return (scores - (sums.gather(1, support - 1) - 1) / support).clamp(min=0)
