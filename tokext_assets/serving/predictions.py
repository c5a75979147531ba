"""Loads a GGUF in the real llama.cpp, and has it show that it predicts and stops as its checkpoint does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tokext_assets.config.hardware import Hardware
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.generation import stop_ids
from tokext_assets.serving.engines import llama_server
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import VerificationError
from tokext_assets.utils.system import CORES, usable_memory

TOKENS, PLACES, LIKELIEST = 192, 8, 40
"""Of each text: how much is read, at how many places the two are compared, and on how many tokens."""
MOST_NATS, MOST_ERROR = 0.02, 0.15
"""The mean divergence, and the error of log-probabilities as a share of their spread, which tells even where a model is
unsure of everything. Rounding stays well under both."""
MOST_NATS_QUANTISED = 1.0
"""A quantisation may cost what its user accepts, up to where the model is another one."""
_REMEDY = "so no GGUF was written. Update llama.cpp, or serve this model with Transformers or vLLM."


@dataclass(frozen=True)
class Expectation:
    """What the checkpoint does in Transformers."""

    prompts: list[list[int]]
    log_probabilities: Tensor
    stops: list[int]

    @classmethod
    @torch.no_grad()
    def of(cls, checkpoint: Checkpoint, texts: Sequence[list[int]]) -> "Expectation":
        """On the CPU, so that a conversion takes no GPU."""
        fits = 4 * sum(shard.stat().st_size for shard in checkpoint.layout.shards) < usable_memory()
        lm, files = (
            checkpoint.load(Hardware(device="cpu", dtype="float32" if fits else "bfloat16")),
            checkpoint.tokenizer,
        )
        prompts, rows = [], []
        for ids in (ids[: min(TOKENS, lm.context_length - 2)] for ids in texts if ids):
            ends = sorted({math.ceil(len(ids) * place / PLACES) for place in range(1, PLACES + 1)})
            prompts += [ids[:end] for end in ends]
            rows.append(lm.logits(lm.hidden(torch.tensor([ids]))[0, [end - 1 for end in ends]]).log_softmax(1))
        return cls(prompts, torch.cat(rows), sorted(i for i in stop_ids(lm, files) if i < files.size))

    def require_of(self, model: Path, files: TokenizerFiles, quantize: str | None) -> dict[str, Any]:
        """Returns what was found, for the report."""
        with llama_server(model, 2 * TOKENS, CORES, ()) as server:
            answers = [server.next_token(prompt, LIKELIEST) for prompt in self.prompts]
            if missed := [files.token(i) for i in self.stops if not server.stops_at(i)]:
                raise VerificationError(
                    f"llama.cpp writes on after {', '.join(missed)}, where the checkpoint stops, {_REMEDY}"
                )
        found = torch.tensor([_compared(*pair) for pair in zip(self.log_probabilities, answers, strict=True)])
        divergence, error = found.mean(0).tolist()
        if quantize and not divergence <= MOST_NATS_QUANTISED:
            raise VerificationError(
                f"in {quantize}, the model's predictions are {divergence:.2f} nats from the checkpoint's, so no GGUF "
                "was written. Take a finer type, such as Q8_0."
            )
        if not (quantize or (divergence <= MOST_NATS and error <= MOST_ERROR)):
            raise VerificationError(
                f"llama.cpp predicts otherwise than the checkpoint does (by {divergence:.3f} nats, and by {error:.0%} "
                f"of the logits' spread), {_REMEDY}"
            )
        return {
            "places": len(answers),
            "divergence": round(divergence, 5),
            "error": round(error, 5),
            "stops": self.stops,
        }


def _compared(ours: Tensor, theirs: dict[int, float]) -> tuple[float, float]:
    """On llama.cpp's likeliest tokens, with all others as one."""
    known = {i: value for i, value in theirs.items() if value is not None and value > -30}
    if not known:
        return math.inf, math.inf
    own, other = ours[list(known)].double(), torch.tensor(list(known.values()), dtype=torch.float64)
    p, q = (torch.cat([each.exp(), (1 - each.exp().sum()).clamp(min=1e-6)[None]]) for each in (own, other))
    spread = float(ours[ours.isfinite()].std())
    return max(0.0, float(torch.xlogy(p, p / q).sum())), float((own - other).square().mean().sqrt()) / max(spread, 1e-3)
