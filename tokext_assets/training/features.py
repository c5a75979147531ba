"""What the base makes of each new token's subtokens. Embeddings are learned far sooner as functions of these."""

import numpy as np
import torch
from torch import Tensor

from tokext_assets.model.batching import by_length
from tokext_assets.model.packing import read_together
from tokext_assets.training.model import ExtendedModel

DEPTHS = (0.33, 0.55, 0.97)


@torch.no_grad()
def features_of(model: ExtendedModel) -> Tensor:
    """By kind and token: its first, last and mean subtoken's embedding, and its last state at each depth.

    All are centred, and of an embedding's size. Empty for a model such as OPT, whose layers have another width.
    """
    plan, lm, start = model.plan, model.lm, model.plan.base.files.start_ids
    matrix, spelled = model.get_input_embeddings().weight, {}
    for row, (token, subtokens) in enumerate(zip(plan.new_ids, plan.subtokens, strict=True)):
        if subtokens and not plan.is_special(token):
            spelled[row] = np.array((start + subtokens)[: lm.context_length])
    if not spelled:
        return torch.zeros(0)
    features = torch.zeros(3 + len(DEPTHS), len(plan.new_ids), matrix.shape[1])
    for rows in by_length(spelled, lambda row: len(spelled[row]), lm.tokens_at_once(training=False)):
        read = read_together(lm, lm.layers, [spelled[row] for row in rows], DEPTHS, model.packable)
        for row, (*states, _) in zip(rows, read, strict=True):
            if [state.shape[1] for state in states] != [matrix.shape[1]] * len(DEPTHS):
                return torch.zeros(0)
            own = matrix[plan.subtokens[row]].float().cpu()
            features[:, row] = torch.stack([own[0], own[-1], own.mean(0), *(state[-1].cpu() for state in states)])
    rows = list(spelled)
    norm = features[0, rows].norm(dim=1).mean()
    features[:, rows] -= features[:, rows].mean(1, keepdim=True)
    features[3:] = norm * torch.nn.functional.normalize(features[3:], dim=2)
    return features.bfloat16()
