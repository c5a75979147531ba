"""Four probes, each the bits that a model needs for some text. They need no labels, and compare across tokenizers.

BPB on short texts mostly shows whether a model knows when to write a token. Context, copy and look-up show whether
it can read one.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tokext_assets.evaluation.abilities.data import CUE_WORDS, EvalData

LISTED, PHRASE_WORDS = 4, 5

LogProbs = dict[str, Any]
"""A model's `spans` and `nats` for each token of an item that ends after its cue."""


@dataclass(frozen=True)
class Item:
    probe: str
    cue: str
    """Read, and not scored."""
    answer: str
    is_templated: bool = False
    """Whether the cue is a conversation in its chat template, which starts it in its own way."""

    @property
    def text(self) -> str:
        return self.cue + self.answer


def probe_items(data: EvalData, count: int) -> list[Item]:
    sentences = data.sentences(count, seed=1)
    items = [Item("alone", "", "".join(words)) for words in sentences]
    for *before, last in data.passages(count):
        items.append(Item("context", " ".join(map("".join, before)), " " + "".join(last)))
    for words in sentences:
        cue = min(CUE_WORDS, len(words) // 2)
        items.append(Item("copy", f"{''.join(words)}\n{''.join(words[:cue])}", "".join(words[cue:])))
    phrases = data.phrases(LISTED * count, PHRASE_WORDS, seed=2)
    for number in range(count):
        listed, asked = phrases[LISTED * number : LISTED * (number + 1)], number % LISTED
        lines = "".join(f"{place + 1}. {phrase}\n" for place, phrase in enumerate(listed))
        items.append(Item("lookup", f"{lines}{asked + 1}.", f" {listed[asked]}"))
    return items


def paired_bits(item: Item, base: LogProbs, arm: LogProbs) -> tuple[float, float, int]:
    """The base's bits and the arm's, and the bytes that they are for.

    A token may reach from the cue into the answer, so both start at the first place where neither is inside one.
    """
    spans = [*base["spans"], *arm["spans"]]
    start = next(at for at in range(len(item.cue), len(item.text) + 1) if not any(a < at < b for a, b in spans))
    of_base, of_arm = (
        sum(nats for (_, end), nats in zip(side["spans"], side["nats"], strict=True) if end > start) / np.log(2)
        for side in (base, arm)
    )
    return float(of_base), float(of_arm), len(item.text[start:].encode())
