"""New embeddings as weighted sums of the base's."""

from dataclasses import dataclass
from itertools import accumulate, chain

import torch
from torch import Tensor

from tokext_assets.model.embedding_matrix import EmbeddingMatrix


@dataclass(frozen=True)
class Mixture:
    """For each new token, base ids and their weights. A token with none takes the mean embedding."""

    ids: list[list[int]]
    weights: list[list[float]]

    def of(self, matrix: EmbeddingMatrix) -> Tensor:
        sources, local = torch.tensor(list(chain(*self.ids)), dtype=torch.long).unique(return_inverse=True)
        embeddings = torch.nn.functional.embedding_bag(
            local,
            matrix.values[sources].float(),
            torch.tensor(list(accumulate(map(len, self.ids[:-1]), initial=0))),
            mode="sum",
            per_sample_weights=torch.tensor(list(chain(*self.weights)), dtype=torch.float32),
        )
        if empty := [index for index, ids in enumerate(self.ids) if not ids]:
            embeddings[empty] = matrix.mean
        return embeddings


def scaled_to_median(embeddings: Tensor, matrix: EmbeddingMatrix, ids: Tensor) -> Tensor:
    norms = embeddings.norm(dim=1, keepdim=True)
    return torch.where(norms > 1e-8, embeddings * (matrix.norms(ids).median() / norms), embeddings)
