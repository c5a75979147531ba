"""Runs several sequences through a model in one pass. Where its attention allows, they lie end to end with no padding,
and an opening that they share, such as a system prompt, is computed once."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tokext_assets.model.causal_lm import CausalLM

MOST_TOKENS = 1024
"""Attention is computed between all of them, and then masked."""
_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size")


def packable_tokens(lm: CausalLM) -> int:
    """How many may lie end to end. None in a model that reads past a mask, as a recurrent layer does."""
    config, rng = lm.model.config.get_text_config(), np.random.default_rng(0)
    # A mask that is given takes the place of the model's own windows.
    most = min(MOST_TOKENS, lm.context_length, *(getattr(config, key, None) or sys.maxsize for key in _WINDOWS))
    opening, *rests = rng.integers(min(1000, len(lm.head.weight)), size=(3, min(8, most // 3)))
    sequences = [np.concatenate([opening, rest]) for rest in rests]
    try:
        with torch.no_grad():
            apart, packed = (read_together(lm, lm.layers, sequences, (), limit)[1][-1] for limit in (0, most))
    except Exception:  # Each architecture refuses such a mask in its own way.
        return 0
    return most if (packed - apart).norm() <= (1e-4 if lm.dtype == "float32" else 0.03) * apart.norm() else 0


def read_together(
    lm: CausalLM,
    layers: Callable[..., list[Tensor]],
    sequences: Sequence[np.ndarray],
    depths: Sequence[float],
    packable: int,
) -> list[list[Tensor]]:
    """For each sequence, what `layers` gives: by depth, its states."""
    if len(sequences) == 1 or sum(map(len, sequences)) > packable:
        states = layers(pad_sequence([torch.from_numpy(ids).long() for ids in sequences], batch_first=True), depths)
        return [[layer[row, : len(ids)] for layer in states] for row, ids in enumerate(sequences)]
    nodes: dict[tuple[int, int], int] = {}
    places: list[list[int]] = [[] for _ in sequences]
    for own, ids in zip(places, sequences, strict=True):
        for token in ids.tolist():
            own.append(nodes.setdefault((own[-1] if own else -1, token), len(nodes)))
    positions, sees = np.zeros(len(nodes), np.int64), np.zeros((len(nodes), len(nodes)), bool)
    for own in places:
        positions[own], sees[np.ix_(own, own)] = np.arange(len(own)), np.tri(len(own), dtype=bool)
    dtype, device = getattr(torch, lm.dtype), lm.head.weight.device
    mask = torch.zeros(sees.shape, dtype=dtype).masked_fill(torch.from_numpy(~sees), torch.finfo(dtype).min)
    options: dict[str, Any] = {
        "attention_mask": mask[None, None].to(device),
        "position_ids": torch.from_numpy(positions)[None].to(device),
    }
    states = layers(torch.tensor([[token for _, token in nodes]]), depths, **options)
    return [[layer[0, own] for layer in states] for own in places]
