"""Keeps what a Python caller handed over in memory, so that later runs, `status` and the UI can read it."""

import shutil
from pathlib import Path

from tokext_assets.pipeline.store.artifacts import Address, ArtifactStore
from tokext_assets.utils.files import checksums_of
from tokext_assets.utils.fingerprints import fingerprint

GIVEN = "given"


def keep_given(home: Path, written: Path) -> Path:
    """Stores a folder's files under their content's hash."""
    address = Address(GIVEN, fingerprint(checksums_of(written)))
    return ArtifactStore(home).get(address, lambda folder: shutil.copytree(written, folder, dirs_exist_ok=True)).folder
