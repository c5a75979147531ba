"""Reads and hashes files, and writes them so that a crash cannot tear one."""

import codecs
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import progress

PARTIAL = ".*." + "[0-9a-f]" * 12 + ".partial"
"""Matches what `temporary_sibling` names."""


def temporary_sibling(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")


def require_free_space(staging: Path, needed: int, what: str, remedy: str) -> None:
    if needed > (free := shutil.disk_usage(staging).free):
        place = next(folder for folder in staging.parents if not folder.match(PARTIAL))
        raise UserError(
            f"{what} needs up to {needed / 1e9:.1f} GB in {place}, and {free / 1e9:.1f} GB are free. "
            f"Free some space, or {remedy}."
        )


def read_json(
    path: Path, loads: Callable[[bytes], Any] = json.loads, remedy: str = "Restore it, or download it again."
) -> Any:
    """Not orjson by default: Transformers writes Infinity, and integers of over 64 bits, into its configs."""
    try:
        return loads(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). {remedy}") from error


def read_optional_json(path: Path) -> dict[str, Any]:
    content = read_json(path) if path.is_file() else {}
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object. Restore it, or download it again.")
    return content


def to_json(value: Any) -> bytes:
    """Always valid JSON: a figure that is not finite becomes null."""
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
    return orjson.dumps(value, default=str, option=options)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, to_json(value))


def write_config(path: Path, config: dict[str, Any]) -> None:
    """Writes one of Transformers' configs in its own dialect of JSON; see `read_json`."""
    write_bytes(path, (json.dumps(config, indent=2, ensure_ascii=False) + "\n").encode())


def write_bytes(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        temporary.write_bytes(data)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields the name of a file to write, which becomes `path` if the block succeeds."""
    temporary = temporary_sibling(path)
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    """For a large file that nobody writes to again, and so never for one that the user is given."""
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:  # Another file system, or one without links.
        shutil.copyfile(source, target)


def folder_listing(folder: Path) -> list[str]:
    """For the `files` field of a folder's marker, by which a later run tells its own files from the user's."""
    return sorted(path.name for path in folder.iterdir())


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def file_names(folder: Path) -> list[str]:
    """Relative to the folder, without hidden ones."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return sorted(path.relative_to(folder).as_posix() for path in files)


def checksums_of(folder: Path) -> dict[str, str]:
    return {name: sha256_of(folder / name) for name in progress("hashing", " files", items=file_names(folder))}


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stat_signature(path: Path) -> list[Any]:
    """Changes when the file does. A copy can keep its modification time, but not its change time."""
    stat = path.stat()
    return [str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def read_versioned(path: Path, known_version: int) -> Any:
    """Refuses a file of a newer format, which this release would misread."""
    content = read_json(path, orjson.loads, "Restore it, or delete it.")
    if not (isinstance(content, dict) and isinstance(content.get("format_version"), int)):
        raise UserError(f"{path} has no format_version, so tokext did not write it. Restore it, or delete it.")
    if content["format_version"] > known_version:
        raise UserError(f"{path} was written by a newer tokext (format {content['format_version']}). Upgrade tokext.")
    return content
