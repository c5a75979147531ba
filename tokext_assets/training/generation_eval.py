"""Has the model in training write replies, before a run may stop early: bits near the base's do not show that it can.

The wordings are model-written, and are neither trained on nor those of the ability report.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.evaluation.abilities.data import EvalData
from tokext_assets.evaluation.abilities.generation import Prompt, reply_to
from tokext_assets.evaluation.abilities.grading import holds
from tokext_assets.model.generation import stop_ids
from tokext_assets.model.runtime import InTransformers
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.chat_template import is_chat_model
from tokext_assets.training.model import TrainableModel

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


class TextGenerator:
    """Stands in for a loaded checkpoint and for its model, where text is generated. Its ids are the extended ones."""

    def __init__(self, model: TrainableModel, plan: ResizePlan, in_step: bool) -> None:
        """`in_step`: other processes generate too, and all must pass through the layers equally often."""
        self.trainable, self.in_step, self.context_length = model, in_step, model.lm.context_length
        stops = [plan.kept[i] for i in stop_ids(model.lm, plan.base.files) if i in plan.kept]
        self.model, self.generation_config = self, SimpleNamespace(eos_token_id=stops)
        self.get_input_embeddings = model.hf_model.get_input_embeddings

    def generate(self, **options: Any) -> Tensor:
        with self.trainable.autocast():
            return self.trainable.hf_model.generate(**options, synced_gpus=self.in_step)

    @contextmanager
    def float32_head(self, only_the_likeliest: bool = False) -> Iterator[None]:
        model, student, embeddings = self.trainable, self.trainable.student, self.trainable.embeddings
        assert embeddings
        output_embeddings, read = embeddings.output_embeddings(), torch.zeros(0)
        input_embeddings = embeddings.input_embeddings(output_embeddings)

        def as_base_ids(_model: Any, arguments: Any, options: dict[str, Any]) -> Any:
            nonlocal read
            read = (ids := options["input_ids"]).cpu()
            return arguments, options | {"input_ids": student.base_ids[read].to(ids.device)}

        def with_new_inputs(_matrix: Any, _arguments: Any, output: Tensor) -> Tensor:
            return student.with_new_inputs(output, read, input_embeddings)

        def with_new_outputs(_head: Any, arguments: tuple[Tensor, ...], _output: Tensor) -> Tensor:
            """The model scales or caps these itself."""
            hidden, (weight, bias, _) = arguments[0].float(), model.head(None)
            with torch.autocast(hidden.device.type, enabled=False):
                kept = torch.nn.functional.linear(hidden, weight, bias)
                return torch.cat([kept, student.with_bias_column(hidden) @ output_embeddings.T], -1)[..., model.columns]

        with (
            model.hf_model.register_forward_pre_hook(as_base_ids, with_kwargs=True),
            self.get_input_embeddings().register_forward_hook(with_new_inputs),
            model.lm.head.register_forward_hook(with_new_outputs),
        ):
            yield
