"""Encodes a long document window by window. Whole, it would take over a hundred bytes of memory for each of its own."""

from bisect import bisect_left
from collections.abc import Iterator

from tokenizers import Encoding, Tokenizer

LONG_CHARS = 200_000
OVERLAP_CHARS = 4000


def ids_by_window(
    backend: Tokenizer, text: str, window: int = LONG_CHARS, overlap: int = OVERLAP_CHARS
) -> Iterator[list[int]]:
    """Joined, they are the whole text's.

    A window's first and last tokens may be wrong, since it lacks their context. So windows overlap, and are joined
    where both give the same tokens for the middle half of the overlap. If they do not, the first one grows.
    """

    def encoded(start: int, end: int) -> Encoding:
        return backend.encode(text[start:end], add_special_tokens=False)

    start, end, given = 0, window, 0
    current = encoded(start, end)
    while end < len(text):
        next_start = start + _start_of(current, _token_at(current, end - overlap - start), end - overlap - start)
        following, middle = encoded(next_start, next_start + window), (end - 3 * overlap // 4, end - overlap // 4)
        (cut, ours), (resume, theirs) = _between(current, start, *middle), _between(following, next_start, *middle)
        if ours and ours == theirs:
            yield current.ids[given:cut]
            start, end, given, current = next_start, next_start + window, resume, following
        else:
            end += end - start
            current = encoded(start, end)
    yield current.ids[given:]


def _start_of(encoding: Encoding, token: int, past_the_end: int = -1) -> int:
    span = encoding.token_to_chars(token)
    return span[0] if span else past_the_end


def _token_at(encoding: Encoding, offset: int) -> int:
    """The first that starts there or later."""
    return bisect_left(range(len(encoding)), offset, key=lambda token: _start_of(encoding, token))


def _between(encoding: Encoding, start: int, low: int, high: int) -> tuple[int, list[tuple[int, int]]]:
    """Of the tokens that start between two offsets: the first one's number, and each one's offset and id."""
    first, last = (_token_at(encoding, offset - start) for offset in (low, high))
    offsets = (start + _start_of(encoding, token) for token in range(first, last))
    return first, list(zip(offsets, encoding.ids[first:last], strict=True))
