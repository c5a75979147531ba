"""The model that is being trained.

It is the base, run with the new embeddings beside its own embedding matrices, so the teacher needs no second copy of
what is frozen. The base reads the subtokens of our tokens, and each of our positions lines up with the last subtoken of
its token.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.config.training import AdaptSettings
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.training.backbone import Backbone
from tokext_assets.training.embeddings import TrainableEmbeddings
from tokext_assets.training.examples import Example, Spelling
from tokext_assets.training.initialisers.distill_losses import TEACHER_LENGTHS
from tokext_assets.training.losses import LOSSES, Targets, loss_sums, loss_weights
from tokext_assets.training.student import KEPT, Student


class TrainableModel(nn.Module):
    def __init__(
        self, lm: CausalLM, plan: ResizePlan, embeddings: TrainableEmbeddings | None, settings: AdaptSettings
    ) -> None:
        """With no `rows` it is a control, whose examples are in the base's ids."""
        super().__init__()
        self.lm, self.settings, self.spelling = lm, settings, Spelling(plan)
        self.student, self.backbone = Student(lm, plan), Backbone(lm, settings)
        self.hf_model, self.embeddings = lm.model, embeddings
        slots, base_ids, base_rows = self.student.slots, self.student.base_ids, len(lm.head.weight)
        columns = torch.where(slots == KEPT, base_ids, base_rows + slots) if embeddings else torch.arange(base_rows)
        first_subtokens = base_ids[plan.new_ids if embeddings else []]
        dropped = self.student.dropped.cpu() if embeddings else torch.zeros(base_rows)
        # `replace` prunes tokens, and we cannot be asked to write one that starts no new token either.
        unwritable = dropped.index_fill(0, first_subtokens, 0)
        for name, tensor in (("columns", columns), ("first_subtokens", first_subtokens), ("dropped", dropped)):
            self.register_buffer(name, tensor, persistent=False)
        self.register_buffer("unwritable", unwritable, persistent=False)
        self.base_rows = base_rows
        self.log_share_apart: Tensor | None = None
        if embeddings and embeddings.tied:
            embeddings.input_step.requires_grad_(False)

    columns: Tensor
    first_subtokens: Tensor
    dropped: Tensor
    unwritable: Tensor

    def forward(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Something with the gradient of the weighted loss; and for each of `LOSSES`, its sum and its positions."""
        of_teacher, distillation_mask = self._teacher_states(examples)
        output_embeddings = self.embeddings.output_embeddings() if self.embeddings else None
        ids, loss_mask = (_padded([getattr(example, part) for example in examples]) for part in ("ids", "loss_mask"))
        hidden, device = self._hidden(ids[:, :-1], output_embeddings), self.columns.device
        where = tuple(torch.cat([distillation_mask.nonzero(), (loss_mask & ~distillation_mask).nonzero()]).T)
        columns = self.columns[ids.to(device)]
        replay = torch.tensor([example.replay for example in examples], device=device)
        strict = replay & (columns < self.base_rows).all(1)
        targets = Targets(
            columns[:, 1:][where], ids[where], loss_mask[where].to(device), replay[where[0]], strict[where[0]]
        )
        return self._through_the_head(hidden[where], output_embeddings, of_teacher, targets)

    def reader(self) -> Any:
        """Stands in for a loaded checkpoint, where the probes are read."""
        return _Reader(self)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.columns.device.type, torch.bfloat16, self.lm.dtype == "bfloat16")

    def _hidden(self, ids: Tensor, output_embeddings: Tensor | None) -> Tensor:
        with self.autocast():
            if self.embeddings is None:
                return self.lm.hidden(ids).float()
            return self.student.hidden(ids, self.embeddings.input_embeddings(output_embeddings))

    def _teacher_states(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """At the distilled positions; and those positions, which are the ones that the base had room to read."""
        spelled, places, masks = [], [], []
        for example in examples:
            read = example.ids[:-1]
            ids, counts = self.spelling.of(read) if self.embeddings else (read, np.ones(len(read), int))
            ends = np.cumsum(counts) - 1
            masks.append(
                mask := example.distillation_mask & (ends < min(self.lm.context_length, TEACHER_LENGTHS * len(read)))
            )
            if mask.any():
                spelled.append(ids[: ends[mask][-1] + 1])
                places.append(torch.from_numpy(ends[mask]))
        # Under FSDP every process must pass through the layers equally often, and elsewhere padding would be waste.
        together = self.settings.parallel == "fsdp" or self.columns.is_cuda
        groups = [spelled or [np.zeros(1, int)]] if together else [[ids] for ids in spelled]
        with self.backbone.teacher() as teacher, self.autocast():
            hidden = [states for group in groups for states in teacher.hidden(_padded(group))]
        states = [own[at].float() for own, at in zip(hidden, places, strict=False)]
        return torch.cat(states) if states else self.dropped.new_zeros(0), _padded(masks)

    def head(self, output_embeddings: Tensor | None) -> list[Any]:
        """In float32."""
        head = self.lm.head
        weight = head.weight if head.weight.requires_grad else self.lm.head_weight
        return [weight, head.bias, output_embeddings]

    def _logits(self, hidden: Tensor, weight: Any, bias: Tensor | None, output_embeddings: Tensor | None) -> Tensor:
        kept = self.lm.finish(nn.functional.linear(hidden, weight, bias)) + self.dropped
        if output_embeddings is None:
            return kept
        return torch.cat([kept, self.lm.finish(self.student.with_bias_column(hidden) @ output_embeddings.T)], dim=1)

    def _through_the_head(
        self, hidden: Tensor, output_embeddings: Tensor | None, of_teacher: Tensor, targets: Targets
    ) -> tuple[Tensor, Tensor]:
        """A few positions at a time, each differentiated at once, so that no whole tensor of logits exists."""
        head = self.head(output_embeddings)
        leaves = [None if part is None else part.detach().requires_grad_(part.requires_grad) for part in head]
        states, totals = hidden.detach().requires_grad_(), hidden.new_zeros(len(LOSSES), 2)
        weights = hidden.new_tensor(loss_weights(self.settings))
        for start in range(0, len(hidden), self.lm.positions_at_once):
            part = slice(start, start + self.lm.positions_at_once)
            own = self._logits(states[part], *leaves).log_softmax(1)
            wanted = Targets(*(column[part] for column in vars(targets).values()))
            sums = loss_sums(own, self._teacher_logits(of_teacher[part], wanted), wanted, self.first_subtokens)
            (sums[:, 0] @ weights).backward()
            totals += sums.detach()
        pairs = [
            (a, b) for a, b in zip([hidden, *head], [states, *leaves], strict=True) if a is not None and b is not None
        ]
        terms = [(a * (0 if b.grad is None else b.grad)).sum() for a, b in pairs if a.requires_grad]
        return torch.stack(terms).sum(), totals

    def _teacher_logits(self, states: Tensor, targets: Targets) -> Tensor | None:
        if not (count := len(states)):
            return None
        with self.backbone.teacher() as teacher:
            logits = teacher.logits(states) + self.unwritable
        if self.log_share_apart is not None:
            apart = self.log_share_apart.index_select(0, targets.previous[:count]).to(logits.device).to_dense()
            logits[:, : apart.shape[1]] += apart * ~targets.strict[:count, None]
        return logits


class _Reader:
    def __init__(self, model: TrainableModel) -> None:
        self.model, lm = model, model.lm
        self.head, self.context_length, self.dtype = lm.head, lm.context_length, lm.dtype
        self.output_embeddings = model.embeddings.output_embeddings().detach() if model.embeddings else None

    def hidden(self, ids: Tensor) -> Tensor:
        return self.model._hidden(ids, self.output_embeddings)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.model._logits(hidden, *self.model.head(self.output_embeddings))[:, self.model.columns]


def _padded(arrays: Sequence[np.ndarray]) -> Tensor:
    padded = pad_sequence([torch.from_numpy(np.ascontiguousarray(array)) for array in arrays], batch_first=True)
    return padded if padded.dtype == torch.bool else padded.long()
