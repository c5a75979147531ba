"""Has a model reply to prompts, greedily, through its chat template if it has one."""

from collections.abc import Sequence
from typing import Any

from tokext_assets.evaluation.abilities.tasks import OWN, Prompt
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.generation import CannotGenerateError, generate, generate_replies, stop_ids
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.chat_template import dialogue, is_chat_model
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.tokenizer.thoughts import answer_in
from tokext_assets.utils.errors import UserError

Reply = dict[str, Any]
"""The `prompt` as it was worded for this model, the reply's `text`, and whether it `stopped` by itself."""


def reply_to(lm: CausalLM, files: TokenizerFiles, prompts: Sequence[Prompt], reply_tokens: int) -> list[Reply]:
    chat, stops, bpe = is_chat_model(files), stop_ids(lm, files), Bpe(files)
    worded = [prompt.chat if chat else prompt.plain for prompt in prompts]
    if chat:
        inputs = files.encode(served := [dialogue(files, [text]) for text in worded])
    else:  # Such a model has answered when its line ends.
        inputs = [files.start_ids + ids for ids in TextEncoder(files).encode_text(worded)]
        stops |= {i for i, data in enumerate(bpe.token_bytes) if b"\n" in data}
    limits = []
    for prompt, ids in zip(prompts, inputs, strict=True):
        answer = max(map(len, files.encode(prompt.expected)), default=0)
        if len(ids) + answer >= lm.context_length:
            if prompt.task == OWN:
                raise UserError(f"abilities.prompts: {prompt.chat[:60]!r} is too long for {files.name}. Shorten it.")
            raise CannotGenerateError(f"a context of {lm.context_length} tokens is too short for the tasks")
        limits.append(answer + reply_tokens)
    replies = []
    generated = generate_replies(lm, files, inputs, limits) if chat else generate(lm, inputs, limits, stops)
    for number, ids in enumerate(generated):
        stopped = ids[-1] in stops
        kept = ids[:-1] if stopped and ids[-1] in bpe.added else ids
        # A padding embedding is no text at all, which counts as broken.
        text = b"".join(bpe.token_bytes[i] if i < len(bpe.tokens) else b"\xff" for i in kept).decode(errors="replace")
        text = answer_in(served[number], text) if chat else text
        replies.append({"prompt": worded[number], "text": text.strip(), "stopped": stopped})
    return replies
