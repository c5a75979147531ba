"""LoRA adapters, in peft's format. peft is imported only where one is made or merged."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokext_assets.errors import UserError, first_line
from tokext_assets.files import read_optional_json
from tokext_assets.formats import models

ADAPTER = "default"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
BASE_FOLDER = "base"
"""Within an exported adapter: the checkpoint that it goes on."""


def add_lora(model: Any, layers: Sequence[Any], rank: int) -> Any:
    """In place, on every linear map of these layers. Returns peft's config."""
    from peft import LoraConfig, inject_adapter_in_model
    from torch.nn import Linear
    from transformers.pytorch_utils import Conv1D

    # Not subclasses, such as a router, whose own `forward` an adapter would not follow.
    maps = {module for layer in layers for module in layer.modules() if type(module) in (Linear, Conv1D)}
    names = sorted(name for name, module in model.named_modules() if module in maps)
    transposed = any(isinstance(module, Conv1D) for module in maps)
    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=names, fan_in_fan_out=transposed, task_type="CAUSAL_LM")
    try:
        inject_adapter_in_model(config, model, ADAPTER)
    except ValueError as error:
        raise UserError(
            f"peft cannot adapt {type(model).__name__} ({first_line(error)}). Set adapt.recipe to edges or full."
        ) from error
    return config


def lora_layers(model: Any) -> list[Any]:
    from peft.tuners.lora import LoraLayer

    return [module for module in model.modules() if isinstance(module, LoraLayer)]


def save_adapter(config: Any, parameters: Mapping[str, Any], folder: Path) -> None:
    """`parameters` are by their names in the model."""
    from safetensors.torch import save_file

    config.save_pretrained(str(folder))
    stored = {f"base_model.model.{name.replace(f'.{ADAPTER}.', '.')}": value for name, value in parameters.items()}
    save_file(stored, folder / ADAPTER_WEIGHTS, {"format": "pt"})


def merged(model: Any, adapter: Path) -> Any:
    from peft import PeftModel

    if not (adapter / ADAPTER_WEIGHTS).is_file():
        raise UserError(f"{adapter} holds no {ADAPTER_WEIGHTS}. Save the adapter again with save_pretrained.")
    try:
        return PeftModel.from_pretrained(model, str(adapter), torch_device="cpu").merge_and_unload(safe_merge=True)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(
            f"peft cannot merge {adapter} into its base ({first_line(error)}). Check base_model_name_or_path in its "
            f"{models.ADAPTER_CONFIG}."
        ) from error


def base_of_adapter(folder: Path) -> str | None:
    """None if the folder holds no adapter."""
    if not (config := read_optional_json(folder / models.ADAPTER_CONFIG)):
        return None
    if (folder / BASE_FOLDER / "config.json").is_file():  # It may have been moved since it was exported.
        return str(folder / BASE_FOLDER)
    if not (named := config.get("base_model_name_or_path")):
        raise UserError(f"{folder / models.ADAPTER_CONFIG} names no base. Set base_model_name_or_path in it.")
    return str(named)


def adapted_weights(adapter: Path) -> list[str]:
    """The names of the base's weights that merging changes."""
    from safetensors import safe_open

    with safe_open(adapter / ADAPTER_WEIGHTS, "numpy") as file:
        modules = {name.removeprefix("base_model.model.").partition(".lora_")[0] for name in file.keys()}  # noqa: SIM118
    return [f"{module}.weight" for module in sorted(modules)]
