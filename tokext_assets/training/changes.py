"""What training changed, as the processes that trained leave it for the one that writes the checkpoint.

Weights are kept as differences from the base's, since they were loaded in the dtype of the forward pass, which may be
coarser than the one that they are stored in.
"""

from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from tokext_assets.model.adapters import save_adapter
from tokext_assets.training.model import ExtendedModel
from tokext_assets.training.process_group import whole
from tokext_assets.utils.model_files import ADAPTER_FOLDER

CHANGES = "changes.safetensors"
NEW_EMBEDDINGS, OLD_EMBEDDINGS, BACKBONE = "new/", "old/", "backbone/"
"""Prefixes of its names. The first two are followed by an embedding matrix's role."""


def save_changes(model: ExtendedModel, work: Path, writes: bool) -> None:
    backbone, hf_model, head = model.backbone, model.hf_model, model.lm.head
    roles = {head.bias: "bias", head.weight: "output", hf_model.get_input_embeddings().weight: "input"}
    changes: dict[str, Tensor] = {}
    adapter: dict[str, Tensor] = {}
    for name, parameter in backbone.trained().items():
        value = whole(parameter) if backbone.lora_config else whole(parameter) - whole(backbone.original(name))
        if writes and backbone.lora_config:
            adapter[name] = value.cpu()
        elif writes:
            changes[OLD_EMBEDDINGS + roles[parameter] if parameter in roles else BACKBONE + name] = value.cpu()
    if len((new := model.embeddings.values()).inputs):
        changes |= {NEW_EMBEDDINGS + role: own.clone() for role, own in new.by_role(head.weight.shape[1]).items()}
    if writes:
        save_file({name: values.contiguous() for name, values in changes.items()}, work / CHANGES)
        if adapter:
            save_adapter(backbone.lora_config, adapter, work / ADAPTER_FOLDER)
