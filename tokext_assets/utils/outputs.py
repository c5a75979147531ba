"""Output folders: each is built under another name and renamed into place, and never costs the user a file."""

import glob
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from tokext_assets.utils.errors import UserError, listed
from tokext_assets.utils.files import (
    PARTIAL,
    checksums_of,
    file_names,
    folder_listing,
    read_json,
    read_optional_json,
    sha256_of,
    stat_signature,
    temporary_sibling,
    write_json,
)
from tokext_assets.utils.notices import warn

_WRITER_LOCK = "writer.lock"
_NOT_LOCKED = (OSError, NotImplementedError)
"""It is held, or this file system has no locks."""


def is_abandoned(partial: Path) -> bool:
    """Whether the writer of this unfinished folder is dead. The kernel frees its lock however it died."""
    if not (partial / _WRITER_LOCK).exists():
        return partial.is_dir()
    try:
        with FileLock(partial / _WRITER_LOCK, blocking=False):
            return True
    except _NOT_LOCKED:
        return False


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """Yields an empty folder, and removes it afterwards. If a kill leaves it, `is_abandoned` tells so."""
    partial = temporary_sibling(beside)
    try:
        (folder := partial / "staged").mkdir(parents=True)
        with ExitStack() as stack:
            with suppress(*_NOT_LOCKED):
                stack.enter_context(FileLock(partial / _WRITER_LOCK))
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
