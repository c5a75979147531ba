"""Settings as they count in a key: every one, at its default too, so that a corrected default makes results stale."""

from collections.abc import Set
from typing import Any

from tokext_assets.config.settings import Settings
from tokext_assets.utils.trees import Tree


def keyed(settings: Settings, ignored: Set[str] = frozenset(), prefix: str = "") -> Tree:
    """`ignored` names, with dots, the settings that change no result."""
    return {
        name: _plain(value, ignored, prefix + name)
        for name, value in vars(settings).items()
        if prefix + name not in ignored
    }


def _plain(value: Any, ignored: Set[str], dotted: str) -> Any:
    if isinstance(value, Settings):
        return keyed(value, ignored, f"{dotted}.")
    if isinstance(value, dict):
        return {name: _plain(item, ignored, dotted) for name, item in value.items()}
    return [_plain(item, ignored, dotted) for item in value] if isinstance(value, list) else value
