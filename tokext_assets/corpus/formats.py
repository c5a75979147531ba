"""The file formats of a corpus: each one's suffixes, and a reader that yields its text column a row at a time."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import ijson
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from tokext_assets.config.sources import FileFormat, Source
from tokext_assets.corpus.columns import (
    column_of_records,
    columns_to_read,
    found_column,
    matching_column,
    required_column,
    value_of,
)
from tokext_assets.corpus.compression import File, is_compressed, open_bytes, size_of
from tokext_assets.corpus.tally import Tally
from tokext_assets.corpus.turns import without_nulls
from tokext_assets.utils.errors import UserError, first_line

MAX_RECORD_CHARS = 32 << 20
HEADER_SEARCH_ROWS = 20
_NO_DELIMITER = "\x1f"
FORMATS: dict[str, FileFormat] = {
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "text",
    ".text": "text",
}
_SOURCE_CODE = "py pyi js jsx ts tsx c h cc cpp hpp cs java kt scala go rs rb php swift lua jl r sh sql css"
_DOCUMENTS: dict[str, FileFormat] = {f".{extension}": "document" for extension in _SOURCE_CODE.split()}


class Span(NamedTuple):
    """One of `parts` equal stretches of a file: the lines that start in it, or its row groups."""

    number: int
    parts: int

    def of(self, total: int) -> range:
        return range(total * self.number // self.parts, total * (self.number + 1) // self.parts)


WHOLE = Span(0, 1)


@dataclass(frozen=True)
class _Line:
    path: File
    span: Span
    number: int
    """Within the span."""
    remark: str = ""

    def __str__(self) -> str:
        spans = (Span(number, self.span.parts) for number in range(self.span.number))
        before = sum(1 for span in spans for _ in _byte_lines(self.path, span))
        return f"{self.path} line {before + self.number}{self.remark}"


def read_values(
    path: File, file_format: FileFormat, text_field: str, tally: Tally, span: Span = WHOLE
) -> Iterator[Any]:
    try:
        if file_format in SPLITTABLE:
            yield from SPLITTABLE[file_format](path, text_field, tally, span)
        else:
            yield from _READERS[file_format](path, text_field, tally)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except (OSError, pa.ArrowException, ijson.JSONError) as error:
        raise UserError(
            f"{path} cannot be read as {file_format}: {first_line(error)}. "
            "If it is truncated or damaged, copy it again; if it is in another format, set `format`."
        ) from error


@contextmanager
def _open_text(path: File) -> Iterator[IO[str]]:
    with open_bytes(path) as file:
        yield io.TextIOWrapper(file, "utf-8-sig")


def too_long(path: object) -> UserError:
    return UserError(f"{path} holds a record of over {MAX_RECORD_CHARS:,} characters. Split it into documents.")


def _lines(path: File) -> Iterator[str]:
    with _open_text(path) as file:
        while line := file.readline(MAX_RECORD_CHARS + 1):
            if len(line) > MAX_RECORD_CHARS:
                raise too_long(path)
            yield line


def _read_text(path: File, text_field: str, tally: Tally, span: Span) -> Iterator[str]:
    number = 0
    for data in _byte_lines(path, span):
        for line in data.splitlines():
            if (text := _decoded(line, path, span, number := number + 1, tally)) is not None:
                yield text


def _byte_lines(path: File, span: Span) -> Iterator[bytes]:
    with open_bytes(path) as unbuffered:
        file, limit, left = io.BufferedReader(unbuffered, 1 << 20), 4 * MAX_RECORD_CHARS + 1, float("inf")
        if span != WHOLE:
            stretch = span.of(size_of(path))
            file.seek(max(0, stretch.start - 1))
            # The line that runs into the stretch belongs to the one before.
            left = len(stretch) - (len(file.readline(limit)) - 1 if stretch.start else 0)
        while left > 0 and (data := file.readline(limit)):
            if len(data) > MAX_RECORD_CHARS and len(data.decode(errors="replace")) > MAX_RECORD_CHARS:
                raise too_long(path)
            left -= len(data)
            yield data


def _decoded(line: bytes, path: File, span: Span, number: int, tally: Tally) -> str | None:
    """A bad first line is a file in another encoding. A later one is damage, and is counted."""
    try:
        return line.decode().removeprefix("\ufeff")  # Joining files with `cat` leaves their marks at line starts.
    except UnicodeDecodeError:
        if number == 1 and not span.number:
            raise
        tally.unparsable(_Line(path, span, number, ", which is not UTF-8 text"))
        return None


def _read_document(path: File, text_field: str, tally: Tally) -> Iterator[str]:
    with _open_text(path) as file:
        yield file.read(MAX_RECORD_CHARS + 1)


def _read_parquet(path: File, text_field: str, tally: Tally, span: Span) -> Iterator[Any]:
    with open_bytes(path) as file:
        # Without a buffer, Arrow holds a whole row group, which is often the whole file.
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        columns = columns_to_read(parquet.schema_arrow.names, text_field, path)
        groups = span.of(parquet.num_row_groups)
        for group in map(parquet.metadata.row_group, groups):
            for chunk in map(group.column, range(group.num_columns)):
                # Before anything is unpacked.
                if (
                    chunk.path_in_schema in (*columns, text_field)
                    and chunk.total_uncompressed_size > 4 * MAX_RECORD_CHARS * group.num_rows > 0
                ):
                    raise too_long(path)
        for batch in parquet.iter_batches(64, list(groups), columns, use_threads=False) if groups else ():
            yield from _column_of(batch, columns, text_field, path)


def _read_arrow(path: File, text_field: str, tally: Tally) -> Iterator[Any]:
    """`datasets` saves Arrow's stream format, and Feather is its file format: the same, after eight bytes."""
    with open_bytes(path) as unbuffered:
        file = io.BufferedReader(unbuffered)
        if file.peek(6).startswith(b"ARROW1"):
            file.read(8)
        stream = pa.ipc.open_stream(file)
        columns = columns_to_read(stream.schema.names, text_field, path)
        for batch in stream:
            yield from _column_of(batch, columns, text_field, path)


