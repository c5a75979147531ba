"""The losses of one batch: the next token, and the base's hidden states and distribution as a teacher.

The base reads the pieces of our tokens, so each of our positions lines up with the last piece of its token.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.config.initialisers import Distill
from tokext_assets.training.sampler import DRAWN_LABELS, Example
from tokext_assets.training.student import KEPT, Student

COMMON_TOKENS, SAMPLED_TOKENS = 700, 768
TRUE_LABEL_SHARE = 0.3
DEPTHS = (0.34, 0.67, 0.9)
TEACHER_LENGTHS = 4
"""The base reads at most so many times an example's tokens. In some scripts it would need sixteen."""


@dataclass(frozen=True)
class Shortlist:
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
        self._pieces = {i: pieces or [0] for i, pieces in zip(plan.new_ids, plan.pieces, strict=True)}
        self._base_ids, self._base_size = student.base_ids.numpy(), min(len(plan.base.tokens), len(self.lm.head.weight))
        self._first_pieces = student.base_ids[plan.new_ids].to(student.device)
        of_kept = np.where(student.slots.numpy() == KEPT, frequencies, 0)
        self._common = self._base_ids[[*np.argsort(-of_kept, kind="stable")[:COMMON_TOKENS], *plan.new_ids]]
        shares = [TRUE_LABEL_SHARE, *[(1 - TRUE_LABEL_SHARE) / DRAWN_LABELS] * DRAWN_LABELS]
        self._label_shares = torch.tensor(shares, device=student.device)

    def of(
        self, batch: Sequence[Example], input_rows: Tensor, rows: Tensor, whitening: Tensor, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        """`rows` are the whitened output rows. Each loss is a sum over its positions, divided by all positions."""
        student, settings = self.student, self.settings
        ids, labels, scored, taught = (
            np.stack([getattr(example, name) for example in batch]) for name in ("ids", "labels", "scored", "taught")
        )
        taught &= bool(settings.hidden_weight or settings.distribution_weight)
        layers = student.layers(torch.from_numpy(ids[:, :-1]), input_rows, DEPTHS if settings.hidden_weight else ())
        of_teacher, taught = self._teacher(ids[:, :-1], taught)
        shortlist = self._shortlist(labels[scored | taught], of_teacher[-1] if of_teacher else None, rng)

        def log_probabilities(where: np.ndarray) -> Tensor:
            """The new tokens' columns, then the shortlist's."""
            hidden = layers[-1][torch.from_numpy(where)]
            new = self.lm.finish(student.with_bias_column(hidden) @ whitening.T @ rows.T)
            return torch.cat([new, self._logits(hidden, shortlist) + student.dropped[shortlist.ids]], 1).log_softmax(1)

        wanted = torch.from_numpy(labels[scored])
        slots, base_ids = student.slots[wanted].to(student.device), student.base_ids[wanted].to(student.device)
        columns = torch.where(slots == KEPT, len(rows) + self._column(shortlist, base_ids), slots)
        losses = {"next_token": -(log_probabilities(scored).gather(1, columns) @ self._label_shares).sum()}
        if of_teacher and settings.distribution_weight:
            losses["distribution"] = self._divergence(log_probabilities(taught), of_teacher[-1], shortlist)
        if of_teacher and settings.hidden_weight:
            pairs = zip(layers[:-1], of_teacher[:-1], strict=True)
            errors = [_relative_error(own[torch.from_numpy(taught)], theirs) for own, theirs in pairs]
            losses["hidden"] = sum(errors, torch.zeros((), device=student.device)) / max(1, len(errors))
        return {name: loss / scored.size for name, loss in losses.items()}

    @torch.no_grad()
    def _teacher(self, ids: np.ndarray, taught: np.ndarray) -> tuple[list[Tensor], np.ndarray]:
        """The base's states at the taught positions, and those positions: the ones that it had room to read."""
        limit, taught = min(self.lm.context_length, TEACHER_LENGTHS * ids.shape[1]), taught.copy()
        spelled: list[Tensor] = []
        places = []
        for row in np.flatnonzero(taught.any(1)):
            pieces = [self._pieces.get(i) or [self._base_ids[i]] for i in ids[row]]
            ends = np.cumsum(list(map(len, pieces))) - 1
            # The first position soaks up attention, and its huge state is the same for both.
            taught[row] &= (ends < limit) & (ends > 0)
            if taught[row].any():
                places.append(np.stack([np.full(taught[row].sum(), len(spelled)), ends[taught[row]]]))
                spelled.append(torch.from_numpy(np.concatenate(pieces)[: ends[taught[row]][-1] + 1]))
        if not spelled:
            return [], taught
        depths = DEPTHS if self.settings.hidden_weight else ()
        layers = self.lm.layers(torch.nn.utils.rnn.pad_sequence(spelled, batch_first=True), depths)
        return [layer[tuple(torch.from_numpy(np.concatenate(places, axis=1)))] for layer in layers], taught

    def _shortlist(self, labels: np.ndarray, of_teacher: Tensor | None, rng: np.random.Generator) -> Shortlist:
        certain = np.union1d(self._common, self._base_ids[labels])
        if of_teacher is not None:  # What the base would write in a reply is often rare in the corpus.
            likely = [self.lm.logits(part)[:, : self._base_size].topk(4).indices for part in of_teacher.split(128)]
            certain = np.union1d(certain, torch.cat(likely).cpu().numpy())
        others = np.setdiff1d(rng.integers(self._base_size, size=SAMPLED_TOKENS), certain)
        ids, head = torch.from_numpy(np.concatenate([certain, others])).to(self.student.device), self.lm.head
        log_counts = torch.zeros(len(ids), device=ids.device)
        log_counts[len(certain) :] = math.log(max(1, self._base_size - len(certain)) / max(1, len(others)))
        bias = None if head.bias is None else head.bias[ids].float()
        return Shortlist(ids, len(certain), self.lm.head_weight[ids], bias, log_counts)

    def _logits(self, hidden: Tensor, shortlist: Shortlist) -> Tensor:
        return (
            self.lm.finish(torch.nn.functional.linear(hidden, shortlist.weight, shortlist.bias)) + shortlist.log_counts
        )

    @staticmethod
    def _column(shortlist: Shortlist, base_ids: Tensor) -> Tensor:
        return torch.searchsorted(shortlist.ids[: shortlist.certain], base_ids)

    def _divergence(self, log_probabilities: Tensor, of_teacher: Tensor, shortlist: Shortlist) -> Tensor:
        """From the base's distribution to ours, in which a new token counts as its first piece."""
        new, kept = log_probabilities.exp().tensor_split([len(self._first_pieces)], dim=1)
        columns = self._column(shortlist, self._first_pieces)
        # `replace` prunes tokens, and we cannot be asked to write one that starts no new token either.
        unwritable = self.student.dropped[shortlist.ids].index_fill(0, columns, 0)
        theirs = (self._logits(of_teacher, shortlist) + unwritable).softmax(1)
        own = kept.index_add(1, columns, new)
        return (torch.xlogy(theirs, theirs) - theirs * (own + 1e-12).log()).sum()


def _relative_error(own: Tensor, theirs: Tensor) -> Tensor:
    """Against the spread of the base's states, since a few of their dimensions are huge and constant."""
    spread = (theirs - theirs.median(0).values).square().sum(1)
    return ((own - theirs).square().sum(1) / torch.maximum(spread, spread.median()).clamp(min=1e-6)).sum()
