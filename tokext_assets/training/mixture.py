"""Which example comes when. Each follows from its number alone, so no result depends on which process takes it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.model.batching import by_length
from tokext_assets.tokenizer.chat_template import dialogue, is_chat_model
from tokext_assets.training.examples import Batch, Example
from tokext_assets.training.presets import Preset
from tokext_assets.training.process_group import ProcessGroup
from tokext_assets.training.sampler import ExampleSampler
from tokext_assets.training.token_stream import TokenStream

TARGET, REFERENCE = "target", "reference"
EXCHANGE_TOKENS = 80
REPLAYED_REPLIES_SHARE = 0.25
OPENING_WEIGHT = 10
"""A reply's first token decides its language, and a slip there spoils all of it."""
_NOTHING = Example(np.zeros(2, int), np.zeros(1, bool), np.zeros(1, bool))


def example_length(plan: ResizePlan, wanted: int, context: int) -> int:
    """A dialogue needs room for its template's opening too."""
    files = plan.extended.files
    opening = len(files.encode([dialogue(files, ["?"])])[0]) + EXCHANGE_TOKENS if is_chat_model(files) else 0
    return min(max(wanted, opening), context)


class DataMixture:
    def __init__(
        self,
        preset: Preset,
        plan: ResizePlan,
        length: int,
        seed: int,
        streams: Mapping[str, TokenStream],
        conversations: Mapping[str, Sequence[Example]],
    ) -> None:
        self.mix = preset.mix if is_chat_model(plan.extended.files) else replace(preset.mix, chat=0)
        self.seed, self.conversations = seed, conversations
        self.step_examples = max(1, preset.step_tokens // length)
        self._teaches = any(preset.weights.get(name) for name in ("distillation", "hidden"))
        self.samplers = {
            name: ExampleSampler(
                stream, plan, length, seed, self.mix.by_token * (name == TARGET), self.mix.draws_labels
            )
            for name, stream in streams.items()
        }
        self._frequency = {name: length / np.mean(list(map(len, own))) for name, own in conversations.items() if own}

    def examples(self, step: int, process_group: ProcessGroup) -> list[Example]:
        numbers = range(step * self.step_examples, (step + 1) * self.step_examples)
        found = map(self.__getitem__, numbers[process_group.rank :: process_group.size])
        return [example for example in found if example is not None]

    def __getitem__(self, number: int) -> Example | None:
        mix, rng = self.mix, np.random.default_rng([self.seed, number])
        replay, number = _share(number, mix.replay)
        is_chat, number = _share(number, mix.chat)
        made = self._chat(replay, number, rng) if is_chat else self._text(replay, number, rng)
        if made is None or not replay:
            return made
        # It is only ever taught as the base has it, so the model learns nothing new there.
        return Example(made.ids, np.zeros(len(made), bool), made.loss_mask | made.distillation_mask, True)

    def _chat(self, replay: bool, number: int, rng: np.random.Generator) -> Example | None:
        conversations = self.conversations.get(name := REFERENCE if replay else TARGET)
        is_whole, number = _share(number, REPLAYED_REPLIES_SHARE if replay else self.mix.conversations)
        if not (conversations and is_whole):
            return self.samplers[name].dialogue(rng)
        # Conversations that are ten examples long fill one of their places in ten, so that the shares hold.
        if not _share(number, min(1, self._frequency[name]))[0]:
            return None
        made = conversations[int(rng.integers(len(conversations)))]
        if not self.mix.imitates:
            return made
        replies = made.loss_mask | made.distillation_mask
        return Example(made.ids, np.zeros_like(replies), replies, opening_weight=OPENING_WEIGHT)

    def _text(self, replay: bool, number: int, rng: np.random.Generator) -> Example:
        mix, sampler = self.mix, self.samplers[REFERENCE if replay else TARGET]
        copies, number = _share(number, mix.copy)
        if copies:
            swaps, turn = _share(number, 0 if replay else 0.5)
            made = sampler.copy_task(rng, turn if swaps else None)
        else:
            made = sampler.text(rng)
        if mix.imitates:
            return replace(made, loss_mask=made.loss_mask & ~made.distillation_mask)
        distils = self._teaches and not copies and _share(number, mix.distilled)[0]
        return replace(made, distillation_mask=made.distillation_mask & distils)


def passes(examples: Sequence[Example], tokens_at_once: int, packable: int, process_group: ProcessGroup) -> list[Batch]:
    """Equally many in every process. Examples share one only if that takes little padding."""
    batches = [Batch(sum(map(len, group)), group) for group in by_length(examples, len, tokens_at_once, packable)]
    return batches + [Batch(0, [_NOTHING])] * (process_group.largest(max(1, len(batches))) - len(batches))


def _share(number: int, share: float) -> tuple[bool, int]:
    """Whether this one is among an evenly spread share of all; and its number among those that are, or are not."""
    before = int(number * share)
    return (True, before) if int((number + 1) * share) > before else (False, number - before)
