"""`refine`: calibrates, then trains the new rows, and only those, through the frozen model."""

import io
import math
import time
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from tokext_assets.corpus.documents import leading
from tokext_assets.embeddings.context import Context, NewRows
from tokext_assets.embeddings.engines.calibrated import Calibration
from tokext_assets.embeddings.fitting import PRIOR, Fitter, schedule
from tokext_assets.embeddings.student import States
from tokext_assets.files import write_bytes
from tokext_assets.notices import log, progress

RESUME_VERSION = 1
SNIPPETS = 4
RATES = {"turn": 0.01, "shift": 0.03, "input_step": 0.1}
TIED_RATES = {"turn": 0.008, "shift": 0.02}
"""A tied row moves only in whitened space: a plain step that suits an input would jolt its logit."""
REPLAY_STEPS = 32
SAVE_EVERY_SECONDS = 60
CURVE_POINTS = 5
CURVE_CHARS = 4000


def initialise(context: Context) -> NewRows:
    calibration = Calibration(context)
    trainer = _Trainer(calibration)
    trainer.run()
    details = {"tokens_trained": trainer.step * trainer.step_tokens, "heldout_curve": trainer.curve}
    return calibration.finish(
        trainer.fitter, States.joined(trainer.recent), details | {"resumed_at_step": trainer.resumed}
    )


class _Trainer:
    """Each step draws from its own seed, so that a resumed run ends with the rows that an unbroken one would."""

    fitter: Fitter
    recent: list[States]

    def __init__(self, calibration: Calibration) -> None:
        self.calibration, self.budget = calibration, calibration.settings.refine
        self.file = calibration.context.job.resume_file
        self.step_tokens = SNIPPETS * calibration.target.snippet_tokens
        self.steps = math.ceil(self.budget.tokens / self.step_tokens)
        self.rates = TIED_RATES if calibration.context.tied else RATES
        groups = [{"params": [getattr(calibration.rows, name)]} for name in self.rates]
        self.optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99))
        self.step, self.seconds, self.resumed = 0, 0.0, 0
        self.curve: list[dict[str, float]] = []
        corpora = calibration.context.job.corpora()
        self.heldout = [
            text for corpus, _ in corpora for text in leading(corpus.heldout(), CURVE_CHARS // len(corpora), 400)
        ]
        if not self._resume():
            self.fitter, states = calibration.calibrate()
            self.recent = [states[: self.step_tokens]]

    def run(self) -> None:
        saved = time.monotonic()
        with progress("refining", " steps", self.steps) as bar:
            bar.update(self.step)
            while (done := self._done()) < 1:
                started = time.monotonic()
                if done * CURVE_POINTS >= len(self.curve):
                    self._measure()
                self._train(schedule(done))
                self.step += 1
                self.seconds += time.monotonic() - started
                bar.update()
                if time.monotonic() - saved >= SAVE_EVERY_SECONDS:
                    self._save()
                    saved = time.monotonic()
        self._measure()

    def _done(self) -> float:
        return max(self.step / self.steps, self.seconds / (60 * self.budget.minutes) if self.budget.minutes else 0)

    def _train(self, rate: float) -> None:
        calibration, fitter, rows = self.calibration, self.fitter, self.calibration.rows
        rng = np.random.default_rng([calibration.settings.seed, self.step])
        for group, peak in zip(self.optimizer.param_groups, self.rates.values(), strict=True):
            group["lr"] = peak * rate
        positions = calibration.target.snippets(SNIPPETS, calibration.settings.seed + 1, self.step * SNIPPETS)
        output_rows = rows.output_rows()
        states = calibration.student.forward(calibration.target, positions, rows.input_rows(output_rows))
        loss = calibration.student.loss(states, output_rows, calibration.target.labels(states.positions, rng))
        # Recent states cost no forward pass, and steady the gradient of the output rows.
        replayed = fitter.cached_loss(States.joined(self.recent), output_rows, rng)
        prior = PRIOR / 2 * rows.turn.square().sum() / (self.budget.tokens + calibration.settings.calibrated.tokens)
        rows.zero_grad()
        (loss + replayed + fitter.leak(output_rows, rng) + 2 * prior).backward()
        self.optimizer.step()
        self.recent = [*self.recent[1 - REPLAY_STEPS :], states.detached()]

    @torch.no_grad()
    def _measure(self) -> None:
        student, rows = self.calibration.student, self.calibration.rows
        output_rows, nats = rows.output_rows(), 0.0
        limit, prefix = self.calibration.context_length, self.calibration.target.prefix
        documents = self.calibration.context.plan.extended.files.encode(self.heldout)
        for ids in (whole[start : start + limit] for whole in documents for start in range(0, len(whole), limit)):
            hidden = student.hidden(torch.tensor([[prefix, *ids[:-1]]]), rows.input_rows(output_rows))
            states = student.states(np.arange(len(ids)), hidden[0])
            nats += len(ids) * float(student.loss(states, output_rows, np.array(ids)[:, None]))
        bpb = nats / math.log(2) / sum(len(text.encode()) for text in self.heldout)
        self.curve.append({"tokens": self.step * self.step_tokens, "bpb": round(bpb, 4)})

    def _save(self) -> None:
        state = {
            "format_version": RESUME_VERSION,
            "rows": self.calibration.rows.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "progress": (self.step, self.seconds, self.curve),
            "states": [_packed(states) for states in (self.fitter.reference_states, *self.recent)],
        }
        torch.save(state, buffer := io.BytesIO())
        write_bytes(self.file, buffer.getvalue())

    def _resume(self) -> bool:
        if not self.file.is_file():
            return False
        state = torch.load(self.file, self.calibration.student.device, weights_only=True)
        if state["format_version"] != RESUME_VERSION:
            return False
        self.calibration.rows.load_state_dict(state["rows"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.step, self.seconds, self.curve = state["progress"]
        reference, *self.recent = (States(**s | {"positions": s["positions"].cpu().numpy()}) for s in state["states"])
        self.fitter, self.resumed = self.calibration.fitter(reference), self.step
        log.info("resuming refine at step %d of %d", self.step, self.steps)
        return True


def _packed(states: States) -> dict[str, Any]:
    return asdict(states) | {"positions": torch.from_numpy(states.positions)}
