"""The sizes and checksums of an artifact's files, recorded when it is published, and the damage that they reveal."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import (
    checksums_of,
    file_names,
    read_optional_json,
    read_versioned,
    require_free_space,
    sha256_of,
    write_bytes,
    write_json,
)
from tokext_assets.utils.model_files import INIT_REPORT, SUMMARY, is_whole
from tokext_assets.utils.notices import progress

FORMAT_VERSION = 1
CHECKSUMS = ".checksums.json"
_DAMAGE_NOTE = ".damaged"
"""For damage that only a checksum shows, so that the next run need not read every byte to find it again."""
_LAST_BYTES = {".json": (b"}", b"]"), ".parquet": (b"PAR1",)}


def record_checksums(folder: Path) -> None:
    sums = checksums_of(folder)
    files = {name: {"size": (folder / name).stat().st_size, "sha256": digest} for name, digest in sums.items()}
    write_json(folder / CHECKSUMS, {"format_version": FORMAT_VERSION, "files": files})


def recorded_files(folder: Path) -> dict[str, dict[str, Any]] | None:
    """None for an artifact that was published before checksums were recorded."""
    path = folder / CHECKSUMS
    return read_versioned(path, FORMAT_VERSION)["files"] if path.is_file() else None


def damage_of(folder: Path) -> str | None:
    """What is wrong with a published artifact, judged without reading its large files."""
    if (note := folder / _DAMAGE_NOTE).is_file():
        return note.read_text()
    try:
        files = recorded_files(folder)
        if files is None:
            return _damage_by_format(folder)
        for name, recorded in files.items():
            if (size := (folder / name).stat().st_size) != recorded["size"]:
                return f"{folder / name} has {size:,} bytes, and had {recorded['size']:,} when it was stored"
    except FileNotFoundError as error:
        return f"{error.filename} is missing"
    except (UserError, KeyError, TypeError):
        return f"the list of files in {folder} cannot be read"
    return None


def ends_whole(path: Path) -> bool:
    """Whether the file ends as its format does, which one that was cut short nearly never does."""
    if path.suffix not in _LAST_BYTES:
        return path.suffix != ".safetensors" or is_whole(path)
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 16))
        return file.read().rstrip().endswith(_LAST_BYTES[path.suffix])


def _damage_by_format(folder: Path) -> str | None:
    names = file_names(folder)
    if cut := next((name for name in names if not ends_whole(folder / name)), None):
        return f"{folder / cut} is cut short"
    for report in (INIT_REPORT, SUMMARY):
        for name in read_optional_json(folder / report).get("files", ()):
            if not (folder / name).exists():
                return f"{folder / name} is missing"
    return None if names else f"{folder} is empty"


def damage_shown_by(sums: Mapping[str, str], source: Path, target: Path) -> str | None:
    """`sums` are of an artifact's files, or of their copies for `target`. The damage is noted for the next run."""
    for name, recorded in (recorded_files(source) or {}).items():
        if name in sums and sums[name] != recorded["sha256"]:
            if sha256_of(source / name) == recorded["sha256"]:
                raise UserError(f"the copy of {name} in {target.parent} differs from the stored file. Check that disk.")
            damage = f"{source / name} no longer has the checksum that it was stored with"
            write_bytes(source / _DAMAGE_NOTE, damage.encode())
            return damage
    return None


def copy_out(source: Path, names: Sequence[str], folder: Path, what: str) -> dict[str, str]:
    """Returns the copies' checksums. Never a link: a change to a copy must not reach the store, or the base."""
    require_free_space(folder, sum((source / name).stat().st_size for name in names), what, "choose another folder")
    for name in progress("copying", " files", items=names):
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source / name, folder / name)
    return checksums_of(folder)
