"""Reads a user's prompts, each with the answers that count as right."""

from collections.abc import Iterator
from numbers import Number
from pathlib import Path
from typing import Any

from tokext_assets.config.sources import Source
from tokext_assets.corpus.formats import format_of, read_values
from tokext_assets.corpus.tally import Tally
from tokext_assets.utils.errors import UserError

MAX_PROMPTS = 10_000
_KEY = "abilities.prompts"
_SHAPE = "Give a JSON Lines, JSON, CSV or Parquet file whose rows each have `prompt` and `expected`."


def read_prompts(path: Path) -> list[tuple[str, list[str]]]:
    """A row that cannot be used is refused, not skipped: it was written to be asked."""
    columns = (list(_column(path, name)) for name in ("prompt", "expected"))
    rows: list[tuple[str, list[str]]] = []
    for prompt, expected in zip(*columns, strict=True):
        answers = list(map(_text, expected if isinstance(expected, list) else [expected]))
        if not (_text(prompt) or any(answers)):
            continue
        if not (_text(prompt) and answers and all(answers)):
            raise UserError(f"{path}: prompt {len(rows) + 1} lacks its text or its expected answer. {_SHAPE}")
        rows.append((_text(prompt), answers))
    if not rows:
        raise UserError(f"{path} holds no prompt. {_SHAPE}")
    return rows


def values_of(path: Path, name: str, key: str, shape: str, tally: Tally) -> Iterator[Any]:
    """Of the column `name` in a file that the setting `key` names. `shape` says what it should hold."""
    if not path.is_file():
        raise UserError(f"{key}: {path} is not a file. {shape}")
    try:
        if (file_format := format_of(path, Source(path=str(path)))) == "text":
            raise UserError(f"{path} is plain text.")
        yield from read_values(path, file_format, name, tally)
    except UserError as error:
        # The readers go on to advise keys that only a corpus has.
        raise UserError(f"{key}: {str(error).rpartition('. ')[0] or str(error)[:-1]}. {shape}") from error


def _column(path: Path, name: str) -> Iterator[Any]:
    tally, filled = Tally(), 0
    for value in values_of(path, name, _KEY, _SHAPE, tally):
        if (filled := filled + (value != "")) > MAX_PROMPTS:
            raise UserError(f"{_KEY}: {path} holds over {MAX_PROMPTS:,} rows, which is the limit. {_SHAPE}")
        yield value
    if tally.unparsable_at:
        raise UserError(f"{tally.unparsable_at[0]} cannot be parsed. {_SHAPE}")


def _text(value: Any) -> str:
    return str(value).strip() if isinstance(value, str | Number) else ""
