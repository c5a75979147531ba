"""Finds the text column of a table or of records, in any letter case, or else the columns of a conversation."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokext_assets.corpus import chat_rows
from tokext_assets.corpus.chat import row_in
from tokext_assets.corpus.chat_rows import CHAT_COLUMNS, ChatRow
from tokext_assets.corpus.turns import without_nulls
from tokext_assets.utils.errors import UserError

_ANY_LAYOUT = ("text", *CHAT_COLUMNS)
"""If the `text_field` is one of these and is missing, the columns may make a conversation in any way."""
_RECORDS_SEARCHED = 20
WHOLE_TEST = "prompt or messages"
"""As a `text_field`: a row of tests, with all its columns."""


def matching_column(columns: Sequence[str], text_field: str) -> str | None:
    if text_field in columns:
        return text_field
    alike = [column for column in columns if column.strip().casefold() == text_field.casefold()]
    return alike[0] if len(alike) == 1 else None


def found_column(columns: Sequence[str], text_field: str) -> str | None:
    if text_field == WHOLE_TEST:
        return chat_rows.main_column([*columns, "completion"])
    named = matching_column(columns, text_field) or matching_column(columns, text_field.split(".")[0])
    return named or (chat_rows.main_column(columns) if text_field in _ANY_LAYOUT else None)


def required_column(columns: Sequence[str], text_field: str, origin: object) -> str:
    """For a nested field, the column that it is in."""
    if (column := found_column(columns, text_field)) is None:
        listed = ", ".join(column[:60] for column in columns[:40]) or "none"
        raise UserError(
            f"{origin} has no column '{text_field}' (wrong_text_field). Its columns are: {listed}. "
            "Set text_field to one of them, or to a field inside one, as in corpus.text_field=translation.hi."
        )
    return column


def columns_to_read(columns: Sequence[str], text_field: str, origin: object) -> list[str]:
    """The first is the main one."""
    column = required_column(columns, text_field, origin)
    if text_field == WHOLE_TEST:
        return [column, *(other for other in columns if other != column)]
    beside = () if column.strip().lower() == "text" else columns
    return [column, *(other for other in beside if other != column and other.strip().lower() in chat_rows.COLUMNS)]


def column_of_records(records: Iterable[Any], text_field: str, origin: object, is_start: bool = True) -> Iterator[Any]:
    """One of the first records of a file must have the column. A log may start with a failed request."""
    column, lacking = None, list[list[str]]()
    for record in records:
        if isinstance(record, dict):
            if column := column or found_column(list(record), text_field):
                is_plain = text_field == "text" and isinstance(record.get("text"), str)
                record = record["text"] if is_plain else value_of(record, column, text_field, origin)
            elif is_start:
                lacking.append(list(record))
                if len(lacking) == _RECORDS_SEARCHED:
                    break
        yield record
    if lacking and not column:
        required_column(lacking[0], text_field, origin)


def value_of(record: dict[str, Any], column: str, text_field: str, origin: object) -> Any:
    """The value of the text field, or a `ChatRow`."""
    if text_field == WHOLE_TEST:
        return record
    is_named = bool(matching_column([column], text_field))
    is_absent = record.get(column) is None and chat_rows.main_column(ChatRow.of(record))
    if text_field in _ANY_LAYOUT and (is_absent or not is_named):
        return _row_or_blank(record)
    parent, value = {}, record.get(column)
    for key in () if is_named else text_field.split(".")[1:]:
        if value is not None and not isinstance(value, dict):
            raise UserError(f"{column} of {origin} has no field '{key}' (wrong_text_field). Check text_field.")
        parent, value = value or {}, value.get(matching_column(list(value), key) or key) if value else None
    is_text = isinstance(value, str) and value.strip() and not value.lstrip().startswith("[")
    if text_field in CHAT_COLUMNS and not is_text:
        return _row_or_blank(record)
    if row := row_in(value):
        return ChatRow(ChatRow.of(record) | ChatRow.of(parent) | row)
    return value


def _row_or_blank(record: dict[str, Any]) -> ChatRow | str:
    return "" if all(value is None or value == "" for value in record.values()) else ChatRow.of(record)


def without_nested_nulls(records: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    return ({column: without_nulls(value) for column, value in record.items()} for record in records)
