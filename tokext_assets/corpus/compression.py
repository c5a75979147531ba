"""Opens a file, local or remote, and unpacks it if the end of its name says that it is compressed."""

import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xopen import xopen

from tokext_assets.utils.errors import is_instance
from tokext_assets.utils.remote import RemoteFile

File = Path | RemoteFile
_FORMATS: dict[str, Any] = {".gz": "gz", ".zst": "zst", ".zstd": "zst", ".xz": "xz", ".bz2": "bz2"}
_DECODER_ERRORS = (("isal.igzip_lib", "error"), ("backports.zstd", "ZstdError"), ("compression.zstd", "ZstdError"))
"""Which of these xopen uses depends on the platform."""


def is_compressed(file: File) -> bool:
    return Path(file.name).suffix.lower() in _FORMATS


def size_of(file: File) -> int:
    return file.size if isinstance(file, RemoteFile) else file.stat().st_size


@contextmanager
def open_bytes(file: File) -> Iterator[Any]:
    """Reading one that is cut short or corrupt raises OSError."""
    with file.open("rb") as raw:
        if not is_compressed(file):
            yield raw
            return
        try:
            with xopen(raw, "rb", threads=0, format=_FORMATS[Path(file.name).suffix.lower()]) as unpacked:
                yield unpacked
        except Exception as error:
            if isinstance(error, EOFError | lzma.LZMAError | zlib.error) or any(
                is_instance(error, *classes) for classes in _DECODER_ERRORS
            ):
                raise OSError(str(error)) from error
            raise
