"""Files in a bucket, or at any other address that fsspec knows. Each library finds its own credentials."""

import hashlib
import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path
from typing import Any

from tokext_assets.utils.errors import UserError, explained, first_line, is_instance, listed, needs_extra, redacted
from tokext_assets.utils.files import file_names
from tokext_assets.utils.notices import progress, warn
from tokext_assets.utils.outputs import require_unchanged, scratch_folder

_ADDRESS = re.compile(r"[a-z][a-z0-9+]+(::|://)")
_CREDENTIAL = re.compile(r"://[^/@]*:[^@]*@|\?[\w.%-]+=")
_VERSION_KEYS = ("ETag", "md5Hash", "crc32c", "etag", "sha", "LastModified", "Last-Modified", "mtime", "created")
_UNFINISHED = ".tokext-unfinished.json"
_BLOCK_BYTES = 8 << 20
_CLIENT_ERRORS = (
    ("botocore.exceptions", "BotoCoreError", "ClientError"),
    ("aiohttp", "ClientError"),
    ("gcsfs.retry", "HttpError"),
    ("azure.core.exceptions", "AzureError"),
)


@dataclass(frozen=True, order=True)
class RemoteFile:
    address: str
    size: int
    version: str
    """Changes with the content, so that nothing is downloaded to fingerprint it."""

    def __str__(self) -> str:
        return self.address

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    @contextmanager
    def open(self, mode: str) -> Iterator[Any]:
        with _reaching(self.address) as (system, path):
            file = system.open(path, mode, block_size=_BLOCK_BYTES)
        with file:
            try:
                yield file
            except Exception as error:
                # Each client has its own errors for a lost connection. The readers explain all others.
                if any(is_instance(error, *classes) for classes in _CLIENT_ERRORS):
                    raise _unreachable(self.address, error) from error
                raise


def is_address(path: object) -> bool:
    return isinstance(path, str) and bool(_ADDRESS.match(path))


def refuse_credentials(address: str) -> None:
    if is_address(address) and _CREDENTIAL.search(address):
        raise UserError(
            f"{address.partition(':')[0]}://… holds a password or a signature, which would be stored with the "
            "settings. Give the plain address, and put credentials in the environment, such as AWS_ACCESS_KEY_ID."
        )


def list_remote(address: str, pattern: str | None) -> dict[str, RemoteFile]:
    """By name inside the folder. The name is empty where the address is one file."""
    with _reaching(address) as (system, root):
        root = root.rstrip("/")
        if system.isfile(root) and not address.endswith("/"):
            return {"": _described(address, system.info(root))}
        if pattern or "*" in root:
            found = system.glob(f"{root}/{pattern}" if pattern else root, detail=True)
        else:
            found = system.find(root, detail=True)
        chain = address[: address.rfind("::") + 2] if "::" in address else ""
        return {
            path.removeprefix(f"{root}/"): _described(
                chain + getattr(system, "fs", system).unstrip_protocol(path), info
            )
            for path, info in found.items()
            if info["type"] == "file" and not path.endswith("/")
        }


def earlier_upload(address: str, marker: str) -> tuple[set[str], set[str]]:
    """The files that are there, and the names that an earlier output lists as its own. Refuses any other folder."""
    with _reaching(address) as (system, root):
        found = {path.removeprefix(f"{root}/"): info for path, info in system.find(root, detail=True).items()}
        present = {name for name in found if name and not name.endswith("/")}
        notes = {
            name: json.loads(system.cat_file(f"{root}/{name}")) for name in (marker, _UNFINISHED) if name in present
        }
    if present and not notes:
        raise UserError(f"{address} holds files that tokext did not write. Choose an empty or new folder.")
    require_unchanged(
        address, notes.get(marker, {}), sorted(present), lambda n: _sha256(_described(f"{address}/{n}", found[n]))
    )
    return present, {name for note in notes.values() for name in note.get("files", ())}


@contextmanager
def uploaded_folder(address: str, marker: str, scratch: Path, set_aside: Sequence[str] = ()) -> Iterator[Path]:
    """As `staged_folder`, but it uploads the folder.

    A bucket cannot rename a folder. So the file `marker` goes last, and an output without it is known to be unfinished.
    """
    if marker in earlier_upload(address, marker)[0]:
        warn(f"this replaces the earlier output in {address}. To keep both, give another folder.")
    with scratch_folder(scratch / "upload") as folder:
        yield folder
        (present, ours), names = earlier_upload(address, marker), file_names(folder)
        tops = {name: name.partition("/")[0] for name in present - {marker, _UNFINISHED}}
        outdated = [name for name, top in tops.items() if top in ours and name not in names]
        theirs = [name for name, top in tops.items() if top not in ours and name not in ours]
        in_the_way = [n for n in theirs if n in names or any(fnmatch(tops[n], pattern) for pattern in set_aside)]
        aside = f"set-aside-{uuid.uuid4().hex[:6]}"
        with _reaching(address) as (system, root):
            for name in in_the_way:
                system.mv(f"{root}/{name}", f"{root}/{aside}/{name}")
            own = [*ours, *{name.partition("/")[0] for name in names}]
            system.pipe_file(f"{root}/{_UNFINISHED}", json.dumps({"files": own}).encode())
            for name in ([marker] if marker in present else []) + outdated:
                system.rm_file(f"{root}/{name}")
            for name in progress("uploading", " files", items=sorted(names, key=marker.__eq__)):
                system.put_file(str(folder / name), f"{root}/{name}")
            system.rm_file(f"{root}/{_UNFINISHED}")
        if in_the_way:
            warn(f"{listed(sorted(in_the_way), 5)} would be loaded with the new output, so moved to {address}/{aside}.")


@lru_cache(maxsize=4096)
def _sha256(file: RemoteFile) -> str:
    """By its version too, so that it is downloaded once."""
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _described(address: str, info: Mapping[str, Any]) -> RemoteFile:
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), address)
    return RemoteFile(address, info.get("size") or 0, version)


@contextmanager
def _reaching(address: str) -> Iterator[tuple[Any, str]]:
    """Its file system, and its path there."""
    import fsspec

    if re.search(r"\bs3a?://", address):
        with needs_extra("s3", "s3fs", "an s3:// address"):
            import s3fs  # noqa: F401
    try:
        system, path = fsspec.core.url_to_fs(address)
    except (ImportError, ValueError) as error:
        raise UserError(
            f"{redacted(address)} cannot be opened: {first_line(error).rstrip('.')}. Check the address, or install "
            "that package with pip."
        ) from error
    system.invalidate_cache()  # A daemon would otherwise see one listing for ever.
    try:
        yield system, path
    except Exception as error:
        if isinstance(error, UserError) or (explained(error) and not isinstance(error, FileNotFoundError)):
            raise
        raise _unreachable(address, error) from error


def _unreachable(address: str, error: Exception) -> UserError:
    return UserError(
        f"{redacted(address)} cannot be reached ({type(error).__name__}: {first_line(error)}). Check the address, "
        "the network, and the credentials in your environment."
    )
