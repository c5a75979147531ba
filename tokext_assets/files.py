"""Writing that a crash cannot tear: everything is written under a temporary name, then renamed into place."""

import codecs
import fcntl
import glob
import hashlib
import json
import os
import shutil
import signal
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from tokext_assets.errors import UserError, listed
from tokext_assets.notices import progress, warn

PARTIAL = ".*." + "[0-9a-f]" * 12 + ".partial"
"""Matches what `temporary_sibling` names."""
_WRITER_LOCK = "writer.lock"


def temporary_sibling(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Schedulers stop a job with SIGTERM, which by default would skip the removal of its unfinished files."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    # One handler for both, since Dagster gives SIGTERM whatever SIGINT has, which in a background job is nothing.
    def stop(number: int, frame: Any) -> None:
        if number == signal.SIGTERM:
            sys.exit(128 + number)
        if callable(usual := before[signal.SIGINT]):
            usual(number, frame)

    for number in before:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def is_abandoned(partial: Path) -> bool:
    """Whether the writer of this unfinished folder is dead. The kernel frees its lock however it died."""
    try:
        with (partial / _WRITER_LOCK).open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return partial.is_dir()
    except OSError:  # It is held, or this file system has no locks to tell by.
        return False
    return True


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


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """Yields an empty folder, and removes it afterwards. If a kill leaves it, `is_abandoned` tells so."""
    partial = temporary_sibling(beside)
    try:
        (folder := partial / "staged").mkdir(parents=True)
        with (partial / _WRITER_LOCK).open("wb") as lock:
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield folder
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def staged_folder(target: Path, marker: str | None = None, set_aside: Sequence[str] = ()) -> Iterator[Path]:
    """Yields an empty folder that becomes `target` if the block succeeds, and leaves no trace if it fails.

    An existing `target` is replaced only if it is empty, or is an unchanged earlier output, with the file `marker`.
    Files that the user added to an earlier output are carried over; those that match `set_aside` go into a subfolder,
    where no loader finds them. The folder's parent is scratch space.
    """
    target = target.resolve()
    earlier_output(target, marker)
    for leftover in filter(is_abandoned, target.parent.glob(f".{glob.escape(target.name)}{PARTIAL[2:]}")):
        shutil.rmtree(leftover, ignore_errors=True)
    created = [parent for parent in target.parents if not parent.exists()]
    try:
        with scratch_folder(target) as staging:
            yield staging
            _publish(staging, target, marker, set_aside)
    finally:
        for parent in created:
            with suppress(OSError):  # Not empty: it holds the output.
                parent.rmdir()


def warn_of_replacing(target: Path, marker: str, described: Callable[[Any], str], key: str) -> None:
    """`described` is given the earlier output's marker."""
    if earlier_output(target, marker):
        earlier = described(read_json(target / marker))
        warn(f"this replaces the earlier output in {target} ({earlier}). To keep both, give another {key}.")


def folder_listing(folder: Path) -> list[str]:
    """For the `files` field of a folder's marker, by which a later run tells its own files from the user's."""
    return sorted(path.name for path in folder.iterdir())


def earlier_output(target: Path, marker: str | None) -> set[str]:
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return set()
    if marker and "files" in (report := read_optional_json(target / marker)):
        names = file_names(target)
        require_unchanged(str(target), report, names, lambda name: _sha256(*stat_signature(target / name)))
        return {marker, *report["files"]}
    raise UserError(f"{target} holds files that tokext did not write. Choose an empty or new folder for the output.")


def require_unchanged(
    place: str, marker: Mapping[str, Any], names: Iterable[str], sha256: Callable[[str], str]
) -> None:
    """An output that was trained or edited in place is the user's work. `names` are the files that are there now."""
    if not (sums := marker.get("sha256")):
        return
    folders = {name.partition("/")[0] for name in sums if "/" in name}
    changed = (n for n in names if (sha256(n) != sums[n] if n in sums else "/" in n and n.partition("/")[0] in folders))
    if name := next(changed, None):
        raise UserError(
            f"{name} in {place} was changed since tokext wrote that folder, and would be lost. Choose another folder, "
            "or delete that one first."
        )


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


def sealed(folder: Path, marker: str) -> dict[str, Any]:
    """Adds to the folder's marker its files and their checksums, and returns the marker."""
    sums = {name: digest for name, digest in checksums_of(folder).items() if name != marker}
    report = read_json(folder / marker) | {"files": [n for n in folder_listing(folder) if n != marker], "sha256": sums}
    write_json(folder / marker, report)
    return report


@lru_cache(maxsize=4096)
def _sha256(path: str, *_: int) -> str:
    """An output is looked at before the work and after it, and read only once."""
    return sha256_of(Path(path))


def _publish(staging: Path, target: Path, marker: str | None, set_aside: Sequence[str]) -> None:
    for path in staging.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
    outdated = earlier_output(target, marker)
    if not outdated:
        staging.replace(target)
        return
    # It may hold the user's own files, so it must not look like an abandoned build if a kill leaves it.
    earlier = target.replace(temporary_sibling(target).with_suffix(".earlier"))
    staging.replace(target)
    aside = target / f"set-aside-{uuid.uuid4().hex[:6]}"
    for name in set(folder_listing(earlier)) - outdated:
        if (target / name).exists() or any(fnmatch(name, pattern) for pattern in set_aside):
            aside.mkdir(exist_ok=True)
            (earlier / name).replace(aside / name)
        else:
            (earlier / name).replace(target / name)
    if aside.exists():
        warn(f"{listed(folder_listing(aside), 5)} would be loaded with the new output, so moved to {aside}.")
    shutil.rmtree(earlier)


def read_versioned(path: Path, known_version: int) -> Any:
    """Refuses a file of a newer format, which this release would misread."""
    content = read_json(path, orjson.loads, "Restore it, or delete it.")
    if not (isinstance(content, dict) and isinstance(content.get("format_version"), int)):
        raise UserError(f"{path} has no format_version, so tokext did not write it. Restore it, or delete it.")
    if content["format_version"] > known_version:
        raise UserError(f"{path} was written by a newer tokext (format {content['format_version']}). Upgrade tokext.")
    return content
