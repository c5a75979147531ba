"""Turns what a Python caller may hand over, such as a list of strings or a tokenizer, into settings that name files."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers

from tokext_assets.corpus.chat import row_in
from tokext_assets.corpus.chat_rows import ChatRow, as_json
from tokext_assets.corpus.columns import column_of_records, without_nested_nulls
from tokext_assets.corpus.documents import batches
from tokext_assets.corpus.turns import BadRowError
from tokext_assets.tokenizer.opening import from_pretrained
from tokext_assets.tokenizer.tokenizer import Tokenizer
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError, is_instance
from tokext_assets.utils.trees import Tree

_TEXTS = ("corpus", "reference_corpus", "heldout_corpus", "parallel_corpus", "parallel")
_NAMED_TEXTS = ("corpora", "evaluation_sets", "sources")
_TOKENIZERS = ("model_id", "base_model", "tokenizer", "base_tokenizer", "extended_tokenizer")
_SCHEMA = pa.schema([("text", pa.large_string())])


class Converter:
    def __init__(self, scratch: Path, keep: Callable[[Path], Path] = lambda folder: folder) -> None:
        """`keep` is given each folder that was written, and returns where it will stay."""
        self.scratch, self.keep = scratch, keep

    def settings(self, keys: Mapping[str, Any]) -> Tree:
        return {key: self._value(key, value) for key, value in keys.items()}

    def _value(self, key: str, value: Any) -> Any:
        if value is None:
            return None
        if key in _TEXTS:
            return self._source(key, value)
        if key in _NAMED_TEXTS and isinstance(value, Mapping):
            return {name: self._source(f"{key}.{name}", source) for name, source in value.items()}
        if key in _TOKENIZERS and not isinstance(value, str | os.PathLike):
            folder = self._folder()
            save_tokenizer(key, value, folder)
            return str(self.keep(folder))
        return _plain(value)

    def _source(self, key: str, source: Any) -> Tree:
        if is_instance(source, "datasets", "DatasetDict", "IterableDatasetDict"):
            raise UserError(f"{key} has several splits ({', '.join(source)}). Give one, such as dataset['train'].")
        keys = dict(source) if isinstance(source, Mapping) else {"path": source}
        if (text := keys.get("path")) is not None and not isinstance(text, str | os.PathLike):
            _write_text(key, text, keys.get("text_field", "text"), (folder := self._folder()) / "text.parquet")
            keys |= {"path": self.keep(folder) / "text.parquet", "format": "parquet", "text_field": "text"}
        return self.settings(keys)

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="from-python-", dir=self.scratch))


def opened_tokenizer(key: str, value: Any) -> Tokenizer | None:
    """None for a name or a path, which the step opens itself."""
    if value is None or isinstance(value, str | os.PathLike):
        return None
    if isinstance(value, Tokenizer):
        return value
    with tempfile.TemporaryDirectory() as scratch:
        save_tokenizer(key, value, Path(scratch))
        return from_pretrained(scratch)


def name_of(tokenizer: Any) -> str:
    """For reports, where a path would stand."""
    return (
        getattr(tokenizer, "name_or_path", None) or getattr(tokenizer, "path", None) or f"<{type(tokenizer).__name__}>"
    )


def save_tokenizer(key: str, tokenizer: Any, folder: Path) -> None:
    if isinstance(tokenizer, Tokenizer):
        tokenizer.as_files().save(folder)
    elif isinstance(tokenizer, tokenizers.Tokenizer | tokenizers.implementations.BaseTokenizer):
        tokenizer.save(str(folder / "tokenizer.json"))
    elif is_instance(tokenizer, "transformers", "PreTrainedTokenizerBase"):
        tokenizer.save_pretrained(folder)
    else:
        raise UserError(
            f"{key} is a {type(tokenizer).__name__}. Give a Hub id, a path, or a tokenizer of Transformers, "
            "tokenizers or tokext. Save a model with save_pretrained, and give its folder."
        )
    # The model's type decides how Transformers loads the result, and a replace tokenizer needs its id map.
    with suppress(UserError):
        origin = model_files.tokenizer_folder(name_of(tokenizer), offline=True)
        for path in model_files.files_in(origin, ("config.json", "id_remap.json", "summary.json")):
            shutil.copyfile(path, folder / path.name)


def _write_text(key: str, text: Any, text_field: str, path: Path) -> None:
    """Anything that is not text becomes a null, which the reader counts as dropped."""
    with pq.ParquetWriter(path, _SCHEMA) as writer:
        values = (_as_text(value) for value in _documents(key, text, text_field))
        for batch in batches(values, length=lambda value: len(value or "")):
            try:
                writer.write_table(pa.table([batch], schema=_SCHEMA))
            except UnicodeEncodeError as error:
                raise UserError(f"{key} holds a string with a lone surrogate, which is not text. Remove it.") from error


def _as_text(value: Any) -> str | None:
    """A chat keeps all of its fields, so that the reader sees an image, and counts it."""
    if isinstance(row := row_in(value) if isinstance(value, list) else value, ChatRow):
        with suppress(BadRowError):
            return as_json(row).decode()
    return value if isinstance(value, str) else None


def _documents(key: str, text: Any, text_field: str) -> Iterator[Any]:
    if not isinstance(text, Iterable) or isinstance(text, bytes) or is_instance(text, "pandas", "DataFrame"):
        raise UserError(f"{key} is a {type(text).__name__}. Give a path, a list of strings, one column, or a Dataset.")
    items = iter(text)
    first = next(items, None)
    if isinstance(first, os.PathLike) or (isinstance(first, str) and os.path.isfile(first)):  # noqa: PTH113 (never raises)
        raise UserError(f"{key} is a list of file names, and a list is taken as documents. Give a folder or a glob.")
    items = chain([first], items)
    if is_instance(text, "datasets", "Dataset", "IterableDataset"):
        items = without_nested_nulls(items)
    return column_of_records(items, text_field, key) if isinstance(first, Mapping) else items


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
