"""`distill`: trains only the new embeddings, until the frozen model reads a new token as it reads its subtokens."""

from typing import Any

import numpy as np
import torch

from tokext_assets.checkpoint.context import Context, NewEmbeddings
from tokext_assets.tokenizer.chat_template import dialogue, is_chat_model
from tokext_assets.training.initialisers.calibrated import Calibration
from tokext_assets.training.initialisers.distill_losses import Losses
from tokext_assets.training.initialisers.fitting import Fitter
from tokext_assets.training.initialisers.resumable import ResumableTraining
from tokext_assets.training.initialisers.retention import reference_states, retention_loss
from tokext_assets.training.initialisers.shared_embeddings import SharedEmbeddings, starting_embeddings
from tokext_assets.training.sampler import ExampleSampler, LabelledExample
from tokext_assets.training.student import States
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import warn

LEAST_TOKENS, TOKENS_PER_NEW_TOKEN, MAX_EPOCHS = 130_000, 30, 4
"""The default budget, and the most times that it may go through a small corpus."""
EXAMPLE_TOKENS, EXCHANGE_TOKENS = 96, 80
MIN_EXAMPLES, MIN_STEPS = 2, 400
START_SHARE, START_EPOCHS, REFERENCE_SHARE = 0.08, 4, 0.08
RATES = {"own.turn": 0.01, "own.shift": 0.03, "own.input_step": 0.1, "link": 0.01}
RATES |= {"shared_turn": 0.001, "shared_input_step": 0.01}
TIED_RATES = {"own.turn": 0.004, "own.shift": 0.012, "shared_turn": 0.0004}
DECAY = 0.5
"""Of each embedding's own output step, which a rare token would otherwise fit to its few examples."""
RETENTION_WEIGHT = 12.0
DIALOGUE_SHARE, DISTILLED_SHARE = 0.4, 0.4
COPY_TASK_SHARE, TIED_COPY_TASK_SHARE = 0.55, 0.3
"""A tied embedding is written as it was read. Untied ones must learn to match, which takes more copy tasks."""
CURVE_POINTS = 10
_GOLDEN = (5**0.5 - 1) / 2


def initialise(context: Context) -> NewEmbeddings:
    budget = context.job.settings.distill.tokens or default_tokens(len(context.plan.new_ids))
    calibration = Calibration(context, budget)
    trainer = _Trainer(calibration)
    trainer.run()
    trainer.embeddings.settle()
    read, count = trainer.embeddings_read(), len(context.plan.new_ids)
    details = trainer.details() | {"losses": trainer.curve, "dialogues": trainer.chat, "rows_read": read}
    if unread := count - read:
        warn(
            f"{unread:,} of {count:,} new tokens occurred in no training example, so the model may not read them. "
            "Raise distill.tokens, or lower extension_size."
        )
    return calibration.finish(trainer.fitter, calibration.collect(calibration.target, 256), details)


def default_tokens(new_tokens: int) -> int:
    return LEAST_TOKENS + TOKENS_PER_NEW_TOKEN * new_tokens


