"""Has Transformers load a config or a model, with errors that name the fix."""

from pathlib import Path
from typing import Any

import torch
import transformers

from tokext_assets.utils.errors import UserError, explained, first_line

_NOT_BUILT_AS_CAUSAL = ("mllama", "emu3")
"""Transformers lists these as causal models, but cannot build one from their config."""
NO_HUB_KERNELS = {"use_kernels": False}
"""On a GPU, Transformers would download kernels from the Hub and run them: remote code, some with no backward pass."""


def read_config(folder: Path, trust_remote_code: bool) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    except Exception as error:  # Validation of a config raises types from several libraries.
        raise unloadable(folder, error) from error


def unloadable(folder: Path, error: Exception) -> UserError:
    if isinstance(error, torch.OutOfMemoryError):
        return UserError(f"{folder} does not load: {explained(error)}")
    if "trust_remote_code" in str(error):
        return UserError(f"{folder} needs its own code to load. Read that code, then set trust_remote_code=true.")
    return UserError(f"Transformers cannot load {folder} as a causal language model: {first_line(error)}")


def auto_class(config: Any) -> Any:
    multimodal_only = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and (
        type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.model_type in _NOT_BUILT_AS_CAUSAL
    )
    return transformers.AutoModelForImageTextToText if multimodal_only else transformers.AutoModelForCausalLM


def load_as_stored(folder: Path, trust_remote_code: bool) -> Any:
    """On the CPU and in its own dtype, for changing its weights."""
    loader = auto_class(read_config(folder, trust_remote_code))
    try:
        return loader.from_pretrained(folder, dtype="auto", trust_remote_code=trust_remote_code, **NO_HUB_KERNELS)
    except Exception as error:
        raise unloadable(folder, error) from error


def context_length(config: Any) -> int | None:
    text = config.get_text_config()
    lengths = (getattr(text, key, None) for key in ("max_position_embeddings", "max_seq_len", "seq_length"))
    return next((length for length in lengths if isinstance(length, int) and length > 0), None)


def multiplied_parameters(folder: Path, trust_remote_code: bool = False) -> tuple[int, int]:
    """All that a token is multiplied by, and those of one embedding of the head. From the config alone."""
    config = read_config(folder, trust_remote_code)
    try:
        with torch.device("meta"):
            model = auto_class(config).from_config(config, trust_remote_code=trust_remote_code)
    except Exception as error:
        raise unloadable(folder, error) from error
    head, matrix = model.get_output_embeddings().weight, model.get_input_embeddings().weight
    return sum(p.numel() for p in model.parameters() if p is head or p is not matrix), head.shape[1]
