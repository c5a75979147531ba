"""Which local files a source names, and their formats."""

import glob
from pathlib import Path

from tokext_assets.config.sources import FileFormat, Source
from tokext_assets.errors import UserError
from tokext_assets.notices import warn

FORMATS: dict[str, FileFormat] = {
    ".parquet": "parquet",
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


def format_by_name(path: Path) -> FileFormat | None:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return FORMATS.get(suffix) or _DOCUMENTS.get(suffix)


def format_of(path: Path, source: Source) -> FileFormat:
    if found := source.format or format_by_name(path):
        return found
    raise UserError(
        f"cannot tell the format of {path} from its name. tokext reads {', '.join(FORMATS)} and source code, "
        "gzipped or not: "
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
    visible = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    readable = [path for path in visible if source.format or format_by_name(path)]
    code = [path for path in readable if format_by_name(path) == "document"]
    data = readable if source.format else [path for path in readable if format_by_name(path) != "document"]
    # JSON beside Parquet is nearly always metadata, and a script beside data is not part of it. In a tree of source
    # code, it is the other way round.
    taken = [path for path in data if format_by_name(path) == "parquet"] or data
    sizes = [sum(path.stat().st_size for path in paths) for paths in (code, taken)]
    if not source.format and (not taken or (len(code) > 2 * len(taken) and sizes[0] > sizes[1])):
        taken = code
    if taken and (left := sorted(set(visible) - set(taken))):
        names = ", ".join(path.name for path in left[:5])
        warn(f"{len(left):,} file(s) in {folder} were not read ({names}). Set `glob` to choose files.")
    return taken
