"""From YAML files and dotted overrides to validated settings, with errors that name the key."""

import difflib
import io
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent

from tokext_assets.errors import UserError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000

Tree = dict[str, Any]


class Settings(BaseModel):
    """Base of all settings: frozen, with no unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )
    aliases: ClassVar[Mapping[str, str]] = {}
    """Other names for keys. Where both are given, the key's own name wins."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if data is None:  # A YAML block with all of its lines commented out.
            return {}
        if not isinstance(data, dict):
            return data
        data = dict(data)
        for alias, key in cls.aliases.items():
            if (value := data.pop(alias, None)) is not None and data.get(key) is None:
                data[key] = value
        for key in data:
            if key not in cls.model_fields:
                raise ValueError(unknown("key", str(key), cls.model_fields))
        return data

    def tree(self) -> Tree:
        return self.model_dump(mode="json")

    def given(self) -> Tree:
        return self.model_dump(mode="json", exclude_unset=True)


S = TypeVar("S", bound=Settings)


def unknown(what: str, given: str, choices: Iterable[str]) -> str:
    choices = sorted(choices)
    nearest = difflib.get_close_matches(given.lower(), choices, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"unknown {what} '{given}'.{hint} Choose from: {', '.join(choices)}"


def validate(model: type[S], data: Any, origin: str | Path = "") -> S:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = "; ".join(dict.fromkeys(map(_describe, error.errors())))
        raise UserError(f"{origin}: {problems}" if origin else problems) from error


def _describe(error: ErrorDetails) -> str:
    # Pydantic also lists the member of a union that it tried, such as `constrained-int`.
    key = ".".join(str(part) for part in error["loc"] if "[" not in str(part) and "constrained-" not in str(part))
    if error["type"] == "missing":
        return f"{key} is required; set it"
    if error["type"] == "value_error":
        message = error["msg"].removeprefix("Value error, ")
    elif error["type"] == "literal_error":
        message = f"unknown value {error['input']!r}. Choose from: {error['ctx']['expected']}"
    elif error["type"] == "model_type":
        message = f"must be a block of keys, not {error['input']!r}"
    else:
        message = f"{error['msg'].replace('Input should', 'must')}, not {error['input']!r}"
    return f"{key}: {message}" if key else message


def parse_yaml(text: str, origin: str | Path) -> Any:
    """YAML 1.2, in which the language code `no` is a string and a repeated key is an error."""
    yaml = YAML(typ="safe", pure=True)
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


def read_yaml(path: Path) -> Tree:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for settings. Check the path.")
    try:
        value = deepcopy(_parsed(path.read_text(encoding="utf-8-sig"), path))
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


def parse_overrides(arguments: Iterable[str]) -> Tree:
    tree: Tree = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        parts = key.split(".")
        if not equals or not all(parts) or len(parts) > MAX_DEPTH:
            raise UserError(f"'{argument[:200]}' is not an override. Write key=value, such as corpus.path=train.jsonl")
        # `*.parquet` would be a YAML alias, which a lone value cannot mean.
        value: Any = text if text.startswith("*") else parse_yaml(text, f"the value of {key}")
        for part in reversed(parts):
            value = {part: value}
        tree = merged(tree, value)
    return tree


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
