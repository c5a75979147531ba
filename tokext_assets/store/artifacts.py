"""Artifacts by fingerprint. A folder that exists is whole, and is never built or changed again."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tokext_assets.errors import UserError
from tokext_assets.files import leftovers_of, read_json, staged_folder, temporary_sibling, write_json

_MEASUREMENT = "measurement.json"


@dataclass(frozen=True)
class Artifact:
    folder: Path
    reused: bool

    @property
    def fingerprint(self) -> str:
        return self.folder.name


class ArtifactStore:
    def __init__(self, home: Path, before_publishing: Callable[[], None] = lambda: None) -> None:
        self.home, self.before_publishing = home, before_publishing
        self._read: set[Path] = set()

    def folder(self, kind: str, fingerprint: str) -> Path:
        return self.home / "artifacts" / kind / fingerprint

    def has(self, kind: str, fingerprint: str) -> bool:
        return self.folder(kind, fingerprint).is_dir()

    def folders(self, kind: str) -> list[Path]:
        """The unfinished ones too, whether they are being built or their build was killed."""
        return sorted((self.home / "artifacts" / kind).glob("*"))

    def get(self, kind: str, fingerprint: str, build: Callable[[Path], object]) -> Artifact:
        folder, reused = self.folder(kind, fingerprint), True
        if not folder.is_dir():
            folder.parent.mkdir(parents=True, exist_ok=True)
            # Arms share corpora and base scores: the second to need one waits for the first.
            with self._lock(folder):
                if not (reused := folder.is_dir()):
                    self._build(folder, build)
        self._read.add(folder)
        return Artifact(folder, reused)

    def measured(self, kind: str, fingerprint: str, measure: Callable[[], Any]) -> Any:
        artifact = self.get(kind, fingerprint, lambda folder: write_json(folder / _MEASUREMENT, measure()))
        return read_json(artifact.folder / _MEASUREMENT)

    @contextmanager
    def unless_busy(self, folder: Path) -> Iterator[bool]:
        """Whether no one is building it. If so, no one starts within the block."""
        try:
            held = self._lock(folder).acquire(blocking=False)
        except Timeout:
            yield False
            return
        with held:
            yield True

    def remove(self, folder: Path) -> None:
        """Renamed first, so that a kill leaves no half of an artifact under its name."""
        shutil.rmtree(folder if folder.name.startswith(".") else folder.replace(temporary_sibling(folder)))

    def _build(self, folder: Path, build: Callable[[Path], object]) -> None:
        for leftover in leftovers_of(folder):
            shutil.rmtree(leftover)
        self._read.discard(folder)
        with staged_folder(folder) as staging:
            build(staging)
            self.before_publishing()
            if gone := [read for read in self._read if not read.is_dir()]:
                raise UserError(f"{gone[0]} was removed while it was in use, so nothing was stored. Run again.")

    def _lock(self, folder: Path) -> FileLock:
        fingerprint = folder.name.lstrip(".").partition(".")[0]
        return FileLock(self.home / "locks" / f"{folder.parent.name}-{fingerprint}.lock")
