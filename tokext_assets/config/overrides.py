"""Overrides as they are typed in a shell: `corpus.path=train.jsonl`."""

import json
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

from tokext_assets.config.settings import Settings, Types, as_declared, types_under
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.trees import Tree, leaves, merged
from tokext_assets.utils.yaml_files import MAX_DEPTH, parse_yaml


def parse_overrides(arguments: Iterable[str], model: type[Settings]) -> Tree:
    tree: Tree = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        parts = key.split(".")
        if not equals or not all(parts) or len(parts) > MAX_DEPTH:
            raise UserError(f"'{argument[:200]}' is not an override. Write key=value, such as corpus.path=train.jsonl")
        value = _value_of(text, reduce(types_under, parts, frozenset[Any]({model})), f"the value of {key}")
        for part in reversed(parts):
            value = {part: value}
        tree = merged(tree, value)
    return as_declared(tree, frozenset({model}))


def _value_of(text: str, types: Types, origin: str) -> Any:
    """YAML, but a key that takes text keeps it: `data #2/a.txt` holds no comment, and `*.parquet` is no alias."""
    plain = text.strip()
    ends = plain[0] + plain[-1] if len(plain) > 1 else ""
    if plain in ("", "~", "null", "Null", "NULL") or ends in ("''", '""'):
        return parse_yaml(plain, origin)
    if not types or Any in types:  # An option of a tokenizer's library: a list, or perhaps a regular expression.
        with suppress(UserError):
            return parse_yaml(plain, origin) if ends in ("[]", "{}") else text
        return text
    is_yaml = (ends in ("[]", "{}") and types & {list, dict}) or not (str in types or plain.startswith("*"))
    return parse_yaml(plain, origin) if is_yaml else text


def as_arguments(overrides: Mapping[str, Any]) -> str:
    """As they are typed in a shell."""
    return shlex.join(
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in leaves(overrides)
    )
