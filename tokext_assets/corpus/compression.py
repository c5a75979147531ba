"""Compressed files, known by the end of their names."""

import bz2
import lzma
from collections.abc import Callable
from pathlib import Path
from typing import Any

from isal import igzip, isal_zlib


def _open_zstd(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, "zstd")


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": igzip.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
    ".xz": lzma.open,
    ".bz2": bz2.open,
}
DAMAGED: tuple[Any, ...] = (EOFError, OSError, isal_zlib.error, lzma.LZMAError)
"""What those raise for a file that is cut short or corrupt."""


def open_bytes(path: Path) -> Any:
    return OPENERS[suffix](path) if (suffix := path.suffix.lower()) in OPENERS else path.open("rb")
