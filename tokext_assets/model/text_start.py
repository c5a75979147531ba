"""What a model is given before plain text.

A tokenizer that adds a BOS settles it. For any other, the name of a token says little: Granite names its end-of-text
token as BOS, and needs three times the bits for whatever follows it. So the likely starts are tried on the base.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from tokext_assets.config.corpus_choice import BUNDLED_ENGLISH
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import UserError

TEXTS, TOKENS = 8, 64
MARGIN = 0.01
"""A later candidate must lower the loss by this share, so that no device's rounding decides."""


def choose_start(load: Callable[[], CausalLM], files: TokenizerFiles) -> dict[str, Any]:
    """The `tokens` that start a text and, where they were tried, each candidate's `nats` per token."""
    if added := files.added_before_text:
        return {"tokens": list(map(files.token, added)), "nats": {}}
    lm = load()
    named = (
        files.special_id("bos_token"),
        files.special_id("eos_token"),
        files.facts.bos_token_id,
        files.facts.eos_token_id,
    )
    line_break = files.encode(["\n"])[0][-1:]
    rows = min(files.size, len(lm.head.weight))
    candidates = [*dict.fromkeys(i for i in (*named, *line_break) if isinstance(i, int) and 0 <= i < rows)]
    if not candidates:
        raise UserError(f"{files.name} has no BOS, EOS or line break to start a text with. Set bos_token for it.")
    texts = files.encode(BUNDLED_ENGLISH.read_text(encoding="utf-8").splitlines()[:TEXTS])
    texts = [[i for i in ids if i < rows][: min(TOKENS, lm.context_length)] for ids in texts]
    nats = {candidate: _mean_nats(lm, candidate, texts) for candidate in candidates}
    best = candidates[0]
    for candidate in candidates[1:]:
        if nats[candidate] < (1 - MARGIN) * nats[best] or math.isnan(nats[best]):
            best = candidate
    return {"tokens": [files.token(best)], "nats": {files.token(i): round(value, 4) for i, value in nats.items()}}


@torch.no_grad()
def _mean_nats(lm: CausalLM, start: int, texts: list[list[int]]) -> float:
    total = 0.0
    for ids in texts:
        logits = lm.logits(lm.hidden(torch.tensor([[start, *ids[:-1]]]))[0])
        total += float(
            torch.nn.functional.cross_entropy(logits, torch.tensor(ids, device=logits.device), reduction="sum")
        )
    return total / sum(map(len, texts))
