"""The new embeddings as parameters, with parts that similar tokens share, so that rare ones learn from common ones."""

import torch
from torch import Tensor, nn

from tokext_assets.checkpoint.context import Context
from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.training.embeddings import TrainableEmbeddings

LAST_SUBTOKEN_SHARE = 0.5
DISTINCTION = 0.4
"""Of the spread of the base's embeddings."""


def starting_embeddings(context: Context, by_subtokens: TrainableEmbeddings) -> TrainableEmbeddings:
    """What follows a token depends most on its last subtoken. Means of few subtokens are much alike, and a model cannot
    copy tokens that it cannot tell apart, so each also gets the difference between two random ones of the base."""
    matrix, head, subtokens = context.matrices[0], context.matrix("output"), context.plan.subtokens
    means, outputs = by_subtokens.start_input.cpu(), by_subtokens.start_output.cpu()
    last = torch.stack([matrix.values[p[-1]].float() if p else mean for p, mean in zip(subtokens, means, strict=True)])
    generator = torch.Generator().manual_seed(context.job.settings.seed)
    drawn = torch.randint(len(matrix.trained), (2, len(means)), generator=generator)
    one, other = matrix.values[matrix.trained[drawn]].float()
    inputs = means.lerp(last, LAST_SUBTOKEN_SHARE) + DISTINCTION * (one - other) / 2**0.5
    inputs = context.with_special_tokens(inputs, matrix)
    # A head that `untie` copied learns to copy far sooner if its new embeddings are trained as one with the inputs.
    if tied := head is None or torch.equal(head.values, matrix.values):
        outputs = torch.cat([inputs, outputs[:, inputs.shape[1] :]], dim=1)
    return TrainableEmbeddings(inputs, outputs, tied)


class SharedEmbeddings(nn.Module):
    features: Tensor

    def __init__(self, own: TrainableEmbeddings, plan: ResizePlan, shares: bool) -> None:
        super().__init__()
        self.own, self.shares = own, shares
        numbers: dict[tuple[object, ...], int] = {}
        features = [
            [numbers.setdefault(feature, len(numbers)) for feature in _features(plan.extended.text(token), subtokens)]
            for token, subtokens in zip(plan.new_ids, plan.subtokens, strict=True)
        ]
        self.register_buffer("features", torch.tensor(features), persistent=False)
        input_width, output_width = own.input_step.shape[1], own.turn.shape[1]
        untied = shares and not own.tied
        self.shared_turn = nn.Parameter(torch.zeros(len(numbers) if shares else 0, output_width))
        self.shared_input_step = nn.Parameter(torch.zeros(len(numbers) if untied else 0, input_width))
        self.link = nn.Parameter(torch.zeros(input_width if untied else 0, output_width))
        """Copying writes the token that was read, so an output embedding follows from the input, alike for all."""

    def forward(self) -> tuple[Tensor, Tensor]:
        """The input embeddings, and the whitened output embeddings."""
        own, output = self.own, self.own.whitened_output()
        if self.shares:
            output = output + self._summed(self.shared_turn)
        if own.tied:
            return own.input_embeddings(output @ own.whitening), output
        if not self.shares:
            return own.input_embeddings(), output
        inputs = own.input_embeddings() + own.input_unit * self._summed(self.shared_input_step)
        return inputs, output + nn.functional.normalize(inputs.detach() - inputs.detach().mean(0), dim=1) @ self.link

    @torch.no_grad()
    def settle(self) -> None:
        """Moves all that was shared into each embedding's own parameters."""
        inputs, output = self()
        self.own.turn.add_(output - self.own.whitened_output())
        if not self.own.tied:
            self.own.input_step.copy_((inputs - self.own.start_input) / self.own.input_unit)
        self.shares = False

    def _summed(self, matrix: Tensor) -> Tensor:
        return nn.functional.embedding_bag(self.features, matrix, mode="sum")


def _features(text: str, subtokens: list[int]) -> list[tuple[object, ...]]:
    return [
        ("every token",),
        ("first", *subtokens[:1]),
        ("first two", *subtokens[:2]),
        ("last", *subtokens[-1:]),
        ("last two", *subtokens[-2:]),
        ("word", text.strip().casefold()),
    ]
