"""Nested dicts, as settings and reports are."""

from collections.abc import Iterator, Mapping
from typing import Any

Tree = dict[str, Any]


def merged(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> Tree:
    result = dict(lower)
    for key, value in upper.items():
        both_blocks = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_blocks else value
    return result


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
