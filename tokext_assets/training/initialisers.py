"""`calibrated`, `refine` and `distill`: the initialisers that run the frozen base, and train only new embeddings."""

import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from tokext_assets.checkpoint.context import Context, NewEmbeddings
from tokext_assets.checkpoint.initialisers.subword import mixture_of_subtokens
from tokext_assets.corpus.documents import first_documents
from tokext_assets.corpus.samples import mixed_sample
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.runtime import InTransformers
from tokext_assets.training import presets
from tokext_assets.training.calibration import calibrate, collect, require_finite, with_retained
from tokext_assets.training.embeddings import EARLY_STATE, Embeddings
from tokext_assets.training.examples import Batch, States
from tokext_assets.training.features import features_of
from tokext_assets.training.loop import Trainer
from tokext_assets.training.losses import Objective
from tokext_assets.training.mixture import TARGET, DataMixture, example_length, passes
from tokext_assets.training.model import ExtendedModel
from tokext_assets.training.process_group import ProcessGroup
from tokext_assets.training.retention import reference_states
from tokext_assets.training.states import NOT_FINITE, Point, Progress, Reporter, started
from tokext_assets.training.token_stream import TokenStream
from tokext_assets.utils.notices import warn

SNIPPET_TOKENS, EPOCHS, TIED_ROUNDS = 96, 8, 2
CURVE_CHARS = 4000
LEAST_TOKENS, TOKENS_PER_NEW_TOKEN, MAX_EPOCHS = 130_000, 30, 4
"""The default budget of `distill`, and the most times that it may go through a small corpus."""
START_SHARE, START_EPOCHS = 0.08, 4
"""Of its calibration: forward passes fit the output embeddings far more cheaply than training does."""
LAST_SUBTOKEN_SHARE, DISTINCTION = 0.5, 0.4


def calibrated(context: Context) -> NewEmbeddings:
    run = _Run(context, _by_subtokens(context))
    return run.finish(run.calibrate(), {})


