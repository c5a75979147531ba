"""Fingerprints of what comes from outside: text, and the base model."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from tokext_assets.config.sources import Source
from tokext_assets.corpus import hub
from tokext_assets.corpus.discovery import find_files, format_of
from tokext_assets.errors import UserError
from tokext_assets.files import write_bytes
from tokext_assets.formats import models
from tokext_assets.formats.huggingface import ModelFacts
from tokext_assets.store.fingerprints import ContentHashes, fingerprint

S = TypeVar("S", bound=Source)

# Where text lies and how it is fetched change nothing that is made from it; `min_frequency` acts later.
_NOT_CONTENT = {"path", "glob", "streaming", "min_frequency", "parallel", "language"}


class Inputs:
    """Remembers each answer, so that one run sees one version of each input. `offline` asks no Hub."""

    def __init__(self, home: Path, offline: bool = False) -> None:
        self.home, self.offline = home, offline
        self._hashes = ContentHashes(home / "hashes")
        self._known: dict[tuple[str, str], Any] = {}
        self._sources: dict[str, Source] = {}

    def text(self, source: Source) -> str:
        self._sources[key := source.model_dump_json()] = source
        return self._once("text", key, lambda: self._text(source))

    def pinned(self, source: S) -> S:
        """The source at the commit that its fingerprint names."""
        commit = self._commit(source)
        return source.model_copy(update={"hf_revision": commit}) if commit else source

    def base_tokenizer(self, model: str) -> str:
        def of_files() -> str:
            folder = models.tokenizer_folder(model, self.offline)
            return fingerprint(
                self._named(models.files_in(folder, models.TOKENIZER_FILES)), asdict(ModelFacts.read(folder))
            )

        return self._once("tokenizer", model, of_files)

    def base_weights(self, model: str) -> str:
        def of_files() -> str:
            folder = models.model_folder(model, self.offline)
            others = models.files_in(folder, (*models.CONFIG_FILES, "*.py"))
            return fingerprint(self._named([*models.weight_shards(folder), *others]))

        return self._once("weights", model, of_files)

    def confirm(self) -> None:
        """Refuses to go on if an input changed since it was fingerprinted: what was built would bear a wrong name."""
        now = Inputs(self.home, offline=True)
        ask = {"tokenizer": now.base_tokenizer, "weights": now.base_weights}
        for (kind, key), known in self._known.items():
            if kind == "text" and now.text(self._sources[key]) != known:
                raise _changed(self._sources[key].label)
            if kind in ask and ask[kind](key) != known:
                raise _changed(key)

    def _once(self, kind: str, key: str, find: Any) -> Any:
        if (kind, key) not in self._known:
            self._known[kind, key] = find()
        return self._known[kind, key]

    def _named(self, files: list[Path]) -> list[tuple[str, str]]:
        return list(zip((file.name for file in files), self._hashes.of(files), strict=True))

    def _text(self, source: Source) -> str:
        content: Any
        if source.path:
            files = find_files(source)
            content = [self._hashes.of(files), [format_of(file, source) for file in files]]
        elif folder := _local_folder(source):
            content = self._named(sorted(path for path in folder.rglob("*") if path.is_file()))
        elif source.hf_data_files and "/" not in (source.hf_dataset or ""):
            given = source.hf_data_files
            groups = given.values() if isinstance(given, dict) else [given]
            patterns = [p for group in groups for p in ([group] if isinstance(group, str) else group) if "://" not in p]
            content = [self._hashes.of(find_files(Source(path=pattern))) for pattern in patterns]
        else:
            content = self._commit(source)
        return fingerprint(source.model_dump(exclude=_NOT_CONTENT), content)

    def _commit(self, source: Source) -> str | None:
        """When the Hub cannot be asked, the last commit seen: a lost network must not look like new text."""
        name = source.hf_dataset
        if not name or "/" not in name or Path(name).is_dir():
            return None

        def ask() -> str | None:
            memo = self.home / "hashes" / fingerprint("data set", name, source.hf_revision)
            if not self.offline and (commit := hub.current_commit(source)):
                write_bytes(memo, commit.encode())
            return memo.read_text() if memo.is_file() else None

        return self._once("commit", f"{name}@{source.hf_revision}", ask)


def _local_folder(source: Source) -> Path | None:
    """A data set folder, or the folder of a packaged loader, such as `json`, whose name has no owner."""
    name = source.hf_dataset or ""
    candidates = [name] if "/" in name else [name, source.hf_data_dir]
    return next((Path(path) for path in candidates if path and Path(path).is_dir()), None)


def _changed(name: str) -> UserError:
    return UserError(f"{name} changed while it was being read, so nothing was stored. Run again once it is complete.")
