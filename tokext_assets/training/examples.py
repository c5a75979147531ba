"""What the loss is given, and how the base's tokenizer would spell it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tokext_assets.checkpoint.plan import ResizePlan


@dataclass(frozen=True)
class Example:
    ids: np.ndarray
    """One more than the masks, since the first is only read."""
    loss_mask: np.ndarray
    """Where the text's own next token is taught."""
    distillation_mask: np.ndarray
    """Where the base's prediction is."""
    replay: bool = False
    """Whether it is in the reference language."""
    drawn_labels: np.ndarray | None = None
    """By position: other tokens that the corpus has in the place of the next one."""
    opening_weight: float = 1
    """Of the first position that counts."""

    def __len__(self) -> int:
        return len(self.loss_mask)

    def cut(self, length: int) -> "Example":
        """Of one without drawn labels."""
        return replace(
            self,
            ids=self.ids[: length + 1],
            loss_mask=self.loss_mask[:length],
            distillation_mask=self.distillation_mask[:length],
        )


class Columns:
    """A dataclass of tensors that have a row for each position."""

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(column[index] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class States(Columns):
    """All that the loss needs of a forward pass through frozen weights, for any output embeddings. By position."""

    hidden: Tensor
    """With a last column of ones if the head has a bias."""
    kept_log_mass: Tensor
    """The log of the kept tokens' summed exponentiated logits."""
    labels: Tensor


@dataclass(frozen=True)
class Batch:
    """What one pass takes."""

    tokens: int
    """As the budget counts them."""
    examples: Sequence[Example] = ()
    cached: Mapping[str, States] = field(default_factory=dict)
    """By the loss that they count under."""


class Spelling:
    """From the extended vocabulary's ids to the base's."""

    def __init__(self, plan: ResizePlan) -> None:
        self._subtokens = {new: [old] for old, new in plan.kept.items()}
        self._subtokens |= {new: subtokens or [0] for new, subtokens in zip(plan.new_ids, plan.subtokens, strict=True)}

    def of(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The base's ids, and how many of them each token became."""
        subtokens = [self._subtokens[i] for i in ids.tolist()]
        return np.concatenate(subtokens), np.array(list(map(len, subtokens)))

    def for_the_base(self, example: Example) -> Example:
        ids, counts = self.of(example.ids)
        loss_mask, distillation_mask = (
            np.repeat(np.pad(mask, (1, 0)), counts)[1:] for mask in (example.loss_mask, example.distillation_mask)
        )
        return replace(example, ids=ids, loss_mask=loss_mask, distillation_mask=distillation_mask)
