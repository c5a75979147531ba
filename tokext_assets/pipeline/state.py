"""What an arm has built, and whether that still follows from today's settings and inputs.

This is the one judge of staleness: `status`, `compare`, `export`, `gc` and the sensors all ask it. It asks no Hub.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property

from tokext_assets.config.languages import profile_files
from tokext_assets.config.overrides import as_arguments
from tokext_assets.config.project import Project
from tokext_assets.config.recipe import Thresholds
from tokext_assets.config.spec import Spec
from tokext_assets.evaluation.arm_results import QUANTISED, ArmResults, with_sampled_reference
from tokext_assets.evaluation.comparison import Comparison, compare
from tokext_assets.evaluation.results import Build, Lineage, Record
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.changes import changes_since
from tokext_assets.pipeline.inputs import Inputs, Reach
from tokext_assets.pipeline.registry import all_stages, reports
from tokext_assets.pipeline.resolve import recipe_names_of
from tokext_assets.pipeline.stage import ArtifactStage, Report, Stage
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.stages.gguf import GGUF
from tokext_assets.pipeline.stages.gguf_abilities import GGUF_ABILITIES
from tokext_assets.pipeline.store.artifacts import Address, ArtifactStore
from tokext_assets.pipeline.store.builds import Builds, LastBuilt
from tokext_assets.pipeline.store.overrides import OverrideStore
from tokext_assets.pipeline.store.results import Results
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.trees import Tree


@dataclass
class ArmState:
    language: str
    recipe_name: str
    overrides: Tree
    builds: dict[Stage, Build]
    """The latest of each stage, in the stages' order, leaving out those made with an earlier tokenizer."""
    superseded: dict[Stage, Build]
    """Those that were left out."""
    arm: Arm | None = None
    """Under today's settings, if they can be resolved."""
    current: dict[Stage, Lineage] = field(default_factory=dict)
    stale: dict[Stage, list[str]] = field(default_factory=dict)
    """What changed since each stale stage was built, or what it has lost."""
    set_aside: dict[Stage, list[str]] = field(default_factory=dict)
    """Likewise for the stages that the settings no longer ask for. No run would mend them, so the arm stays fresh."""
    is_removed: bool = False
    """Whether its recipe or its language is gone from the project."""

    @property
    def optional_stages(self) -> list[Stage]:
        """Those that it has built, or is to build."""
        made = {each for stage in self.builds for each in stage.with_ancestors()}
        optional = (stage for stage in all_stages() if stage.is_optional)
        return [stage for stage in optional if stage in made or (self.arm and stage.is_wanted(self.arm.spec.recipe))]

    @property
    def command(self) -> str:
        """That runs it again. Without its overrides, it would build something else."""
        return f"tokext run {self.language} --method {self.recipe_name} {as_arguments(self.overrides)}".rstrip()

    @property
    def reasons(self) -> list[str]:
        return self.reasons_of(self.stale)

    def reasons_of(self, stages: Iterable[Stage]) -> list[str]:
        """Why any of these is stale, whether or not the settings still ask for it."""
        return list(dict.fromkeys(why for stage in stages for why in (self.set_aside | self.stale).get(stage, ())))

    def by_stage(self) -> dict[Stage, list[str]]:
        """Why each stage that it ever built is stale, which is empty for a fresh one."""
        superseded = {stage: ["it was made with an earlier tokenizer"] for stage in self.superseded}
        return {stage: [] for stage in self.builds} | superseded | self.set_aside | self.stale

    @property
    def notices(self) -> list[str]:
        unused = self.arm.spec.recipe.unused_settings() if self.arm else []
        return [f"{self.language}/{self.recipe_name}: {sentence}" for sentence in unused]

    @property
    def records(self) -> dict[str, Record]:
        return {stage.name: build for stage, build in self.builds.items() if isinstance(build, Record)}


