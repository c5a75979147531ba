"""Sets how readily a model that imitates writes its new tokens.

The base's own logit for a token's first subtoken stays high, so a greedy reply spells most new tokens out, and is
little faster. A bias on the new tokens' logits makes up for that, and costs bits.
"""

import math

import torch

from tokext_assets.training.model import ExtendedModel
from tokext_assets.training.token_stream import TokenStream

SAMPLE_TOKENS, BIASES = 1024, torch.arange(0, 2.01, 0.125)
MARGIN_SHARE = 1 / 3
"""Of what `max_prediction_ratio` allows above the base. A model with more to spare may spend half of that."""


@torch.no_grad()
def raise_new_logits(model: ExtendedModel, stream: TokenStream, limit: float, ratio: float) -> float:
    """By the most that the margin pays for. The model needs `ratio` times the base's bits, and may need `limit`."""
    positions = stream.snippets(math.ceil(SAMPLE_TOKENS / stream.snippet_tokens), seed=0)
    hidden = model.hidden(torch.from_numpy(stream.inputs(positions))).flatten(0, 1)
    rows = [row for row, token in enumerate(model.plan.new_ids) if not model.plan.is_special(token)]
    of_text, of_biases, raised = 0.0, torch.zeros(len(BIASES)), [model.plan.new_ids[row] for row in rows]
    for part in hidden.split(model.lm.positions_at_once):
        probabilities = model.logits(part).softmax(1)
        new = probabilities[:, raised].sum(1, keepdim=True).cpu()
        # Both are expected under the model itself, which is far less noisy than the bits of so few labels.
        of_text += float(torch.special.entr(probabilities).sum())
        of_biases += ((new * BIASES.expm1()).log1p() - new * BIASES).sum(0)
    bias = float(BIASES[of_biases <= allowance(limit, ratio) * of_text][-1])
    model.embeddings.shift[rows] += bias
    return bias


def allowance(limit: float, ratio: float) -> float:
    """The share of its bits that a model may spend. One that is within the limit stays there."""
    usual = max(0, MARGIN_SHARE * (limit - 1), (limit - max(1, ratio)) / 2)
    return min(usual, limit / ratio - 1) if ratio <= limit else usual
