"""All that evaluation sees of a running model. Transformers meets it here, and llama.cpp in `serving`."""

from collections.abc import Iterator, Sequence, Set
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from tokext_assets.model.batching import by_length
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.generation import generate, stop_ids
from tokext_assets.tokenizer import thoughts
from tokext_assets.tokenizer.files import TokenizerFiles

Scored = tuple[list[int], int]
"""Ids, and how many of the first are only read."""


class Runtime(Protocol):
    @property
    def files(self) -> TokenizerFiles: ...

    @property
    def dtype(self) -> str: ...

    @property
    def context_length(self) -> int: ...

    @property
    def stops(self) -> Set[int]:
        """The ids that end a reply."""

    def generate(
        self, prompts: Sequence[list[int]], limits: Sequence[int], stops: Set[int], seed: int | None = None
    ) -> list[list[int]]:
        """The new ids, ending with the stop if it came. Greedy, unless there is a seed to sample with."""

    def log_probabilities(self, texts: Sequence[Scored]) -> Iterator[tuple[int, Tensor]]:
        """In any order: a text's number, and the whole distribution in the place of each id that is scored."""


@dataclass(frozen=True)
class InTransformers:
    lm: CausalLM
    files: TokenizerFiles
    batch_tokens: int = 2048

    @property
    def dtype(self) -> str:
        return self.lm.dtype

    @property
    def context_length(self) -> int:
        return self.lm.context_length

    @property
    def stops(self) -> Set[int]:
        return stop_ids(self.lm, self.files)

    def generate(
        self, prompts: Sequence[list[int]], limits: Sequence[int], stops: Set[int], seed: int | None = None
    ) -> list[list[int]]:
        with nullcontext() if seed is None else torch.random.fork_rng():
            if seed is not None:
                torch.manual_seed(seed)
            return generate(self.lm, prompts, limits, stops, sample=seed is not None)

    @torch.no_grad()
    def log_probabilities(self, texts: Sequence[Scored]) -> Iterator[tuple[int, Tensor]]:
        for group in by_length(enumerate(texts), lambda item: len(item[1][0]), self.batch_tokens):
            longest = len(group[0][1][0])
            hidden = self.lm.hidden(torch.tensor([ids[:-1] + [0] * (longest - len(ids)) for _, (ids, _) in group]))
            for (number, (ids, cue)), states in zip(group, hidden, strict=True):
                yield number, self.lm.logits(states[cue - 1 : len(ids) - 1]).log_softmax(1)


def generate_replies(
    model: Runtime, prompts: Sequence[list[int]], limits: Sequence[int], stops: Set[int], seed: int | None = None
) -> list[list[int]]:
    """To prompts in a chat template. A model that thinks though it was asked not to gets room for that."""
    replies = model.generate(prompts, limits, stops, seed)

    def text(ids: list[int]) -> str:
        return model.files.decode([i for i in ids if i < model.files.size])

    cut = [
        i
        for i, (prompt, reply) in enumerate(zip(prompts, replies, strict=True))
        if reply[-1] not in stops and len(prompt) + len(reply) < model.context_length
        if thoughts.opened_by(text(prompt)) or thoughts.leading(text(reply))
    ]
    rests = model.generate([prompts[i] + replies[i] for i in cut], [thoughts.THOUGHT_TOKENS] * len(cut), stops, seed)
    for i, rest in zip(cut, rests, strict=True):
        replies[i] += rest
    return replies
