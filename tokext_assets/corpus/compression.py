"""Opens a file, local or remote, and unpacks it if the end of its name says that it is compressed."""

import bz2
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from isal import igzip, isal_zlib

from tokext_assets.remote import RemoteFile

File = Path | RemoteFile


def _open_zstd(file: Any) -> Any:
    import pyarrow

    return pyarrow.input_stream(file, "zstd")


OPENERS: dict[str, Callable[[Any], Any]] = {
    ".gz": igzip.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
    ".xz": lzma.open,
    ".bz2": bz2.open,
}
DAMAGED: tuple[Any, ...] = (EOFError, OSError, isal_zlib.error, lzma.LZMAError)
"""What those raise for a file that is cut short or corrupt."""


def is_compressed(file: File) -> bool:
    return Path(file.name).suffix.lower() in OPENERS


def size_of(file: File) -> int:
    return file.size if isinstance(file, RemoteFile) else file.stat().st_size


@contextmanager
def open_bytes(file: File) -> Iterator[Any]:
    with file.open("rb") as packed, OPENERS.get(Path(file.name).suffix.lower(), nullcontext)(packed) as unpacked:
        yield unpacked
