"""A step of `calibrated`'s fit at 30,000 rows of 2,048, on random states, against whitening the rows at every step."""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.harness import show
from tokext_assets.training.embeddings import TrainableEmbeddings
from tokext_assets.training.initialisers.fitting import BATCH, REFERENCE_BATCH

ROWS, WIDTH, ROUNDS = 30_000, 2048, 2


def main() -> None:
    states, start = torch.randn(4 * WIDTH, WIDTH), 0.02 * torch.randn(ROWS, WIDTH)
    rows = TrainableEmbeddings(start, start, tied=False)
    rows.adapt_to(states, scale=1)
    optimizer = torch.optim.Adam([rows.turn, rows.shift], fused=True)

    def step_seconds(output_embeddings: Callable[[], Tensor], hidden: Tensor) -> float:
        started = time.perf_counter()
        rows.zero_grad()
        (hidden[: BATCH + REFERENCE_BATCH] @ output_embeddings().T).logsumexp(1).mean().backward()
        optimizer.step()
        return time.perf_counter() - started

    ways = {
        "the states, once": (rows.whitened_output, states @ rows.whitening.T),
        "the rows": (rows.output_embeddings, states),
    }
    best = {name: min(step_seconds(*way) for _ in range(ROUNDS)) for name, way in ways.items()}
    show([{"whitens": k, "seconds": f"{s:.1f}", "ratio": f"{s / best['the rows']:.2f}"} for k, s in best.items()])


if __name__ == "__main__":
    main()
