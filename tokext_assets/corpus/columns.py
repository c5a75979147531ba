"""Finds the text column of a table or of records, in any letter case."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokext_assets.corpus.chat import CHAT_COLUMNS
from tokext_assets.utils.errors import UserError


def matching_column(columns: Sequence[str], text_field: str) -> str | None:
    if text_field in columns:
        return text_field
    alike = [column for column in columns if column.strip().casefold() == text_field.casefold()]
    return alike[0] if len(alike) == 1 else None


def found_column(columns: Sequence[str], text_field: str) -> str | None:
    names = (text_field, text_field.split(".")[0], *(CHAT_COLUMNS if text_field in ("text", *CHAT_COLUMNS) else ()))
    return next(filter(None, (matching_column(columns, name) for name in names)), None)


def required_column(columns: Sequence[str], text_field: str, origin: object) -> str:
    """For a nested field, the column that it is in."""
    if (column := found_column(columns, text_field)) is None:
        listed = ", ".join(column[:60] for column in columns[:40]) or "none"
        raise UserError(
            f"{origin} has no column '{text_field}' (wrong_text_field). Its columns are: {listed}. "
            "Set text_field to one of them, or to a field inside one, as in corpus.text_field=translation.hi."
        )
    return column


def column_of_records(records: Iterable[Any], text_field: str, origin: object, is_start: bool = True) -> Iterator[Any]:
    """Only the first record of a file must have the column."""
    column = None
    for record in records:
        if isinstance(record, dict) and (column or is_start or found_column(list(record), text_field)):
            column = column or required_column(list(record), text_field, origin)
            record = record.get(column) if "." not in text_field else field_of(record, column, text_field, origin)
        yield record


def field_of(record: dict[str, Any], column: str, text_field: str, origin: object) -> Any:
    value = record.get(column)
    for key in () if matching_column([column], text_field) else text_field.split(".")[1:]:
        if value is not None and not isinstance(value, dict):
            raise UserError(f"{column} of {origin} has no field '{key}' (wrong_text_field). Check text_field.")
        value = value.get(matching_column(list(value), key) or key) if value else None
    return value
