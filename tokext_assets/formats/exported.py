"""An export holds no path of the machine that made it. A project keeps those of its own exports, to build on them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokext_assets.files import read_versioned, write_json

FORMAT_VERSION = 1


def keep_local_facts(home: Path, export_id: str, facts: Mapping[str, Any]) -> None:
    write_json(home / "exports" / f"{export_id}.json", {"format_version": FORMAT_VERSION, **facts})


def local_facts(home: Path, manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Its `base_model`, and the `texts` of each language that it was extended for. Empty for another project's."""
    name = str(manifest.get("export_id"))
    path = home / "exports" / f"{name}.json"
    return read_versioned(path, FORMAT_VERSION) if name.isalnum() and path.is_file() else {}
