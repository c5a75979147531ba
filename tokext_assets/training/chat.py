"""Whole conversations as examples: the user's own, and the base's replies to prompts made from the corpus.

The wordings are model-written. They must stay unlike those of `evaluation/abilities/tasks.py`, which judge it.
"""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import torch

from tokext_assets.corpus.chat import Conversation
from tokext_assets.corpus.sentences import words_of
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.generation import generate, stop_ids
from tokext_assets.tokenizer.chat_template import dialogue, rendered
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.plain_text import Escaped, TextEncoder
from tokext_assets.training.examples import Example

PROMPTS = (
    "{text}",
    "What is this about? {text}",
    "Explain this simply: {text}",
    'Write a short note that mentions "{text}".',
    "{text}\n\nList the words above that are names.",
    "Make a small table from this: {text}",
    "Write a function that returns the string '{text}'.",
    "Ask me a question about {text}.",
)
PROMPT_WORDS, PROMPT_CHARS, REPLY_TOKENS = (2, 12), 120, 48


def replies_of_base(
    lm: CausalLM, base: TokenizerFiles, texts: list[str], unspaced: bool, count: int, seed: int
) -> Iterator[tuple[Conversation, bool]]:
    """Each with whether the base finished its reply."""
    rng, asked = np.random.default_rng(seed), []
    for number in range(count):
        words = words_of(texts[rng.integers(len(texts))], unspaced)
        start = rng.integers(len(words))
        snippet = "".join(words[start : start + rng.integers(*PROMPT_WORDS)]).strip()[:PROMPT_CHARS]
        asked.append(PROMPTS[number % len(PROMPTS)].format(text=snippet))
    encoded = zip(asked, base.encode([dialogue(base, [prompt]) for prompt in asked]), strict=True)
    fitting, stops = [pair for pair in encoded if len(pair[1]) < lm.context_length], stop_ids(lm, base)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        written = generate(lm, [ids for _, ids in fitting], [REPLY_TOKENS] * len(fitting), stops, sample=True)
    for (prompt, _), ids in zip(fitting, written, strict=True):
        reply = base.decode([i for i in ids if i < base.size and i not in stops]).replace("\ufffd", "")
        yield [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}], ids[-1] in stops


def examples_of_chats(
    encoder: TextEncoder, conversations: Iterable[tuple[Conversation, bool]], own: bool, replay: bool = False
) -> Iterator[Example]:
    """Only the assistant's turns count. The user's `own` are taught as written, and the base's as it would write."""
    render = partial(rendered, encoder.files, add_generation_prompt=False)
    for turns, finished in conversations:
        (encoding,) = encoder.with_offsets([escaped := encoder.as_chat(turns, render) or ""])
        text = render(turns) if isinstance(escaped, Escaped) else escaped  # The two have the same offsets.
        ends = np.array(encoding.offsets)[:, 1]
        counted, end = np.zeros(len(ends) - 1, bool), 0
        for number, turn in enumerate(turns):
            # A short reply may also be spelled somewhere in the template, so the search starts where the turn does.
            if speaks := turn["role"] == "assistant" and number > 0:
                opening = rendered(encoder.files, turns[:number], True)
                end = len(opening) if text.startswith(opening) else end
            if (start := text.find(content := turn["content"].strip(), end)) >= 0:
                end = start + len(content)
                counted |= speaks & (ends[1:] > start) & (ends[:-1] <= end if finished else ends[1:] <= end)
        length = int(np.flatnonzero(counted).max(initial=-1)) + 1
        yield Example(np.array(encoding.ids), counted & own, counted & (not own), replay).cut(length)
