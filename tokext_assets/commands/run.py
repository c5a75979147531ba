"""`run`: resolves each arm's settings once, then plans it, builds it here, or submits it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path

from tokext_assets.config.overrides import as_arguments
from tokext_assets.config.project import Project
from tokext_assets.config.spec import Spec
from tokext_assets.evaluation.comparison import Comparison
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.comparisons import Comparisons
from tokext_assets.pipeline.ensure import is_pending
from tokext_assets.pipeline.leases import concurrent_runs
from tokext_assets.pipeline.plan import RunPlan, check_inputs, plan_run
from tokext_assets.pipeline.registry import assets_of, stages_for, stages_until
from tokext_assets.pipeline.resolve import given_spec
from tokext_assets.pipeline.stage import ArtifactStage, Report, Stage
from tokext_assets.pipeline.stages.gguf import GGUF
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.pipeline.store.overrides import OverrideStore
from tokext_assets.pipeline.store.results import Results
from tokext_assets.utils.errors import ProjectFileError, UserError
from tokext_assets.utils.notices import warn
from tokext_assets.utils.trees import Tree, leaves


@dataclass(frozen=True)
class BuiltArm:
    language: str
    method: str
    folders: dict[str, Path]
    """By stage, in the stages' order."""


@dataclass
class Finished:
    arms: list[BuiltArm] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    mistakes: list[str] = field(default_factory=list)
    """What stopped an arm, where the user can mend it."""
    crashes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Submitted:
    languages: list[str]
    methods: list[str]
    page: str | None
    """Of the backfill. None in a dry run."""


def run(
    project: Project,
    languages: Sequence[str],
    recipe_names: Sequence[str] | None,
    overrides: Tree,
    until: str | None = None,
    dry_run: bool = False,
    profile: str | None = None,
) -> Finished | RunPlan | Submitted:
    stages_until(until)  # Refuses an unknown one.
    if not languages:
        raise UserError("no language is named. Give one, such as `tokext run hindi`.")
    if url := project.profile(profile).url:
        from tokext_assets.defs.submission import resolve_keys, submit_backfill

        common = given_spec(project, "hindi", "add", overrides).recipe  # A mistyped key is refused here, not in a pod.
        names, recipes = resolve_keys(url, languages, recipe_names)
        if not recipe_names:
            recipes = project.default_recipes(partitions=recipes)
        # The instance's own recipes cannot be read from here, so this project's say which arms are trained.
        own = {
            name: project.recipe(name, overrides)
            for name in recipes
            if name in project.recipes or project.joins_on_request(name)
        }
        assets = {name: assets_of(stages_for(own.get(name, common), until)) for name in recipes}
        return Submitted(names, recipes, None if dry_run else submit_backfill(url, names, assets, overrides))
    if project.profile(profile).executor != "local":
        raise UserError("that profile runs on Kubernetes, and has no url. Set it to the deployed instance's UI.")

    finished, specs = Finished(), []
    names = list(dict.fromkeys(project.language(language).name for language in languages))
    wanted = dict.fromkeys(name.lower() for name in recipe_names or project.default_recipes())
    for language, recipe_name in product(names, wanted):
        try:
            specs.append(given_spec(project, language, recipe_name, overrides))
        except ProjectFileError as error:
            if recipe_names or dry_run:
                raise
            finished.mistakes.append(str(error))  # One broken recipe stops no other.
    _warn_of_dropped_overrides(project, specs)
    for spec in specs:
        for sentence in spec.recipe.unused_settings():
            warn(f"{spec}: {sentence}")
    if dry_run:
        return plan_run(project.home, specs, until)
    # Before the overrides are stored, so that a mistyped path leaves the partitions as they were.
    arms, unready = check_inputs(project.home, specs, until)
    finished.mistakes += unready
    # Only its tokenizer tells whether llama.cpp can read an arm, and that must be known before hours of training.
    if unsure := [arm.spec for arm in arms if _may_have_no_gguf(arm, until)]:
        _build(project, unsure, TOKENIZER.name, concurrent_runs(project, profile), Finished())
        arms, unready = check_inputs(project.home, [arm.spec for arm in arms], until)
        finished.mistakes += unready
    if arms:
        _build(project, [arm.spec for arm in arms], until, concurrent_runs(project, profile), finished)
        finished.arms = [_built(arm, stages_for(arm.spec.recipe, until)) for arm in arms]
    return finished


def _may_have_no_gguf(arm: Arm, until: str | None) -> bool:
    recipe = arm.spec.recipe
    return GGUF in stages_for(recipe, until) and not recipe.runtime and is_pending(arm, TOKENIZER)


def _warn_of_dropped_overrides(project: Project, specs: list[Spec]) -> None:
    arms_by_dropped: dict[str, list[str]] = {}
    read = cache(OverrideStore(project.home).read)
    for spec in specs:
        saved = read(spec.language.name).by_method.get(spec.recipe_name, {})
        given = dict(leaves(spec.overrides))
        if dropped := {key: value for key, value in leaves(saved) if key not in given}:
            arms_by_dropped.setdefault(as_arguments(dropped), []).append(str(spec))
    for arguments, arms in arms_by_dropped.items():
        warn(
            f"this run does not use {arguments}, which the last run of {', '.join(arms)} was given. To keep an "
            "override, type it again, or put it in tokext.yaml."
        )


def _build(project: Project, specs: list[Spec], until: str | None, side_by_side: int, finished: Finished) -> None:
    from tokext_assets.defs.instance import open_instance
    from tokext_assets.defs.local import LocalRuns

    by_language: dict[str, dict[str, Spec]] = {}
    for spec in specs:
        by_language.setdefault(spec.language.name, {})[spec.recipe_name] = spec
    for language, own in by_language.items():
        OverrideStore(project.home).start_run(language, list(own), specs[0].overrides)
    with open_instance(project) as instance:
        runs = LocalRuns(project, instance, side_by_side)
        runs.build(specs, until)
    finished.mistakes += runs.mistakes
    finished.crashes += runs.crashes

    is_scored = any(isinstance(stage, Report) for stage in stages_until(until))
    for language in filter(Results(project.home).files, by_language) if is_scored else ():
        built = {name: (spec, stages_for(spec.recipe, until)) for name, spec in by_language[language].items()}
        finished.comparisons.append(Comparisons(project).of(language, built=built))


def materialize(project: Project, spec: Spec, stage: Stage) -> None:
    """One asset of one arm and what it needs, through Dagster. The arm's stored overrides stay as they are."""
    from tokext_assets.defs.instance import open_instance
    from tokext_assets.defs.local import LocalRuns

    with open_instance(project) as instance:
        runs = LocalRuns(project, instance)
        runs.build_arms([(replace(spec, inherited=True), stage.with_ancestors())])
    raise_failures(runs.mistakes, runs.crashes)


def raise_failures(mistakes: list[str], crashes: list[str]) -> None:
    if crashes:
        raise RuntimeError("\n".join([*crashes, *mistakes]))
    if mistakes:
        raise UserError("\n".join(dict.fromkeys(mistakes)))


def _built(arm: Arm, stages: list[Stage]) -> BuiltArm:
    of_arm = (stage for stage in stages if isinstance(stage, ArtifactStage) and stage.by_recipe)
    addresses = [Address(stage.name, arm.step(stage).lineage[stage.name]) for stage in of_arm]
    folders = {address.kind: arm.store.folder(address) for address in addresses if arm.store.has(address)}
    return BuiltArm(arm.spec.language.name, arm.spec.recipe_name, folders)
