"""LoRA adapters, in peft's format. peft is imported only where one is made or merged."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError, first_line
from tokext_assets.utils.files import read_optional_json

ADAPTER = "default"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_PROBE_TOKENS, _TOLERANCE = 16, 0.01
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


def merge_adapter(model: Any, adapter: Path) -> Any:
    with _merging(adapter):
        return _with_adapter(model, adapter).merge_and_unload(safe_merge=True)


def merged_and_checked(model: Any, adapter: Path) -> Any:
    """For anyone's adapter, which may change the input and the head of a tied model in different ways."""
    import torch

    matrix, head = model.get_input_embeddings(), model.get_output_embeddings()
    ids = torch.randint(len(matrix.weight), (1, _PROBE_TOKENS), generator=torch.Generator().manual_seed(0))
    with _merging(adapter), torch.no_grad():
        adapted = _with_adapter(model, adapter).eval()
        expected = adapted(input_ids=ids).logits
        if head.weight is matrix.weight:  # Or both updates would go into the one matrix.
            head.weight = torch.nn.Parameter(head.weight.detach().clone())
        model = adapted.merge_and_unload(safe_merge=True)
        matrix, head = model.get_input_embeddings(), model.get_output_embeddings()
        if head.weight is not matrix.weight:
            model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
        if (model(input_ids=ids).logits - expected).square().mean().sqrt() > _TOLERANCE * expected.std():
            raise UserError(
                f"{adapter} gives other predictions once it is merged into its base, so its scores would be wrong. "
                "Save the trained model as a whole checkpoint, and score that."
            )
    return model


def write_merged(adapter: Path, base: Checkpoint, folder: Path) -> None:
    """Anyone's adapter, as a checkpoint that can be scored."""
    from tokext_assets.model.loading import load_as_stored

    model_files.weight_shards(base.folder)
    # In 16 bits, the merge would round part of the adapter away.
    merged_and_checked(load_as_stored(base.folder, base.trust_remote_code).float(), adapter).save_pretrained(folder)
    has_tokenizer = model_files.files_in(adapter, model_files.VOCABULARY_FILES)
    model_files.copy_files(base.folder, ("*.py",), folder)
    model_files.copy_files(adapter if has_tokenizer else base.folder, model_files.TOKENIZER_FILES, folder)


def _with_adapter(model: Any, adapter: Path) -> Any:
    from peft import PeftModel

    if not (adapter / ADAPTER_WEIGHTS).is_file():
        raise UserError(f"{adapter} holds no {ADAPTER_WEIGHTS}. Save the adapter again with save_pretrained.")
    return PeftModel.from_pretrained(model, str(adapter), torch_device="cpu")


@contextmanager
def _merging(adapter: Path) -> Iterator[None]:
    try:
        yield
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(
            f"peft cannot merge {adapter} into its base ({first_line(error)}). Check base_model_name_or_path in its "
            f"{model_files.ADAPTER_CONFIG}."
        ) from error


def base_of_adapter(folder: Path) -> str | None:
    """None if the folder holds no adapter."""
    if not (config := read_optional_json(folder / model_files.ADAPTER_CONFIG)):
        return None
    if (folder / BASE_FOLDER / "config.json").is_file():  # It may have been moved since it was exported.
        return str(folder / BASE_FOLDER)
    if not (named := config.get("base_model_name_or_path")):
        raise UserError(f"{folder / model_files.ADAPTER_CONFIG} names no base. Set base_model_name_or_path in it.")
    return str(named)


def adapted_weights(adapter: Path) -> list[str]:
    """The names of the base's weights that merging changes."""
    from safetensors import safe_open

    with safe_open(adapter / ADAPTER_WEIGHTS, "numpy") as file:
        modules = {name.removeprefix("base_model.model.").partition(".lora_")[0] for name in file.keys()}  # noqa: SIM118
    return [f"{module}.weight" for module in sorted(modules)]
