"""Megatron's indexed data set: the ids of all documents in a `.bin`, and where each one starts in an `.idx`."""

import shutil
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_TYPE_CODES = {"uint16": 8, "int32": 4}
_WIDE_FROM = 65_500
"""Megatron's own limit, a little under what 16 bits hold."""
_BLOCK = 1 << 20


def id_type(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size < _WIDE_FROM else "<i4")


def write_indexed(prefix: Path, parts: Sequence[tuple[Path, Path]], dtype: np.dtype) -> None:
    """Each part is a file of ids, and one of its documents' lengths as 32-bit integers. A document is one sequence."""
    count = sum(lengths.stat().st_size for _, lengths in parts) // 4
    with prefix.with_suffix(".bin").open("wb") as data, prefix.with_suffix(".idx").open("wb") as index:
        index.write(_MAGIC + struct.pack("<QBQQ", _VERSION, _TYPE_CODES[dtype.name], count, count + 1))
        for ids, lengths in parts:
            with ids.open("rb") as file:
                shutil.copyfileobj(file, data, _BLOCK)
            index.write(lengths.read_bytes())
        position = 0
        for _, lengths in parts:
            sizes = np.fromfile(lengths, "<i4").astype("<i8") * dtype.itemsize
            index.write((position + sizes.cumsum() - sizes).tobytes())
            position += int(sizes.sum())
        for start in range(0, count + 1, _BLOCK):
            index.write(np.arange(start, min(start + _BLOCK, count + 1), dtype="<i8").tobytes())
