"""A vocabulary-sized tensor of the base, and the statistics that new embeddings are made from, in float32."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from tokext_assets.model.layout import Layout
from tokext_assets.utils.errors import UserError

Role = Literal["input", "output", "bias", "other"]

UNTRAINED_BELOW = 0.05
"""An embedding under this share of the median norm is a reserved token's, which training never touched."""
_VALUES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class EmbeddingMatrix:
    name: str
    role: Role
    values: Tensor
    """In the stored dtype, as tokens by width; a bias has width 1."""
    trained: Tensor
    """The ids that may enter a mean or a median: no padding, and no reserved tokens."""

    def blocks(self, ids: Tensor) -> Iterator[Tensor]:
        return (self.values[part].float() for part in ids.split(max(1, _VALUES_AT_ONCE // self.values.shape[1])))

    def among(self, ids: Sequence[int]) -> Tensor:
        return self.trained[torch.isin(self.trained, torch.tensor(ids, dtype=torch.long))]

    def mean_of(self, ids: Tensor) -> Tensor:
        return torch.stack([block.sum(0) for block in self.blocks(ids)]).sum(0) / len(ids)

    @cached_property
    def mean(self) -> Tensor:
        return self.mean_of(self.trained)

    def norms(self, ids: Tensor) -> Tensor:
        return torch.cat([block.norm(dim=1) for block in self.blocks(ids)])


def load_matrices(
    layout: Layout, base_size: int, untie: bool
) -> tuple[list[EmbeddingMatrix], dict[str, EmbeddingMatrix]]:
    """The matrices that need new embeddings, the input first; and by name, their stored copies, which stay copies.

    A model whose head is its input has no output matrix.
    """
    inputs = layout.input.read()
    trained = _trained(EmbeddingMatrix(layout.input.name, "input", inputs, torch.arange(min(base_size, layout.rows))))
    matrices, copies = [EmbeddingMatrix(layout.input.name, "input", inputs, trained)], {}
    outputs = layout.output.read() if layout.output else inputs
    # Transformers leaves a head untied, whatever the config says, when it is stored with other values.
    if untie or not _identical(inputs, outputs):
        name = layout.output.name if layout.output else layout.head_name
        matrices.append(
            EmbeddingMatrix(name, "output", outputs, _trained(EmbeddingMatrix(name, "output", outputs, trained)))
        )
    elif layout.output:
        copies[layout.output.name] = matrices[0]
    if layout.bias:
        matrices.append(EmbeddingMatrix(layout.bias.name, "bias", layout.bias.read()[:, None], matrices[-1].trained))
    for tensor in layout.others:
        values = tensor.read().view(layout.rows, -1)
        # After untying, the input and the head are both equal to it.
        if same := [matrix for matrix in matrices if _identical(matrix.values, values)]:
            copies[tensor.name] = same[-1 if "head" in tensor.name else 0]
        else:
            matrices.append(EmbeddingMatrix(tensor.name, "other", values, trained))
    return matrices, copies


def _identical(one: Tensor, other: Tensor) -> bool:
    return one.dtype == other.dtype and torch.equal(one, other)


def _trained(matrix: EmbeddingMatrix) -> Tensor:
    norms = matrix.norms(matrix.trained)
    if not norms.isfinite().all() or not norms.median() > 0:
        raise UserError(
            f"the base's {matrix.name} holds values that are not finite, or is mostly zeros, as a half-written file "
            "is. Copy or download the model again."
        )
    return matrix.trained[norms > UNTRAINED_BELOW * norms.median()]
