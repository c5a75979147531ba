"""The base, run as if it already had the new embeddings.

Its embedding matrices are never resized: extended ids are fed to it as base ids, a hook swaps in the new input
embeddings, and the logits of the new tokens are computed beside its head. So the teacher needs no second copy of what
is frozen. The class also stands in for a loaded checkpoint, where text is scored or generated.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from tokext_assets.checkpoint.plan import ResizePlan
from tokext_assets.config.training import AdaptSettings
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.generation import stop_ids
from tokext_assets.model.packing import packable_tokens
from tokext_assets.training.backbone import Backbone
from tokext_assets.training.embeddings import Embeddings, TrainableEmbeddings
from tokext_assets.training.examples import States

KEPT = -1
_FROZEN = AdaptSettings(recipe="rows")


class ExtendedModel(nn.Module):
    def __init__(
        self,
        lm: CausalLM,
        plan: ResizePlan,
        start: Embeddings,
        settings: AdaptSettings = _FROZEN,
        sharded: bool = False,
    ) -> None:
        """`sharded`: other processes hold parts of the layers, and all must pass through them equally often."""
        super().__init__()
        self.lm, self.plan, self.settings, self.sharded = lm, plan, settings, sharded
        self.context_length, self.dtype, self.base_rows = lm.context_length, lm.dtype, len(lm.head.weight)
        size, new_ids = len(plan.extended.tokens), plan.new_ids[: len(start.inputs)]
        self.slots = torch.full((size,), KEPT)
        self.slots[new_ids] = torch.arange(len(new_ids))
        # A per-layer matrix sees a new token as its first subtoken, whose embedding it is saved with.
        self.base_ids = plan.first_subtokens
        self.columns = torch.where(self.slots == KEPT, self.base_ids, self.base_rows + self.slots)
        """Of each id's logit: the base's come first, and then the new tokens'."""
        self.dropped = torch.full((self.base_rows,), -torch.inf).index_fill(0, plan.old_ids, 0)
        self._input_scale = _input_scale(lm.model.get_input_embeddings(), plan.old_ids)
        stops = [plan.kept[i] for i in stop_ids(lm, plan.base.files) if i in plan.kept]
        self.generation_config = SimpleNamespace(eos_token_id=stops)
        # A GPU's fast attention takes no mask, and sharded layers cannot be tried by one process alone.
        self.packable = 0 if sharded or not lm.head.weight.is_cpu else packable_tokens(lm)
        self.backbone, self.hf_model = Backbone(lm, settings), lm.model
        self.begin_with(start)

    def begin_with(self, start: Embeddings, trained: Sequence[str] = ()) -> None:
        self.embeddings = TrainableEmbeddings(start, self.plan, trained).to(self.device)

    @property
    def device(self) -> torch.device:
        return self.lm.head.weight.device

    def autocast(self) -> torch.autocast:
        """Trained weights are in float32."""
        is_mixed = self.dtype == "bfloat16" and bool(self.backbone.groups)
        return torch.autocast(self.device.type, torch.bfloat16, is_mixed)

    def layers(self, ids: Tensor, depths: Sequence[float] = (), **options: Any) -> list[Tensor]:
        hook = self.get_input_embeddings().register_forward_hook(lambda _, __, own: self._with_new_inputs(own, ids))
        with hook, self.autocast():
            return self.lm.layers(self.base_ids[ids], depths, **options)

    def hidden(self, ids: Tensor) -> Tensor:
        return self.layers(ids)[-1]

    def head(self) -> list[Any]:
        """In float32: the base's weight and bias, and the new tokens' whitened embeddings."""
        head = self.lm.head
        weight = head.weight if head.weight.requires_grad else self.lm.head_weight
        return [weight, None if head.bias is None else head.bias.float(), self.embeddings.whitened_outputs()]

    def products(self, hidden: Tensor, weight: Tensor, bias: Tensor | None, outputs: Tensor) -> Tensor:
        """By column, and before the architecture scales or caps them."""
        new = self.whitened(self._with_bias_column(hidden)) @ outputs.T
        return torch.cat([nn.functional.linear(hidden, weight, bias), new], -1)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.lm.finish(self.products(hidden, *self.head()))[..., self.columns]

    def whitened(self, hidden: Tensor) -> Tensor:
        return hidden @ self.embeddings.whitening.T

    @torch.no_grad()
    def states(self, ids: Tensor, labels: Tensor) -> States:
        """At each position whose label is not `KEPT`."""
        hidden, dropped = self.hidden(ids)[labels != KEPT], self.dropped.to(self.device)
        mass = [(self.lm.logits(part) + dropped).logsumexp(1) for part in hidden.split(self.lm.positions_at_once)]
        return States(self._with_bias_column(hidden), torch.cat(mass), labels[labels != KEPT][:, None])

    @torch.no_grad()
    def mean_log_probabilities(self, states: States, outputs: Tensor) -> Tensor:
        """Of tokens with these whitened embeddings."""
        sums = []
        for part in (states[start : start + 1024] for start in range(0, len(states), 1024)):
            logits = self.lm.finish(self.whitened(part.hidden) @ outputs.T)
            sums.append((logits - torch.logaddexp(part.kept_log_mass, logits.logsumexp(1))[:, None]).logsumexp(0))
        return torch.stack(sums).logsumexp(0) - torch.tensor(len(states)).log()

    @property
    def model(self) -> "ExtendedModel":
        """Generation asks a checkpoint for its Transformers model."""
        return self

    def get_input_embeddings(self) -> Any:
        return self.hf_model.get_input_embeddings()

    def generate(self, **options: Any) -> Tensor:
        with self.autocast():
            return self.hf_model.generate(**options, synced_gpus=self.sharded)

    @contextmanager
    def float32_head(self, only_the_likeliest: bool = False) -> Iterator[None]:
        """Within it, the Transformers model takes extended ids and gives their logits."""
        head, read = self.head(), torch.zeros(0)

        def as_base_ids(_model: Any, arguments: Any, options: dict[str, Any]) -> Any:
            nonlocal read
            read = (ids := options["input_ids"]).cpu()
            return arguments, options | {"input_ids": self.base_ids[read].to(ids.device)}

        def with_new_outputs(_head: Any, arguments: tuple[Tensor, ...], _output: Tensor) -> Tensor:
            with torch.autocast(self.device.type, enabled=False):
                return self.products(arguments[0].float().contiguous(), *head)[..., self.columns]

        with (
            self.hf_model.register_forward_pre_hook(as_base_ids, with_kwargs=True),
            self.get_input_embeddings().register_forward_hook(lambda _, __, own: self._with_new_inputs(own, read)),
            self.lm.head.register_forward_hook(with_new_outputs),
        ):
            yield

    def _with_new_inputs(self, embedded: Tensor, ids: Tensor) -> Tensor:
        slots = self.slots[ids]
        with torch.autocast(self.device.type, enabled=False):
            new = self.embeddings.inputs(slots[slots != KEPT].to(self.device)) * self._input_scale
        return embedded.masked_scatter((slots != KEPT)[..., None].to(embedded.device), new.to(embedded))

    def _with_bias_column(self, hidden: Tensor) -> Tensor:
        return hidden if self.lm.head.bias is None else nn.functional.pad(hidden, (0, 1), value=1.0)


def _input_scale(matrix: Any, ids: Tensor) -> float:
    """Gemma's embedding module multiplies its embeddings by the root of their width."""
    candidates = ids[:: 1 + len(ids) // 4096].to(matrix.weight.device)
    # Reserved embeddings may be zeros, which say nothing of the scale.
    probe = candidates[matrix.weight[candidates].float().norm(dim=1).argsort()[-64:]]
    return float(matrix(probe).float().norm() / matrix.weight[probe].float().norm())