class _Trainer(ResumableTraining):
    name, resume_version = "distill", 1

    def __init__(self, calibration: Calibration) -> None:
        context, stream, student = calibration.context, calibration.target, calibration.student
        self.calibration, self.settings, self.seed = (
            calibration,
            calibration.settings.distill,
            calibration.settings.seed,
        )
        plan, files = context.plan, context.plan.extended.files
        self.chat = is_chat_model(files)
        opening = len(files.encode([dialogue(files, ["?"])])[0]) if self.chat else 0
        length = min(max(EXAMPLE_TOKENS, opening + EXCHANGE_TOKENS), student.lm.context_length)
        tokens = self.settings.tokens or min(default_tokens(len(plan.new_ids)), MAX_EPOCHS * len(stream.ids))
        self.batch = max(MIN_EXAMPLES, min(student.lm.tokens_at_once(training=True), tokens // MIN_STEPS) // length)
        super().__init__(context.job.resume_file, tokens, self.batch * length, self.settings.minutes)

        own = calibration.embeddings = starting_embeddings(context, calibration.embeddings).to(student.device)
        self.embeddings = SharedEmbeddings(own, plan, self.settings.share_rows).to(student.device)
        self.rates = TIED_RATES if own.tied else RATES
        given = self.settings.echo_share
        self.echo_share = given if given is not None else TIED_COPY_TASK_SHARE if own.tied else COPY_TASK_SHARE
        groups = [
            {"params": [self.embeddings.get_parameter(name)], "weight_decay": DECAY if name == "own.turn" else 0.0}
            for name in self.rates
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), eps=1e-10, fused=True)
        self.sampler = ExampleSampler(stream, plan, length, self.seed)
        self.losses = Losses(student, plan, stream.frequencies(len(student.slots)), self.settings)
        self.recent: list[dict[str, float]] = []
        self.read = torch.zeros(len(student.slots), dtype=torch.bool)
        if state := self.saved_state(student.device):
            self.embeddings.load_state_dict(state["rows"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.fitter, self.recent = self._fitter(States.unpacked(state["reference"])), state["recent"]
            self.sampler.turn, self.read = state["turn"], state["read"].cpu()
        else:
            self.fitter = self._start(tokens)
        self.reference = self.fitter.whitened().reference_states

    def _start(self, tokens: int) -> Fitter:
        """A short calibration: forward passes fit the output embeddings far more cheaply than training does."""
        calibration, budget = self.calibration, self.calibration.settings.calibrated
        student, embeddings = calibration.student, calibration.embeddings
        count = max(min(budget.reference_tokens, tokens), int(REFERENCE_SHARE * tokens))
        fitter = self._fitter(
            reference_states(calibration.context, student, embeddings.input_embeddings().detach(), count)
        )
        states = calibration.collect(calibration.target, min(budget.tokens, max(2000, int(START_SHARE * tokens))))
        embeddings.adapt_to(torch.cat([states.hidden, fitter.reference_states.hidden]), student.lm.scale)
        fitter.shift(states)
        fitter.fit(states, START_EPOCHS, np.random.default_rng(self.seed))
        return fitter

    def _fitter(self, reference: States) -> Fitter:
        return self.calibration.fitter(reference, np.arange(len(self.calibration.student.slots)))

    def train(self, rate: float) -> None:
        rng, settings, student = np.random.default_rng([self.seed, self.step]), self.settings, self.calibration.student
        for group, peak in zip(self.optimizer.param_groups, self.rates.values(), strict=True):
            group["lr"] = peak * rate
        batch = [self._example(self.step * self.batch + index, rng) for index in range(self.batch)]
        self.read[np.concatenate([example.ids[:-1] for example in batch])] = True
        inputs, outputs = self.embeddings()
        losses = self.losses.of(batch, inputs, outputs, self.embeddings.own.whitening, rng)
        losses["leak"] = retention_loss(student, self.reference, outputs, self.step_tokens // 2, rng)
        weights = {
            "next_token": settings.next_token_weight,
            "hidden": settings.hidden_weight,
            "distribution": settings.distribution_weight,
            "leak": RETENTION_WEIGHT,
        }
        self.embeddings.zero_grad()
        torch.stack([weights[name] * loss for name, loss in losses.items()]).sum().backward()
        if not torch.nn.utils.clip_grad_norm_(self.embeddings.parameters(), 1.0).isfinite():
            raise UserError(f"distill's loss is not finite in {student.lm.dtype}. Set init.dtype=float32.")
        self.optimizer.step()
        self._note({name: float(loss.detach()) for name, loss in losses.items()})

    def _example(self, number: int, rng: np.random.Generator) -> LabelledExample:
        """Multiples of the golden ratio spread evenly, so that every few steps hold each kind in its share."""
        place, copy_share = number * _GOLDEN % 1, self.echo_share
        if self.chat and (place := (place - DIALOGUE_SHARE) / (1 - DIALOGUE_SHARE)) < 0:
            return self.sampler.dialogue(rng)
        if place < copy_share:
            return self.sampler.copy_task(rng, swaps=place < copy_share / 2)
        return self.sampler.text(rng, distils=place > 1 - DISTILLED_SHARE * (1 - copy_share))

    def _note(self, losses: dict[str, float]) -> None:
        self.recent.append(losses)
        if len(self.recent) >= self.steps // CURVE_POINTS:
            names = dict.fromkeys(name for each in self.recent for name in each)
            means = {
                name: round(sum(each.get(name, 0) for each in self.recent) / len(self.recent), 4) for name in names
            }
            self.curve.append({"tokens": (self.step + 1) * self.step_tokens} | means)
            self.recent = []

    def embeddings_read(self) -> int:
        """How many embeddings stood in some example."""
        return int(self.read[self.calibration.context.plan.new_ids].sum())

    def state(self) -> dict[str, Any]:
        return {
            "rows": self.embeddings.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "reference": self.fitter.reference_states.packed(),
            "recent": self.recent,
            "read": self.read,
            "turn": self.sampler.turn,
        }