def _column_of(batch: pa.RecordBatch, columns: list[str], text_field: str, path: File) -> Iterable[Any]:
    if columns == [text_field] == ["text"] and not pa.types.is_nested(batch.schema.field(text_field).type):
        return batch.column(text_field).to_pylist()
    return (value_of(without_nulls(row), columns[0], text_field, path) for row in batch.select(columns).to_pylist())


def _read_json_lines(path: File, text_field: str, tally: Tally, span: Span) -> Iterator[Any]:
    def records() -> Iterator[Any]:
        number = 0
        # The parser takes bytes, so only a line that it refuses is decoded.
        for data in _byte_lines(path, span):
            try:
                yield orjson.loads(data)
                number += 1
            except orjson.JSONDecodeError:
                for part in data.splitlines():
                    if (line := _decoded(part, path, span, number := number + 1, tally)) is not None:
                        yield from _lenient_record(line, _Line(path, span, number), tally)

    return column_of_records(records(), text_field, path, is_start=not span.number)


def _lenient_record(line: str, place: _Line, tally: Tally) -> Iterator[Any]:
    """Python writes `NaN` and `Infinity`, which are not JSON, and its own parser reads them."""
    try:
        record = json.loads(line) if line.strip() else ""
        json.dumps(record, ensure_ascii=False).encode()  # It also lets half a surrogate pair through.
    except (ValueError, RecursionError):
        tally.unparsable(place)
    else:
        yield record


_JSON_BUFFER = 1 << 20
"""ijson scans an unfinished string again for each buffer, so a small one makes a long document slow."""


class _RecordLimit:
    """Feeds ijson, and stops a single record from growing without end."""

    def __init__(self, file: IO[str], path: File) -> None:
        self.file, self.path, self.since_record = file, path, 0

    def read(self, size: int) -> bytes:
        text = self.file.read(size)
        self.since_record += len(text)
        if self.since_record > MAX_RECORD_CHARS:
            raise too_long(self.path)
        return text.encode()