class States:
    def __init__(self, project: Project, reach: Reach = Reach.LOCAL, results: Results | None = None) -> None:
        self.project, self.inputs = project, Inputs(project.home, reach)
        self.results = results or Results(project.home)
        self._builds, self._profiles = Builds(project.home), profile_files(project.root)
        self.overrides = cache(OverrideStore(project.home).read)
        self._damage = cache(ArtifactStore(project.home).damage)

    @cached_property
    def recipe_names(self) -> list[str]:
        """Those that can be built today."""
        with suppress(UserError):  # Listed among the project's problems.
            return recipe_names_of(self.project)
        return []

    def languages(self) -> list[str]:
        """Those for which something was built."""
        return sorted({*self.results.languages(), *self._builds.languages()})

    def built_recipes(self, language: str) -> list[str]:
        return sorted(
            {*self.results.recipe_names(language), *set(self._builds.recipe_names(language)) & set(self.recipe_names)}
        )

    def built_arms(self) -> list[tuple[str, str]]:
        return [
            (language, recipe_name) for language in self.languages() for recipe_name in self.built_recipes(language)
        ]

    def overrides_of(self, language: str, recipe_name: str) -> Tree:
        return self.overrides(language).of(
            recipe_name, self.project.variant(recipe_name) if self.recipe_names else None
        )

    def stored(self, language: str, recipe_name: str, own: dict[str, Lineage] | None = None) -> ArmState:
        """Without judging it, and so without reading any input. `own` picks records by the lineage of each kind."""
        last, own = self._builds.read(language, recipe_name) or LastBuilt(), own or {}
        found: dict[Stage, Build] = {}
        for stage in all_stages():
            build: Build | None = last.artifacts.get(stage.name)
            if isinstance(stage, Report):
                build = self.results.latest(language, recipe_name, stage.name, own.get(stage.name))
            if build:
                found[stage] = build
        state = ArmState(language, recipe_name, self.overrides_of(language, recipe_name), *_by_tokenizer(found, own))
        for report in reports():
            folder = self.results.folder / language / recipe_name
            implied = any(report in stage.after for stage in state.builds) and report not in state.builds
            if (name := last.results.get(report.name)) and not (folder / name).is_file():
                state.stale[report] = [f"its result {folder / name} is missing"]
            elif implied or (name and report not in found):
                lost = folder / (name or f"*-{report.name}.json")
                state.stale[report] = [f"its result {lost} is missing or damaged"]
        return state

    def around(self, language: str, recipe_name: str, lineage: Lineage) -> ArmState:
        """The arm as it was when it had the artifacts of this lineage, judged by today's settings."""
        names = [stage.name for stage in all_stages() if stage.by_recipe and isinstance(stage, ArtifactStage)]
        artifacts, found = (self._builds.read(language, recipe_name) or LastBuilt()).artifacts, {}
        for stage in all_stages():
            builds = [artifacts.get(stage.name), *reversed(self.results.history(language, recipe_name, stage.name))]
            for build in filter(None, builds):
                if all(build.fingerprints.get(name) in (None, lineage.get(name)) for name in names):
                    found[stage] = build
                    break
        self._judge(state := ArmState(language, recipe_name, self.overrides_of(language, recipe_name), found, {}), None)
        return state

    def of(self, language: str, recipe_name: str, own: tuple[Spec, Sequence[Stage]] | None = None) -> ArmState:
        """`own` is a run's spec and stages. Another run may have built the same arm since, with other settings."""
        arm = Arm(own[0], self.inputs) if own else None
        lineages = {}
        for stage in own[1] if own else ():
            with suppress(UserError, OSError):
                lineages[stage.name] = arm.step(stage).lineage if arm else {}
        state = self.stored(language, recipe_name, lineages)
        self._judge(state, arm)
        return state

    def thresholds(self, state: ArmState) -> Thresholds | None:
        """The project's where the arm's recipe is gone or broken, and never the defaults in their place."""
        with suppress(UserError):
            return state.arm.spec.recipe.thresholds if state.arm else self.project.thresholds(state.overrides)
        return None

    def comparison(self, language: str, states: Sequence[ArmState] | None = None) -> Comparison:
        if states is None:
            states = [self.of(language, recipe_name) for recipe_name in self.results.recipe_names(language)]
        if not states:
            raise UserError(f"{self.project.home} holds no results for {language}. Run `tokext run {language}` first.")
        arms, notices = list(map(self._results, states)), [notice for state in states for notice in state.notices]
        problems = [
            text for path, text in self.results.problems.items() if self.results.folder / language in path.parents
        ]
        return compare(language, arms, [r.metric for r in reports() if r.metric.in_verdict], problems + notices)

    def _results(self, state: ArmState) -> ArmResults:
        kinds = [kind for report in reports() for kind in report.metric.other_kinds]
        labelled = {(r.label, k): r for k in kinds for r in self.results.history(state.language, state.recipe_name, k)}
        trainings = [stage for stage in state.optional_stages if stage.trains]
        by_row: dict[str | None, list[str]] = {None: state.reasons_of(s for s in all_stages() if not s.is_optional)}
        for training in trainings:
            by_row[training.asset] = state.reasons_of([training, *(r for r in reports() if training in r.needs)])
        by_row[QUANTISED] = state.reasons_of([GGUF, GGUF_ABILITIES]) if GGUF_ABILITIES in state.builds else []
        for record in labelled.values():
            by_row[record.label] = by_row.get(record.label) or _changes_of_scored(state, record)
        return ArmResults(
            state.recipe_name,
            with_sampled_reference(state.records),
            superseded=[build for build in state.superseded.values() if isinstance(build, Record)],
            trained=list(labelled.values()),
            thresholds=self.thresholds(state),
            stale=state.reasons,
            stale_by_row=by_row,
            is_removed=state.is_removed,
            is_quantised=bool(GGUF in state.builds and state.arm and GGUF_ABILITIES.applies_to(state.arm.spec.recipe)),
            training_stages=[stage.name for stage in trainings],
            left_out={s.asset: why for s, why in state.set_aside.items() if s.on_request and s not in state.builds},
            warnings=[
                *dict.fromkeys(w for build in (*state.builds.values(), *labelled.values()) for w in build.warnings)
            ],
        )

    def _judge(self, state: ArmState, arm: Arm | None) -> None:
        unresolved = None
        try:
            if state.recipe_name not in (self.recipe_names or recipe_names_of(self.project)):
                unresolved, state.is_removed = "its recipe was removed", True
            elif state.language not in self._profiles:
                unresolved, state.is_removed = "its language's profile was removed", True
            else:
                spec = (
                    arm.spec if arm else Spec.resolve(self.project, state.language, state.recipe_name, state.overrides)
                )
                state.arm = arm or Arm(spec, self.inputs)
        except UserError as error:
            unresolved = f"its settings cannot be read: {error}"
        _take_back_pinned(state)
        for stage, build in state.builds.items():
            reasons = self._changes(state, state.arm, stage, build) if state.arm else [str(unresolved)]
            lineage = build.fingerprints if reasons else state.current[stage]
            for each in (each for each in stage.with_ancestors() if isinstance(each, ArtifactStage)):
                for key in filter(None, map(lineage.get, each.key_names())):
                    if damage := self._damage(Address(each.name, key)):
                        reasons.append(f"its {each.name} is damaged: {damage}")
            if reasons:
                state.stale[stage] = state.stale.get(stage, []) + reasons
        for stage in (stage for stage in all_stages() if state.arm and not stage.is_wanted(state.arm.spec.recipe)):
            why = state.stale.pop(stage, None) or next(filter(None, map(state.set_aside.get, stage.parents)), None)
            if why and stage in state.builds:
                state.set_aside[stage] = why
                if stage.group != "training":  # Trained weights keep their row in the comparison, marked as stale.
                    del state.builds[stage]

    def _changes(self, state: ArmState, arm: Arm, stage: Stage, build: Build) -> list[str]:
        try:
            lineage = state.current[stage] = arm.step(stage).lineage
        except (UserError, OSError) as error:
            return [f"its inputs cannot be read: {error}"]
        if lineage == build.fingerprints:
            return []
        if isinstance(stage, ArtifactStage) and arm.store.has(Address(stage.name, lineage[stage.name])):
            return []  # It was built earlier, or by another arm.
        return changes_since(build, stage, lineage, arm.stored_settings(stage))


