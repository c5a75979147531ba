"""Has a model reply to prompts, through its chat template if it has one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokext_assets.evaluation.abilities.calls import ExpectedCalls
from tokext_assets.evaluation.abilities.languages import ANY, TextLanguage
from tokext_assets.model.generation import CannotGenerateError
from tokext_assets.model.runtime import Runtime, generate_replies
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.chat_template import is_chat_model
from tokext_assets.tokenizer.conversation import Conversation
from tokext_assets.tokenizer.exchanges import ChatTemplate
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.tokenizer.thoughts import answer_in

Reply = dict[str, Any]
"""Its `text`; whether it `stopped` by itself; the `whole` of it with any thought, and the `tokens` that this took; and
the token that it `ended` with, if that ends a turn."""
QUOTE = '"'
_HERE = "zqopeningqz"


@dataclass(frozen=True)
class Prompt:
    task: str
    asked: Conversation
    opening: str = ""
    """How the reply is made to start. If this opens a quotation, the reply ends with it."""
    expected: Sequence[str] = ()
    """Any of these, as whole words, is right."""
    reference: str = ""
    """A text that the reply should be like."""
    decoys: Sequence[str] = ()
    """Texts of that kind, but of other items. The reply is like them only by chance."""
    calls: ExpectedCalls | None = None
    language: TextLanguage = ANY
    """That the reply should be in."""

    @classmethod
    def of(cls, task: str, text: str, opening: str = "", **others: Any) -> "Prompt":
        return cls(task, Conversation.alternating(text), opening, **others)

    @property
    def text(self) -> str:
        return self.asked.turns[-1]["content"]

    @property
    def answers(self) -> list[str]:
        return [*self.expected, *filter(None, [self.reference]), *(self.calls.forms[:1] if self.calls else ())]


def as_served(template: ChatTemplate, prompt: Prompt) -> str:
    """All that the model reads before it writes."""
    if not is_chat_model(template.encoder.files):
        return template.encoder.as_text("\n".join(filter(None, (prompt.text, prompt.opening))))
    asked = prompt.asked
    reply = {"role": "assistant", "content": prompt.opening + _HERE}
    exchange = template.serve(asked.with_turns([*asked.turns, reply])).exchange(len(asked.turns))
    return type(exchange.prompt)(exchange.prompt + (exchange.reply.partition(_HERE)[0] if prompt.opening else ""))


def reply_to(
    model: Runtime, bpe: Bpe, prompts: Sequence[Prompt], limits: Sequence[int], seed: int | None = None
) -> list[Reply]:
    """The prompts are of one task. `bpe` is the model's own."""
    encoder, chat, stops = TextEncoder(model.files), is_chat_model(model.files), set(model.stops)
    template = ChatTemplate(encoder)
    served = [as_served(template, prompt) for prompt in prompts]
    inputs = [ids if chat else model.files.start_ids + ids for ids in encoder.encode(served)]
    if max(map(len, inputs), default=0) >= model.context_length:
        raise CannotGenerateError(f"a context of {model.context_length} tokens is too short for the tasks")
    is_quoted = all(prompt.opening.endswith(QUOTE) for prompt in prompts)
    # A model that only continues text has answered when its line ends.
    for end in [b"\n", QUOTE.encode()] if is_quoted else [] if chat else [b"\n"]:
        stops |= {i for i, data in enumerate(bpe.token_bytes) if end in data}
    replies = []
    generated = (
        generate_replies(model, inputs, limits, stops, seed) if chat else model.generate(inputs, limits, stops, seed)
    )
    for prompt, ids in zip(served, generated, strict=True):
        stopped = ids[-1] in stops
        ended = bpe.tokens[ids.pop()] if ids[-1] in model.stops and ids[-1] in bpe.added else ""
        # A padding embedding is no text at all, which counts as broken.
        data = b"".join(bpe.token_bytes[i] if i < len(bpe.tokens) else b"\xff" for i in ids)
        whole = data.decode(errors="replace")
        whole = whole if stopped else whole.removesuffix("\ufffd")  # The limit may fall inside a character.
        text = whole.partition(QUOTE)[0] if is_quoted else answer_in(prompt, whole) if chat else whole
        replies.append({"text": text.strip(), "stopped": stopped, "whole": whole, "tokens": len(ids), "ended": ended})
    return replies
