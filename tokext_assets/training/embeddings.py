"""The new embeddings as parameters, in coordinates in which plain steps work.

Hidden states vary thousands of times more along a few axes than along the rest, so a step on an output embedding that
is safe for those axes does nothing along the others. Steps are taken in whitened space, where all axes count alike.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from tokext_assets.checkpoint.plan import ResizePlan

RIDGE = 0.05
TIED_RIDGE = 1.0
"""In units of the median variance. A tied embedding is an input too, and long moves along quiet axes would swamp it."""
EARLY_STATE = 3
"""Which of the features says the most of how the base reads a token."""
_ALL = slice(None)


@dataclass(frozen=True)
class Embeddings:
    """Their values, between runs of the trainer. If the head has a bias, it is the last column of `outputs`."""

    inputs: Tensor
    outputs: Tensor
    tied: bool
    whitening: Tensor
    constant: Tensor
    """Whitened. Its dot product with every state is about 1, so a move along it acts as a bias would."""
    features: Tensor = field(default_factory=lambda: torch.zeros(0))
    """By kind and token: see `features.py`. Only untied embeddings have them."""

    @classmethod
    def of(cls, inputs: Tensor, outputs: Tensor, tied: bool) -> "Embeddings":
        return cls(inputs, outputs, tied, torch.eye(outputs.shape[1]), torch.zeros(outputs.shape[1]))

    def whitened_for(self, hidden: Tensor, scale: float) -> "Embeddings":
        moments = torch.stack([part.double().T @ part.double() for part in hidden.split(1 << 15)]).sum(0) / len(hidden)
        variances, axes = torch.linalg.eigh(moments)
        variances = variances.clamp(min=0)
        typical = variances[-min(len(hidden), len(variances)) :].median().clamp(min=1e-12 * variances[-1])
        spreads = (variances + (TIED_RIDGE if self.tied else RIDGE) * typical).sqrt()
        constant = hidden.double().mean(0) @ axes / (variances + RIDGE * typical) * spreads
        return replace(self, whitening=((axes / spreads).T / scale).float().cpu(), constant=constant.float().cpu())

    def by_role(self, width: int) -> dict[str, Tensor]:
        """`width` is the head's."""
        return {"input": self.inputs, "output": self.outputs[:, :width], "bias": self.outputs[:, width:]}


