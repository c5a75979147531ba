"""Has the model in training write replies, before a run may stop early: bits near the base's do not show that it can.

The wordings are model-written, and are neither trained on nor those of the ability report.
"""

from collections.abc import Sequence
from typing import Any

from tokext_assets.evaluation.abilities.data import EvalData
from tokext_assets.evaluation.abilities.generation import Prompt, reply_to
from tokext_assets.evaluation.abilities.grading import holds
from tokext_assets.model.runtime import InTransformers
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.chat_template import is_chat_model

WORDINGS = (
    ("Send these words back to me unchanged: {a}", "In: green tea\nOut: green tea\nIn: {a}\nOut:"),
    (
        "{b} cooks and {a} drives. Who drives?",
        "Ben cooks and Ida drives. Driver: Ida\n{b} cooks and {a} drives. Driver:",
    ),
    ("Set the JavaScript variable city to {a}", 'Old Town -> city = "Old Town"\n{a} -> city = "'),
)
"""For a chat model, and for one that only continues text. The right reply holds `a`."""
PHRASE_WORDS, REPLY_TOKENS = 3, 24


def generation_prompts(data: EvalData, count: int) -> list[tuple[str, str]]:
    """Each with its answer."""
    phrases, form = data.phrases(2 * count, PHRASE_WORDS, seed=4), 0 if is_chat_model(data.base) else 1
    pairs = enumerate(zip(phrases[::2], phrases[1::2], strict=True))
    return [(WORDINGS[number % len(WORDINGS)][form].format(a=a, b=b), a) for number, (a, b) in pairs]


def scores(lm: Any, bpe: Bpe, asked: Sequence[tuple[str, str]]) -> list[bool]:
    """For each prompt, whether the reply is right."""
    prompts = [Prompt.of("generation", text, expected=[answer]) for text, answer in asked]
    limits = [REPLY_TOKENS + len(ids) for ids in bpe.files.encode([answer for _, answer in asked])]
    replies = reply_to(InTransformers(lm, bpe.files), bpe, prompts, limits)
    return [holds(reply["text"], prompt.expected) for prompt, reply in zip(prompts, replies, strict=True)]
