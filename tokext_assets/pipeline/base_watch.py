"""Notices that a base model has changed, and finds the stages that the change made stale.

Looking is cheap, and done often: it reads file times, or asks the Hub for a commit. Fingerprinting may download and
hash 60 GB, so it is a run of its own, once for each change.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tokext_assets.config.project import Project
from tokext_assets.evaluation.results import Build, Lineage
from tokext_assets.pipeline.ensure import missing_before
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.registry import all_inputs, all_stages
from tokext_assets.pipeline.resolve import recipe_names_of
from tokext_assets.pipeline.stage import Stage
from tokext_assets.pipeline.state import States
from tokext_assets.pipeline.store.overrides import OverrideStore
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import read_optional_json, stat_signature, write_json
from tokext_assets.utils.fingerprints import fingerprint

WEIGHTS = "base_weights"


@dataclass(frozen=True)
class WatchedArm:
    language: str
    recipe_name: str
    builds: dict[Stage, Build]

    @property
    def has_weights(self) -> bool:
        return any(WEIGHTS in build.fingerprints for build in self.builds.values())

    def stages_to_redo(self, states: States) -> list[Stage]:
        """Those that it had built from another version of the base, with whatever they lack. Never a training."""
        if not (arm := states.of(self.language, self.recipe_name).arm):
            return []
        latest = {each: build for stage, build in self.builds.items() for each in stage.with_ancestors()} | self.builds
        redone: set[Stage] = set()
        for stage in (stage for stage in latest if stage.by_recipe and latest[stage].tokext_version):
            with suppress(UserError, OSError):  # A redo would only fail; `status` says why.
                was, now = latest[stage].fingerprints, arm.step(stage).lineage
                parts = (each.name for each in all_inputs() if each.of_base)
                if any(was.get(part) != now.get(part) for part in parts if stage in self.builds or part in now):
                    needed = [*missing_before(arm, stage), stage]
                    if all(each.is_repeated_unasked(arm.spec.recipe) for each in needed):
                        stage.check_ready_to_run(arm.step(stage))
                        redone.update(needed)
        return [stage for stage in all_stages() if stage in redone]


def arms_by_base(states: States) -> dict[str, list[WatchedArm]]:
    """By the base that they would be built on today."""
    by_base: dict[str, list[WatchedArm]] = {}
    recipe_names = recipe_names_of(states.project)
    for language, recipe_name in (arm for arm in states.built_arms() if arm[1] in recipe_names):
        state = states.stored(language, recipe_name)
        base, builds = states.project.base_model(recipe_name, state.overrides), state.builds | state.superseded
        if base and "base_model" in state.overrides:
            # `tokext run` named this base, and builds on it only as far as it was asked to.
            builds = {stage: build for stage, build in builds.items() if Path(build.base_model).name == Path(base).name}
        if base and builds:
            by_base.setdefault(base, []).append(WatchedArm(language, recipe_name, builds))
    return by_base


@dataclass(frozen=True)
class WatchedBase:
    home: Path
    name: str
    with_weights: bool
    """False while only tokenizers were built on it, so that watching fetches no weights."""

    def signature(self) -> str:
        """Changes whenever the base may have. Raises UserError if it is half written, or cannot be reached."""
        if not model_files.is_local(self.name):
            return fingerprint(self.name, self.with_weights, model_files.current_commit(self.name))
        folder = model_files.tokenizer_folder(self.name)
        if not model_files.files_in(folder, (*model_files.VOCABULARY_FILES, *model_files.LONE_TOKENIZER_FILES)):
            raise UserError(f"{folder} holds no tokenizer yet.")
        files = model_files.tokenizer_files(folder) + model_files.files_in(
            folder, (*model_files.CONFIG_FILES, *model_files.COMPANION_FILES)
        )
        for shard in model_files.weight_shards(model_files.model_folder(self.name)) if self.with_weights else ():
            if not model_files.is_whole(shard):
                raise UserError(f"{shard} is incomplete.")
            files.append(shard)
        return fingerprint(self.name, self.with_weights, [stat_signature(file) for file in files])

    def fingerprints(self, signature: str) -> Lineage:
        """Empty until `record` has run on this version of the base."""
        return read_optional_json(self._memo(signature))

    def record(self) -> None:
        signature, inputs = self.signature(), Inputs(self.home)
        found = {"base_tokenizer": inputs.base_tokenizer(self.name)}
        if self.with_weights:
            found |= {WEIGHTS: inputs.base_weights(self.name), "base_files": fingerprint(inputs.base_files(self.name))}
        if self.signature() == signature:  # Otherwise the sensor sees the newer change, and asks again.
            write_json(self._memo(signature), found)

    def _memo(self, signature: str) -> Path:
        return self.home / "hashes" / f"base-{signature}.json"


def named_bases(project: Project) -> list[str]:
    """The base of each recipe, and of each partition that was run with another."""
    store, recipe_names = OverrideStore(project.home), recipe_names_of(project)
    stored = [arm for language in store.languages() for arm in store.read(language).by_method.items()]
    arms = [*((recipe_name, {}) for recipe_name in project.recipes), *stored]
    return sorted(filter(None, {project.base_model(*arm) for arm in arms if arm[0] in recipe_names}))
