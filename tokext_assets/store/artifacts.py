"""Artifacts by fingerprint. A folder that exists is whole, and is never built or changed again."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from tokext_assets.files import read_json, staged_folder, write_json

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

    def folder(self, kind: str, fingerprint: str) -> Path:
        return self.home / "artifacts" / kind / fingerprint

    def get(self, kind: str, fingerprint: str, build: Callable[[Path], object]) -> Artifact:
        folder = self.folder(kind, fingerprint)
        if not folder.is_dir():
            folder.parent.mkdir(parents=True, exist_ok=True)
            # Arms share corpora and base scores: the second to need one waits for the first.
            with FileLock(self.home / "locks" / f"{kind}-{fingerprint}.lock"):
                if not folder.is_dir():
                    with staged_folder(folder) as staging:
                        build(staging)
                        self.before_publishing()
                    return Artifact(folder, reused=False)
        return Artifact(folder, reused=True)

    def measured(self, kind: str, fingerprint: str, measure: Callable[[], Any]) -> Any:
        artifact = self.get(kind, fingerprint, lambda folder: write_json(folder / _MEASUREMENT, measure()))
        return read_json(artifact.folder / _MEASUREMENT)
