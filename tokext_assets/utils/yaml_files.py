"""Reads and writes YAML, within limits of size and depth."""

import io
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent

from tokext_assets.utils.errors import UserError
from tokext_assets.utils.trees import Tree

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000


class _TextConstructor(SafeConstructor):
    """Only a key's type says what its value is: YAML would make the number 2024.1 of the folder `2024.10`."""


for _tag in ("bool", "int", "float", "timestamp"):
    _TextConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_scalar)


def parse_yaml(text: str, origin: str | Path, as_text: bool = True) -> Any:
    """With `as_text`, every value but null stays as it was written. A repeated key is an error."""
    yaml = YAML(typ="safe", pure=True)
    if as_text:
        yaml.Constructor = _TextConstructor
    try:
        depth = 0
        # Each level takes one of these signs, so a short file need not be parsed twice.
        for event in yaml.parse(text) if sum(map(text.count, "[{:?-")) > MAX_DEPTH else ():
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise UserError(f"{origin} is nested more than {MAX_DEPTH} levels deep. Flatten it.")
        value = yaml.load(text)
    except (YAMLError, ValueError) as error:
        problem = getattr(error, "problem", None) or error
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{origin}{place}: not valid YAML: {problem}. Correct it, or quote the value.") from error
    _refuse_alias_blowup(value, origin)
    return value


def _refuse_alias_blowup(value: Any, origin: str | Path) -> None:
    pending = [value]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        item = pending.pop()
        pending.extend(item.values() if isinstance(item, dict) else item if isinstance(item, list) else ())
    raise UserError(f"{origin} expands to more than {MAX_VALUES:,} values. Remove its nested aliases.")


# Every run and sensor tick reads all the language files, and parsing is most of that.
_parsed = lru_cache(maxsize=512)(parse_yaml)


def read_yaml(path: Path, as_text: bool = True) -> Tree:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for settings. Check the path.")
    try:
        value = deepcopy(_parsed(path.read_text(encoding="utf-8-sig"), path, as_text))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if not isinstance(value, dict | None):
        raise UserError(f"{path} must hold `key: value` lines at its top level.")
    return value or {}


def dump_yaml(value: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 4096
    text = io.StringIO()
    yaml.dump(value, text)
    return text.getvalue()
