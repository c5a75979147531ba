"""The DuckDB warehouse. New records are added to a copy of it, under a lock, and the copy is renamed into place.

DuckDB lets one process write, and none while another reads, so inserting into the file itself would lose results.
"""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from filelock import FileLock
from pydantic import ValidationError

from tokext_assets.config.project import BASE
from tokext_assets.evaluation.results import Record, Stored
from tokext_assets.evaluation.tables import ResultTable, Series
from tokext_assets.pipeline.store.results import Results
from tokext_assets.pipeline.warehouse.schema import SCHEMA_VERSION, Row, point_row, row_of, sides
from tokext_assets.utils.errors import UserError, first_line
from tokext_assets.utils.files import read_json, replacing, write_json
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.notices import warn

DATABASE = "warehouse.duckdb"
_FILES = "warehouse_files"
_FILE_COLUMNS: dict[str, type] = dict.fromkeys(
    ("file", "version", "kind", "language", "method", "label", "result_id"), str
)
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), datetime: pa.timestamp("us")}
_ROWS_AT_ONCE = 100_000


class Published(Stored):
    """What the database was made from. Kept beside it, so that any change to the file itself shows."""

    database: str
    results: str
    rows: dict[str, int]
    problems: list[str]


class Warehouse:
    def __init__(self, home: Path, tables: Sequence[ResultTable]) -> None:
        self.home, self.path, self.tables = home, home / DATABASE, tables
        self.columns = {name: columns for table in tables for name, columns in table.columns().items()}
        self._memo = home / "hashes" / "warehouse.json"

    def signature(self) -> str:
        """Changes when a result is added, changed or removed."""
        return _signature(*self._listing())

    def is_current(self) -> bool:
        return bool(self._current(self.signature()))

    def publish(self) -> Published:
        # With no lock while there is nothing to do, so that a read-only home can be queried.
        if not (published := self._current(self.signature())):
            with FileLock(self.home / "locks" / "warehouse.lock"):
                results, files = self._listing()
                rows = self._rewrite(results, files, extend=self._unchanged() is not None)
                problems, signature = list(results.problems.values()), _signature(results, files)
                published = Published(database=self._identity(), results=signature, rows=rows, problems=problems)
                write_json(self._memo, published.model_dump())
        for problem in published.problems:
            warn(problem)
        return published

    def query(self, sql: str) -> pa.Table:
        if not Results(self.home).arms():
            raise UserError(f"{self.home} holds no results yet. Run `tokext demo` or `tokext run LANGUAGE` first.")
        self.publish()
        try:
            with self._read_only() as connection:
                relation = connection.sql(sql)  # None for a statement that returns no rows.
                return pa.table({}) if relation is None else relation.to_arrow_table()
        except duckdb.Error as error:
            raise UserError(
                f"the query failed: {error}\nQueries are read-only; the tables are {', '.join(self.columns)}."
            ) from error

    def _read_only(self) -> Any:
        # `read_only` alone would still let COPY write files.
        return duckdb.connect(self.path, read_only=True, config={"enable_external_access": False})

    def _listing(self) -> tuple[Results, dict[str, str]]:
        """Each record's file, oldest first, with what changes if it does."""
        results, files = Results(self.home), {}
        for path in results.files():
            with suppress(FileNotFoundError):
                stat = path.stat()
                files["/".join(path.parts[-3:])] = f"{stat.st_size} {stat.st_mtime_ns}"
        return results, files

    def _identity(self) -> str:
        stat = self.path.stat()
        return fingerprint(SCHEMA_VERSION, list(self.columns.items()), stat.st_size, stat.st_mtime_ns)

    def _unchanged(self) -> Published | None:
        """None if the file is missing, has other tables, or was written to since it was published."""
        with suppress(OSError, UserError, ValidationError):
            published = Published.model_validate(read_json(self._memo))
            return published if published.database == self._identity() else None
        return None

    def _current(self, signature: str) -> Published | None:
        """None too while a notebook holds the file for writing: a copy of it is free."""
        if (published := self._unchanged()) and published.results == signature:
            with suppress(duckdb.Error), self._read_only():
                return published
        return None

    def _rewrite(self, results: Results, files: dict[str, str], extend: bool) -> dict[str, int]:
        for leftover in self.home.glob(f".{DATABASE}.*"):
            leftover.unlink()
        try:
            with replacing(self.path) as temporary:
                if extend:
                    shutil.copyfile(self.path, temporary)
                with duckdb.connect(temporary) as connection:
                    rows = self._fill(connection, results, files, extend)
                # A log that a killed writer left would be replayed onto the new file.
                if (log := self.path.with_name(f"{DATABASE}.wal")).exists():
                    log.replace(log.with_suffix(".wal.old"))
        except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
            raise UserError(
                f"{self.path} could not be written ({first_line(error)}). No result is lost: free some space, and "
                "run again."
            ) from error
        return rows

    def _fill(self, connection: Any, results: Results, files: dict[str, str], extend: bool) -> dict[str, int]:
        known = dict(connection.execute(f"select file, version from {_FILES}").fetchall()) if extend else {}
        # A removed record may have supplied the base's rows for others, so then everything is read again.
        if not (extend and known.items() <= files.items()):
            known = {}
            for name, columns in (self.columns | {_FILES: _FILE_COLUMNS}).items():
                connection.execute(f'drop table if exists "{name}"')
                connection.from_arrow(_arrow([], columns)).create(name)
        loader = _Loader(connection, self.tables)
        for name in (name for name in files if name not in known):
            if record := results.read(path := results.folder / name):
                if record.kind in loader.by_kind:
                    loader.add(record, {"file": name, "version": files[name]})
                else:
                    results.problems[path] = f"{path} is of a report that this tokext lacks, and is ignored."
        loader.flush()
        for table in (table for table in self.tables if not isinstance(table, Series)):
            connection.execute(_MARK_LATEST.format(table=table.name), [table.kinds, BASE])
        connection.execute(
            f"create or replace table warehouse_info as select ? as schema_version, count(*) as records from {_FILES}",
            [SCHEMA_VERSION],
        )
        return {name: connection.execute(f'select count(*) from "{name}"').fetchone()[0] for name in self.columns}


