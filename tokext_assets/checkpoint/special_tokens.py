"""The embeddings of new special tokens. No text holds them yet, so they come from what the user says that they mean."""

import torch
import xxhash
from torch import Tensor

from tokext_assets.checkpoint.mixture import Mixture
from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.model.embedding_matrix import EmbeddingMatrix

OUTPUT_SHARE = 0.5
"""Of the way from the mean to the description's. All the way, it would be written as often as those words are."""
DISTINCTION = 0.2
"""Of the spread of the base's embeddings. Names such as `<tool>` and `</tool>` have nearly the same subtokens."""


def with_special_embeddings(embeddings: Tensor, matrix: EmbeddingMatrix, plan: ResizePlan, is_output: bool) -> Tensor:
    """`rows` are in the order of the plan's new ids."""
    if not (places := [at for at, token in enumerate(plan.new_ids) if plan.is_special(token)]):
        return embeddings
    subtokens = [plan.subtokens[at] for at in places]
    described = Mixture(subtokens, [[1 / len(ids) for _ in ids] for ids in subtokens]).of(matrix)
    names = [plan.extended.tokens[plan.new_ids[at]].encode() for at in places]
    # Drawn by name, so that a token's embedding does not depend on which others were added.
    drawn = [[xxhash.xxh3_64_intdigest(name, seed) % len(matrix.trained) for name in names] for seed in range(4)]
    one, two, three, four = matrix.values[matrix.trained[torch.tensor(drawn)]].float()
    own = matrix.mean.lerp(described, OUTPUT_SHARE if is_output else 1.0) + DISTINCTION * (one - two + three - four) / 2
    return embeddings.index_copy(0, torch.tensor(places), own.to(embeddings.dtype))