def refine(context: Context) -> NewEmbeddings:
    run, corpora = _Run(context, _by_subtokens(context)), context.job.corpora()
    heldout = [
        text for corpus, _ in corpora for text in first_documents(corpus.heldout(), CURVE_CHARS // len(corpora), 400)
    ]

    def validate(point: Point, _: bool) -> bool:
        point.bpb = round(run.bpb(heldout), 4)
        return False

    retained = run.begin(run.calibrate)
    progress = run.train(presets.of_refine(context.job.settings.refine, context.tied), retained, validate)
    return run.finish(
        retained, _details(progress) | {"heldout_curve": [{"tokens": p.tokens, "bpb": p.bpb} for p in progress.curve]}
    )


def distill(context: Context) -> NewEmbeddings:
    settings, count = context.job.settings, len(context.plan.new_ids)
    run, budget = _Run(context, start := _distinct(context)), settings.calibrated
    tokens = settings.distill.tokens or min(
        LEAST_TOKENS + TOKENS_PER_NEW_TOKEN * count, MAX_EPOCHS * len(run.stream.ids)
    )

    def short_calibration() -> States:
        share = int(START_SHARE * tokens)
        retained = reference_states(context, run.model, max(min(budget.reference_tokens, tokens), share))
        calibrate(run.model, run.stream, retained, min(budget.tokens, max(2000, share)), START_EPOCHS, 1, settings.seed)
        return retained

    retained = run.begin(short_calibration)
    progress = run.train(presets.of_distill(settings.distill, tokens, start.tied), retained)
    if unread := count - (read := run.embeddings_read(progress.step)):
        warn(
            f"{unread:,} of {count:,} new tokens occurred in no training example, so the model may not read them. "
            "Raise distill.tokens, or lower extension_size."
        )
    curve = [
        {"tokens": p.tokens} | {name: round(loss, 4) for name, loss in p.losses.items()} for p in progress.curve[1:]
    ]
    return run.finish(
        retained, _details(progress) | {"losses": curve, "dialogues": bool(run.mixture.mix.chat), "rows_read": read}
    )


class _Run:
    """The model, loaded once, with its text."""

    mixture: DataMixture

    def __init__(self, context: Context, start: Embeddings) -> None:
        self.context, self.settings, plan = context, context.job.settings, context.plan
        texts = mixed_sample(context.job.corpora(), self.settings.corpus_chars)
        self.documents = [np.array(ids, np.int32) for ids in plan.text_encoder.encode_text(texts)]
        self.model = ExtendedModel(context.job.base.load(self.settings), plan, start)
        self.stream = TokenStream(
            self.documents, plan.extended.files.start_ids, min(SNIPPET_TOKENS, self.model.context_length)
        )
        self.alone = ProcessGroup(str(self.model.device))

    def calibrate(self) -> States:
        """Returns the states of reference text."""
        budget, rounds = self.settings.calibrated, TIED_ROUNDS if self.context.tied else 1
        if not (start := self.model.embeddings.start).tied:  # A tied embedding would be written for it too.
            inputs = self.context.with_special_tokens(
                _towards_the_last(self.context, start.inputs), self.context.matrices[0]
            )
            features = features_of(self.model)
            self.model.begin_with(replace(start, inputs=inputs + features[EARLY_STATE] if len(features) else inputs))
        retained = reference_states(self.context, self.model, budget.reference_tokens)
        calibrate(self.model, self.stream, retained, budget.tokens, EPOCHS, rounds, self.settings.seed)
        return retained

    def begin(self, calibration: Callable[[], States]) -> States:
        """A run that resumes does not calibrate again."""

        def make() -> dict[str, Any]:
            return {"retained": vars(calibration()), "embeddings": vars(self.model.embeddings.values())}

        start = started(self.context.job.work, make)
        self.model.begin_with(Embeddings(**start["embeddings"]))
        hidden, kept_log_mass, labels = start["retained"].values()
        return States(hidden.to(self.model.device), kept_log_mass.to(self.model.device), labels)

    def train(
        self, preset: presets.Preset, retained: States, validate: Callable[[Point, bool], bool] = lambda *_: False
    ) -> Progress:
        model, seed, work = self.model, self.settings.seed, self.context.job.work
        length = (
            example_length(model.plan, SNIPPET_TOKENS, model.context_length)
            if preset.mix.chat
            else self.stream.snippet_tokens
        )
        self.mixture = DataMixture(preset, model.plan, length, seed, {TARGET: self.stream}, {})
        at_once = model.lm.tokens_to_train()

        def batches(step: int) -> list[Batch]:
            examples = self.mixture.examples(step, self.alone)
            rng = np.random.default_rng([seed, step, 1])
            return with_retained(
                passes(examples, at_once, model.packable, self.alone), retained, preset.step_tokens, rng
            )

        trainer = Trainer(Objective(model, preset, self.documents), batches, work, None, validate, Reporter())
        if (progress := trainer.run()).ended == NOT_FINITE:
            shutil.rmtree(work, ignore_errors=True)
        require_finite(progress, model)
        return progress

    def embeddings_read(self, steps: int) -> int:
        """How many stood in some example."""
        unread = np.array(self.context.plan.new_ids)
        for step in range(steps):
            if len(unread):
                unread = np.setdiff1d(
                    unread, np.concatenate([e.ids[:-1] for e in self.mixture.examples(step, self.alone)])
                )
        return len(self.context.plan.new_ids) - len(unread)

    def bpb(self, texts: list[str]) -> float:
        start, plan = self.stream.start, self.context.plan
        limit = self.model.context_length - len(start) + 1
        parts = [
            ids[at : at + limit] for ids in plan.text_encoder.encode_text(texts) for at in range(0, len(ids), limit)
        ]
        reader = InTransformers(cast(CausalLM, self.model), plan.extended.files)
        tables = reader.log_probabilities([(start + ids, len(start)) for ids in parts])
        nats = -sum(float(table[range(len(table)), parts[number]].sum()) for number, table in tables)
        return nats / math.log(2) / sum(len(text.encode()) for text in texts)

    @torch.no_grad()
    def finish(self, retained: States, details: dict[str, Any]) -> NewEmbeddings:
        context, model, values = self.context, self.model, self.model.embeddings.values()
        head = context.matrix("output") or context.matrices[0]
        by_role, by_first = values.by_role(head.values.shape[1]), mixture_of_subtokens(context, "first")
        embeddings = {t.name: by_first.of(t) if t.role == "other" else by_role[t.role] for t in context.matrices}
        padding = torch.cat([head.mean, *(t.mean for t in context.matrices if t.role == "bias")])[None]
        padding = torch.linalg.solve(values.whitening.double(), padding.double(), left=False).float().to(model.device)
        outputs, sample = model.embeddings.whitened_outputs(), collect(model, self.stream, 512, self.settings.seed)[0]
        of_padding = model.mean_log_probabilities(sample, torch.cat([outputs, padding]))[-1]
        measured = {
            "device": str(model.device),
            "forward_dtype": model.dtype,
            "reference_leak": float(model.mean_log_probabilities(retained, outputs).exp().sum()),
            "padding_probability": float(of_padding.exp()) * len(context.plan.padding_ids),
        }
        return NewEmbeddings(embeddings, mixture_of_subtokens(context, "uniform"), measured | details)


def _details(progress: Progress) -> dict[str, Any]:
    return {"tokens_trained": progress.tokens, "resumed_at_step": progress.resumed_at_step}


def _by_subtokens(context: Context) -> Embeddings:
    by_mean, by_first = (mixture_of_subtokens(context, weighting) for weighting in ("uniform", "first"))
    matrix, head, bias = context.matrices[0], context.matrix("output"), context.matrix("bias")
    inputs = context.with_special_tokens(by_mean.of(matrix), matrix)
    outputs = context.with_special_tokens(by_first.of(head), head) if head else inputs
    if bias:
        outputs = torch.cat([outputs, (by_first if head else by_mean).of(bias)], dim=1)
    return Embeddings.of(inputs, outputs, context.tied)


def _towards_the_last(context: Context, means: torch.Tensor) -> torch.Tensor:
    """What follows a token depends most on its last subtoken."""
    values, pairs = context.matrices[0].values, zip(context.plan.subtokens, means, strict=True)
    return means.lerp(
        torch.stack([values[own[-1]].float() if own else mean for own, mean in pairs]), LAST_SUBTOKEN_SHARE
    )


def _distinct(context: Context) -> Embeddings:
    """Means of few subtokens are much alike, and a model cannot copy tokens that it cannot tell apart. So each also
    gets the difference between two random embeddings of the base."""
    matrix, head, outputs = context.matrices[0], context.matrix("output"), (start := _by_subtokens(context)).outputs
    generator = torch.Generator().manual_seed(context.job.settings.seed)
    drawn = torch.randint(len(matrix.trained), (2, len(outputs)), generator=generator)
    one, other = matrix.values[matrix.trained[drawn]].float()
    inputs = _towards_the_last(context, start.inputs) + DISTINCTION * (one - other) / 2**0.5
    inputs = context.with_special_tokens(inputs, matrix)
    # A head that `untie` copied learns to copy far sooner if its new embeddings are trained as one with the inputs.
    if tied := head is None or torch.equal(head.values, matrix.values):
        outputs = torch.cat([inputs, outputs[:, inputs.shape[1] :]], dim=1)
    return Embeddings.of(inputs, outputs, tied)