# A base's row is the latest for as long as some latest result is compared with it.
_MARK_LATEST = f"""
with newest as (
    select max(result_id) as result_id from {_FILES} where kind in $1 group by kind, language, method, label
),
compared as (select language, eval_set, comparison_key from "{{table}}" semi join newest using (result_id))
update "{{table}}" set is_latest = not is_latest where is_latest != case when method = $2
    then (language, eval_set, comparison_key) in (select (language, eval_set, comparison_key) from compared)
    else result_id in (select result_id from newest) end
"""


class _Loader:
    """Inserts records in batches, so that memory does not grow with their number."""

    def __init__(self, connection: Any, tables: Sequence[ResultTable]) -> None:
        self.connection, self.by_kind = connection, {kind: table for table in tables for kind in table.kinds}
        self.columns = {name: columns for table in tables for name, columns in table.columns().items()}
        self.columns[_FILES] = _FILE_COLUMNS
        self.rows: dict[str, list[Row]] = {}
        self.documents: dict[str, list[pa.Table]] = {}
        self.held = 0
        bases = 'select language, eval_set, comparison_key from "{}" where method = ?'
        compared = (table.name for table in tables if not isinstance(table, Series))
        self.bases = {name: set(connection.execute(bases.format(name), [BASE]).fetchall()) for name in compared}

    def add(self, record: Record, file: Row) -> None:
        """Each record holds the base's figures too, of which the first copy becomes the row."""
        table = self.by_kind[record.kind]
        self.rows.setdefault(_FILES, []).append(dict(record) | file)
        if isinstance(table, Series):
            self.rows.setdefault(table.name, []).append(point_row(record))
            self.held += 1
        for scored, of_base in sides(record):
            base = (record.language, scored.eval_set, scored.comparison_key)
            if of_base and base in self.bases[table.name]:
                continue
            self.bases[table.name].add(base)
            self.rows.setdefault(table.name, []).append(row := row_of(record, scored, of_base))
            self.held += 100  # It keeps its whole record alive.
            if table.per_document:
                self._add_documents(table.documents_name, row)
        if self.held > _ROWS_AT_ONCE:
            self.flush()

    def _add_documents(self, name: str, row: Row) -> None:
        lists = dict(row["documents"])
        count = len(next(iter(lists.values())))
        lists["document"] = range(count)
        columns = {
            column: pa.array(lists[column], _ARROW_TYPES[kind]) if column in lists else pa.repeat(row[column], count)
            for column, kind in self.columns[name].items()
        }
        self.documents.setdefault(name, []).append(pa.table(columns))
        self.held += count

    def flush(self) -> None:
        for name, rows in self.rows.items():
            self.connection.from_arrow(_arrow(rows, self.columns[name])).insert_into(name)
        for name, parts in self.documents.items():
            self.connection.from_arrow(pa.concat_tables(parts).combine_chunks()).insert_into(name)
        self.rows, self.documents, self.held = {}, {}, 0


def _arrow(rows: list[Row], columns: dict[str, type]) -> pa.Table:
    return pa.Table.from_pylist(rows, pa.schema({name: _ARROW_TYPES[kind] for name, kind in columns.items()}))


def _signature(results: Results, files: dict[str, str]) -> str:
    return fingerprint(files, sorted(map(str, results.problems)))
