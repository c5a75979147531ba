"""Finds the artifacts that nothing current needs. Results, and the cached scores behind them, always stay."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from tokext_assets.config.languages import profile_files
from tokext_assets.config.project import Project
from tokext_assets.errors import UserError
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.store.artifacts import ArtifactStore
from tokext_assets.store.overrides import OverrideStore
from tokext_assets.store.results import Results

KINDS = ("corpus", "word_counts", "tokenizer", "checkpoint")


@dataclass(frozen=True)
class Garbage:
    kind: str
    path: Path
    bytes: int


def collect_garbage(project: Project, dry_run: bool) -> list[Garbage]:
    store = ArtifactStore(project.home)
    # Listed first, so that what a run publishes meanwhile is not a candidate.
    stored = [(kind, folder) for kind in KINDS for folder in store.folders(kind)]
    needed = {*_of_latest_results(project), *_of_current_settings(project)}
    found = []
    for kind, folder in stored:
        if folder.name not in needed:
            with store.unless_busy(folder) as idle:
                if idle and folder.is_dir():
                    found.append(Garbage(kind, folder, _size(folder)))
                    if not dry_run:
                        store.remove(folder)
    return found


def _of_latest_results(project: Project) -> Iterator[str]:
    """A stale arm keeps its checkpoint until a new one has been scored."""
    results = Results(project.home)
    for (language, method), kind in product(results.arms(), ("fertility", "bpb")):
        if method in project.recipes and (record := results.latest(language, method, kind)):  # type: ignore[arg-type]
            yield from record["fingerprints"].values()


def _of_current_settings(project: Project) -> Iterator[str]:
    inputs, store = Inputs(project.home, offline=True), OverrideStore(project.home)
    built = set(Results(project.home).arms())
    for language in profile_files(project.root):
        overrides = store.read(language)
        for method in project.recipes:
            try:
                arm = Arm(project, language, method, overrides.of(method), inputs)
                yield arm.corpus_fingerprint(None)
                for corpus in map(arm.corpus_fingerprint, arm.members):
                    yield corpus
                    yield from (arm.counts_fingerprint(corpus, p) for p in (None, arm.language.word_characters))
                yield arm.tokenizer_inputs["tokenizer"]
            except UserError as error:
                if (language, method) in built:
                    raise UserError(
                        f"cannot tell what {language}/{method} needs, so nothing was removed: {error}"
                    ) from error
                continue
            with suppress(UserError):  # The base's weights were never fetched.
                yield arm.checkpoint_inputs["checkpoint"]


def _size(folder: Path) -> int:
    """A shard that is hard-linked to the base's frees nothing."""
    stats = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum(stat.st_size for stat in stats if stat.st_nlink == 1)
