"""Result records: one immutable file each, so that no writer can lose another's. Everything else is derived."""

import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from tokext_assets.files import read_versioned, write_json

FORMAT_VERSION = 1

Kind = Literal["fertility", "bpb", "trained"]
"""`trained` is the BPB of a checkpoint that the user went on to pretrain."""
Record = dict[str, Any]


def same_tokenizer(one: Record, other: Record) -> bool:
    return one["fingerprints"]["tokenizer"] == other["fingerprints"]["tokenizer"]


class Results:
    def __init__(self, home: Path) -> None:
        self.folder = home / "results"

    def files(self, language: str = "*", method: str = "*", kind: str = "*") -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob(f"{language}/{method}/*-{kind}.json"), key=lambda path: path.name)

    def history(self, language: str = "*", method: str = "*", kind: str = "*") -> list[Record]:
        return [read_versioned(path, FORMAT_VERSION) for path in self.files(language, method, kind)]

    def latest(self, language: str, method: str, kind: Kind) -> Record | None:
        files = self.files(language, method, kind)
        return read_versioned(files[-1], FORMAT_VERSION) if files else None

    def furthest(self, language: str, method: str) -> Record:
        """An arm's latest BPB record if that is of its latest tokenizer, else its latest fertility record."""
        fertility, bpb = (self.latest(language, method, kind) for kind in ("fertility", "bpb"))
        assert fertility  # Recorded before any other kind.
        return bpb if bpb and same_tokenizer(bpb, fertility) else fertility

    def arms(self) -> list[tuple[str, str]]:
        return [(language, method) for language in self.languages() for method in self.methods(language)]

    def languages(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob("*"))

    def methods(self, language: str) -> list[str]:
        return sorted({path.parent.name for path in self.files(language)})

    def add(self, kind: Kind, run_id: str, fields: Record) -> tuple[Record, bool]:
        """Returns the record, and whether it is new: one that repeats the arm's latest is not stored again."""
        latest = self.latest(fields["language"], fields["method"], kind)
        if latest and all(latest[key] == fields[key] for key in ("fingerprints", "label")):
            return latest, False
        result_id = f"{time.time_ns():020d}-{uuid.uuid4().hex[:8]}"
        created_at = datetime.now(UTC).isoformat(timespec="microseconds")
        header = {"format_version": FORMAT_VERSION, "result_id": result_id, "kind": kind, "created_at": created_at}
        record = header | {"run_id": run_id} | fields
        write_json(self.folder / fields["language"] / fields["method"] / f"{result_id}-{kind}.json", record)
        return record, True
