"""Fingerprints of what comes from outside: text, models and other files."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from enum import Enum, auto
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, cast

from tokext_assets.config.keyed import keyed
from tokext_assets.config.sources import CorpusSettings, Source
from tokext_assets.corpus import hub
from tokext_assets.corpus.discovery import find_files
from tokext_assets.corpus.formats import format_of
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.model.devices import gpu_dtype
from tokext_assets.pipeline.store.hashes import ContentHashes
from tokext_assets.tokenizer.files import ModelFacts
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import NotFetchedError, UserError
from tokext_assets.utils.files import files_under, stat_signature, write_bytes
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.remote import is_address

S = TypeVar("S", bound=Source)
T = TypeVar("T")

# Where text lies and how it is fetched change nothing that is made from it; `min_frequency` acts later.
_NOT_CONTENT = {"path", "glob", "streaming", "min_frequency", "parallel", "language", "sources"}


class Reach(Enum):
    """How far a command goes to learn what its inputs are."""

    FETCH = auto()
    """Asks the Hub, and downloads what a build needs."""
    ASK = auto()
    """Asks the Hub, but downloads no weights."""
    LOCAL = auto()
    """Reads files on this machine alone."""
    FILE_TIMES = auto()
    """Does not even read them: quick enough for a sensor, and good only for noticing a change."""


class Inputs:
    """Remembers each answer, so that one step sees one version of each input."""

    def __init__(self, home: Path, reach: Reach = Reach.FETCH) -> None:
        self.home, self.reach = home, reach
        self.offline = reach in (Reach.LOCAL, Reach.FILE_TIMES)
        self._is_confirming = False
        self._hashes = ContentHashes(home / "hashes")
        self._known: dict[tuple[str, str], Any] = {}
        self._seen: dict[Path, os.stat_result] = {}
        self._watched: list[tuple[str, Callable[[Inputs], Any], Any]] = []

    def text(self, source: Source) -> str:
        if isinstance(source, CorpusSettings) and source.sources:
            return fingerprint([(name, self.text(own), share) for name, (own, share) in source.by_source().items()])
        return fingerprint(keyed(source, _NOT_CONTENT), self._content(source))

    def given_text(self, source: Source) -> str:
        """As `text`, but without the settings that are left at their defaults."""
        given = {key: value for key, value in source.given().items() if key not in _NOT_CONTENT}
        singles = source.singles if isinstance(source, CorpusSettings) else [source]
        return fingerprint(given, list(map(self._content, singles)))

    def checkpoint(self, model: str, trust_remote_code: bool) -> Checkpoint:
        opened = Checkpoint(model, trust_remote_code, self.offline)
        return self._once("checkpoint", repr(opened), lambda _: opened)

    def pinned(self, source: S) -> S:
        """The source at the commit that its fingerprint names."""
        if isinstance(source, CorpusSettings) and source.sources:
            return source.model_copy(update={"sources": {k: self.pinned(own) for k, own in source.sources.items()}})
        commit = self._commit(source)
        return source.model_copy(update={"hf_revision": commit}) if commit else source

    def base_tokenizer(self, model: str) -> str:
        def of_files(inputs: Inputs) -> str:
            folder = model_files.tokenizer_folder(model, inputs.offline)
            return fingerprint(inputs.named(model_files.tokenizer_files(folder)), asdict(ModelFacts.read(folder)))

        return self._once("tokenizer", model, of_files, model)

    def base_config(self, model: str) -> str:
        return self.files(
            f"{model}'s config",
            model_files.files_in(model_files.tokenizer_folder(model, self.offline), ("config.json",)),
        )

    def base_weights(self, model: str) -> str:
        def of_files(inputs: Inputs) -> str:
            folder = inputs.model_folder(model)
            others = model_files.files_in(folder, (*model_files.CONFIG_FILES, "*.py"))
            return fingerprint(inputs.named([*model_files.weight_shards(folder), *others]))

        return self._once("weights", model, of_files, model)

    def base_files(self, model: str) -> list[tuple[str, str]]:
        """The licence and processor files, which a checkpoint carries."""

        def of_files(inputs: Inputs) -> list[tuple[str, str]]:
            return inputs.named(model_files.files_in(inputs.model_folder(model), model_files.CARRIED_FILES))

        return self._once("files", model, of_files, model)

    def other_model(self, model: str) -> str | None:
        """One that only helps an initialiser. On the Hub, its commit stands for it, so nothing is downloaded."""
        if (folder := Path(model).expanduser()).is_dir():
            patterns = (*model_files.TOKENIZER_FILES, "config.json", "*.py", "*.safetensors", "pytorch_model*.bin")
            return self.files(model, model_files.files_in(folder, patterns))

        def ask() -> str | None:
            with suppress(UserError):  # Loading it reports why.
                return model_files.current_commit(model)
            return None

        return self._last_seen(("model", model), ask)

    def files(self, label: str, paths: list[Path]) -> str:
        return self._once("paths", label, lambda inputs: fingerprint(inputs._contents(paths)), label)

    def named(self, files: list[Path]) -> list[tuple[str, str]]:
        return list(zip((file.name for file in files), self._contents(files), strict=True))

    def default_dtype(self, runs_elsewhere: bool) -> str:
        """A login node, or a pod with no GPU, takes the answer of the last machine that ran a model in this home."""

        def find(_: Inputs) -> str:
            memo, found = self.home / "hashes" / "dtype", gpu_dtype()
            last = memo.read_text() if memo.is_file() else "float32"
            if not found and (self.offline or runs_elsewhere):
                return last
            if (found := found or "float32") != last and self.reach == Reach.FETCH:
                write_bytes(memo, found.encode())
            return found

        return self._once("dtype", str(runs_elsewhere), find)

    def confirm(self) -> None:
        """Refuses to go on if an input changed since it was fingerprinted: what was built would bear a wrong name."""
        now = Inputs(self.home, Reach.LOCAL)
        now._is_confirming = True
        changed = (label for label, find, known in self._watched if find(now) != known)
        # A file that was copied over itself has its old content again, and was read while it had only a part.
        rewritten = (str(file) for file, stat in self._seen.items() if _was_written(file, stat))
        if label := next(chain(changed, rewritten), None):
            raise UserError(
                f"{label} changed while it was being read, so nothing was stored. Run again once it is complete."
            )

    def _once(self, kind: str, name: str, find: Callable[["Inputs"], T], watched_as: str | None = None) -> T:
        if (kind, name) not in self._known:
            self._known[kind, name] = found = find(self)
            if watched_as:
                self._watched.append((watched_as, find, found))
        return self._known[kind, name]

    def _contents(self, files: list[Path]) -> list[str]:
        if self.reach == Reach.FILE_TIMES:
            return [fingerprint(stat_signature(file)) for file in files]
        for file in files:
            self._seen.setdefault(file, file.stat())
        return self._hashes.of(files)

    def model_folder(self, model: str) -> Path:
        if self.reach == Reach.FETCH or model_files.is_local(model):
            return model_files.model_folder(model)
        try:
            model_files.weight_shards(folder := model_files.model_folder(model, offline=True))
        except UserError as error:
            raise NotFetchedError(f"the current weights of {model} are not on this machine.") from error
        return folder

    def _content(self, source: Source) -> Any:
        return self._once("text", source.model_dump_json(), lambda inputs: inputs._read(source), source.label)

    def _read(self, source: Source) -> Any:
        if is_address(source.path):
            return self._listing(source)
        if source.path:
            files: list[Any] = find_files(source)
            return [self._contents(files), [format_of(file, source) for file in files]]
        if folder := hub.local_folder(source):
            return self.named(files_under(folder))
        if source.hf_data_files and "/" not in (source.hf_dataset or ""):
            given = source.hf_data_files
            groups = given.values() if isinstance(given, dict) else [given]
            patterns = [p for group in groups for p in ([group] if isinstance(group, str) else group) if "://" not in p]
            return [self._contents(cast(list[Path], find_files(Source(path=pattern)))) for pattern in patterns]
        return self._commit(source)

    def _listing(self, source: Source) -> str | None:
        """Of files in a bucket. A command that asks no Hub asks no bucket either."""

        def ask() -> str:
            files: list[Any] = find_files(source)
            return fingerprint([(file.size, file.version, format_of(file, source)) for file in files])

        name = ("files", type(source).__name__, source.path, source.glob, source.format)
        return ask() if self._is_confirming else self._last_seen(name, ask)

    def _commit(self, source: Source) -> str | None:
        name = source.hf_dataset
        if not name or "/" not in name or Path(name).is_dir():
            return None
        return self._last_seen(("data set", name, source.hf_revision), lambda: hub.current_commit(source))

    def _last_seen(self, name: tuple[Any, ...], ask: Callable[[], str | None]) -> str | None:
        """When the Hub cannot be asked, the last commit seen: a lost network must not look like a change."""

        def find(_: Inputs) -> str | None:
            memo = self.home / "hashes" / fingerprint(*name)
            if not self.offline and (commit := ask()):
                write_bytes(memo, commit.encode())
            return memo.read_text() if memo.is_file() else None

        return self._once("commit", repr(name), find)


def _was_written(file: Path, before: os.stat_result) -> bool:
    """A copy can restore a modification time, but not a change time. That also moves when a file gains a link."""
    if not file.exists():
        return True
    now = file.stat()
    return now.st_mtime_ns != before.st_mtime_ns or (
        now.st_ctime_ns != before.st_ctime_ns and now.st_nlink == before.st_nlink == 1
    )
