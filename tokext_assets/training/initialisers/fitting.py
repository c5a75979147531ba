"""Fits the new output embeddings to cached hidden states. No gradient passes through the model."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokext_assets.training.embeddings import TrainableEmbeddings
from tokext_assets.training.student import States, Student
from tokext_assets.training.token_stream import TokenStream
from tokext_assets.utils.notices import progress

BATCH = 1024
REFERENCE_BATCH = 512
REFERENCE_WEIGHT = 4.0
LEARNING_RATE = 0.01
PRIOR = 3.0
"""The precision of a normal prior on whitened steps. More text outweighs it."""
MIN_STEPS = 100
SHIFT_ROUNDS = 12


@dataclass(frozen=True)
class Fitter:
    student: Student
    embeddings: TrainableEmbeddings
    target: TokenStream
    reference_ids: np.ndarray
    """The token that follows, by the `positions` of `reference_states`."""
    reference_states: States

    def whitened(self) -> "Fitter":
        return replace(self, reference_states=self.reference_states.whitened(self.embeddings.whitening))

    def retention_loss(self, output_embeddings: Tensor, rng: np.random.Generator) -> Tensor:
        """The loss on reference text: where it holds no new token, just the probability that leaks to them."""
        states = self.reference_states[rng.integers(len(self.reference_states), size=REFERENCE_BATCH)]
        labels = self.reference_ids[states.positions, None]
        return REFERENCE_WEIGHT * self.student.loss_of_new_tokens(states, output_embeddings, labels)

    def cached_loss(self, states: States, output_embeddings: Tensor, rng: np.random.Generator) -> Tensor:
        batch = states[rng.integers(len(states), size=min(BATCH, len(states)))]
        return self.student.loss_of_new_tokens(batch, output_embeddings, self.target.labels(batch.positions, rng))

    @torch.no_grad()
    def mean_log_probabilities(self, states: States, output_embeddings: Tensor) -> Tensor:
        starts = range(0, len(states), BATCH)
        sums = [
            self.student.log_probabilities(states[i : i + BATCH], output_embeddings)[0].logsumexp(0) for i in starts
        ]
        return torch.stack(sums).logsumexp(0) - math.log(len(states))

    @torch.no_grad()
    def shift(self, states: States) -> None:
        """Shifts each embedding until the model emits its token about as often as the corpus does."""
        slots = self.student.slots
        frequencies = torch.from_numpy(self.target.frequencies(len(slots)))[slots >= 0].float().to(self.student.device)
        wanted = (frequencies + 0.5 / len(self.target.ids)).log()
        wanted += min(0.0, math.log(0.999) - float(wanted.logsumexp(0)))
        sample = states[:: max(1, len(states) // (4 * BATCH))].whitened(self.embeddings.whitening)
        for _ in range(SHIFT_ROUNDS):
            emitted = self.mean_log_probabilities(sample, self.embeddings.whitened_output())
            # Kept tokens cannot shift, so all new ones move against them instead.
            kept_wanted, kept_emitted = (
                torch.log1p(-p.logsumexp(0).exp().clamp(max=0.9999)) for p in (wanted, emitted)
            )
            self.embeddings.shift.add_(wanted - emitted + (kept_emitted - kept_wanted).clamp(-1, 1))

    def fit(self, states: States, epochs: float, rng: np.random.Generator) -> None:
        embeddings = self.embeddings
        steps = max(MIN_STEPS, int(epochs * len(states) / BATCH))
        groups: list[dict[str, Any]] = [{"params": [embeddings.turn], "weight_decay": PRIOR / len(states)}]
        optimizer = torch.optim.Adam([*groups, {"params": [embeddings.shift]}], betas=(0.9, 0.98), fused=True)
        # Whitening the states once spares every step a product of all embeddings with a square matrix.
        states, fitter = states.whitened(embeddings.whitening), self.whitened()
        for step in progress("fitting output embeddings", " steps", items=range(steps)):
            rate = LEARNING_RATE * schedule(step / steps)
            optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = rate, 3 * rate
            output_embeddings = embeddings.whitened_output()
            embeddings.zero_grad()
            (
                fitter.cached_loss(states, output_embeddings, rng) + fitter.retention_loss(output_embeddings, rng)
            ).backward()
            optimizer.step()


def schedule(done: float) -> float:
    """A short warm-up, then a straight line to zero."""
    return min(0.1 + 20 * done, 1 - done)
