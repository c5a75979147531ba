"""Which of the base's own weights a recipe trains, and a teacher that shares all the others in memory."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tokext_assets.config.training import AdaptSettings
from tokext_assets.model.adapters import add_lora, lora_layers
from tokext_assets.model.causal_lm import CausalLM


@dataclass(frozen=True)
class Group:
    names: list[str]
    starts_at: float
    """The share of the budget after which it is trained."""


class Backbone:
    def __init__(self, lm: CausalLM, settings: AdaptSettings) -> None:
        self.lm, model = lm, lm.model
        self.layers, self.lora_config = layers_of(model), None
        if settings.recipe == "lora":
            with torch.random.fork_rng():
                torch.manual_seed(settings.seed)
                self.lora_config = add_lora(model, self.layers, settings.lora_rank)
        self.groups = [group for group in _groups(model, self.layers, settings) if group.names]
        trained = {model.get_parameter(name) for group in self.groups for name in group.names}
        self._teacher = lm if self.lora_config or not trained else replace(lm, model=_copy_of(model, trained))
        for each in self.models:
            for parameter in each.parameters():
                # In 16 bits, small updates would round away. Norms must take the float32 that such a layer gives.
                is_norm = parameter.ndim == 1 and parameter.is_floating_point()
                if parameter in trained or (is_norm and trained and not self.lora_config):
                    parameter.data = parameter.data.float()
                parameter.requires_grad_(parameter in trained)
        vars(lm).pop("head_weight", None)
        self._adapters = lora_layers(model) if self.lora_config else []
        for adapter in self._adapters:
            adapter.cast_input_dtype_enabled = False  # To float32, which autocast would only undo.
        if settings.activation_checkpointing:  # Transformers' own switch would turn dropout on too.
            for layer in self.layers:
                layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    @property
    def models(self) -> list[Any]:
        return list(dict.fromkeys([self.lm.model, self._teacher.model]))

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: self.lm.model.get_parameter(name) for group in self.groups for name in group.names}

    def original(self, name: str) -> nn.Parameter:
        return self._teacher.model.get_parameter(name)

    @contextmanager
    def teacher(self) -> Iterator[CausalLM]:
        """The base as it was. peft's own switch would also freeze the adapters, which FSDP does not follow."""
        for adapter in self._adapters:
            adapter.forward = adapter.base_layer.forward
        try:
            with torch.no_grad():
                yield self._teacher
        finally:
            for adapter in self._adapters:
                del adapter.forward


def layers_of(model: Any) -> list[nn.Module]:
    """The language model's, which outweigh those of any encoder beside it."""
    lists = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    return list(max(lists, key=lambda layers: sum(p.numel() for p in layers.parameters()), default=[]))


def _groups(model: Any, layers: list[nn.Module], settings: AdaptSettings) -> list[Group]:
    """Each is either inside the layers or outside them, since FSDP shards only those."""
    names = {parameter: name for name, parameter in model.named_parameters() if parameter.is_floating_point()}
    after_rows, after_edges = settings.phases.get("rows", 0.0), sum(settings.phases.values())

    def within(modules: list[nn.Module]) -> dict[nn.Parameter, str]:
        return {p: names[p] for module in modules for p in module.parameters() if p in names}

    if settings.recipe == "rows":
        return []
    if settings.recipe == "lora":
        return [Group([name for name in names.values() if ".lora_" in name], after_rows)]
    inside, edges = within(layers), within(layers[: settings.edge_layers] + layers[-settings.edge_layers :])
    groups = [Group(list(edges.values()), after_rows)]
    if settings.recipe == "full":
        matrices = within([model.get_input_embeddings(), model.get_output_embeddings()])
        rows = len(model.get_output_embeddings().weight)
        # A per-layer matrix lends a new token its first subtoken's embedding, so training that would change both.
        outside = [name for p, name in names.items() if p not in inside and (p in matrices or p.shape[:1] != (rows,))]
        groups += [Group([name for p, name in inside.items() if p not in edges], after_edges)]
        groups += [Group(outside, after_edges)]
    return groups


def _copy_of(model: Any, trained: set[nn.Parameter]) -> Any:
    frozen = (module for module in model.modules() if trained.isdisjoint(module.parameters()))
    return copy.deepcopy(model, {id(module): module for module in frozen})
