"""The states on which an initialiser keeps its new tokens out of the reference language.

The base is frozen, so text without new tokens has the same hidden states for any embeddings. They are computed once.
"""

import numpy as np
import torch

from tokext_assets.checkpoint.context import Context
from tokext_assets.corpus.sentences import words_of
from tokext_assets.model.batching import by_length
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.generation import CannotGenerateError, generate, stop_ids
from tokext_assets.tokenizer.chat_template import dialogue, is_chat_model
from tokext_assets.training.examples import States
from tokext_assets.training.model import KEPT, ExtendedModel
from tokext_assets.utils.notices import progress, warn

TEXT_TOKENS = 48


def reference_states(context: Context, model: ExtendedModel, tokens: int) -> States:
    """Of the reference corpus and, where that is short or the model is for chat, of what the base writes from it."""
    files, plan = context.plan.extended.files, context.plan
    texts = context.job.reference().train_sample(6 * tokens, 6 * TEXT_TOKENS)
    chat, limit = is_chat_model(plan.base.files), model.lm.context_length
    documents = [files.start_ids + ids[:TEXT_TOKENS] for ids in plan.text_encoder.encode_text(texts)]
    documents = documents[: max(1, tokens // TEXT_TOKENS // (2 if chat else 1))]
    try:
        documents += _written_by_the_base(context, model.lm, texts, tokens - sum(map(len, documents)), chat)
    except CannotGenerateError as error:
        warn(f"{error} So only reference_corpus keeps the new tokens out of the reference language: give a large one.")
    fitting = (torch.tensor(ids[: limit + 1]) for ids in documents if len(ids) > 1)
    groups = list(by_length(fitting, len, model.lm.tokens_at_once(training=False)))
    parts = []
    for group in progress("forward passes", " batches", items=groups):
        ids = torch.nn.utils.rnn.pad_sequence(group, batch_first=True, padding_value=KEPT)
        parts.append(model.states(ids[:, :-1].clamp(min=0), ids[:, 1:]))
    return States.joined(parts)


def _written_by_the_base(context: Context, lm: CausalLM, texts: list[str], tokens: int, chat: bool) -> list[list[int]]:
    """With their prompts, in the extended vocabulary's ids."""
    base, rng = context.plan.base, np.random.default_rng(context.job.settings.seed)
    files, length = base.files, min(TEXT_TOKENS, lm.context_length // 2)
    prompts: list[list[int]] = []
    while tokens > 0:
        words = words_of(texts[rng.integers(len(texts))])
        start, replies = rng.integers(len(words)), chat and len(prompts) % 4 > 0
        opening = "".join(words[start : start + (12 if replies else 2)]).strip()[:80]
        ids = files.encode([dialogue(files, [opening]) if replies else opening[:1].upper() + opening[1:]])[0]
        prompts.append((ids if replies else files.start_ids + ids)[: lm.context_length - length])
        tokens -= len(prompts[-1]) + length
    with torch.random.fork_rng():
        torch.manual_seed(context.job.settings.seed)
        written = generate(lm, prompts, [length] * len(prompts), stop_ids(lm, files), sample=True)
    script_chars, extended = context.job.language.script_chars, context.plan.extended.files
    whole = (
        files.decode([i for i in prompt + ids if i < files.size]) for prompt, ids in zip(prompts, written, strict=True)
    )
    # A base that knows the target language may wander into it, and there the new tokens belong.
    return extended.encode([text for text in whole if sum(map(script_chars.__contains__, text)) <= 1])
