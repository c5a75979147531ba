"""Notices weights that are still being copied into a file of their full length, which loads silently as zeros.

Trained matrices hold no long run of exact zeros, with two exceptions: the unused rows of an embedding matrix, and a
single matrix that was initialised to zero.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from tokext_assets.utils.errors import UserError

ALLOW_VARIABLE = "TOKEXT_ALLOW_ZERO_WEIGHTS"
PLACES, PLACE_BYTES = 9, 512
"""Read in each matrix, evenly from its start to its end."""
UNUSED_PLACES, EMBEDDING_SHAPE = 2, 4
"""So many places may be zero in a matrix that has at least four times as many rows as columns."""


def require_filled(shards: Iterable[Path]) -> None:
    for shard in shards if not os.environ.get(ALLOW_VARIABLE) else ():
        # Whoever reads a missing, short or broken file says what is wrong with it.
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError):
            stat = shard.stat()
            if name := _unfilled_matrix(shard, stat.st_size, stat.st_ctime_ns):
                raise UserError(
                    f"{shard} has only zeros in part of {name}, as a file has while it is being copied. Wait for the "
                    f"copy to end, or copy it again. If the model really is so, set {ALLOW_VARIABLE}=1."
                )


@lru_cache(maxsize=1024)
def _unfilled_matrix(shard: Path, size: int, changed_ns: int) -> str | None:
    with shard.open("rb") as file:
        if (length := int.from_bytes(file.read(8), "little")) > size:
            return None
        header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        zeros = {}
        for name, tensor in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            start, end = (8 + length + offset for offset in tensor["data_offsets"])
            if end > size:
                return None
            if len(tensor["shape"]) > 1 and "F" in tensor["dtype"] and end - start >= PLACE_BYTES and "weight" in name:
                places = (start + (end - start - PLACE_BYTES) * place // (PLACES - 1) for place in range(PLACES))
                first, *others = (not any(os.pread(file.fileno(), PLACE_BYTES, at)) for at in places)
                zeros[name] = sum(others) + (first and others[0])  # A first row alone is an embedding's padding.
    for name, count in zeros.items():
        rows, columns, *_ = header[name]["shape"]
        if (UNUSED_PLACES if rows >= EMBEDDING_SHAPE * columns else 0) < count < PLACES:
            return name
    runs = (name for (name, count), (_, following) in pairwise(zeros.items()) if count and following == PLACES)
    return next(runs, None)