def _take_back_pinned(state: ArmState) -> None:
    """Trained weights that still stand keep their own tokenizer, when a new base or release gives the arm another."""
    with suppress(UserError, OSError):
        trained = state.superseded.get(ADAPTED)
        if not (trained and state.arm and state.arm.step(ADAPTED).lineage == trained.fingerprints):
            return
        if trained.fingerprints["tokenizer"] != state.arm.step(CHECKPOINT).lineage["tokenizer"]:
            weights = trained.fingerprints[ADAPTED.name]
            own = [stage for stage, build in state.superseded.items() if weights in build.fingerprints.values()]
            builds = state.builds | {stage: state.superseded.pop(stage) for stage in own}
            state.builds = {stage: builds[stage] for stage in all_stages() if stage in builds}


def _changes_of_scored(state: ArmState, record: Record) -> list[str]:
    """For a checkpoint that was given to `score`. Its own weights come from outside, so they are taken as they are."""
    report = next(report for report in reports() if record.kind in report.metric.other_kinds)
    if not (state.arm and (now := state.current.get(report))):
        return []
    lineage = now | {"checkpoint": record.fingerprints["checkpoint"]}
    return changes_since(record, report, lineage, state.arm.stored_settings(report))


def _by_tokenizer(found: dict[Stage, Build], own: dict[str, Lineage]) -> tuple[dict[Stage, Build], dict[Stage, Build]]:
    """The builds that go with the newest result, and those that an earlier tokenizer made, and say nothing of it."""
    records: list[Build] = [b for stage, b in found.items() if isinstance(b, Record) and not stage.is_optional]
    if not (anchors := [record for record in records if record.kind in own] or records or list(found.values())):
        return {}, {}
    anchor, root = max(anchors, key=lambda build: build.created_at), next(s.name for s in all_stages() if s.by_recipe)

    def belongs(build: Build) -> bool:
        on_its_way = not (own or isinstance(build, Record)) and build.created_at > anchor.created_at
        return on_its_way or build.fingerprints.get(root) in (None, anchor.fingerprints.get(root))

    kept = {stage: build for stage, build in found.items() if belongs(build)}
    return kept, {stage: build for stage, build in found.items() if stage not in kept}
