"""Artifacts by key. Each is published whole, never changed, and built again only if it is damaged or gone."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from tokext_assets.pipeline.store.checksums import damage_of, record_checksums
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_json, read_optional_json, temporary_sibling, write_json
from tokext_assets.utils.notices import collected_warnings, recall, warn
from tokext_assets.utils.outputs import staged_folder

_MEASUREMENT, _WARNINGS = "measurement.json", ".warnings.json"


class Address(NamedTuple):
    kind: str
    key: str


class Artifact(NamedTuple):
    folder: Path
    reused: bool


class ArtifactStore:
    def __init__(self, home: Path, before_publishing: Callable[[], None] = lambda: None) -> None:
        self.home, self.before_publishing = home, before_publishing
        self._read: set[Path] = set()

    def folder(self, address: Address) -> Path:
        return self.home.joinpath("artifacts", *address)

    def has(self, address: Address) -> bool:
        return (folder := self.folder(address)).is_dir() and not damage_of(folder)

    def damage(self, address: Address) -> str | None:
        """None too for an artifact that is not there: deleting one is allowed."""
        return damage_of(folder) if (folder := self.folder(address)).is_dir() else None

    def folders(self, kind: str) -> list[Path]:
        """The unfinished ones too, whether they are being built or their build was killed."""
        return sorted((self.home / "artifacts" / kind).glob("*"))

    def get(self, address: Address, build: Callable[[Path], object]) -> Artifact:
        folder, reused = self.folder(address), True
        if not self.has(address):
            folder.parent.mkdir(parents=True, exist_ok=True)
            # Arms share corpora and base scores: the second to need one waits for the first.
            with self._lock(folder):
                # NFS remembers that a name was missing until this machine sees its folder change.
                with suppress(PermissionError):
                    os.utime(folder.parent)
                if damage := self.damage(address):
                    warn(f"a stored {address.kind} is damaged, so it is built again: {damage}.")
                    self.remove(folder)
                if not (reused := folder.is_dir()):
                    self._build(folder, build)
        self._read.add(folder)
        for message in self.warnings(address):
            recall(message)
        return Artifact(folder, reused)

    def warnings(self, address: Address) -> list[str]:
        """Those that were given while it was built."""
        return read_optional_json(self.folder(address) / _WARNINGS).get("warnings", [])

    def measured(self, address: Address, measure: Callable[[], Any]) -> Any:
        artifact = self.get(address, lambda folder: write_json(folder / _MEASUREMENT, measure()))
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
        self._read.discard(folder)
        with staged_folder(folder) as staging:
            with collected_warnings() as warnings:
                build(staging)
            if warnings:
                write_json(staging / _WARNINGS, {"format_version": 1, "warnings": warnings})
            record_checksums(staging)
            self.before_publishing()
            if gone := [read for read in self._read if not read.is_dir()]:
                raise UserError(f"{gone[0]} was removed while it was in use, so nothing was stored. Run again.")

    def _lock(self, folder: Path) -> FileLock:
        key = folder.name.lstrip(".").partition(".")[0]
        return FileLock(self.home / "locks" / f"{folder.parent.name}-{key}.lock")
