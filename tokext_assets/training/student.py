"""The base model, run as if it already had the new embeddings.

Its own weights are never touched: extended ids are fed to it as base ids, a hook swaps in the new input embeddings, and
the logits of the new tokens are computed beside its head. So base embeddings stay identical by construction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.training.token_stream import TokenStream
from tokext_assets.utils.notices import progress

KEPT = -1


@dataclass(frozen=True)
class States:
    """All that the loss needs of a forward pass, for any output embeddings. Flat, by position."""

    positions: np.ndarray
    hidden: Tensor
    """With a last column of ones if the head has a bias, so that a bias is one more column of an embedding."""
    kept_log_mass: Tensor
    """The log of the kept tokens' summed exponentiated logits."""

    def __getitem__(self, index: Any) -> "States":
        return States(self.positions[index], self.hidden[index], self.kept_log_mass[index])

    def __len__(self) -> int:
        return len(self.positions)

    def detached(self) -> "States":
        return States(self.positions, self.hidden.detach(), self.kept_log_mass.detach())

    def whitened(self, whitening: Tensor) -> "States":
        return States(self.positions, self.hidden @ whitening.T, self.kept_log_mass)

    def packed(self) -> dict[str, Tensor]:
        """For `torch.load`, which takes only tensors."""
        return vars(self) | {"positions": torch.from_numpy(self.positions)}

    @classmethod
    def unpacked(cls, packed: dict[str, Tensor]) -> "States":
        return cls(packed["positions"].cpu().numpy(), packed["hidden"], packed["kept_log_mass"])

    @classmethod
    def joined(cls, parts: list["States"]) -> "States":
        positions = np.concatenate([part.positions for part in parts])
        return cls(positions, torch.cat([p.hidden for p in parts]), torch.cat([p.kept_log_mass for p in parts]))


class Student:
    def __init__(self, lm: CausalLM, plan: ResizePlan) -> None:
        self.lm, self.device = lm, lm.head.weight.device
        self._embeddings = lm.model.get_input_embeddings()
        size = len(plan.extended.tokens)
        self.slots = torch.full((size,), KEPT)
        self.slots[plan.new_ids] = torch.arange(len(plan.new_ids))
        # A per-layer matrix sees a new token as its first subtoken, whose embedding it is saved with.
        self.base_ids = torch.zeros(size, dtype=torch.long)
        self.base_ids[plan.kept_ids] = plan.old_ids
        self.base_ids[plan.new_ids] = torch.tensor(
            [subtokens[0] if subtokens else 0 for subtokens in plan.subtokens]
        ).long()
        self.dropped = torch.full((len(lm.head.weight),), -torch.inf, device=self.device)
        self.dropped[plan.old_ids] = 0
        # Gemma's embedding module multiplies its embeddings by the root of their width.
        candidates = plan.old_ids[:: 1 + len(plan.old_ids) // 4096].to(self._embeddings.weight.device)
        # Reserved embeddings may be zeros, which say nothing of the scale.
        probe = candidates[self._embeddings.weight[candidates].float().norm(dim=1).argsort()[-64:]]
        self._input_scale = float(
            self._embeddings(probe).float().norm() / self._embeddings.weight[probe].float().norm()
        )

    def forward(self, stream: TokenStream, positions: np.ndarray, input_embeddings: Tensor) -> States:
        hidden = self.hidden(torch.from_numpy(stream.inputs(positions)), input_embeddings).flatten(0, 1)
        return self.states(positions.flatten(), hidden)

    def hidden(self, ids: Tensor, input_embeddings: Tensor) -> Tensor:
        return self.layers(ids, input_embeddings, ())[-1]

    def layers(self, ids: Tensor, input_embeddings: Tensor, depths: Sequence[float]) -> list[Tensor]:
        with self._embeddings.register_forward_hook(
            lambda _, __, embeddings: self.with_new_inputs(embeddings, ids, input_embeddings)
        ):
            return self.lm.layers(self.base_ids[ids], depths)

    def with_new_inputs(self, embedded: Tensor, ids: Tensor, input_embeddings: Tensor) -> Tensor:
        if not len(input_embeddings):
            return embedded
        slots = self.slots[ids].to(input_embeddings.device)
        new = (torch.nn.functional.embedding(slots.clamp(min=0), input_embeddings) * self._input_scale).to(embedded)
        return torch.where((slots != KEPT)[..., None].to(embedded.device), new, embedded)

    def states(self, positions: np.ndarray, hidden: Tensor) -> States:
        parts = hidden.split(self.lm.positions_at_once)
        mass = torch.cat([(self.lm.logits(part) + self.dropped).logsumexp(1) for part in parts])
        return States(positions, self.with_bias_column(hidden), mass)

    def with_bias_column(self, hidden: Tensor) -> Tensor:
        return hidden if self.lm.head.bias is None else torch.nn.functional.pad(hidden, (0, 1), value=1.0)

    @torch.no_grad()
    def collect(self, stream: TokenStream, positions: np.ndarray, input_embeddings: Tensor) -> States:
        count = max(1, self.lm.tokens_at_once(training=False) // stream.snippet_tokens)
        starts = progress("forward passes", " batches", items=range(0, len(positions), count))
        return States.joined([self.forward(stream, positions[i : i + count], input_embeddings) for i in starts])

    def log_probabilities(self, states: States, output_embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Of each new token, [position, token]; and the log of the normaliser."""
        logits = self.lm.finish(states.hidden @ output_embeddings.T)
        normaliser = torch.logaddexp(states.kept_log_mass, logits.logsumexp(1))
        return logits - normaliser[:, None], normaliser

    def loss(self, states: States, output_embeddings: Tensor, labels: np.ndarray) -> Tensor:
        """Cross-entropy in nats, averaged over positions and their labels."""
        ids = torch.from_numpy(labels)
        position, column = (self.slots[ids].to(self.device) == KEPT).nonzero(as_tuple=True)
        base_ids = self.base_ids[ids].to(self.device)[position, column]
        head = self.lm.head
        products = (states.hidden[position, : head.weight.shape[1]] * self.lm.head_weight[base_ids]).sum(1)
        kept = self.lm.finish(products if head.bias is None else products + head.bias[base_ids].float())
        return self.loss_of_new_tokens(states, output_embeddings, labels) - kept.sum() / labels.size

    def loss_of_new_tokens(self, states: States, output_embeddings: Tensor, labels: np.ndarray) -> Tensor:
        """The part of `loss` that the new embeddings can change. They and the states may be in any one basis."""
        slots = self.slots[torch.from_numpy(labels)].to(self.device)
        logits = self.lm.finish(states.hidden @ output_embeddings.T)
        normaliser = torch.logaddexp(states.kept_log_mass, logits.logsumexp(1))
        return normaliser.mean() - (logits.gather(1, slots.clamp(min=0)) * (slots != KEPT)).mean()
