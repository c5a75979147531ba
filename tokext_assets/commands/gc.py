"""Finds what nothing current needs. Results and cached scores always stay, and trained weights until they are named."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from filelock import Timeout

from tokext_assets.config.languages import profile_files
from tokext_assets.config.project import Project
from tokext_assets.config.spec import Spec
from tokext_assets.evaluation.results import Build
from tokext_assets.pipeline.arm import JOBS, RESUME, Arm
from tokext_assets.pipeline.registry import all_stages
from tokext_assets.pipeline.resolve import recipe_names_of
from tokext_assets.pipeline.stage import ArtifactStage
from tokext_assets.pipeline.state import States
from tokext_assets.pipeline.store.artifacts import Address, ArtifactStore
from tokext_assets.pipeline.store.checksums import CHECKSUMS
from tokext_assets.pipeline.store.python_inputs import GIVEN
from tokext_assets.utils.errors import NotFetchedError, UserError
from tokext_assets.utils.files import PARTIAL
from tokext_assets.utils.model_files import KEPT_FOLDER
from tokext_assets.utils.outputs import is_abandoned
from tokext_assets.utils.trees import leaves
from tokext_assets.utils.workers import lock_of

_STEP_OUTPUTS = ("", "output/", "output/*/")
"""Where the step commands write unless told otherwise."""


@dataclass(frozen=True)
class Garbage:
    kind: str
    path: Path
    bytes: int
    kept: bool = False
    """True for trained weights, which go only when named."""


def collect_garbage(project: Project, dry_run: bool, named: Collection[str] = ()) -> list[Garbage]:
    """`named` are the folders of trained weights that may go."""
    store, states, resume = ArtifactStore(project.home), States(project), project.home / RESUME
    stages = [stage for stage in all_stages() if isinstance(stage, ArtifactStage)]
    kinds = [GIVEN, *(kind for stage in stages for kind in (*stage.intermediate_kinds, stage.name))]
    # Listed first, so that what a run publishes meanwhile is not a candidate.
    stored = [(kind, folder) for kind in kinds for folder in store.folders(kind)]
    stored += [("unfinished training", path) for path in sorted(resume.glob("[!.]*")) if path != project.home / JOBS]
    needed = {*_of_current_settings(states, stages), *_of_latest_builds(states, store, stages), *_of_overrides(states)}
    trainings = {stage.name for stage in stages if stage.trains}
    unneeded = [(kind, path) for kind, path in stored if path.name not in needed]
    trained = {p.name for kind, p in unneeded if (kind in trainings and p.name[0] != ".") or (p / KEPT_FOLDER).is_dir()}
    if others := sorted(set(named) - trained):
        raise UserError(
            f"--trained: {others[0]} names no trained checkpoint that is out of use, so nothing was removed. "
            "`tokext gc --dry-run` lists them."
        )
    kept = trained - set(named)
    # Exporting them takes what they were made from.
    behind_kept = {
        key
        for build in _trainings(states, trainings)
        if build.fingerprints[build.kind] in kept
        for key in build.fingerprints.values()
    }
    found = []
    for kind, path in unneeded:
        if path.name in kept:
            found.append(Garbage(kind, path, _size(path), kept=True))
        elif path.name not in behind_kept:
            owners = (
                [store.folder(Address(s.name, path.name)) for s in stages if s.hardware]
                if path.parent == resume
                else [path]
            )
            with ExitStack() as locks:
                if all(locks.enter_context(store.unless_busy(owner)) for owner in owners) and path.exists():
                    found.append(Garbage(kind, path, _size(path)))
                    if not dry_run:
                        store.remove(path) if path.is_dir() else path.unlink()
    unfinished = [path for place in _STEP_OUTPUTS for path in sorted(project.root.glob(place + PARTIAL))]
    for folder in (*unfinished, *sorted(resume.glob(PARTIAL))):
        if is_abandoned(folder):
            found.append(Garbage("unfinished output", folder, _size(folder)))
            if not dry_run:
                shutil.rmtree(folder)
    for folder in sorted((project.home / JOBS).glob("[!.]*")):
        with suppress(Timeout), lock_of(folder).acquire(blocking=False):
            found.append(Garbage("unfinished corpus work", folder, _size(folder)))
            if not dry_run:
                shutil.rmtree(folder)
    return found


def _trainings(states: States, kinds: Collection[str]) -> Iterator[Build]:
    """The last of each arm, whether or not its recipe is still there."""
    for arm in states.built_arms():
        state = states.stored(*arm)
        yield from (build for build in (state.builds | state.superseded).values() if build.kind in kinds)


def _of_latest_builds(states: States, store: ArtifactStore, stages: list[ArtifactStage]) -> Iterator[str]:
    """A stale arm keeps each artifact until it has a newer one, and a checkpoint until a newer one is scored."""
    unknown = set()
    for language, recipe_name in (arm for arm in states.built_arms() if arm[1] in states.recipe_names):
        state = states.stored(language, recipe_name)
        for build in (state.builds | state.superseded).values():
            yield from build.fingerprints.values()
        made = {each for stage in state.builds for each in stage.with_ancestors()}
        if not any(stage in state.builds for stage in stages):
            unknown |= {stage.name for stage in stages if stage not in made}
    # The first release did not note whose an artifact is, so one that it built and never scored may be such an arm's.
    if unowned := [f.name for kind in unknown for f in store.folders(kind) if not (f / CHECKSUMS).is_file()]:
        scored = {key for record in states.results.history() for key in record.fingerprints.values()}
        yield from (key for key in unowned if key not in scored and not key.startswith("."))


def _of_current_settings(states: States, stages: list[ArtifactStage]) -> Iterator[str]:
    project, built = states.project, set(states.built_arms())
    for language, recipe_name in product(profile_files(project.root), recipe_names_of(project)):
        try:
            spec = Spec.resolve(project, language, recipe_name, states.overrides_of(language, recipe_name))
            arm = Arm(spec, states.inputs, trains=True)  # A training on a new base may be waiting to resume.
            made = {each for stage in states.stored(language, recipe_name).builds for each in stage.with_ancestors()}
        except UserError as error:
            if (language, recipe_name) in built:
                raise _cannot_tell(language, recipe_name, error) from error
            continue
        for stage in stages:
            try:
                step = arm.step(stage)
                yield from (address.key for address in (*stage.parts(step), *stage.intermediates(step)))
            except UserError as error:
                if stage in made and not isinstance(error, NotFetchedError):
                    raise _cannot_tell(language, recipe_name, error) from error


def _of_overrides(states: States) -> Iterator[str]:
    """Text and tokenizers that came through the Python API, for as long as an arm's overrides name them."""
    for language in profile_files(states.project.root):
        for _, value in leaves(states.overrides(language).by_method):
            yield from Path(value).parts[-2:] if isinstance(value, str) else ()


def _cannot_tell(language: str, recipe_name: str, error: UserError) -> UserError:
    return UserError(f"cannot tell what {language}/{recipe_name} needs, so nothing was removed: {error}")


def _size(folder: Path) -> int:
    """A shard that is hard-linked to the base's frees nothing."""
    stats = (path.stat() for path in (folder, *folder.rglob("*")) if path.is_file())
    return sum(stat.st_size for stat in stats if stat.st_nlink == 1)
