"""Generates with a model, in batches."""

from collections.abc import Sequence, Set
from typing import Any

import torch

from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.tokenizer import thoughts
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import UserError, first_line
from tokext_assets.utils.notices import progress

PROMPTS_AT_ONCE = 64
PROMPT_TOKENS_AT_ONCE = 8192
_PLAIN = {"num_beams": 1, "num_return_sequences": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
"""Whatever the model's own settings are. A penalty would hide loops, and punish copying."""


class CannotGenerateError(UserError):
    pass


def stop_ids(lm: CausalLM, files: TokenizerFiles) -> set[int]:
    named = getattr(getattr(lm.model, "generation_config", None), "eos_token_id", None)
    return {
        i for i in [*(named if isinstance(named, list) else [named]), files.special_id("eos_token")] if i is not None
    }


def generate(
    lm: CausalLM, prompts: Sequence[list[int]], limits: Sequence[int], stops: Set[int], sample: bool = False
) -> list[list[int]]:
    """The new ids for each prompt, up to its limit or the model's context, and ending with the stop if it came."""
    limits = [min(limit, lm.context_length - len(ids)) for ids, limit in zip(prompts, limits, strict=True)]
    waiting, replies = sorted(range(len(prompts)), key=lambda i: -len(prompts[i])), {}
    with progress("generating", " replies", len(prompts)) as bar:
        while waiting:
            longest = len(prompts[waiting[0]])
            batch = waiting[: max(1, min(PROMPTS_AT_ONCE, PROMPT_TOKENS_AT_ONCE // longest))]
            batch = [i for i in batch if longest + limits[i] <= lm.context_length]
            written = _written(lm, [prompts[i] for i in batch], max(limits[i] for i in batch), stops, sample)
            for i, ids in zip(batch, written, strict=True):
                end = next((at + 1 for at, token in enumerate(ids) if token in stops), len(ids))
                replies[i] = ids[: min(end, limits[i])]
            waiting = [i for i in waiting if i not in replies]
            bar.update(len(batch))
    return [replies[i] for i in range(len(prompts))]


def generate_replies(
    lm: CausalLM, files: TokenizerFiles, prompts: Sequence[list[int]], limits: Sequence[int], sample: bool = False
) -> list[list[int]]:
    """Likewise for prompts in a chat template. A model that thinks though it was asked not to gets room for that."""
    stops = stop_ids(lm, files)
    replies = generate(lm, prompts, limits, stops, sample)

    def text(ids: list[int]) -> str:
        return files.decode([i for i in ids if i < files.size])

    cut = [
        i
        for i, (prompt, reply) in enumerate(zip(prompts, replies, strict=True))
        if reply[-1] not in stops and len(prompt) + len(reply) < lm.context_length
        if thoughts.opened_by(text(prompt)) or thoughts.leading(text(reply))
    ]
    rests = generate(lm, [prompts[i] + replies[i] for i in cut], [thoughts.THOUGHT_TOKENS] * len(cut), stops, sample)
    for i, rest in zip(cut, rests, strict=True):
        replies[i] += rest
    return replies


def _written(lm: CausalLM, prompts: list[list[int]], limit: int, stops: Set[int], sample: bool) -> list[list[int]]:
    longest, device = max(map(len, prompts)), lm.model.get_input_embeddings().weight.device
    ids = torch.tensor([[ids[0]] * (longest - len(ids)) + ids for ids in prompts], device=device)
    mask = torch.tensor([[0] * (longest - len(ids)) + [1] * len(ids) for ids in prompts], device=device)
    options: dict[str, Any] = {"temperature": 1.0, "top_k": 200, "top_p": 1.0} if sample else {}
    options |= {"eos_token_id": sorted(stops) or None, "pad_token_id": prompts[0][0], "do_sample": sample}
    try:
        with lm.float32_head():
            written = lm.model.generate(input_ids=ids, attention_mask=mask, max_new_tokens=limit, **options, **_PLAIN)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # A model's own code often falls behind Transformers' cache classes.
        raise CannotGenerateError(f"{type(lm.model).__name__} cannot generate: {first_line(error)}") from error
    return written[:, longest:].tolist()
