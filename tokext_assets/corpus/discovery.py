"""Which files a source names."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from tokext_assets.config.sources import CorpusSettings, Source
from tokext_assets.corpus.compression import File, size_of
from tokext_assets.corpus.formats import format_by_name
from tokext_assets.utils.errors import UserError, listed
from tokext_assets.utils.notices import warn
from tokext_assets.utils.remote import is_address, list_remote

_SAVED_METADATA = ("state.json", "dataset_info.json", "dataset_dict.json")
"""What `save_to_disk` always writes, so it is worth no warning."""
_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|notice|copying|changelog|citation)(\.\w+)?|(dataset_(info|infos|dict)|state)\.json",
    re.IGNORECASE,
)
_TRAINING_SPLIT, _OTHER_SPLIT = (
    re.compile(rf"(^|[/_. 0-9-])({names})([/_. 0-9-]|$)", re.IGNORECASE)
    for names in ("train|training", "test|testing|eval|evaluation|validation|valid|val|dev")
)
"""The words and separators by which the Hugging Face Hub tells a data set's splits."""


def find_files(source: Source) -> list[File]:
    assert source.path
    if files := _remote_files(source.path, source) if is_address(source.path) else _local_files(source.path, source):
        return files
    within = f" with glob {source.glob}" if source.glob else ""
    raise UserError(f"no file matches {source.path}{within}. Check `path` and `glob`.")


def _remote_files(address: str, source: Source) -> list[File]:
    found = dict(sorted(list_remote(address, source.glob).items()))
    if "" in found or source.glob or "*" in address:
        _refuse_both_splits(list(found), source)
        return list(found.values())
    return _data_files({name: file for name, file in found.items() if "/." not in f"/{name}"}, source)


def _local_files(given: str, source: Source) -> list[File]:
    path = Path(given).expanduser()
    if path.is_file():  # Before globbing, because a real name may hold brackets.
        return [path]
    if not path.is_dir():
        folder = next(parent for parent in path.parents if parent.is_dir())
        found = _matches(folder, str(path.relative_to(folder)))
    else:
        found = _matches(path, source.glob) if source.glob else list(_visible_files(path))
    if dangling := sorted(link for link in found if not link.exists()):
        warn(f"{len(dangling):,} link(s) lead nowhere, and were not read: {listed(dangling, 5)}.")
    files = sorted(file for file in found if file.is_file())
    if path.is_dir() and not source.glob:
        return _data_files({file.relative_to(path).as_posix(): file for file in files}, source)
    if len(files) > 1:
        common = os.path.commonpath(files)
        _refuse_both_splits([file.relative_to(common).as_posix() for file in files], source)
    return list(files)


def _matches(folder: Path, pattern: str) -> list[Path]:
    """The folder is no part of the pattern, so brackets in its name are safe. An extension matches in any case."""
    stem, dot, extension = pattern.rpartition(".")
    if dot and extension.isalpha():
        pattern = f"{stem}.{''.join(f'[{letter.lower()}{letter.upper()}]' for letter in extension)}"
    return [folder / match for match in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207 (it skips hidden files)


def _data_files(files: Mapping[str, File], source: Source) -> list[File]:
    """Those of a folder that hold the text. They are given by their names inside it."""
    kinds = {name: format_by_name(file) for name, file in files.items()}
    readable = [name for name in files if source.format or kinds[name]]
    readable = [name for name in readable if not _ABOUT_THE_DATA.fullmatch(files[name].name)] or readable
    code = [name for name in readable if kinds[name] == "document"]
    data = readable if source.format else [name for name in readable if kinds[name] != "document"]
    # JSON beside Parquet is nearly always metadata, and a script beside data is not part of it. In a tree of source
    # code, it is the other way round.
    taken = [name for name in data if kinds[name] == "parquet"] or data
    sizes = [sum(size_of(files[name]) for name in names) for names in (code, taken)]
    if not source.format and (not taken or (len(code) > 2 * len(taken) and sizes[0] > sizes[1])):
        taken = code
    else:
        taken = _of_the_data_set(taken, source)
    if taken and (
        left := sorted(name for name in files.keys() - set(taken) if files[name].name not in _SAVED_METADATA)
    ):
        warn(f"{len(left):,} file(s) in {source.path} were not read ({listed(left, 10)}). Set `glob` to choose files.")
    return [files[name] for name in taken]


def _of_the_data_set(names: list[str], source: Source) -> list[str]:
    """A cloned or saved data set also holds its test split, and `datasets` leaves its caches beside it."""
    names = [name for name in names if not Path(name).match("cache-*.arrow")]
    if not isinstance(source, CorpusSettings):
        return names
    if any(map(_TRAINING_SPLIT.search, names)):
        return [name for name in names if _TRAINING_SPLIT.search(name) or not _OTHER_SPLIT.search(name)]
    if doubtful := list(filter(_OTHER_SPLIT.search, names)):  # Here the word may mean something else.
        raise _named_like_a_test(doubtful, source)
    return names


def _refuse_both_splits(names: list[str], source: Source) -> None:
    """A glob is how files of any name are chosen, but one that takes train and test alike is a slip."""
    tests = [name for name in names if _OTHER_SPLIT.search(name) and not _TRAINING_SPLIT.search(name)]
    if tests and isinstance(source, CorpusSettings) and any(map(_TRAINING_SPLIT.search, names)):
        raise _named_like_a_test(tests, source)


def _named_like_a_test(names: list[str], source: Source) -> UserError:
    return UserError(
        f"{len(names):,} file(s) in {source.path} are named like a test split, and would be learned from "
        f"({listed(names, 10)}). Move them away, or set `glob` to the files that you mean."
    )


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


def is_available(source: Source) -> bool:
    try:
        return all(
            each.hf_dataset or is_address(each.path) or (each.path and find_files(each)) for each in source.singles
        )
    except UserError:
        return False
