"""Inserts records into the warehouse's tables."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa

from tokext_assets.config.project import BASE
from tokext_assets.evaluation.results import Record
from tokext_assets.evaluation.tables import ResultTable, Series
from tokext_assets.pipeline.warehouse.lineage import FIGURES, LINEAGE, figures_row, lineage_row
from tokext_assets.pipeline.warehouse.schema import FILES, RECORDS, Columns, Row, point_row, row_of, sides

_ARROW_TYPES = {
    str: pa.string(),
    bytes: pa.binary(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    datetime: pa.timestamp("us"),
}
_ROWS_AT_ONCE = 100_000


class Loader:
    """Inserts records in batches, so that memory does not grow with their number."""

    def __init__(self, connection: Any, tables: Sequence[ResultTable], columns: Columns) -> None:
        self.connection, self.by_kind = connection, {kind: table for table in tables for kind in table.kinds}
        self.columns = columns
        self.rows: dict[str, list[Row]] = {}
        self.documents: dict[str, list[pa.Table]] = {}
        self.held = 0
        bases = 'select language, eval_set, comparison_key from "{}" where method = ?'
        compared = (table.name for table in tables if not isinstance(table, Series))
        self.bases = {name: set(connection.execute(bases.format(name), [BASE]).fetchall()) for name in compared}

    def add(self, record: Record, file: Row) -> None:
        """Each record holds the base's figures too, of which the first copy becomes the row."""
        table = self.by_kind[record.kind]
        self.rows.setdefault(FILES, []).append(dict(record) | file)
        self.rows.setdefault(LINEAGE, []).append(lineage_row(record))
        self.rows.setdefault(FIGURES, []).append(figures_row(record))
        if file["record"]:
            self.rows.setdefault(RECORDS, []).append(file | {"language": record.language})
            self.held += len(file["record"]) // 100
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
            self.connection.from_arrow(as_arrow(rows, self.columns[name])).insert_into(name)
        for name, parts in self.documents.items():
            self.connection.from_arrow(pa.concat_tables(parts).combine_chunks()).insert_into(name)
        self.rows, self.documents, self.held = {}, {}, 0


def as_arrow(rows: list[Row], columns: dict[str, type]) -> pa.Table:
    return pa.Table.from_pylist(rows, pa.schema({name: _ARROW_TYPES[kind] for name, kind in columns.items()}))
