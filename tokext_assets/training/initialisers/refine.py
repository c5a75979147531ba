"""`refine`: calibrates, then trains the new embeddings, and only those, through the frozen model."""

import math
from typing import Any

import numpy as np
import torch

from tokext_assets.checkpoint.context import Context, NewEmbeddings
from tokext_assets.corpus.documents import first_documents
from tokext_assets.training.initialisers.calibrated import SNIPPET_TOKENS, Calibration
from tokext_assets.training.initialisers.fitting import PRIOR, Fitter
from tokext_assets.training.initialisers.resumable import ResumableTraining
from tokext_assets.training.student import States

SNIPPETS, MIN_STEPS = 4, 128
"""The fewest snippets in a step. A GPU takes more, as long as that leaves so many steps."""
RATES = {"turn": 0.01, "shift": 0.03, "input_step": 0.1}
TIED_RATES = {"turn": 0.008, "shift": 0.02}
"""A tied embedding moves only in whitened space: a plain step that suits an input would jolt its logit."""
REPLAY_STEPS = 32
CURVE_POINTS = 5
CURVE_CHARS = 4000


def initialise(context: Context) -> NewEmbeddings:
    calibration = Calibration(context, context.job.settings.refine.tokens)
    trainer = _Trainer(calibration)
    trainer.run()
    trainer.measure()
    details = trainer.details() | {"heldout_curve": trainer.curve}
    return calibration.finish(trainer.fitter, States.joined(trainer.recent), details)


class _Trainer(ResumableTraining):
    name, resume_version = "refine", 1
    fitter: Fitter
    recent: list[States]

    def __init__(self, calibration: Calibration) -> None:
        self.calibration, self.budget = calibration, calibration.settings.refine
        batch = min(calibration.student.lm.tokens_at_once(training=True), self.budget.tokens // MIN_STEPS)
        self.snippets = max(SNIPPETS, batch // SNIPPET_TOKENS)
        step_tokens = self.snippets * calibration.target.snippet_tokens
        super().__init__(calibration.context.job.resume_file, self.budget.tokens, step_tokens, self.budget.minutes)
        self.rates = TIED_RATES if calibration.context.tied else RATES
        groups = [{"params": [getattr(calibration.embeddings, name)]} for name in self.rates]
        self.optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99))
        corpora = calibration.context.job.corpora()
        self.heldout = [
            text
            for corpus, _ in corpora
            for text in first_documents(corpus.heldout(), CURVE_CHARS // len(corpora), 400)
        ]
        if state := self.saved_state(calibration.student.device):
            calibration.embeddings.load_state_dict(state["rows"])
            self.optimizer.load_state_dict(state["optimizer"])
            reference, *self.recent = map(States.unpacked, state["states"])
            self.fitter = calibration.fitter(reference)
        else:
            self.fitter, states = calibration.calibrate()
            self.recent = [states[: self.step_tokens]]

    def train(self, rate: float) -> None:
        if self.done() * CURVE_POINTS >= len(self.curve):
            self.measure()
        calibration, fitter, embeddings = self.calibration, self.fitter, self.calibration.embeddings
        rng = np.random.default_rng([calibration.settings.seed, self.step])
        for group, peak in zip(self.optimizer.param_groups, self.rates.values(), strict=True):
            group["lr"] = peak * rate
        positions = calibration.target.snippets(self.snippets, calibration.settings.seed + 1, self.step * self.snippets)
        output_embeddings = embeddings.output_embeddings()
        states = calibration.student.forward(
            calibration.target, positions, embeddings.input_embeddings(output_embeddings)
        )
        loss = calibration.student.loss(states, output_embeddings, calibration.target.labels(states.positions, rng))
        # Recent states cost no forward pass, and steady the gradient of the output embeddings.
        replayed = fitter.cached_loss(States.joined(self.recent), output_embeddings, rng)
        prior = (
            PRIOR / 2 * embeddings.turn.square().sum() / (self.budget.tokens + calibration.settings.calibrated.tokens)
        )
        embeddings.zero_grad()
        (loss + replayed + fitter.retention_loss(output_embeddings, rng) + 2 * prior).backward()
        self.optimizer.step()
        self.recent = [*self.recent[1 - REPLAY_STEPS :], states.detached()]

    @torch.no_grad()
    def measure(self) -> None:
        student, embeddings = self.calibration.student, self.calibration.embeddings
        output_embeddings, nats = embeddings.output_embeddings(), 0.0
        opening = self.calibration.target.start
        limit = student.lm.context_length - len(opening) + 1
        documents = self.calibration.context.plan.text_encoder.encode_text(self.heldout)
        for ids in (whole[start : start + limit] for whole in documents for start in range(0, len(whole), limit)):
            hidden = student.hidden(torch.tensor([opening + ids[:-1]]), embeddings.input_embeddings(output_embeddings))
            states = student.states(np.arange(len(ids)), hidden[0, len(opening) - 1 :])
            nats += len(ids) * float(student.loss(states, output_embeddings, np.array(ids)[:, None]))
        bpb = nats / math.log(2) / sum(len(text.encode()) for text in self.heldout)
        self.curve.append({"tokens": self.step * self.step_tokens, "bpb": round(bpb, 4)})

    def state(self) -> dict[str, Any]:
        return {
            "rows": self.calibration.embeddings.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "states": [states.packed() for states in (self.fitter.reference_states, *self.recent)],
        }
