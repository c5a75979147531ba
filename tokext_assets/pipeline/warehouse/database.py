"""The DuckDB warehouse. New records are added to a copy of it, under a lock, and the copy is renamed into place.

DuckDB lets one process write, and none while another reads, so inserting into the file itself would lose results.
"""

import json
import shutil
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
from filelock import FileLock
from pydantic import ValidationError

from tokext_assets.config.project import BASE
from tokext_assets.evaluation.abilities.findings import SCORED_TASKS
from tokext_assets.evaluation.results import Stored
from tokext_assets.evaluation.tables import ResultTable, Series
from tokext_assets.pipeline.store.results import Results, kind_of
from tokext_assets.pipeline.warehouse.lineage import FIGURE_COLUMNS, FIGURES, LINEAGE, LINEAGE_COLUMNS
from tokext_assets.pipeline.warehouse.loading import Loader, as_arrow
from tokext_assets.pipeline.warehouse.schema import FILES, JUDGEMENTS, OWN_COLUMNS, RECORDS, SCHEMA_VERSION, Row
from tokext_assets.utils.errors import UserError, first_line
from tokext_assets.utils.files import read_json, replacing, write_json
from tokext_assets.utils.fingerprints import fingerprint

DATABASE = "warehouse.duckdb"
VIEWS = ("checkpoints", "base_changes")
_COMPARED = ("tokens_saved", "base_bpb", "bpb", "bpb_vs_base", "reference_bpb_vs_base", "weakest_task_kept", "speedup")
_VIEWS_SQL = (
    Path(__file__)
    .with_name("views.sql")
    .read_text(encoding="utf-8")
    .format(
        figures=", ".join(
            f"{{figure: '{name}', before: earlier.{name}, after: newest.{name}}}"
            for name in (*_COMPARED, *(f"{task}_score" for task in SCORED_TASKS))
        )
    )
)


class Published(Stored):
    """What the database was made from. Kept beside it, so that any change to the file itself shows."""

    database: str
    results: str
    rows: dict[str, int]
    problems: list[str]
    judged: dict[str, str]
    """By language, a hash of its judgements."""

    @property
    def version(self) -> str:
        return fingerprint(self.results, sorted(self.judged.items()))


class _ResultsOfWarehouse(Results):
    def __init__(self, warehouse: "Warehouse", languages_at_once: int) -> None:
        super().__init__(warehouse.home)
        self._warehouse, self._at_once = warehouse, languages_at_once
        self._languages: list[str] = []
        self._records: dict[str, bytes] = {}

    def _fields(self, path: Path) -> dict[str, Any]:
        """The file is read only for an older record, or to tell why it could not be loaded."""
        if (language := path.parts[-3]) not in self._languages:
            self._languages = [name for name in self.languages() if name >= language][: self._at_once]
            rows = self._warehouse.rows(f"select file, record from {RECORDS} where language in ?", self._languages)
            self._records = {row["file"]: row["record"] for row in rows}
        packed = self._records.get("/".join(path.parts[-3:]))
        return json.loads(zlib.decompress(packed)) if packed else super()._fields(path)


