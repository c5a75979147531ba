"""The new rows as parameters, with parts that similar tokens share, so that a rare token learns from common ones."""

import torch
from torch import Tensor, nn

from tokext_assets.checkpoint.context import Context
from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.training.embeddings import TrainableRows

LAST_PIECE_SHARE = 0.5
DISTINCTION = 0.4
"""Of the spread of the base's rows."""


def starting_rows(context: Context, by_pieces: TrainableRows) -> TrainableRows:
    """What follows a token depends most on its last piece. Means of few pieces are much alike, and a model cannot
    copy tokens that it cannot tell apart, so each also gets the difference between two random rows of the base."""
    table, head, pieces = context.tables[0], context.table("output"), context.plan.pieces
    means, outputs = by_pieces.start_input.cpu(), by_pieces.start_output.cpu()
    last = torch.stack([table.values[p[-1]].float() if p else mean for p, mean in zip(pieces, means, strict=True)])
    generator = torch.Generator().manual_seed(context.job.settings.seed)
    drawn = torch.randint(len(table.trained), (2, len(means)), generator=generator)
    one, other = table.values[table.trained[drawn]].float()
    inputs = means.lerp(last, LAST_PIECE_SHARE) + DISTINCTION * (one - other) / 2**0.5
    inputs = context.with_special_tokens(inputs, table)
    # A head that `untie` copied learns to copy far sooner if its new rows are trained as one with the inputs.
    if tied := head is None or torch.equal(head.values, table.values):
        outputs = torch.cat([inputs, outputs[:, inputs.shape[1] :]], dim=1)
    return TrainableRows(inputs, outputs, tied)


class SharedRows(nn.Module):
    features: Tensor

    def __init__(self, own: TrainableRows, plan: ResizePlan, shares: bool) -> None:
        super().__init__()
        self.own, self.shares = own, shares
        numbers: dict[tuple[object, ...], int] = {}
        features = [
            [numbers.setdefault(feature, len(numbers)) for feature in _features(plan.extended.text(token), pieces)]
            for token, pieces in zip(plan.new_ids, plan.pieces, strict=True)
        ]
        self.register_buffer("features", torch.tensor(features), persistent=False)
        input_width, output_width = own.input_step.shape[1], own.turn.shape[1]
        untied = shares and not own.tied
        self.shared_turn = nn.Parameter(torch.zeros(len(numbers) * shares, output_width))
        self.shared_input_step = nn.Parameter(torch.zeros(len(numbers) * untied, input_width))
        self.link = nn.Parameter(torch.zeros(input_width * untied, output_width))
        """Copying writes the token that was read, so an output row follows from the input row, alike for all."""

    def forward(self) -> tuple[Tensor, Tensor]:
        """The input rows, and the whitened output rows."""
        own, output = self.own, self.own.whitened_rows()
        if self.shares:
            output = output + self._summed(self.shared_turn)
        if own.tied:
            return own.input_rows(output @ own.whitening), output
        if not self.shares:
            return own.input_rows(), output
        inputs = own.input_rows() + own.input_unit * self._summed(self.shared_input_step)
        return inputs, output + nn.functional.normalize(inputs.detach() - inputs.detach().mean(0), dim=1) @ self.link

    @torch.no_grad()
    def settle(self) -> None:
        """Moves all that was shared into each row's own parameters."""
        inputs, output = self()
        self.own.turn.add_(output - self.own.whitened_rows())
        if not self.own.tied:
            self.own.input_step.copy_((inputs - self.own.start_input) / self.own.input_unit)
        self.shares = False

    def _summed(self, table: Tensor) -> Tensor:
        return nn.functional.embedding_bag(self.features, table, mode="sum")


def _features(text: str, pieces: list[int]) -> list[tuple[object, ...]]:
    return [
        ("every token",),
        ("first", *pieces[:1]),
        ("first two", *pieces[:2]),
        ("last", *pieces[-1:]),
        ("last two", *pieces[-2:]),
        ("word", text.strip().casefold()),
    ]
