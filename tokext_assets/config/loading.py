"""From YAML files and dotted overrides to validated settings, with errors that name the key."""

import difflib
import importlib
import io
import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from tokext_assets.errors import UserError, listed, shortened

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000

_OTHER_TEXT_KEYS = ("hf_config", "pattern", "vocab_file", "merges_file")
"""An alias, and options of a tokenizer's library."""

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
                nested = [f"{name}.{key}" for name, block in cls._blocks() if key in block.model_fields]
                hint = f"; or write it in its block, as {' or '.join(nested)}" if nested else ""
                raise ValueError(unknown("key", str(key), cls.model_fields) + hint)
        return data

    @classmethod
    def _blocks(cls) -> Iterator[tuple[str, type["Settings"]]]:
        for name, field in cls.model_fields.items():
            if isinstance(block := field.annotation, type) and issubclass(block, Settings):
                yield name, block

    def tree(self) -> Tree:
        return self.model_dump(mode="json")

    def given(self) -> Tree:
        return self.model_dump(mode="json", exclude_unset=True)

    def changed(self) -> Tree:
        """What was given, and is not the default."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_defaults=True)


S = TypeVar("S", bound=Settings)


def unknown(what: str, given: str, choices: Iterable[str]) -> str:
    choices = sorted(choices)
    nearest = difflib.get_close_matches((given := given[:100]).lower(), choices, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"unknown {what} '{given}'.{hint} Choose from: {listed(choices, 200)}"


def validate(model: type[S], data: Any, origin: str | Path = "") -> S:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = dict.fromkeys(map(_describe, error.errors()[:_PROBLEMS_SHOWN]))
        problems = "; ".join(first) + "; and more" * (error.error_count() > _PROBLEMS_SHOWN)
        raise UserError(f"{origin}: {problems}" if origin else problems) from error


_PROBLEMS_SHOWN = 6


def _describe(error: ErrorDetails) -> str:
    # Pydantic also lists the member of a union that it tried, such as `constrained-int`.
    key = ".".join(str(part) for part in error["loc"] if "[" not in str(part) and "constrained-" not in str(part))
    given = shortened(error["input"])
    if error["type"] == "missing":
        return f"{key} is required; set it"
    if error["type"] == "value_error":
        message = error["msg"].removeprefix("Value error, ")[:2000]
    elif error["type"] == "literal_error":
        message = f"unknown value {given}. Choose from: {error['ctx']['expected']}"
    elif error["type"] == "model_type":
        message = f"must be a block of keys, not {given}"
    else:
        message = f"{error['msg'].replace('Input should', 'must')}, not {given}"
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
        root = yaml.compose(text)
        _keep_text(root)
        value = root and yaml.constructor.construct_document(root)
    except (YAMLError, ValueError) as error:
        problem = getattr(error, "problem", None) or error
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{origin}{place}: not valid YAML: {problem}. Correct it, or quote the value.") from error
    _refuse_alias_blowup(value, origin)
    return value


@cache
def _text_keys() -> dict[str, bool]:
    """The keys, of any block, that take text and no number; and whether each takes a list or a block too."""

    def kinds(annotation: Any) -> set[Any]:
        origin, arguments = get_origin(annotation), get_args(annotation)
        own = {kind for kind in (annotation, origin) if isinstance(kind, type)}
        return own.union(*map(kinds, arguments[1:] if origin is dict else arguments))

    importlib.import_module("tokext_assets.config.project")  # And with it every block of settings.
    models, takes = [Settings], defaultdict[str, set[Any]](set)
    for model in models:
        models += model.__subclasses__()
        for name, field in model.model_fields.items():
            takes[name] |= kinds(field.annotation)
    texts = {
        name: bool(found & {list, dict}) for name, found in takes.items() if str in found and not found & {int, float}
    }
    return texts | dict.fromkeys(_OTHER_TEXT_KEYS, False)


def _keep_text(root: Node | None) -> None:
    """YAML would make the number 2024.1 of the folder `2024.10`."""
    keys, pending, seen = _text_keys(), [root], set()
    for node in pending:
        if id(node) not in seen and isinstance(node, MappingNode | SequenceNode):
            seen.add(id(node))
            for key, value in node.value if isinstance(node, MappingNode) else ((None, item) for item in node.value):
                pending.append(value)
                if isinstance(key, ScalarNode) and key.value in keys:
                    for item in value.value if isinstance(value, SequenceNode) else [value]:
                        if isinstance(item, ScalarNode) and not str(item.tag).endswith(":null"):
                            item.tag = "tag:yaml.org,2002:str"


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
        value = _value_of(key, parts[-1], text)
        for part in reversed(parts):
            value = {part: value}
        tree = merged(tree, value)
    return tree


def _value_of(key: str, name: str, text: str) -> Any:
    """YAML, but a key that takes text keeps it: `data #2/a.txt` holds no comment, and `*.parquet` is no alias."""
    plain, origin = text.strip(), f"the value of {key}"
    if name not in _text_keys():
        return text if plain.startswith("*") else parse_yaml(text, origin)
    enclosures = ("''", '""', "[]", "{}") if _text_keys()[name] else ("''", '""')
    if plain in ("", "~", "null", "Null", "NULL") or (plain[1:] and plain[0] + plain[-1] in enclosures):
        return parse_yaml(f"{name}: {plain}", origin)[name]
    return text


def merged(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> Tree:
    result = dict(lower)
    for key, value in upper.items():
        both_blocks = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_blocks else value
    return result


def as_arguments(overrides: Mapping[str, Any]) -> str:
    """As they are typed in a shell."""
    return shlex.join(
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in leaves(overrides)
    )


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
