"""Result records: one immutable file each, so that no writer can lose another's. Everything else is derived."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import ValidationError

from tokext_assets.evaluation.results import FORMAT_VERSION, RECORD_TYPES, Lineage, Record
from tokext_assets.pipeline.store.checksums import ends_whole
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_versioned, write_json


class Results:
    """A file that cannot be read is passed over, and named in `problems`."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "results"
        self.problems: dict[Path, str] = {}

    def languages(self) -> list[str]:
        return self._folders(self.folder)

    def recipe_names(self, language: str) -> list[str]:
        return [
            recipe_name for recipe_name in self._folders(self.folder / language) if self.files(language, recipe_name)
        ]

    def arms(self) -> list[tuple[str, str]]:
        return [(language, recipe_name) for language in self.languages() for recipe_name in self.recipe_names(language)]

    def files(self, language: str | None = None, recipe_name: str | None = None, kind: str | None = None) -> list[Path]:
        """Oldest first."""
        return [self.folder / name for name, _ in self.entries(language, recipe_name, kind)]

    def entries(
        self, language: str | None = None, recipe_name: str | None = None, kind: str | None = None
    ) -> list[tuple[str, os.DirEntry[str]]]:
        """Likewise, by their names under `folder`. Making ten thousand paths takes longer than listing them."""
        found = []
        for each in [language] if language else self.languages():
            for recipe in [recipe_name] if recipe_name else self._folders(self.folder / each):
                for entry in _entries(self.folder / each / recipe):
                    if not (entry.is_file() and (named := kind_of(entry.name))):
                        self._stray(Path(entry))
                    elif kind in (None, named):
                        found.append((f"{each}/{recipe}/{entry.name}", entry))
        return sorted(found, key=lambda pair: (pair[1].name, pair[0]))

    def history(
        self, language: str | None = None, recipe_name: str | None = None, kind: str | None = None
    ) -> list[Record]:
        return list(self._readable(self.files(language, recipe_name, kind)))

    def latest(self, language: str, recipe_name: str, kind: str, lineage: Lineage | None = None) -> Record | None:
        """With `lineage`, the latest of those that were made from it."""
        records = self._readable(reversed(self.files(language, recipe_name, kind)))
        return next((record for record in records if lineage in (None, record.fingerprints)), None)

    def path(self, record: Record) -> Path:
        return self.folder / record.language / record.method / f"{record.result_id}-{record.kind}.json"

    def add(self, fields: dict[str, Any]) -> tuple[Record, bool]:
        """Returns the record, and whether it is new: one that repeats the arm's latest is not stored again."""
        with FileLock(self.folder.with_name("locks") / "results.lock"):  # Two runs may measure the same at once.
            result_id = f"{time.time_ns():020d}-{uuid.uuid4().hex[:8]}"
            record = RECORD_TYPES.get(fields["kind"], Record).model_validate(fields | {"result_id": result_id})
            latest = self.latest(record.language, record.method, record.kind)
            if latest and (latest.fingerprints, latest.label) == (record.fingerprints, record.label):
                return latest, False
            write_json(self.path(record), record.model_dump())
        return record, True

    def read(self, path: Path) -> Record | None:
        try:
            record = RECORD_TYPES.get(kind_of(path.name), Record).model_validate(self._fields(path))
        except ValidationError as error:
            first = error.errors()[0]
            self._damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}")
        except UserError as error:
            self.problems[path] = f"{error} Until then it is ignored."
        except OSError as error:
            self._damaged(path, str(error.strerror))
        else:
            if (record.language, record.method, record.kind) == (*path.parts[-3:-1], kind_of(path.name)):
                return record
            self._stray(path)
        return None

    def inspect(self, language: str | None = None) -> None:
        """Adds to `problems` the files that are cut short, without parsing any."""
        for path in self.files(language):
            if path not in self.problems and not ends_whole(path):
                self._damaged(path, "it is empty or cut short")

    def _fields(self, path: Path) -> dict[str, Any]:
        return read_versioned(path, FORMAT_VERSION)

    def _readable(self, files: Iterable[Path]) -> Iterator[Record]:
        return filter(None, map(self.read, files))

    def _folders(self, parent: Path) -> list[str]:
        entries = _entries(parent)
        for entry in (entry for entry in entries if not entry.is_dir()):
            self._stray(parent / entry.name)
        return sorted(entry.name for entry in entries if entry.is_dir())

    def _stray(self, path: Path) -> None:
        self.problems[path] = f"{path} is not one of tokext's results, and is ignored. Move it out of that folder."

    def _damaged(self, path: Path, how: str) -> None:
        self.problems[path] = f"{path} is damaged ({how}), and is ignored. Restore it, or delete it and run again."


def kind_of(name: str) -> str:
    """From a record's file name, `<result id>-<kind>.json`. Empty for any other name."""
    result_id, _, kind = name.removesuffix(".json").rpartition("-")
    return kind if result_id and name.endswith(".json") and kind.isidentifier() else ""


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Hidden files are writes in progress, or a file manager's."""
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return []
