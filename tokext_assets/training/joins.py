"""Corrects the base's prediction for what our tokenizer would have joined.

After ` of`, the base expects ` the`. Once ` of the` is a token, a lone ` of` says that something else follows, and a
model that is taught otherwise wastes that share of every such prediction.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tokext_assets.checkpoint.plan import ResizePlan

_PRIOR = 1.0
"""Each pair is taken to have stood apart once more, so that nothing is ruled out."""


def log_share_apart(plan: ResizePlan, documents: Sequence[np.ndarray]) -> Tensor:
    """Sparse, by our token and the base's subtoken after it: of the times that the two meet in the documents, the
    share in which no token joins them."""
    extended, size = plan.extended, len(plan.extended.tokens)
    first_subtoken = plan.first_subtokens.numpy()
    uses = np.zeros(size, np.int64)
    for ids in documents:
        np.add.at(uses, ids, 1)
    joined, new = Counter[int](), set(plan.new_ids)
    # Backwards, so that a token's uses have those inside longer ones by its turn.
    for parts in reversed(extended.merges if len(documents) and new else ()):
        if (token := extended.ids["".join(parts)]) in new and uses[token]:
            left, right = (extended.ids[part] for part in parts)
            joined[left << 32 | int(first_subtoken[right])] += uses[token]
            np.add.at(uses, [left, right], uses[token])
    pairs = np.array(sorted(joined), np.int64)
    apart = np.full(len(pairs), _PRIOR)
    for ids in documents if joined else ():
        met = ids[:-1].astype(np.int64) << 32 | first_subtoken[ids[1:]]
        at = np.searchsorted(pairs, met).clip(max=len(pairs) - 1)
        np.add.at(apart, at[pairs[at] == met], 1)
    shares = np.log(apart / (apart + [joined[pair] for pair in pairs.tolist()]))
    places, values = torch.from_numpy(np.stack([pairs >> 32, pairs & 0xFFFFFFFF])), torch.from_numpy(shares).float()
    return torch.sparse_coo_tensor(
        places, values, (size, int(places[1].numpy().max(initial=0)) + 1), check_invariants=True
    ).coalesce()
