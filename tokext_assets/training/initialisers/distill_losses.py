"""The losses of one batch: the next token, and the base's hidden states and distribution as a teacher.

The base reads the subtokens of our tokens, so each of our positions lines up with the last subtoken of its token.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.config.initialisers import Distill
from tokext_assets.training.sampler import DRAWN_LABELS, LabelledExample
from tokext_assets.training.student import KEPT, Student

COMMON_TOKENS, SAMPLED_TOKENS = 700, 768
TRUE_LABEL_SHARE = 0.3
DEPTHS = (0.34, 0.67, 0.9)
TEACHER_LENGTHS = 4
"""The base reads at most so many times an example's tokens. In some scripts it would need sixteen."""


@dataclass(frozen=True)
class SampledSoftmax:
    """Stands in for the base's head, which in a small model costs as much as all its layers: a sampled softmax."""

    ids: Tensor
    """The base's ids: first those that matter here, sorted, and then a sample of the others."""
    certain: int
    weight: Tensor
    bias: Tensor | None
    log_counts: Tensor
    """How many tokens each stands for."""


class Losses:
    def __init__(self, student: Student, plan: ResizePlan, frequencies: np.ndarray, settings: Distill) -> None:
        self.student, self.lm, self.settings = student, student.lm, settings
        self._subtokens = {i: subtokens or [0] for i, subtokens in zip(plan.new_ids, plan.subtokens, strict=True)}
        self._base_ids, self._base_size = student.base_ids.numpy(), min(len(plan.base.tokens), len(self.lm.head.weight))
        self._first_subtokens = student.base_ids[plan.new_ids].to(student.device)
        of_kept = np.where(student.slots.numpy() == KEPT, frequencies, 0)
        self._common = self._base_ids[[*np.argsort(-of_kept, kind="stable")[:COMMON_TOKENS], *plan.new_ids]]
        shares = [TRUE_LABEL_SHARE, *[(1 - TRUE_LABEL_SHARE) / DRAWN_LABELS] * DRAWN_LABELS]
        self._label_shares = torch.tensor(shares, device=student.device)

    def of(
        self,
        batch: Sequence[LabelledExample],
        input_embeddings: Tensor,
        embeddings: Tensor,
        whitening: Tensor,
        rng: np.random.Generator,
    ) -> dict[str, Tensor]:
        """`embeddings` are the whitened outputs. Each loss is a sum over its positions, divided by all positions."""
        student, settings = self.student, self.settings
        ids, labels, loss_mask, distillation_mask = (
            np.stack([getattr(example, name) for example in batch])
            for name in ("ids", "labels", "loss_mask", "distillation_mask")
        )
        distillation_mask &= bool(settings.hidden_weight or settings.distribution_weight)
        layers = student.layers(
            torch.from_numpy(ids[:, :-1]), input_embeddings, DEPTHS if settings.hidden_weight else ()
        )
        of_teacher, distillation_mask = self._teacher(ids[:, :-1], distillation_mask)
        softmax = self._sampled_softmax(
            labels[loss_mask | distillation_mask], of_teacher[-1] if of_teacher else None, rng
        )

        def log_probabilities(where: np.ndarray) -> Tensor:
            """The new tokens' columns, then the sampled softmax's."""
            hidden = layers[-1][torch.from_numpy(where)]
            new = self.lm.finish(student.with_bias_column(hidden) @ whitening.T @ embeddings.T)
            return torch.cat([new, self._logits(hidden, softmax) + student.dropped[softmax.ids]], 1).log_softmax(1)

        wanted = torch.from_numpy(labels[loss_mask])
        slots, base_ids = student.slots[wanted].to(student.device), student.base_ids[wanted].to(student.device)
        columns = torch.where(slots == KEPT, len(embeddings) + self._column(softmax, base_ids), slots)
        losses = {"next_token": -(log_probabilities(loss_mask).gather(1, columns) @ self._label_shares).sum()}
        if of_teacher and settings.distribution_weight:
            losses["distribution"] = self._divergence(log_probabilities(distillation_mask), of_teacher[-1], softmax)
        if of_teacher and settings.hidden_weight:
            pairs = zip(layers[:-1], of_teacher[:-1], strict=True)
            errors = [_relative_error(own[torch.from_numpy(distillation_mask)], theirs) for own, theirs in pairs]
            losses["hidden"] = sum(errors, torch.zeros((), device=student.device)) / max(1, len(errors))
        return {name: loss / loss_mask.size for name, loss in losses.items()}

    @torch.no_grad()
    def _teacher(self, ids: np.ndarray, distillation_mask: np.ndarray) -> tuple[list[Tensor], np.ndarray]:
        """The base's states at the distilled positions, and those positions: the ones that it had room to read."""
        limit, distillation_mask = min(self.lm.context_length, TEACHER_LENGTHS * ids.shape[1]), distillation_mask.copy()
        spelled: list[Tensor] = []
        places = []
        for row in np.flatnonzero(distillation_mask.any(1)):
            subtokens = [self._subtokens.get(i) or [self._base_ids[i]] for i in ids[row]]
            ends = np.cumsum(list(map(len, subtokens))) - 1
            # The first position soaks up attention, and its huge state is the same for both.
            distillation_mask[row] &= (ends < limit) & (ends > 0)
            if distillation_mask[row].any():
                places.append(
                    np.stack([np.full(distillation_mask[row].sum(), len(spelled)), ends[distillation_mask[row]]])
                )
                spelled.append(torch.from_numpy(np.concatenate(subtokens)[: ends[distillation_mask[row]][-1] + 1]))
        if not spelled:
            return [], distillation_mask
        depths = DEPTHS if self.settings.hidden_weight else ()
        layers = self.lm.layers(torch.nn.utils.rnn.pad_sequence(spelled, batch_first=True), depths)
        return [layer[tuple(torch.from_numpy(np.concatenate(places, axis=1)))] for layer in layers], distillation_mask

    def _sampled_softmax(
        self, labels: np.ndarray, of_teacher: Tensor | None, rng: np.random.Generator
    ) -> SampledSoftmax:
        certain = np.union1d(self._common, self._base_ids[labels])
        if of_teacher is not None:  # What the base would write in a reply is often rare in the corpus.
            likely = [self.lm.logits(part)[:, : self._base_size].topk(4).indices for part in of_teacher.split(128)]
            certain = np.union1d(certain, torch.cat(likely).cpu().numpy())
        others = np.setdiff1d(rng.integers(self._base_size, size=SAMPLED_TOKENS), certain)
        ids, head = torch.from_numpy(np.concatenate([certain, others])).to(self.student.device), self.lm.head
        log_counts = torch.zeros(len(ids), device=ids.device)
        log_counts[len(certain) :] = math.log(max(1, self._base_size - len(certain)) / max(1, len(others)))
        bias = None if head.bias is None else head.bias[ids].float()
        return SampledSoftmax(ids, len(certain), self.lm.head_weight[ids], bias, log_counts)

    def _logits(self, hidden: Tensor, softmax: SampledSoftmax) -> Tensor:
        return self.lm.finish(torch.nn.functional.linear(hidden, softmax.weight, softmax.bias)) + softmax.log_counts

    @staticmethod
    def _column(softmax: SampledSoftmax, base_ids: Tensor) -> Tensor:
        return torch.searchsorted(softmax.ids[: softmax.certain], base_ids)

    def _divergence(self, log_probabilities: Tensor, of_teacher: Tensor, softmax: SampledSoftmax) -> Tensor:
        """From the base's distribution to ours, in which a new token counts as its first subtoken."""
        new, kept = log_probabilities.exp().tensor_split([len(self._first_subtokens)], dim=1)
        columns = self._column(softmax, self._first_subtokens)
        # `replace` prunes tokens, and we cannot be asked to write one that starts no new token either.
        unwritable = self.student.dropped[softmax.ids].index_fill(0, columns, 0)
        theirs = (self._logits(of_teacher, softmax) + unwritable).softmax(1)
        own = kept.index_add(1, columns, new)
        return (torch.xlogy(theirs, theirs) - theirs * (own + 1e-12).log()).sum()


def _relative_error(own: Tensor, theirs: Tensor) -> Tensor:
    """Against the spread of the base's states, since a few of their dimensions are huge and constant."""
    spread = (theirs - theirs.median(0).values).square().sum(1)
    return ((own - theirs).square().sum(1) / torch.maximum(spread, spread.median()).clamp(min=1e-6)).sum()
