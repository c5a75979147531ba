"""Generates with a model, in batches."""

from collections.abc import Sequence, Set
from typing import Any

import torch

from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import UserError, first_line
from tokext_assets.utils.notices import progress

PROMPTS_AT_ONCE = 128
PROMPT_TOKENS_AT_ONCE = 12_288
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
    left = {i: min(limits[i], lm.context_length - len(ids)) for i, ids in enumerate(prompts)}
    replies: list[list[int]] = [[] for _ in prompts]
    with progress("generating", " replies", len(prompts)) as bar:
        while left:
            waiting = sorted(left, key=lambda i: -len(prompts[i]) - len(replies[i]))
            longest = len(prompts[waiting[0]]) + len(replies[waiting[0]])
            batch = waiting[: max(1, min(PROMPTS_AT_ONCE, PROMPT_TOKENS_AT_ONCE // longest))]
            batch = [i for i in batch if longest + left[i] <= lm.context_length]
            written = _written(lm, [prompts[i] + replies[i] for i in batch], [left[i] for i in batch], stops, sample)
            for i, ids in zip(batch, written, strict=True):
                end = next((at + 1 for at, token in enumerate(ids) if token in stops), len(ids))
                replies[i] += (kept := ids[: min(end, left[i])])
                left[i] -= len(kept)
                if not left[i] or kept[-1] in stops:
                    del left[i]
                    bar.update()
    return replies


def _written(
    lm: CausalLM, prompts: list[list[int]], limits: list[int], stops: Set[int], sample: bool
) -> list[list[int]]:
    """A finished row costs as much as any other. So a batch ends early once reading its last rows again costs less."""
    longest, device = max(map(len, prompts)), lm.model.get_input_embeddings().weight.device
    ids = torch.tensor([[ids[0]] * (longest - len(ids)) + ids for ids in prompts], device=device)
    mask = torch.tensor([[0] * (longest - len(ids)) + [1] * len(ids) for ids in prompts], device=device)
    options: dict[str, Any] = {"temperature": 1.0, "top_k": 200, "top_p": 1.0} if sample else {}
    options |= {"eos_token_id": sorted(stops) or None, "pad_token_id": prompts[0][0], "do_sample": sample}
    ends, stop_tensor = torch.tensor(limits, device=device), torch.tensor(sorted(stops), device=device)

    def is_done(so_far: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        steps = so_far.shape[1] - longest
        done = (ends <= steps) | torch.isin(so_far[:, longest:], stop_tensor).any(1)
        going = int((~done).sum())
        return done | (going * so_far.shape[1] < (len(done) - going) * (max(limits) - steps))

    options |= {"max_new_tokens": max(limits), "stopping_criteria": [is_done]}
    try:
        with lm.float32_head(only_the_likeliest=True):
            written = lm.model.generate(input_ids=ids, attention_mask=mask, **options, **_PLAIN)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # A model's own code often falls behind Transformers' cache classes.
        raise CannotGenerateError(f"{type(lm.model).__name__} cannot generate: {first_line(error)}") from error
    return written[:, longest:].tolist()
