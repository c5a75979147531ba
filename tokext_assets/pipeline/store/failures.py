"""Why an asset's last attempt at a partition failed. A later success removes the note.

Dagster has the same failure. The note lets `status` answer without opening an instance, which may be a cluster's.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_versioned, write_json

FORMAT_VERSION = 1


class Failures:
    def __init__(self, home: Path) -> None:
        self.folder = home / "failures"

    def add(self, partition: str, asset: str, run_id: str, message: str, at: datetime | None = None) -> None:
        failed_at = (at or datetime.now(UTC)).isoformat(timespec="microseconds")
        note = {"partition": partition, "asset": asset, "run_id": run_id, "failed_at": failed_at, "message": message}
        write_json(self._path(partition, asset), {"format_version": FORMAT_VERSION} | note)

    def clear(self, partition: str, asset: str) -> None:
        self._path(partition, asset).unlink(missing_ok=True)

    def by_partition(self) -> dict[str, list[dict[str, Any]]]:
        """Under `language` or `language|method`, oldest first."""
        notes = []
        for path in self.folder.glob("*.json"):
            try:
                notes.append(read_versioned(path, FORMAT_VERSION))
            except (FileNotFoundError, UserError):  # Just cleared, or damaged: Dagster has the failure too.
                continue
        found: dict[str, list[dict[str, Any]]] = {}
        for note in sorted(notes, key=lambda note: note["failed_at"]):
            found.setdefault(note["partition"], []).append(note)
        return found

    def _path(self, partition: str, asset: str) -> Path:
        return self.folder / f"{partition.replace('|', '+')}+{asset}.json"
