"""Safetensors files edited as bytes: a header, then tensors end to end. Unchanged tensors are never parsed."""

import math
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import orjson
import torch
from safetensors import SafetensorError, safe_open

from tokext_assets.utils.errors import UserError

FLOAT_TYPES = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_COPY_BYTES = 8 << 20
_FICLONE = 0x40049409


@dataclass(frozen=True)
class StoredTensor:
    name: str
    shard: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int
    size: int

    def read(self) -> torch.Tensor:
        tensor = torch.empty(self.shape, dtype=FLOAT_TYPES[self.dtype])
        with self.shard.open("rb") as file:
            file.seek(self.offset)
            file.readinto(_bytes_of(tensor))
        return tensor


@dataclass(frozen=True)
class Replacement:
    """A tensor to write in a stored one's place. It is made only when its turn comes, to hold one at a time."""

    name: str
    rows: int | None
    """None if its shape stays."""
    make: Callable[[], torch.Tensor]


def read_header(shard: Path) -> dict[str, StoredTensor]:
    """The shard's tensors, in the order of their data."""
    try:
        with safe_open(shard, "numpy"):  # The library's own checks of the header against the file's length.
            pass
    except SafetensorError as error:
        raise UserError(f"{shard} is truncated or damaged ({error}). Copy or download it again.") from error
    header, start = _raw_header(shard)
    header.pop("__metadata__", None)
    tensors = [
        StoredTensor(name, shard, entry["dtype"], tuple(entry["shape"]), start + first, end - first)
        for name, entry in header.items()
        for first, end in [entry["data_offsets"]]
    ]
    return {tensor.name: tensor for tensor in sorted(tensors, key=lambda tensor: tensor.offset)}


def rewrite_shard(source: Path, target: Path, replacements: Mapping[str, list[Replacement]]) -> None:
    stored = read_header(source).values()
    header = {"__metadata__": _raw_header(source)[0].get("__metadata__") or {"format": "pt"}}
    end = 0
    for tensor in stored:
        written = [
            (new.name, (new.rows, *tensor.shape[1:]) if new.rows else tensor.shape)
            for new in replacements.get(tensor.name, ())
        ]
        for name, shape in written or [(tensor.name, tensor.shape)]:
            size = math.prod(shape) * FLOAT_TYPES[tensor.dtype].itemsize if written else tensor.size
            header[name] = {"dtype": tensor.dtype, "shape": shape, "data_offsets": [end, end := end + size]}
    encoded = orjson.dumps(header)
    encoded += b" " * (-len(encoded) % 8)
    with source.open("rb") as old, target.open("wb") as new:
        new.write(len(encoded).to_bytes(8, "little") + encoded)
        for tensor in stored:
            for replacement in replacements.get(tensor.name, ()):
                new.write(_bytes_of(replacement.make()))
            if tensor.name not in replacements:
                _copy_range(old, new, tensor)


def copy_shard(source: Path, target: Path, hard_link: bool) -> None:
    source = source.resolve()  # The Hub's cache holds symbolic links.
    if hard_link:
        try:
            os.link(source, target)
        except OSError as error:
            raise UserError(f"cannot link to {source} ({error.strerror}). Set hard_links=false.") from error
        return
    if sys.platform == "linux":
        import fcntl

        # Shares the blocks on Btrfs and XFS; other file systems refuse.
        with suppress(OSError), source.open("rb") as old, target.open("wb") as new:
            fcntl.ioctl(new, _FICLONE, old.fileno())
            return
    shutil.copyfile(source, target)


def _raw_header(shard: Path) -> tuple[dict, int]:
    with shard.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return orjson.loads(file.read(length)), 8 + length


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.contiguous().view(-1).view(torch.uint8).numpy().data


def _copy_range(old: BinaryIO, new: BinaryIO, tensor: StoredTensor) -> None:
    old.seek(tensor.offset)
    for start in range(0, tensor.size, _COPY_BYTES):
        new.write(old.read(min(_COPY_BYTES, tensor.size - start)))
