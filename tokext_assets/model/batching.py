"""Groups sequences for a model so that little of a batch is padding."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
MAX_PADDING = 0.1


def by_length(
    items: Iterable[T], length: Callable[[T], int], batch_tokens: int, packable: int = 0
) -> Iterator[list[T]]:
    """Longest first, so that running out of memory happens at once; a batch ends before padding grows costly.

    One of up to `packable` tokens has no padding.
    """
    group: list[T] = []
    filled = 0
    for item in sorted(items, key=length, reverse=True):
        padded = (len(group) + 1) * length(group[0]) if group else 0
        is_packed = filled + length(item) <= min(packable, batch_tokens)
        if not is_packed and (padded > batch_tokens or (1 - MAX_PADDING) * padded > filled + length(item)):
            yield group
            group, filled = [], 0
        group.append(item)
        filled += length(item)
    if group:
        yield group
