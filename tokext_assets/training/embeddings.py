"""The new embeddings as parameters, in coordinates in which plain steps work.

Hidden states vary thousands of times more along a few axes than along the rest, so a step on an output embedding that
is safe for those axes does nothing along the others. Steps are taken in whitened space, where all axes count alike.
"""

from functools import cached_property

import torch
from torch import Tensor, nn

RIDGE = 0.05
TIED_RIDGE = 1.0
"""In units of the median variance. A tied embedding is an input too, and long moves along quiet axes would swamp it."""


class TrainableEmbeddings(nn.Module):
    start_input: Tensor
    start_output: Tensor
    whitening: Tensor
    constant: Tensor

    def __init__(self, start_input: Tensor, start_output: Tensor, tied: bool) -> None:
        super().__init__()
        self.tied = tied
        count, width = start_output.shape
        self.register_buffer("start_input", start_input, persistent=False)
        self.register_buffer("start_output", start_output, persistent=False)
        self.register_buffer("whitening", torch.zeros(width, width))
        self.register_buffer("constant", torch.zeros(width))
        self.shift = nn.Parameter(torch.zeros(count))
        self.turn = nn.Parameter(torch.zeros(count, width))
        self.input_step = nn.Parameter(torch.zeros_like(start_input))
        self.input_unit = float(start_input.square().mean().sqrt().nan_to_num())

    def adapt_to(self, hidden: Tensor, scale: float) -> None:
        """Finds the whitening, and the direction whose dot product with every hidden state is about 1.

        Moving an embedding along that direction moves its logit by the same amount everywhere, as a bias would.
        """
        moments = torch.stack([(part.double().T @ part.double()) for part in hidden.split(1 << 15)]).sum(0) / len(
            hidden
        )
        variances, axes = torch.linalg.eigh(moments)
        variances = variances.clamp(min=0)
        typical = variances[-min(len(hidden), len(variances)) :].median().clamp(min=1e-12 * variances[-1])
        ridge = (TIED_RIDGE if self.tied else RIDGE) * typical
        self.whitening.copy_((axes * (variances + ridge).rsqrt()).T / scale)
        self.constant.copy_(axes @ (hidden.double().mean(0) @ axes / (variances + RIDGE * typical)) / scale)

    def output_embeddings(self) -> Tensor:
        return self.start_output + torch.outer(self.shift, self.constant) + self.turn @ self.whitening

    def whitened_output(self) -> Tensor:
        """The output embeddings, for states that `whitening` was applied to."""
        start, constant = self._whitened_start
        return torch.addr(start + self.turn, self.shift, constant)

    @cached_property
    def _whitened_start(self) -> tuple[Tensor, Tensor]:
        inverse = torch.linalg.inv(self.whitening.double())
        start = torch.cat([(part.double() @ inverse).float() for part in self.start_output.split(4096)])
        return start, (self.constant.double() @ inverse).float()

    def input_embeddings(self, output_embeddings: Tensor | None = None) -> Tensor:
        """A caller that has the output embeddings already passes them, to save a tied model the product."""
        if self.tied:
            return (self.output_embeddings() if output_embeddings is None else output_embeddings)[
                :, : self.start_input.shape[1]
            ]
        return self.start_input + self.input_step * self.input_unit
