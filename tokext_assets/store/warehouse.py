"""The DuckDB warehouse: rebuilt from the result records under a lock, and renamed into place.

DuckDB lets one process write, and none while another reads, so inserting into it would lose results.
"""

from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from filelock import FileLock

from tokext_assets.errors import UserError, first_line
from tokext_assets.files import temporary_sibling
from tokext_assets.store.results import Results
from tokext_assets.store.schema import SCHEMA_VERSION, TABLES, rows_of

DATABASE = "warehouse.duckdb"


def publish(home: Path) -> dict[str, int]:
    """Returns the number of rows in each table."""
    path = home / DATABASE
    with FileLock(home / "locks" / "warehouse.lock"):
        records = Results(home).history()
        tables = rows_of(records)
        for leftover in home.glob(f".{DATABASE}.*"):
            leftover.unlink()
        temporary = temporary_sibling(path)
        try:
            with duckdb.connect(temporary) as connection:
                for name, columns in TABLES.items():
                    connection.from_arrow(pa.Table.from_pylist(tables[name], pa.schema(columns))).create(name)
                connection.execute(
                    "create table warehouse_info as select ? as schema_version, ? as records",
                    [SCHEMA_VERSION, len(records)],
                )
            # A log that a killed writer left would be replayed onto the new file.
            if (log := path.with_name(f"{DATABASE}.wal")).exists():
                log.replace(log.with_suffix(".wal.old"))
            temporary.replace(path)
        except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
            raise UserError(
                f"{path} could not be written ({first_line(error)}). No result is lost: free some space, and run again."
            ) from error
        finally:
            temporary.unlink(missing_ok=True)
    return {name: len(rows) for name, rows in tables.items()}


def query(home: Path, sql: str) -> pa.Table:
    if not Results(home).files():
        raise UserError(f"{home} holds no results yet. Run `tokext demo` or `tokext run LANGUAGE` first.")
    if not is_current(home):
        publish(home)
    try:
        with _read_only(home) as connection:
            relation = connection.sql(sql)  # None for a statement that returns no rows.
            return pa.table({}) if relation is None else relation.to_arrow_table()
    except duckdb.Error as error:
        raise UserError(
            f"the query failed: {error}\nQueries are read-only; the tables are {', '.join(TABLES)}."
        ) from error


def is_current(home: Path) -> bool:
    """False too when the file is missing or damaged, or a notebook holds it for writing: a new one mends all three."""
    try:
        with _read_only(home) as connection:
            built_from = connection.execute("select schema_version, records from warehouse_info").fetchall()
    except duckdb.Error:
        return False
    return built_from == [(SCHEMA_VERSION, len(Results(home).files()))]


def _read_only(home: Path) -> Any:
    # `read_only` alone would still let COPY write files.
    return duckdb.connect(home / DATABASE, read_only=True, config={"enable_external_access": False})
