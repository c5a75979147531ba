"""The variants that were asked for. One stays a `method` until its partition, or its file here, is deleted."""

from pathlib import Path

from tokext_assets.utils.files import write_json

FORMAT_VERSION = 1


class Variants:
    def __init__(self, home: Path) -> None:
        self.folder = home / "variants"

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.json"))

    def add(self, name: str) -> None:
        if not (path := self.folder / f"{name}.json").is_file():
            write_json(path, {"format_version": FORMAT_VERSION})

    def remove(self, name: str) -> None:
        (self.folder / f"{name}.json").unlink(missing_ok=True)
