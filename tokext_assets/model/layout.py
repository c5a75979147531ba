"""Finds every vocabulary-sized tensor of a checkpoint, or refuses it, without loading its weights.

Names differ by architecture, and a shape can equal the vocabulary's size by chance. So the model is built on the meta
device at two vocabulary sizes: the tensors whose shapes differ are the ones that follow the ids.
"""

import copy
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import CONFIG_MAPPING

from tokext_assets.model.loading import auto_class, read_config, unloadable
from tokext_assets.model.shards import FLOAT_TYPES, StoredTensor, read_header
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_json

_GROWTH = 1024
_USUAL_NAMES = {
    "input": re.compile(r"(embeddings|embed|embed_in|wte)\.weight$"),
    "output": re.compile(r"(output|head|embed_out)\.weight$"),
    "bias": re.compile(r"\.bias$"),
}
_EXTRA_HEAD = re.compile(r"mtp|\.\d+\.")
"""Heads for multi-token prediction keep embedding matrices of their own, under the same last names as the main ones."""


@dataclass(frozen=True)
class Layout:
    folder: Path
    shards: list[Path]
    tensors: dict[str, StoredTensor]
    """All that the shards hold."""
    rows: int
    text_path: list[str]
    """The keys that lead from the config to the language model's own part of it."""
    size_keys: list[str]
    """The keys of the text config that hold the row count."""
    input: StoredTensor
    output: StoredTensor | None
    """None when tied, unless the head is stored all the same."""
    bias: StoredTensor | None
    others: list[StoredTensor]
    """Per-layer embedding matrices, and the copies that extra prediction heads keep."""
    tied: bool
    head_name: str

    @property
    def matrices(self) -> list[StoredTensor]:
        return [tensor for tensor in (self.input, self.output, self.bias, *self.others) if tensor]


def read_layout(folder: Path, trust_remote_code: bool) -> Layout:
    model_files.refuse_adapter(folder)
    if not (folder / "config.json").is_file():
        raise UserError(f"{folder} holds no config.json, so it is not a model. Check base_model.")
    raw = read_json(folder / "config.json")
    if quantization := (raw | model_files.text_config(raw)).get("quantization_config"):
        method = quantization.get("quant_method", "unknown method")
        raise UserError(f"{folder} is quantised ({method}). Extend the unquantised model, and quantise afterwards.")
    shards = model_files.weight_shards(folder)
    stored = stored_tensors(folder)
    config = read_config(folder, trust_remote_code)
    try:
        rows = config.get_text_config().vocab_size
    except (AttributeError, ValueError) as error:
        raise UserError(f"{folder} has no single language model that tokext can find. Choose another base.") from error
    sizes = {k: v for k, v in config.get_text_config().to_dict().items() if "vocab_size" in k and type(v) is int}
    size_keys = [key for key, size in sizes.items() if size == rows] or ["vocab_size"]
    skeleton = partial(_skeleton, config, folder, trust_remote_code)
    model, grown = (skeleton(dict.fromkeys(size_keys, size)) for size in (rows, rows + _GROWTH))
    for key, size in sizes.items():
        # A config may have such a key for a part that this model does not have.
        if size != rows and size > rows // 2 and _shapes(skeleton({key: size + _GROWTH})) != _shapes(model):
            raise UserError(
                f"{folder} has a second vocabulary, {key}={size:,} beside vocab_size={rows:,}, and new ids would "
                "fall outside it. tokext cannot resize this model; choose another base."
            )

    by_chance = {_tail(name) for name, tensor in grown.state_dict().items() if rows in tensor.shape}
    follows_ids = {_tail(name) for name, tensor in grown.state_dict().items() if rows + _GROWTH in tensor.shape}
    # A convolution's kernel may be stored under a name that the model does not have, and be as tall by chance.
    by_chance |= {_tail(name) for name, tensor in stored.items() if len(tensor.shape) > 2 and "conv" in name}
    sized = [t for t in stored.values() if rows in t.shape and _tail(t.name) not in by_chance - follows_ids]
    for tensor in sized:
        if tensor.dtype not in FLOAT_TYPES or tensor.shape[0] != rows or len(tensor.shape) > 2:
            raise UserError(
                f"{folder} holds {tensor.name} ({tensor.dtype}, {list(tensor.shape)}), which follows the vocabulary "
                "but is not a matrix of floats with one row a token. tokext cannot resize it; choose another base."
            )

    embeddings = head = None
    with suppress(NotImplementedError, AttributeError):
        embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    if embeddings is None or head is None:
        raise UserError(f"tokext cannot find the embeddings and head of {type(model).__name__}. Choose another base.")
    if not all(isinstance(getattr(matrix, "weight", None), torch.Tensor) for matrix in (embeddings, head)):
        raise UserError(
            f"the embeddings or head of {type(model).__name__} are not plain matrices. Choose another base."
        )
    if len({rows, len(embeddings.weight), len(head.weight)}) > 1:
        raise UserError(
            f"the matrices of {type(model).__name__} differ in height by design: {len(embeddings.weight):,} input "
            f"embeddings and {len(head.weight):,} output embeddings, for a vocabulary of {rows:,}. "
            "tokext cannot resize that; choose another base."
        )
    tied = head.weight is embeddings.weight
    if tied and isinstance(model._tied_weights_keys, list):
        raise UserError(
            f"the code of {folder} lists _tied_weights_keys, which Transformers 5 needs as a dict to keep weights "
            "tied. Update that code, or leave trust_remote_code false if Transformers knows the architecture."
        )
    names = {module: name for name, module in model.named_modules()}
    wanted = {
        "input": (f"{names[embeddings]}.weight", embeddings.weight),
        "output": (f"{names[head]}.weight", head.weight),
    }
    if getattr(head, "bias", None) is not None:
        # BERT's is stored under another name that the same parameter has.
        aliases = [name for name, each in model.named_parameters(remove_duplicate=False) if each is head.bias]
        stored_as = [name for name in aliases if _tail(name) in map(_tail, stored)]
        wanted["bias"] = ((stored_as or aliases)[0], head.bias)
    found = _match(wanted, sized, follows_ids, tied, folder)
    others = [tensor for tensor in sized if tensor not in found.values()]
    output, bias = found.get("output"), found.get("bias")
    return Layout(
        folder,
        shards,
        stored,
        rows,
        _text_path(config) or [],
        size_keys,
        found["input"],
        output,
        bias,
        others,
        tied,
        wanted["output"][0],
    )


