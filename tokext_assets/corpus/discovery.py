"""Which local files a source names, and their formats."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tokext_assets.config.sources import CorpusSettings, FileFormat, Source
from tokext_assets.corpus.compression import OPENERS
from tokext_assets.errors import UserError, listed
from tokext_assets.notices import warn

FORMATS: dict[str, FileFormat] = {
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "text",
    ".text": "text",
}
_SOURCE_CODE = "py pyi js jsx ts tsx c h cc cpp hpp cs java kt scala go rs rb php swift lua jl r sh sql css"
_DOCUMENTS: dict[str, FileFormat] = {f".{extension}": "document" for extension in _SOURCE_CODE.split()}


_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|notice|copying|changelog|citation)(\.\w+)?|(dataset_(info|infos|dict)|state)\.json",
    re.IGNORECASE,
)
_TRAINING_SPLIT, _OTHER_SPLIT = (
    re.compile(rf"(^|[/_.-])({names})([/_.-]|$)", re.IGNORECASE) for names in ("train", "test|validation|valid|val|dev")
)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in OPENERS


def format_by_name(path: Path) -> FileFormat | None:
    suffix = (Path(path.stem) if is_compressed(path) else path).suffix.lower()
    return FORMATS.get(suffix) or _DOCUMENTS.get(suffix)


def format_of(path: Path, source: Source) -> FileFormat:
    if found := source.format or format_by_name(path):
        return found
    raise UserError(
        f"cannot tell the format of {path} from its name. tokext reads {', '.join(FORMATS)} and source code, "
        "compressed or not: "
        "convert or rename the file, or set `format`."
    )


def find_files(source: Source) -> list[Path]:
    assert source.path
    path = Path(source.path).expanduser()
    if path.is_file():  # Before globbing, because a real name may hold brackets.
        return [path]
    if not path.is_dir():
        folder = next(parent for parent in path.parents if parent.is_dir())
        found = _matches(folder, str(path.relative_to(folder)))
    elif source.glob:
        found = _matches(path, source.glob)
    else:
        found = _data_files(path, source)
    if dangling := [link for link in found if not link.exists()]:
        warn(f"{len(dangling):,} link(s) lead nowhere, and were not read: {listed(dangling, 5)}.")
    if files := sorted(file for file in found if file.is_file()):
        return files
    within = f" with glob {source.glob}" if source.glob and path.is_dir() else ""
    raise UserError(f"no file matches {source.path}{within}. Check `path` and `glob`.")


def _matches(folder: Path, pattern: str) -> list[Path]:
    """The folder is no part of the pattern, so brackets in its name are safe. An extension matches in any case."""
    stem, dot, extension = pattern.rpartition(".")
    if dot and extension.isalpha():
        pattern = f"{stem}.{''.join(f'[{letter.lower()}{letter.upper()}]' for letter in extension)}"
    return [folder / match for match in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207 (it skips hidden files)


def _data_files(folder: Path, source: Source) -> list[Path]:
    """With any links that lead nowhere, which may have been data."""
    entries = sorted(_visible_files(folder))
    visible = [path for path in entries if path.is_file()]
    readable = [path for path in visible if source.format or format_by_name(path)]
    readable = [path for path in readable if not _ABOUT_THE_DATA.fullmatch(path.name)] or readable
    code = [path for path in readable if format_by_name(path) == "document"]
    data = readable if source.format else [path for path in readable if format_by_name(path) != "document"]
    # JSON beside Parquet is nearly always metadata, and a script beside data is not part of it. In a tree of source
    # code, it is the other way round.
    taken = [path for path in data if format_by_name(path) == "parquet"] or data
    sizes = [sum(path.stat().st_size for path in paths) for paths in (code, taken)]
    if not source.format and (not taken or (len(code) > 2 * len(taken) and sizes[0] > sizes[1])):
        taken = code
    else:
        taken = _of_the_data_set(folder, taken, training=isinstance(source, CorpusSettings))
    if taken and (left := sorted(set(visible) - set(taken))):
        names = listed((path.relative_to(folder) for path in left), 10)
        warn(f"{len(left):,} file(s) in {folder} were not read ({names}). Set `glob` to choose files.")
    return taken + [path for path in entries if not path.exists()]


def _of_the_data_set(folder: Path, files: list[Path], training: bool) -> list[Path]:
    """A cloned or saved data set also holds its test split, and `datasets` leaves its caches beside it."""
    names = {path: path.relative_to(folder).as_posix() for path in files if not path.match("cache-*.arrow")}
    if training and any(map(_TRAINING_SPLIT.search, names.values())):
        return [path for path, name in names.items() if _TRAINING_SPLIT.search(name) or not _OTHER_SPLIT.search(name)]
    return list(names)


def _visible_files(folder: Path) -> Iterator[Path]:
    """Follows links, but enters no folder twice."""
    seen = {folder.resolve()}
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = {
            Path(parent, name).resolve(): name for name in sorted(folders, reverse=True) if not name.startswith(".")
        }
        folders[:] = sorted(name for place, name in real.items() if place not in seen)
        seen.update(real)
        yield from (Path(parent, name) for name in files if not name.startswith("."))
