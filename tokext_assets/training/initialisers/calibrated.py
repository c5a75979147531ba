"""`calibrated`: embeddings fitted to what the model predicts on the corpus, from forward passes only.

Embeddings made from subtokens carry meaning but no frequency: every token that begins with a likely subtoken becomes as
likely as that subtoken, in every language. Calibration corrects the frequency, then fits each embedding to its
contexts.
"""

import math
from typing import Any

import numpy as np
import torch

from tokext_assets.checkpoint.context import Context, NewEmbeddings
from tokext_assets.checkpoint.initialisers.subword import mixture_of_subtokens
from tokext_assets.config.initialisers import CHARS_PER_TOKEN, CORPUS_CHARS
from tokext_assets.corpus.samples import mixed_sample
from tokext_assets.training.embeddings import TrainableEmbeddings
from tokext_assets.training.initialisers.fitting import Fitter
from tokext_assets.training.student import States, Student
from tokext_assets.training.token_stream import TokenStream

SNIPPET_TOKENS = 96
EPOCHS = 8
TIED_ROUNDS = 2


def initialise(context: Context) -> NewEmbeddings:
    calibration = Calibration(context)
    fitter, states = calibration.calibrate()
    return calibration.finish(fitter, states, {})


class Calibration:
    """The model, loaded once, with the text and the embeddings that are being fitted."""

    def __init__(self, context: Context, tokens: int | None = None) -> None:
        """`tokens` is the budget of an initialiser that has its own."""
        self.context, job = context, context.job
        self.settings = job.settings
        files = context.plan.extended.files
        budget = max(tokens or 0, self.settings.calibrated.tokens)
        target = mixed_sample(job.corpora(), max(CORPUS_CHARS, CHARS_PER_TOKEN * budget))
        reference = job.reference().train_sample(16 * self.settings.calibrated.reference_tokens, 600)
        lm = job.base.load(self.settings)
        self.student = Student(lm, context.plan)
        self.target, self.reference = (
            TokenStream(
                context.plan.text_encoder.encode_text(text), files.start_ids, min(SNIPPET_TOKENS, lm.context_length)
            )
            for text in (target, reference)
        )

        self.by_mean, self.by_first = (mixture_of_subtokens(context, weighting) for weighting in ("uniform", "first"))
        inputs, outputs, bias = context.matrices[0], context.matrix("output"), context.matrix("bias")
        start_input = context.with_special_tokens(self.by_mean.of(inputs), inputs)
        start_output = start_input
        if outputs:
            start_output = context.with_special_tokens(self.by_first.of(outputs), outputs)
        if bias:
            start_output = torch.cat([start_output, (self.by_first if outputs else self.by_mean).of(bias)], dim=1)
        self.embeddings = TrainableEmbeddings(start_input, start_output, context.tied).to(self.student.device)

    def collect(self, stream: TokenStream, tokens: int, skip: int = 0) -> States:
        count = math.ceil(min(tokens, len(stream.ids)) / stream.snippet_tokens)
        positions = stream.snippets(count, self.settings.seed, skip * count)
        return self.student.collect(stream, positions, self.embeddings.input_embeddings().detach())

    def fitter(self, reference_states: States, reference_ids: np.ndarray | None = None) -> Fitter:
        ids = self.reference.ids if reference_ids is None else reference_ids
        return Fitter(self.student, self.embeddings, self.target, ids, reference_states)

    def calibrate(self) -> tuple[Fitter, States]:
        budget = self.settings.calibrated
        rng = np.random.default_rng(self.settings.seed)
        fitter = self.fitter(self.collect(self.reference, budget.reference_tokens))
        # Fitting a tied embedding changes the input too, so the states are collected anew between fits.
        rounds = TIED_ROUNDS if self.context.tied else 1
        for round_ in range(rounds):
            states = self.collect(self.target, math.ceil(budget.tokens / rounds), round_)
            if round_ == 0:
                self.embeddings.adapt_to(
                    torch.cat([states.hidden, fitter.reference_states.hidden]), self.student.lm.scale
                )
                fitter.shift(states)
            fitter.fit(states, EPOCHS, rng)
        return fitter, states

    @torch.no_grad()
    def finish(self, fitter: Fitter, states: States, details: dict[str, Any]) -> NewEmbeddings:
        context = self.context
        input_embeddings, output_embeddings = (
            self.embeddings.input_embeddings().cpu(),
            self.embeddings.output_embeddings().cpu(),
        )
        head = context.matrix("output") or context.matrices[0]
        width = head.values.shape[1]
        by_role = {
            "input": input_embeddings,
            "output": output_embeddings[:, :width],
            "bias": output_embeddings[:, width:],
        }
        embeddings = {t.name: self.by_first.of(t) if t.role == "other" else by_role[t.role] for t in context.matrices}

        fitted = self.embeddings.output_embeddings()
        mean_row = torch.cat([head.mean, *(t.mean for t in context.matrices if t.role == "bias")])[None].to(fitted)
        sample = states[:2048]
        padding = (
            self.student.lm.finish(sample.hidden @ mean_row.T)[:, 0] - self.student.log_probabilities(sample, fitted)[1]
        )
        measured = {
            "device": str(self.student.device),
            "forward_dtype": self.student.lm.dtype,
            "reference_leak": float(fitter.mean_log_probabilities(fitter.reference_states, fitted).exp().sum()),
            "padding_probability": float(padding.exp().mean()) * len(context.plan.padding_ids),
        }
        return NewEmbeddings(embeddings, self.by_mean, measured | details)
