"""Remembers the hashes of input files."""

from collections.abc import Iterable
from pathlib import Path

from tokext_assets.utils.files import sha256_of, stat_signature, write_bytes
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.notices import progress


class ContentHashes:
    """Hashes of files, remembered so that 60 GB of weights are read once and not on every run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def of(self, paths: Iterable[Path]) -> list[str]:
        return [self._of(path) for path in progress("hashing", " files", items=list(paths))]

    def _of(self, path: Path) -> str:
        memo = self.folder / fingerprint(stat_signature(path))
        if memo.is_file():
            return memo.read_text()
        digest = sha256_of(path)
        write_bytes(memo, digest.encode())
        return digest
