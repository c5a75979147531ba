"""Fits the new output embeddings to what the model predicts on the corpus, from forward passes only.

Embeddings made from subtokens carry meaning but no frequency: every token that begins with a likely subtoken becomes as
likely as that subtoken, in every language. Calibration corrects the frequency, then fits each embedding to its
contexts.
"""

import math
from dataclasses import replace

import numpy as np
import torch

from tokext_assets.training import presets
from tokext_assets.training.examples import Batch, States
from tokext_assets.training.loop import Trainer
from tokext_assets.training.losses import Objective
from tokext_assets.training.model import KEPT, ExtendedModel
from tokext_assets.training.states import NOT_FINITE, Progress
from tokext_assets.training.token_stream import TokenStream
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import progress

SHIFT_ROUNDS, SHIFT_POSITIONS = 12, 4096


def collect(
    model: ExtendedModel, stream: TokenStream, tokens: int, seed: int, round_: int = 0
) -> tuple[States, np.ndarray]:
    """With their positions in the stream. Each round has other ones."""
    count = math.ceil(min(tokens, len(stream.ids)) / stream.snippet_tokens)
    positions = stream.snippets(count, seed, round_ * count)
    size = max(1, model.lm.tokens_at_once(training=False) // stream.snippet_tokens)
    parts = progress("forward passes", " batches", items=np.split(positions, range(size, count, size)))
    found = [model.states(torch.from_numpy(stream.inputs(own)), torch.from_numpy(stream.ids[own])) for own in parts]
    return States.joined(found), positions.flatten()


def calibrate(
    model: ExtendedModel, stream: TokenStream, retained: States, tokens: int, epochs: int, rounds: int, seed: int
) -> None:
    """Fitting a tied embedding changes the input too, so each of the `rounds` collects its states anew."""
    for round_ in range(rounds):
        states, positions = collect(model, stream, math.ceil(tokens / rounds), seed, round_)
        if round_ == 0:
            hidden = torch.cat([states.hidden, retained.hidden])
            model.begin_with(model.embeddings.values().whitened_for(hidden, model.lm.scale), ["shift"])
            _shift(model, stream, states[:: max(1, len(states) // SHIFT_POSITIONS)])
        _fit(model, stream, states, positions, retained, epochs, seed)


def with_retained(batches: list[Batch], retained: States, step_tokens: int, rng: np.random.Generator) -> list[Batch]:
    drawn = retained[rng.integers(len(retained), size=step_tokens // 2)]
    return [replace(batches[0], cached={**batches[0].cached, "leak": drawn}), *batches[1:]]


def require_finite(run: Progress, model: ExtendedModel) -> None:
    if run.ended == NOT_FINITE:
        raise UserError(f"the initialiser's loss is not finite in {model.dtype}. Set init.dtype=float32.")


@torch.no_grad()
def _shift(model: ExtendedModel, stream: TokenStream, states: States) -> None:
    """Until the model emits each token about as often as the corpus does."""
    frequencies = torch.from_numpy(stream.frequencies(len(model.slots)))[model.slots != KEPT].float().to(model.device)
    wanted = (frequencies + 0.5 / len(stream.ids)).log()
    wanted += min(0.0, math.log(0.999) - float(wanted.logsumexp(0)))
    for _ in range(SHIFT_ROUNDS):
        emitted = model.mean_log_probabilities(states, model.embeddings.whitened_outputs())
        # Kept tokens cannot shift, so all new ones move against them instead.
        kept_wanted, kept_emitted = (torch.log1p(-p.logsumexp(0).exp().clamp(max=0.9999)) for p in (wanted, emitted))
        model.embeddings.shift.add_(wanted - emitted + (kept_emitted - kept_wanted).clamp(-1, 1))


def _fit(
    model: ExtendedModel,
    stream: TokenStream,
    states: States,
    positions: np.ndarray,
    retained: States,
    epochs: int,
    seed: int,
) -> None:
    preset = presets.of_fit(len(states), epochs)

    def batches(step: int) -> list[Batch]:
        rng = np.random.default_rng([seed, step])
        at = rng.integers(len(states), size=preset.step_tokens)
        drawn = replace(states[at], labels=torch.from_numpy(stream.labels(positions[at], rng)))
        return with_retained([Batch(len(at), cached={"next_token": drawn})], retained, len(at), rng)

    require_finite(Trainer(Objective(model, preset), batches).run(), model)
