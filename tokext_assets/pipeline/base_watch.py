"""Notices that a base model has changed, and finds the arms that the change made stale.

Looking is cheap, and done often: it reads file times, or asks the Hub for a commit. Fingerprinting may download and
hash 60 GB, so it is a run of its own, once for each change.
"""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from tokext_assets.config.project import Project
from tokext_assets.errors import UserError
from tokext_assets.files import read_optional_json, write_json
from tokext_assets.formats import models
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.store.fingerprints import fingerprint, stat_signature
from tokext_assets.store.overrides import OverrideStore
from tokext_assets.store.results import Kind, Results

_KINDS: tuple[Kind, ...] = ("fertility", "bpb")
Prints = dict[str, str]
"""A base's fingerprints, under the names that result records give them."""


def built_arms(project: Project) -> dict[str, dict[tuple[str, str], bool]]:
    """By the base that they would be built on today: the arms that have a result, and whether that includes BPB."""
    results, store = Results(project.home), OverrideStore(project.home)
    by_base: dict[str, dict[tuple[str, str], bool]] = {}
    for language in results.languages():
        stored = store.read(language)
        for method in (method for method in results.methods(language) if method in project.recipes):
            base, overrides = project.base_model(method, stored.of(method)), stored.of(method)
            kinds = [kind for kind in _KINDS if results.files(language, method, kind)]
            if base and "base_model" in overrides:
                # `tokext run` named this base, and builds on it only as far as it was asked to.
                latest = [results.latest(language, method, kind) for kind in kinds]
                kinds = [r["kind"] for r in latest if r and Path(r["base_model"]).name == Path(base).name]
            if base and kinds:
                by_base.setdefault(base, {})[language, method] = "bpb" in kinds
    return by_base


@dataclass(frozen=True)
class WatchedBase:
    home: Path
    name: str
    with_weights: bool
    """False while only tokenizers were built on it, so that watching fetches no weights."""

    def signature(self) -> str:
        """Changes whenever the base may have. Raises UserError if it is half written, or cannot be reached."""
        if not models.is_local(self.name):
            return fingerprint(self.name, self.with_weights, models.current_commit(self.name))
        folder = models.tokenizer_folder(self.name)
        if not models.files_in(folder, models.VOCABULARY_FILES):
            raise UserError(f"{folder} holds no tokenizer yet.")
        files = models.files_in(folder, (*models.TOKENIZER_FILES, *models.CONFIG_FILES, "*.py"))
        if self.with_weights:
            files += map(_whole, models.weight_shards(folder))
        return fingerprint(self.name, self.with_weights, [stat_signature(file) for file in files])

    def fingerprints(self, signature: str) -> Prints:
        """Empty until `record` has run on this version of the base."""
        return read_optional_json(self._memo(signature))

    def record(self) -> Prints:
        signature, inputs = self.signature(), Inputs(self.home)
        prints = {"base_tokenizer": inputs.base_tokenizer(self.name)}
        if self.with_weights:
            prints["base_weights"] = inputs.base_weights(self.name)
        if self.signature() == signature:  # Otherwise the sensor sees the newer change, and asks again.
            write_json(self._memo(signature), prints)
        return prints

    def _memo(self, signature: str) -> Path:
        return self.home / "hashes" / f"base-{signature}.json"


def _whole(shard: Path) -> Path:
    try:
        with safe_open(shard, "numpy"):  # Checks the header against the file's length.
            return shard
    except SafetensorError as error:
        raise UserError(f"{shard} is incomplete.") from error
