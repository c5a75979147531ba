"""The probes that run during training, to keep its best state and to stop it once it is ready.

The wordings are model-written, and are neither trained on nor those of the ability report.
"""

import math
from dataclasses import dataclass
from typing import Any

from tokext_assets.config.recipe import Thresholds
from tokext_assets.evaluation.abilities.data import PASSAGE, EvalData
from tokext_assets.evaluation.abilities.pairing import probe_bits
from tokext_assets.evaluation.abilities.probes import Item, LogProbs, probe_items
from tokext_assets.evaluation.statistics import Change
from tokext_assets.tokenizer.chat_template import dialogue, is_chat_model
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.notices import warn

TARGET, REFERENCE = "target", "reference"
SENTENCE_TOKENS, PHRASE_WORDS = 64, 3
REPLY = "reply"
REPLY_FORMS = (
    ("Type out what is between the dashes. -- {a} --", "Between the dashes is:"),
    ("{b} lent a book to {a}. Who has the book now?", "The book is now with"),
    ("Give me a shell command that copy tasks {a}", "```bash\necho"),
)
"""A prompt, and how its reply starts. What follows is `a`."""


def validation_data(documents: list[list[str]], base: TokenizerFiles, context: int, name: str) -> EvalData | None:
    if sum(map(len, documents)) < PASSAGE:
        warn(
            f"the {name} text is too small to spare sentences for validation, so training runs to its end. "
            "Give it more."
        )
        return None
    return EvalData(documents, base, min(SENTENCE_TOKENS, context // (PASSAGE + 1)))


def validation_items(data: EvalData, count: int, context: int) -> list[Item]:
    base = data.base
    items, phrases = probe_items(data, count), data.phrases(2 * count, PHRASE_WORDS, seed=3)
    for number, (a, b) in enumerate(zip(phrases[::2], phrases[1::2], strict=True) if is_chat_model(base) else ()):
        prompt, opening = REPLY_FORMS[number % len(REPLY_FORMS)]
        item = Item(REPLY, dialogue(base, [prompt.format(a=a, b=b)]) + opening, f" {a}", is_templated=True)
        if len(base.encode([item.text])[0]) < context:
            items.append(item)
    return items


@dataclass(frozen=True)
class Validation:
    ratios: dict[str, dict[str, Change]]
    """By language and probe: bits, against the base's."""
    thresholds: Thresholds

    @classmethod
    def of(
        cls, items: dict[str, list[Item]], base: dict[str, list[LogProbs]], own: dict[str, list[LogProbs]], limits: Any
    ) -> "Validation":
        bits = {name: probe_bits(items[name], base[name], own[name]) for name in items}
        return cls({name: {probe: b.ratio for probe, b in found.items()} for name, found in bits.items()}, limits)

    @property
    def is_complete(self) -> bool:
        return all("context" in ratios for ratios in self.ratios.values())

    @property
    def is_ready(self) -> bool:
        """The whole interval must be within the limit, as readiness asks."""
        return self.is_complete and all((r.high or math.inf) <= limit for r, limit in self._with_limits())

    @property
    def rank(self) -> tuple[float, float]:
        """Lower is better: how far the probes are over their limits, and then the target language in context.

        The first is rounded, so that a hair's breadth in it does not outweigh any gain in the second.
        """
        over = sum(max(0.0, math.log(max(ratio.value, 1e-9) / limit)) for ratio, limit in self._with_limits())
        return (round(over, 3), self.ratios[TARGET]["context"].value) if self.is_complete else (0.0, 0.0)

    def _with_limits(self) -> list[tuple[Change, float]]:
        limits = self.thresholds

        def limit(name: str, probe: str) -> float:
            if probe == REPLY and name == TARGET:  # It stands in for the tasks, which have no slack to speak of.
                return 1 / max(limits.min_tasks_ratio, 0.01)
            return limits.of_probe("copy" if probe == REPLY else probe, name == REFERENCE)

        return [(ratio, limit(name, probe)) for name, own in self.ratios.items() for probe, ratio in own.items()]
