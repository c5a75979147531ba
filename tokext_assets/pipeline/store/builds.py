"""What each arm built last. Artifacts are shared and named by key, so only this says whose they are."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from tokext_assets.evaluation.results import Build, Stored
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_versioned, write_json

FORMAT_VERSION = 1


class LastBuilt(Stored):
    format_version: int = FORMAT_VERSION
    artifacts: dict[str, Build] = {}  # noqa: RUF012 (Pydantic copies a default)
    results: dict[str, str] = {}  # noqa: RUF012
    """The name of each report's record, so that its loss is noticed."""


class Builds:
    def __init__(self, home: Path) -> None:
        self.home, self.folder = home, home / "builds"

    def languages(self) -> list[str]:
        return sorted({path.parent.name for path in self.folder.glob("*/*.json")})

    def recipe_names(self, language: str) -> list[str]:
        return sorted(path.stem for path in (self.folder / language).glob("*.json"))

    def read(self, language: str, recipe_name: str) -> LastBuilt | None:
        """None also where the file is damaged: the arm's results then say what they can, and its next run mends it."""
        with suppress(FileNotFoundError, UserError, ValidationError):
            return LastBuilt.model_validate(read_versioned(self._path(language, recipe_name), FORMAT_VERSION))
        return None

    def note(self, build: Build, result: Path | None = None) -> None:
        with FileLock(self.home / "locks" / f"builds-{build.language}.lock"):
            before = self.read(build.language, build.method) or LastBuilt()
            artifacts, results = dict(before.artifacts), dict(before.results)
            if result:
                results[build.kind] = result.name
            elif not (last := artifacts.get(build.kind)) or last.fingerprints != build.fingerprints:
                artifacts[build.kind] = build
            elif build.request:
                artifacts[build.kind] = last.model_copy(update={"request": build.request})
            if (artifacts, results) != (before.artifacts, before.results):
                after = LastBuilt(artifacts=artifacts, results=results)
                write_json(self._path(build.language, build.method), after.model_dump())

    def _path(self, language: str, recipe_name: str) -> Path:
        return self.folder / language / f"{recipe_name}.json"
