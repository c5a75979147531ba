"""The base of all settings, and validation with errors that name the key."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator
from pydantic_core import ErrorDetails

from tokext_assets.utils.errors import UserError, shortened, unknown
from tokext_assets.utils.trees import Tree

Types = frozenset[Any]
"""All that a key takes, with the types of its items if it is a list or a block."""
_EXPONENTS = {"k": "e3", "m": "e6", "b": "e9"}
_SHORT_NUMBER = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)([kmb]|e\+?[0-9]{1,2})")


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


def validate(model: type[S], data: Any, origin: str | Path = "") -> S:
    try:
        return model.model_validate(as_declared(data, frozenset({model})))
    except ValidationError as error:
        first = dict.fromkeys(map(_describe, error.errors()[:_PROBLEMS_SHOWN]))
        problems = "; ".join(first) + ("; and more" if error.error_count() > _PROBLEMS_SHOWN else "")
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


def as_declared(value: Any, types: Types) -> Any:
    """Turns text into the number or truth value that its key takes. What does not fit is left for validation."""
    if isinstance(value, dict):
        return {key: as_declared(item, types_under(types, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [as_declared(item, types) for item in value]
    if isinstance(value, str) and str not in types:
        for kind in (bool, int, float):
            if kind in types:
                with suppress(ValidationError):
                    return _adapter(kind).validate_python(value if kind is bool else _written_out(value))
    return value


def types_under(types: Types, key: str) -> Types:
    """Of the value under a key. Empty if no setting has that key."""
    if dict in types:
        return types - {dict}
    block = next((each for each in types if issubclass(each, Settings)), None)
    return _types_by_key(block).get(block.aliases.get(key, key), frozenset()) if block else frozenset()


@cache
def _types_by_key(block: type[Settings]) -> dict[str, Types]:
    def within(annotation: Any) -> Types:
        origin, arguments = get_origin(annotation), get_args(annotation)
        own = frozenset(each for each in (annotation, origin) if isinstance(each, type))
        return own.union(*map(within, arguments[1:] if origin is dict else arguments))

    return {key: within(field.annotation) for key, field in block.model_fields.items()}


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _written_out(text: str) -> Decimal | str:
    if not (number := _SHORT_NUMBER.fullmatch(text.strip().lower())):
        return text
    return Decimal(number[1] + _EXPONENTS.get(number[2], number[2]))
