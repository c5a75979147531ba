"""Four probes, each the bits that a model needs for some text. They need no labels, and compare across tokenizers.

BPB on short texts mostly shows whether a model knows when to write a token. Context, copy and look-up show whether
it can read one.
"""

import math
from dataclasses import dataclass
from typing import Any

from tokext_assets.evaluation.abilities.data import CUE_WORDS, EvalData
from tokext_assets.evaluation.abilities.findings import PROBES

LISTED, PHRASE_WORDS = 4, 5

LogProbs = dict[str, Any]
"""A model's `spans` and `nats` for each token of an item that ends after its cue, and the nats that other
spellings `spared`."""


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
        return type(self.cue)(self.cue + self.answer)


def probe_items(data: EvalData, count: int) -> list[Item]:
    return [item for probe in PROBES for item in items_of(probe, data, range(count))]


def items_of(probe: str, data: EvalData, numbers: range) -> list[Item]:
    """A number has the same item whatever others are asked for."""
    if probe == "context":
        passages = data.passages(numbers.stop)[numbers.start :]
        return [Item(probe, " ".join(map("".join, before)), " " + "".join(last)) for *before, last in passages]
    if probe == "lookup":
        phrases = data.phrases(LISTED * numbers.stop, PHRASE_WORDS, seed=2)
        return [_look_up(phrases[LISTED * number : LISTED * (number + 1)], number % LISTED) for number in numbers]
    sentences = data.sentences(numbers.stop, seed=1)[numbers.start :]
    return [Item(probe, "", "".join(words)) if probe == "alone" else _copy(words) for words in sentences]


def _copy(words: list[str]) -> Item:
    cue = min(CUE_WORDS, len(words) // 2)
    return Item("copy", f"{''.join(words)}\n{''.join(words[:cue])}", "".join(words[cue:]))


def _look_up(listed: list[str], asked: int) -> Item:
    lines = "".join(f"{place + 1}. {phrase}\n" for place, phrase in enumerate(listed))
    return Item("lookup", f"{lines}{asked + 1}.", f" {listed[asked]}")


def paired_bits(item: Item, base: LogProbs, arm: LogProbs) -> tuple[float, float, int]:
    """The base's bits and the arm's, and the bytes that they are for.

    A token may reach from the cue into the answer, so both start at the first place where neither is inside one.
    """
    spans = [*base["spans"], *arm["spans"]]
    start = next(at for at in range(len(item.cue), len(item.text) + 1) if not any(a < at < b for a, b in spans))
    of_base, of_arm = (
        sum(nats for (_, end), nats in zip(side["spans"], side["nats"], strict=True) if end > start)
        - side.get("spared", 0)
        for side in (base, arm)
    )
    return max(0, of_base) / math.log(2), max(0, of_arm) / math.log(2), len(item.text[start:].encode())
