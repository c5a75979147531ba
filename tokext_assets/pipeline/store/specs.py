"""Resolved settings by their hash, so that every step of a run reads the same ones."""

from pathlib import Path

from tokext_assets.config.spec import Spec, without_credentials
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_versioned, write_json
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.trees import Tree

FORMAT_VERSION = 1


def spec_key(tree: Tree) -> str:
    return fingerprint(tree)


class Specs:
    def __init__(self, home: Path) -> None:
        self.folder = home / "specs"

    def save(self, spec: Spec) -> str:
        """Credentials are blanked in the file, so a spec that held one no longer has the hash that names it."""
        key = spec_key(tree := spec.tree())
        write_json(self.folder / f"{key}.json", {"format_version": FORMAT_VERSION, "spec": without_credentials(tree)})
        return key

    def read(self, key: str) -> Tree:
        if not (key.isalnum() and (path := self.folder / f"{key}.json").is_file()):
            raise UserError(f"{self.folder} holds no spec '{key[:100]}'. Remove `spec` from the run's config.")
        return read_versioned(path, FORMAT_VERSION)["spec"]
