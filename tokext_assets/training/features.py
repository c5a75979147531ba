"""What the base makes of each new token's subtokens. Embeddings are learned far sooner as functions of these."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from tokext_assets.model.batching import by_length
from tokext_assets.model.packing import read_together
from tokext_assets.training.model import ExtendedModel

READING_DEPTHS, GLOSSING_DEPTHS, GLOSSES = (0.33, 0.97), (0.58, 0.76), 20
KINDS = 4 + len(READING_DEPTHS) + len(GLOSSING_DEPTHS)
GLOSSARY = ("maison = house\nBaum = tree\n", " =")
"""Around a token's text. A base that knows the word goes on with its English, which it reads and writes far better."""


@torch.no_grad()
def features_of(model: ExtendedModel) -> Tensor:
    """By kind and token: the embedding of its first, last and mean subtoken; the base's states after reading it; and
    its states, and the embedding that it expects, when asked for the English.

    All are centred, and of an embedding's size. Empty for a model such as OPT, whose layers have another width.
    """
    plan, matrix, (before, after) = (
        model.plan,
        model.get_input_embeddings().weight,
        model.plan.base.files.encode(list(GLOSSARY)),
    )
    rows = [row for row, token in enumerate(plan.new_ids) if plan.subtokens[row] and not plan.is_special(token)]
    subtokens = [plan.subtokens[row] for row in rows]
    features = torch.zeros(KINDS, len(rows), matrix.shape[1])
    for at, (*states, _) in _last_states(model, subtokens, READING_DEPTHS):
        if [len(state) for state in states] != [matrix.shape[1]] * len(READING_DEPTHS):
            return torch.zeros(0)
        own = matrix[subtokens[at]].float().to(model.device)  # The head may be on another GPU.
        features[: 3 + len(states), at] = torch.stack([own[0], own[-1], own.mean(0), *states]).cpu()
    finals = torch.zeros(len(rows), model.lm.head.weight.shape[1], device=model.device)
    for at, (*states, final) in _last_states(model, [before + own + after for own in subtokens], GLOSSING_DEPTHS):
        features[-1 - len(states) : -1, at], finals[at] = torch.stack(states).cpu(), final
    for start in range(0, len(rows), size := model.lm.positions_at_once):
        logits, ids = model.lm.logits(finals[start : start + size]).topk(GLOSSES)
        glosses = matrix[ids.to(matrix.device)].to(model.device)
        features[-1, start : start + size] = (logits.softmax(1)[..., None] * glosses).sum(1).cpu()
    norm = features[0].norm(dim=1).mean()
    features -= features.mean(1, keepdim=True)
    features[3:] = norm * torch.nn.functional.normalize(features[3:], dim=2)
    every = torch.zeros(KINDS, len(plan.new_ids), matrix.shape[1], dtype=torch.bfloat16)
    return every.index_copy(1, torch.tensor(rows), features.bfloat16()) if rows else torch.zeros(0)


def _last_states(
    model: ExtendedModel, texts: list[list[int]], depths: Sequence[float]
) -> Iterator[tuple[int, list[Tensor]]]:
    """In any order: a text's number, and the base's states at its end."""
    lm, start = model.lm, model.plan.base.files.start_ids
    ids = [np.array((start + own)[: lm.context_length]) for own in texts]
    for group in by_length(range(len(ids)), lambda at: len(ids[at]), lm.tokens_at_once(training=False)):
        read = read_together(lm, lm.layers, [ids[at] for at in group], depths, model.packable)
        yield from ((at, [layer[-1] for layer in layers]) for at, layers in zip(group, read, strict=True))
