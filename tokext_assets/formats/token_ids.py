"""Rewrites the token ids that configs and post-processors hold, after `replace` has renumbered a vocabulary."""

from collections.abc import Callable
from typing import Any

from tokext_assets.errors import UserError

ID_REMAP = "id_remap.json"

NewId = Callable[[int], int | None]
"""From an old id to the new id of the same string, or None if the string is gone."""

_ID_SUFFIXES = ("_token_id", "_token_ids", "_token_index", "_tokens_ids", "suppress_tokens", "pad_id")
_SEQUENCE_KEYS = ("bad_words_ids", "force_words_ids")
_OTHER_VOCABULARIES = ("vision_config", "audio_config")


def remap_config(config: Any, new_id: NewId) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: _remap_value(key, value, new_id) for key, value in config.items()}


def _remap_value(key: str, value: Any, new_id: NewId) -> Any:
    if key.endswith("suppress_tokens") and isinstance(value, list):
        return [found for old in value if (found := new_id(old)) is not None]
    if key.endswith(_ID_SUFFIXES) or key in _SEQUENCE_KEYS:
        return _remap_ids(key, value, new_id)
    if key == "sequence_bias" and isinstance(value, list):
        return [[_remap_ids(key, ids, new_id), bias] for ids, bias in value]
    if key == "forced_decoder_ids" and isinstance(value, list):
        return [[position, _remap_ids(key, old, new_id)] for position, old in value]
    return value if key in _OTHER_VOCABULARIES else remap_config(value, new_id)


def _remap_ids(key: str, value: Any, new_id: NewId) -> Any:
    if isinstance(value, list):
        return [_remap_ids(key, item, new_id) for item in value]
    if type(value) is not int or value < 0:
        return value
    if (found := new_id(value)) is None:
        raise UserError(f"the base's {key} names token {value}, which replace removes. Use add, or drop that setting.")
    return found


def remap_post_processor(processor: dict[str, Any] | None, new_id: NewId) -> dict[str, Any] | None:
    if not processor:
        return processor
    changed: dict[str, Any] = {}
    if "processors" in processor:
        changed["processors"] = [remap_post_processor(step, new_id) for step in processor["processors"]]
    if "special_tokens" in processor:
        changed["special_tokens"] = {
            name: special | {"ids": _remap_ids("post-processor", special["ids"], new_id)}
            for name, special in processor["special_tokens"].items()
        }
    for role in {"sep", "cls"} & processor.keys():
        changed[role] = [processor[role][0], _remap_ids("post-processor", processor[role][1], new_id)]
    return processor | changed