class TrainableEmbeddings(nn.Module):
    """Most tokens occur a few times in a short run. So they also take steps that all share: by their spelling, and as
    functions of their features."""

    start_input: Tensor
    start_output: Tensor
    whitening: Tensor
    constant: Tensor
    spellings: Tensor
    features: Tensor

    def __init__(self, start: Embeddings, plan: ResizePlan, trained: Collection[str] = ()) -> None:
        """Of the parameters, those that are not `trained` are empty."""
        super().__init__()
        self.start, (count, width), input_width = start, start.outputs.shape, start.inputs.shape[1]
        numbers: dict[tuple[object, ...], int] = {}
        spellings = [
            [
                numbers.setdefault(part, len(numbers))
                for part in _parts_of_spelling(plan.extended.text(token), subtokens)
            ]
            for token, subtokens in zip(plan.new_ids, plan.subtokens, strict=True)
            if "shared_turn" in trained
        ]
        inverse = torch.linalg.inv(start.whitening.double())
        whitened = torch.cat([(part.double() @ inverse).float() for part in start.outputs.split(4096)])
        buffers = {"start_input": start.inputs, "start_output": whitened, "spellings": torch.tensor(spellings)}
        buffers["features"], kinds = start.features, len(start.features)
        for name, tensor in (buffers | {"whitening": start.whitening, "constant": start.constant}).items():
            self.register_buffer(name, tensor, persistent=False)

        def zeros(name: str, *shape: int, of_inputs: bool = False) -> nn.Parameter:
            is_trained = name in trained and count > 0 and not (of_inputs and start.tied)
            return nn.Parameter(torch.zeros(shape if is_trained else 0), is_trained)

        self.shift, self.turn = zeros("shift", count), zeros("turn", count, width)
        self.shared_turn = zeros("shared_turn", len(numbers), width)
        self.input_step = zeros("input_step", count, input_width, of_inputs=True)
        self.shared_input_step = zeros("shared_input_step", len(numbers), input_width, of_inputs=True)
        self.link = zeros("link", input_width, width, of_inputs=True)
        """Copying writes the token that was read, so an output embedding follows from the input, alike for all."""
        if not kinds:
            trained = set(trained) - {"input_blend", "input_map", "output_blend"}
        self.input_blend, self.input_map = zeros("input_blend", kinds), zeros("input_map", input_width, input_width)
        self.output_blend = zeros("output_blend", kinds + 1, 2)
        """Of each feature and of the input: as it is, and whitened. A copy promotes what the model read."""
        self._along_axes = _AlongAxes(start) if len(self.output_blend) else None
        self.input_unit = float(start.inputs.square().mean().sqrt().nan_to_num())

    def whitened_outputs(self) -> Tensor:
        """For states that `whitening` was applied to, which are far fewer than the embeddings."""
        return self.start_output + self._output_steps(_ALL)

    def inputs(self, rows: Tensor | slice = _ALL) -> Tensor:
        inputs = self.start_input[rows]
        if self.start.tied:
            return inputs + self._output_steps(rows) @ self.whitening[:, : inputs.shape[1]]
        if len(self.input_blend):
            for feature, weight in zip(features := self.features[:, rows], self.input_blend, strict=True):
                inputs = inputs.addcmul(feature, weight)
            # By the width, so that a step of Adam moves an embedding alike in any model.
            inputs = inputs + features[EARLY_STATE].float() @ self.input_map / len(self.input_map)
        if len(self.input_step):
            inputs = inputs + self.input_unit * self.input_step[rows]
        return inputs + self.input_unit * self._shared(self.shared_input_step, rows)

    @torch.no_grad()
    def values(self) -> Embeddings:
        outputs = self.start.outputs + (self._output_steps(_ALL) @ self.whitening).cpu()
        inputs = outputs[:, : self.start_input.shape[1]] if self.start.tied else self.inputs().cpu()
        return replace(self.start, inputs=inputs.clone(), outputs=outputs)

    def _output_steps(self, rows: Tensor | slice) -> Tensor:
        steps = self.turn[rows] if len(self.turn) else torch.zeros_like(self.start_output[rows])
        if len(self.shift):
            steps = torch.addr(steps, self.shift[rows], self.constant)
        if len(self.link):
            inputs = self.inputs().detach()
            steps = steps + nn.functional.normalize(inputs[rows] - inputs.mean(0), dim=1) @ self.link
        if self._along_axes:
            with torch.no_grad():
                inputs = self.inputs()
            steps = steps + self._along_axes(inputs, self.output_blend)[rows]
        return steps + self._shared(self.shared_turn, rows)

    def _shared(self, steps: Tensor, rows: Tensor | slice) -> Tensor | float:
        return nn.functional.embedding_bag(self.spellings[rows], steps, mode="sum") if len(steps) else 0.0


class _AlongAxes(nn.Module):
    """Turns the features into whitened steps. On the states' own axes, whitening only scales each coordinate."""

    axes: Tensor
    features: Tensor
    gains: Tensor
    mean_state: Tensor

    def __init__(self, start: Embeddings) -> None:
        super().__init__()
        lengths = start.whitening.norm(dim=1)
        self.register_buffer("axes", (start.whitening / lengths[:, None]).T[: start.inputs.shape[1]], persistent=False)
        self.register_buffer("mean_state", nn.functional.normalize(start.constant, dim=0), persistent=False)
        turned = [each.float() @ self.axes for each in (*start.features, start.inputs - start.inputs.mean(0))]
        # So that a weight of 1 moves the logits by about 1.
        gains = [
            gain / self._unbiased(each * gain).square().sum(1).mean().sqrt().clamp(min=1e-6)
            for each in turned
            for gain in (1 / lengths, lengths)
        ]
        self.register_buffer("gains", torch.stack(gains).view(len(turned), 2, -1), persistent=False)
        self.register_buffer("features", torch.stack(turned[:-1]).bfloat16(), persistent=False)

    def forward(self, inputs: Tensor, blend: Tensor) -> Tensor:
        gains = (blend[..., None] * self.gains).sum(1)
        steps = (inputs - inputs.mean(0)) @ self.axes * gains[-1]
        for feature, gain in zip(self.features, gains, strict=False):
            steps = steps.addcmul(feature, gain)
        return self._unbiased(steps)

    def _unbiased(self, steps: Tensor) -> Tensor:
        return torch.addr(steps, steps @ self.mean_state, self.mean_state, alpha=-1)


def _parts_of_spelling(text: str, subtokens: list[int]) -> list[tuple[object, ...]]:
    return [
        ("every token",),
        ("first", *subtokens[:1]),
        ("first two", *subtokens[:2]),
        ("last", *subtokens[-1:]),
        ("last two", *subtokens[-2:]),
        ("word", text.strip().casefold()),
    ]