def _read_json(path: File, text_field: str, tally: Tally) -> Iterator[Any]:
    """An array of records, or records one after another, as in JSON Lines that were named `.json`."""

    def records() -> Iterator[Any]:
        with _open_text(path) as file:
            start = file.read(1 << 16).lstrip()
        with _open_text(path) as file:
            limited = _RecordLimit(file, path)
            prefix = "item" if start.startswith("[") else ""
            for record in ijson.items(limited, prefix, multiple_values=True, buf_size=_JSON_BUFFER) if start else ():
                limited.since_record = 0
                yield record

    return column_of_records(records(), text_field, path)


def _read_table(path: File, text_field: str, tally: Tally, quoted: bool = True) -> Iterator[Any]:
    csv.field_size_limit(MAX_RECORD_CHARS)
    with closing(_lines(path)) as lines:  # type: ignore[type-var]
        top = list(islice(lines, HEADER_SEARCH_ROWS))
        if not any(line.strip() for line in top):
            return
        header_row, delimiter, header = _find_header(top, text_field, path)
        column = header.index(required_column(header, text_field, path))
        if "." in text_field and not matching_column(header, text_field):
            raise UserError(f"{path} is a table, whose cells have no fields. Set text_field={header[column]}.")
        for _ in range(header_row):
            tally.drop_row("above_header")
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        spaced = f"{delimiter} " in top[header_row]
        body = chain(top[header_row + 1 :], lines)
        rows = csv.reader(body, delimiter=delimiter, quoting=quoting, skipinitialspace=spaced, strict=True)
        try:
            for row in rows:
                if not any(cell.strip() for cell in row):
                    yield ""
                elif row == header:
                    tally.drop_row("repeated_header")
                elif column >= len(row) or any(row[len(header) :]):
                    tally.unparsable(f"{path} line {rows.line_num + header_row + 1}")
                else:
                    yield value_of(
                        dict.fromkeys(header, "") | dict(zip(header, row, strict=False)),
                        header[column],
                        text_field,
                        path,
                    )
        except csv.Error as error:
            raise UserError(
                f"{path} line {rows.line_num + header_row + 1} is not valid CSV ({error}). Close or double its "
                "quotation marks or, for tab-separated text in which they mean nothing, set format=unquoted_tsv."
            ) from error


def _find_header(top: list[str], text_field: str, path: File) -> tuple[int, str, list[str]]:
    """The first row that names the text column under some delimiter; else the widest row, to list in the error."""
    readings = [
        (row, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for row, line in enumerate(top)
        for delimiter in (_NO_DELIMITER, ",", ";", "\t", "|")
    ]
    for reading in readings:
        if [cell.strip().casefold() for cell in reading[2]].count(text_field.casefold()) > 1:
            raise UserError(f"{path} has several columns named '{text_field}'. Rename all but one.")
        if ("." not in text_field and found_column(reading[2], text_field)) or matching_column(reading[2], text_field):
            return reading
    short_cells = [reading for reading in readings if all(0 < len(cell) < 40 for cell in reading[2])]
    return max(short_cells or readings[:1], key=lambda reading: (len(reading[2]) > 1, -reading[0]))


SPLITTABLE: dict[FileFormat, Callable[[File, str, Tally, Span], Iterator[Any]]] = {
    "parquet": _read_parquet,
    "jsonl": _read_json_lines,
    "text": _read_text,
}
_READERS: dict[FileFormat, Callable[[File, str, Tally], Iterator[Any]]] = {
    "arrow": _read_arrow,
    "json": _read_json,
    "csv": _read_table,
    "unquoted_tsv": lambda path, text_field, tally: _read_table(path, text_field, tally, quoted=False),
    "document": _read_document,
}


def format_by_name(file: File) -> FileFormat | None:
    name = Path(file.name)
    suffix = (Path(name.stem) if is_compressed(file) else name).suffix.lower()
    return FORMATS.get(suffix) or _DOCUMENTS.get(suffix)


def format_of(path: File, source: Source) -> FileFormat:
    if found := source.format or format_by_name(path):
        return found
    raise UserError(
        f"cannot tell the format of {path} from its name. tokext reads {', '.join(FORMATS)} and source code, "
        "compressed or not: "
        "convert or rename the file, or set `format`."
    )
