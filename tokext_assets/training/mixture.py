"""Which example comes when. Each follows from its number alone, so no result depends on which process takes it."""

import numpy as np

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.tokenizer.chat_template import is_chat_model
from tokext_assets.training.examples import Example
from tokext_assets.training.job import TrainingJob
from tokext_assets.training.preparation import Prepared
from tokext_assets.training.sampler import ExampleSampler, LabelledExample
from tokext_assets.training.token_stream import TokenStream
from tokext_assets.training.validation import REFERENCE, TARGET

BY_TOKEN_SHARE = 0.2
"""Of running text, the part that is drawn by token. More would skew the frequencies that the model learns."""
OWN_CHATS_SHARE, REPLIES_SHARE = 0.6, 0.25
"""Of the examples inside the template, those that are whole conversations. The rest are made up around snippets."""
_SPREAD = np.array([0.8191725134, 0.6710436067, 0.5497004779, 0.4142135624])
"""Multiples of these spread evenly over a cube, so that every few steps hold each kind of example in its share."""


class DataMixture:
    def __init__(self, job: TrainingJob, plan: ResizePlan, prepared: Prepared) -> None:
        self.settings, self.conversations, files = job.settings, prepared.conversations, plan.extended.files
        self.chat_share = job.settings.chat_share if is_chat_model(files) else 0
        self.samplers = {
            name: ExampleSampler(
                TokenStream(documents, files.start_ids, prepared.length),
                plan,
                prepared.length,
                job.settings.seed,
                BY_TOKEN_SHARE if name == TARGET else 0,
            )
            for name, documents in prepared.documents.items()
        }
        self._own_share = OWN_CHATS_SHARE * prepared.chats_weight
        lengths = {name: [len(each.loss_mask) for each in own] for name, own in self.conversations.items() if own}
        self._frequency = {name: prepared.length / np.mean(own) for name, own in lengths.items()}
        self.has_long_examples = any(max(own) > prepared.length for own in lengths.values())

    def __getitem__(self, number: int) -> Example | None:
        """Conversations that are ten examples long fill one of their places in ten, so that the budget holds."""
        settings, rng = self.settings, np.random.default_rng([self.settings.seed, number])
        language, form, kind, turn = (number + 1) * _SPREAD % 1
        name = REFERENCE if (replay := bool(language < settings.replay_share)) else TARGET
        sampler, conversations = self.samplers[name], self.conversations.get(name)
        if form < self.chat_share:
            if conversations and kind < (self._own_share if conversations[0].loss_mask.any() else REPLIES_SHARE):
                return conversations[rng.integers(len(conversations))] if turn < self._frequency[name] else None
            made = sampler.dialogue(rng)
            return _example(made, made.distillation_mask & ~made.loss_mask, replay)
        if kind < settings.echo_share:
            sampler.turn = number * sampler.length
            made = sampler.copy_task(rng, swaps=not replay and kind < settings.echo_share / 2)
            return _example(made, np.zeros_like(made.loss_mask), replay)
        made = sampler.text(rng, distils=True)
        return _example(made, made.loss_mask & bool(settings.distillation_weight), replay)


def _example(made: LabelledExample, distillation_mask: np.ndarray, replay: bool) -> Example:
    """The reference language is only ever taught as the base has it, so the model learns nothing new there."""
    if replay:
        return Example(made.ids, np.zeros_like(distillation_mask), made.loss_mask | distillation_mask, True)
    return Example(made.ids, made.loss_mask, distillation_mask)
