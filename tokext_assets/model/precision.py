"""Measures what half precision costs a model, without a second copy of its weights.

Most lose about 0.002 nats per token in bfloat16. Pythia loses 0.2 in its layers, which is 4% of its BPB on Hindi.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

TOLERATED_NATS = 0.01
_PROBE_TOKENS, _COMMON_IDS = 96, 1000


class _InFloat32(TorchFunctionMode):
    """Widens the operands of each operation as it runs."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        def widened(tensor: Tensor) -> Tensor:
            return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor

        arguments, keywords = tree_map_only(Tensor, widened, (arguments, keywords or {}))
        return function(*arguments, **keywords)


@torch.no_grad()
def nats_lost(logits_of: Callable[[Tensor], Tensor], rows: int) -> float | None:
    """The mean divergence from the same model computed in float32. None if its kernels cannot be widened."""
    ids = torch.randint(min(rows, _COMMON_IDS), (1, _PROBE_TOKENS), generator=torch.Generator().manual_seed(0))
    try:
        half = logits_of(ids).log_softmax(-1)
        with _InFloat32():
            single = logits_of(ids).log_softmax(-1)
    except (RuntimeError, AssertionError, IndexError):
        return None
    return float((single.exp() * (single - half)).sum(-1).mean())
