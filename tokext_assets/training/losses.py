"""The terms of the training loss, and their weights."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from tokext_assets.config.training import AdaptSettings

LOSSES = ("next_token", "distillation", "replay")
_LEAST_LOG = -60.0
"""Stands for a probability of zero, whose logarithm would spoil a sum."""


@dataclass(frozen=True)
class Targets:
    """For each position that counts. The distilled ones come first."""

    labels: Tensor
    """As columns of the logits: the base's ids, and then the new tokens."""
    previous: Tensor
    """As our ids, on the CPU."""
    loss_mask: Tensor
    replay: Tensor
    strict: Tensor
    """Where the base's distribution is the target as it stands, so that any new token is a loss."""


def loss_weights(settings: AdaptSettings) -> list[float]:
    """In the order of `LOSSES`."""
    return [1, settings.distillation_weight, settings.replay_weight]


def loss_sums(log_probabilities: Tensor, teacher: Tensor | None, targets: Targets, first_subtokens: Tensor) -> Tensor:
    """For each of `LOSSES`, its sum and its number of positions. `teacher` has the base's logits, where it is asked."""
    nats = -log_probabilities.gather(1, targets.labels[:, None])[:, 0]
    by_position = [(nats, targets.loss_mask), *[(nats, torch.zeros_like(targets.loss_mask))] * 2]
    if teacher is not None:
        divergence, replay = (
            _divergence(log_probabilities, nats, teacher, targets, first_subtokens),
            targets.replay[: len(teacher)],
        )
        by_position[1:] = [(divergence, ~replay), (divergence, replay)]
    return torch.stack([torch.stack([loss[mask].sum(), mask.sum()]) for loss, mask in by_position])


def _divergence(
    log_probabilities: Tensor, nats: Tensor, teacher: Tensor, targets: Targets, first_subtokens: Tensor
) -> Tensor:
    """The base is asked only for a token's first subtoken. Among the tokens that share one, the text decides."""
    count, base_rows = teacher.shape
    theirs = teacher.log_softmax(1).clamp(min=_LEAST_LOG)
    kept, new = log_probabilities[:count].exp().tensor_split([base_rows], dim=1)
    strict, labels = targets.strict[:count], targets.labels[:count]
    by_subtoken = (kept.index_add(1, first_subtokens, new * ~strict[:, None]) + math.exp(_LEAST_LOG)).log()
    subtokens = torch.cat([torch.arange(base_rows, device=labels.device), first_subtokens])[labels]
    among_alike = nats[:count] + by_subtoken.gather(1, subtokens[:, None])[:, 0]
    return (theirs.exp() * (theirs - by_subtoken)).sum(1) + among_alike * ~(strict | targets.loss_mask[:count])