def stored_tensors(folder: Path) -> dict[str, StoredTensor]:
    headers = {shard.name: read_header(shard) for shard in model_files.weight_shards(folder)}
    if index := model_files.index_of(folder):
        for name, shard in read_json(folder / index)["weight_map"].items():
            if name not in headers[shard]:
                raise UserError(f"{folder / shard} lacks {name}, which the index puts there. Copy the model again.")
    stored = {name: tensor for header in headers.values() for name, tensor in header.items()}
    if len(stored) != sum(map(len, headers.values())):
        raise UserError(f"{folder} holds a tensor in two shards. Save the model again with save_pretrained.")
    return stored


def _text_path(config: Any, text: Any = None) -> list[str] | None:
    if config is (text := config.get_text_config() if text is None else text):
        return []
    for key, part in vars(config).items():
        if hasattr(part, "get_text_config") and (rest := _text_path(part, text)) is not None:
            return [key, *rest]
    return None


def _skeleton(config: Any, folder: Path, trust_remote_code: bool, sizes: dict[str, int]) -> Any:
    config = copy.deepcopy(config)
    for key, size in sizes.items():
        setattr(config.get_text_config(), key, size)
    try:
        with torch.device("meta"):
            return auto_class(config).from_config(config, trust_remote_code=trust_remote_code)
    except Exception as error:
        # A model's own code may import GPU kernels, which the shapes of its tensors do not need.
        if isinstance(error, ImportError) and trust_remote_code and config.model_type in CONFIG_MAPPING:
            return _skeleton(read_config(folder, False), folder, False, sizes)
        raise unloadable(folder, error) from error


def _shapes(model: Any) -> dict[str, Any]:
    return {name: tensor.shape for name, tensor in model.state_dict().items()}


def _tail(name: str) -> tuple[str, ...]:
    """Transformers renames the prefixes of stored names as it loads them."""
    return tuple(name.split(".")[-2:])


def _match(
    wanted: dict[str, tuple[str, torch.Tensor]],
    sized: list[StoredTensor],
    own_tails: set[Any],
    tied: bool,
    folder: Path,
) -> dict[str, StoredTensor]:
    """By name; by the end of the name; and, for what Transformers renames outright, by its role's usual words."""
    found: dict[str, StoredTensor] = {}
    main = [tensor for tensor in sized if not _EXTRA_HEAD.search(tensor.name)]
    renamed = [tensor for tensor in main if _tail(tensor.name) not in own_tails]
    rules: list[Callable[[str, str], list[StoredTensor]]] = [
        lambda role, name: [tensor for tensor in sized if tensor.name == name],
        lambda role, name: [tensor for tensor in main if _tail(tensor.name) == _tail(name)],
        lambda role, name: [tensor for tensor in renamed if _USUAL_NAMES[role].search(tensor.name)],
        lambda role, name: renamed,
    ]
    for rule in rules:
        for role, (name, parameter) in wanted.items():
            fitting = [t for t in rule(role, name) if t.shape == tuple(parameter.shape) and t not in found.values()]
            if role not in found and len(fitting) == 1:
                found[role] = fitting[0]
    if tied and "input" not in found and "output" in found:
        found["input"] = found.pop("output")
    if missing := wanted.keys() - found.keys() - ({"output"} if tied else set()):
        name, tensor = wanted[min(missing)]
        raise UserError(
            f"{folder} holds no single tensor of shape {list(tensor.shape)} that could be {name} "
            "(row_count_mismatch). Check that config.json belongs to these weights. If it does, tokext cannot resize "
            "this layout: choose another base."
        )
    return found