class Warehouse:
    def __init__(self, home: Path, tables: Sequence[ResultTable]) -> None:
        self.home, self.path, self.tables = home, home / DATABASE, tables
        self.columns = {name: columns for table in tables for name, columns in table.columns().items()}
        self.columns[LINEAGE] = LINEAGE_COLUMNS
        self._all_columns = self.columns | OWN_COLUMNS | {FIGURES: FIGURE_COLUMNS}
        self._memo, self._lock = home / "hashes" / "warehouse.json", FileLock(home / "locks" / "warehouse.lock")

    def signature(self) -> str:
        """Changes when a result is added, changed or removed."""
        return _signature(*self._listing())

    def current(self) -> Published | None:
        """None if it is behind the results, and while a notebook holds the file for writing."""
        if (published := self._unchanged()) and published.results == self.signature():
            with suppress(duckdb.Error), self._read_only():
                return published
        return None

    def publish(self) -> Published:
        # With no lock while there is nothing to do, so that a read-only home can be queried.
        if published := self.current():
            return published
        with self._lock:
            (results, files), before = self._listing(), self._unchanged()
            rows = self._rewrite(lambda connection: self._fill(connection, results, files, bool(before)), bool(before))
            problems, judged = list(results.problems.values()), before.judged if before else {}
            return self._note(results=_signature(results, files), rows=rows, problems=problems, judged=judged)

    def judge(self, by_language: Mapping[str, list[Row]]) -> Published:
        """Replaces these languages' judgements."""
        hashes = {language: fingerprint(rows) for language, rows in by_language.items()}
        if (published := self._unchanged()) and hashes.items() <= published.judged.items():
            return published

        def replace(connection: Any) -> None:
            connection.execute(f"delete from {JUDGEMENTS} where language in ?", [list(by_language)])
            rows = [row for rows in by_language.values() for row in rows]
            connection.from_arrow(as_arrow(rows, OWN_COLUMNS[JUDGEMENTS])).insert_into(JUDGEMENTS)

        with self._lock:
            published = self._unchanged() or self.publish()
            self._rewrite(replace, extend=True)
            return self._note(**published.model_dump(exclude={"database"}) | {"judged": published.judged | hashes})

    def results(self, languages_at_once: int = 1) -> Results:
        """Each fetch scans all records, so a caller that goes through the languages in order takes several."""
        return _ResultsOfWarehouse(self, languages_at_once)

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        with self._read_only() as connection:
            names = [column[0] for column in connection.execute(sql, parameters).description]
            return [dict(zip(names, row, strict=True)) for row in connection.fetchall()]

    def query(self, sql: str) -> Any:
        """A user's, on the file as it was last published. Returns an Arrow table."""
        try:
            with self._read_only() as connection:
                relation = connection.sql(sql)  # None for a statement that returns no rows.
                return as_arrow([], {}) if relation is None else relation.to_arrow_table()
        except duckdb.Error as error:
            tables = ", ".join([*VIEWS, *self.columns])
            raise UserError(f"the query failed: {error}\nQueries are read-only; the tables are {tables}.") from error

    def _note(self, **fields: Any) -> Published:
        write_json(self._memo, (published := Published(database=self._identity(), **fields)).model_dump())
        return published

    def _read_only(self) -> Any:
        # `read_only` alone would still let COPY write files.
        return duckdb.connect(self.path, read_only=True, config={"enable_external_access": False})

    def _listing(self) -> tuple[Results, dict[str, str]]:
        """Each record's file, oldest first, with what changes if it does."""
        results, files = Results(self.home), {}
        for name, entry in results.entries():
            with suppress(FileNotFoundError):
                stat = entry.stat()
                files[name] = f"{stat.st_size} {stat.st_mtime_ns}"
        return results, files

    def _identity(self) -> str:
        stat = self.path.stat()
        return fingerprint(SCHEMA_VERSION, list(self._all_columns.items()), _VIEWS_SQL, stat.st_size, stat.st_mtime_ns)

    def _unchanged(self) -> Published | None:
        """None if the file is missing, has other tables, or was written to since it was published."""
        with suppress(OSError, UserError, ValidationError):
            published = Published.model_validate(read_json(self._memo))
            return published if published.database == self._identity() else None
        return None

    def _rewrite(self, edit: Callable[[Any], Any], extend: bool) -> Any:
        for leftover in self.home.glob(f".{DATABASE}.*"):
            leftover.unlink()
        try:
            with replacing(self.path) as temporary:
                if extend:
                    shutil.copyfile(self.path, temporary)
                with duckdb.connect(temporary) as connection:
                    outcome = edit(connection)
                # A log that a killed writer left would be replayed onto the new file.
                if (log := self.path.with_name(f"{DATABASE}.wal")).exists():
                    log.replace(log.with_suffix(".wal.old"))
        except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
            raise UserError(
                f"{self.path} could not be written ({first_line(error)}). No result is lost: free some space, and "
                "run again."
            ) from error
        return outcome

    def _fill(self, connection: Any, results: Results, files: dict[str, str], extend: bool) -> dict[str, int]:
        known = dict(connection.execute(f"select file, version from {FILES}").fetchall()) if extend else {}
        # A removed record may have supplied the base's rows for others, so then everything is read again.
        if not (extend and known.items() <= files.items()):
            known = {}
            for name, columns in self._all_columns.items():
                if not (extend and name == JUDGEMENTS):
                    connection.execute(f'drop table if exists "{name}"')
                    connection.from_arrow(as_arrow([], columns)).create(name)
            connection.execute(_VIEWS_SQL)
        loader, newest = Loader(connection, self.tables, self._all_columns), self._newest(files)
        connection.execute(f"delete from {RECORDS} where file in ?", [[n for n in known if n not in newest]])
        for name in (name for name in files if name not in known):
            if record := results.read(path := results.folder / name):
                if record.kind in loader.by_kind:
                    packed = zlib.compress(path.read_bytes(), 1) if name in newest else None
                    loader.add(record, {"file": name, "version": files[name], "record": packed})
                else:
                    results.problems[path] = f"{path} is of a report that this tokext lacks, and is ignored."
        loader.flush()
        for table in (table for table in self.tables if not isinstance(table, Series)):
            connection.execute(_MARK_LATEST.format(table=table.name), [table.kinds, BASE])
        connection.execute(
            f"create or replace table warehouse_info as select ? as schema_version, count(*) as records from {FILES}",
            [SCHEMA_VERSION],
        )
        return {name: connection.execute(f'select count(*) from "{name}"').fetchone()[0] for name in self.columns}

    def _newest(self, files: dict[str, str]) -> set[str]:
        """Of each kind in each arm, and every record with a label."""
        labelled = {kind for table in self.tables for kind in table.other_kinds}
        kinds = {name: kind_of(name) for name in files}
        return set(
            {
                name if kind in labelled else (name.rpartition("/")[0], kind): name for name, kind in kinds.items()
            }.values()
        )


# A base's row is the latest for as long as some latest result is compared with it.
_MARK_LATEST = f"""
with newest as (
    select max(result_id) as result_id from {FILES} where kind in $1 group by kind, language, method, label
),
compared as (select language, eval_set, comparison_key from "{{table}}" semi join newest using (result_id))
update "{{table}}" set is_latest = not is_latest where is_latest != case when method = $2
    then (language, eval_set, comparison_key) in (select (language, eval_set, comparison_key) from compared)
    else result_id in (select result_id from newest) end
"""


def _signature(results: Results, files: dict[str, str]) -> str:
    return fingerprint(files, sorted(map(str, results.problems)))
