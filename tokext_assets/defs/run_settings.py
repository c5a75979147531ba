"""A run's settings: what its config may hold, and the one spec that all of its steps share."""

import json
from typing import Any

import dagster as dg
from dagster._core.events import EngineEventData
from filelock import FileLock

from tokext_assets.config.project import Project, stacked
from tokext_assets.config.spec import Spec, without_credentials
from tokext_assets.config.variants import INITIALISER_NAMES, Variant
from tokext_assets.defs.submission import OVERRIDES_TAG
from tokext_assets.pipeline.resolve import first_sound, given_spec, partition_spec, pin, pinned_spec
from tokext_assets.pipeline.store.overrides import OverrideStore
from tokext_assets.report.tables import fenced
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.trees import Tree
from tokext_assets.utils.yaml_files import dump_yaml

SETTINGS, TRY_AN_ARM, TRY_ARM, TRAIN_ARM = "settings", "try_an_arm", "try_arm", "train_arm"
BUILD_LANGUAGE, BUILD_RECIPES = "build_language", "build_recipes"
FORM = {"language": "hindi", "recipe": "add", "extension_size": None, "engine": None}
"""What the Launchpad of `try_an_arm` starts with."""
SPEC_TAG, _RESOLVED_IN_TAG = "tokext/spec", ".dagster/tokext_resolved_in"

CHANGES = {
    "extension_size": dg.Field(dg.Noneable(int), default_value=None, description="The budget: how many tokens to add."),
    "engine": dg.Field(
        dg.Noneable(dg.Enum("Engine", [dg.EnumValue(name) for name in INITIALISER_NAMES])),
        default_value=None,
        description="What gives the new tokens their embeddings. The same as `init.method`.",
    ),
    "overrides": dg.Field(
        dg.Permissive(), is_required=False, description="Any keys of a recipe, nested as in tokext.yaml."
    ),
}
settings = dg.ResourceDefinition(
    lambda context: context.resource_config,
    CHANGES | {"spec": dg.Field(str, is_required=False, description="Set by `tokext run`: its settings' hash.")},
    description="Changes to this arm's settings. They stay with its partition, as those of `tokext run` do.",
)


def config_for(project: Project, spec: Spec) -> dict[str, Any]:
    """For a run whose settings are already resolved."""
    config = {"spec": pin(project, spec), "overrides": without_credentials(spec.overrides)}
    return {"resources": {SETTINGS: {"config": config}}}


def spec_of(instance: dg.DagsterInstance, run_id: str) -> Spec:
    """Whichever of the run's steps comes first resolves the settings, and pins them for the others."""
    project = Project.here()
    with FileLock(project.home / "locks" / "specs.lock"):
        run = instance.get_run_by_id(run_id)
        assert run
        # The Launchpad and re-execution copy an earlier run's tags, but its settings may be out of date.
        if run.tags.get(_RESOLVED_IN_TAG) == run_id:
            return pinned_spec(project, run.tags[SPEC_TAG])
        spec = _resolve(project, run)
        shown, recipe = spec.shown(), spec.recipe
        headline = {
            "extension_size": recipe.extension_size,
            "engine": recipe.init.initialiser,
            "base_model": shown["base_model"],
        }
        tags = {f"tokext/{key}": str(value) for key, value in headline.items() if value}
        instance.add_run_tags(run_id, tags | {SPEC_TAG: pin(project, spec), _RESOLVED_IN_TAG: run_id})
    details = EngineEventData({"settings": dg.MetadataValue.md(fenced(dump_yaml(shown)))})
    summary = ", ".join(f"{key}={value}" for key, value in headline.items())
    instance.report_engine_event(f"The settings of {spec}: {summary}.", run, details)
    return spec


def language_of(run: dg.DagsterRun) -> str:
    """Empty for a run that is about no one language."""
    return _form(run).get("language", run.tags.get("dagster/partition", "").partition("|")[0]).lower()


def _resolve(project: Project, run: dg.DagsterRun) -> Spec:
    if asked := _form(run):
        recipe_name = Variant(asked["recipe"].lower(), asked["extension_size"], asked["engine"]).name
        return partition_spec(project, project.language(asked["language"]).name, recipe_name, asked.get("overrides"))
    language, _, recipe_name = run.tags["dagster/partition"].partition("|")
    config = _config(run, "resources", SETTINGS)
    if "spec" in config:
        spec = pinned_spec(project, config["spec"])
        same = (spec.language.name, recipe_name and spec.recipe_name, without_credentials(spec.overrides))
        if same != (language, recipe_name, _changes(config)):
            raise UserError("`spec` names other settings than the rest of this run's config does. Remove `spec`.")
        return spec
    submitted = json.loads(run.tags.get(OVERRIDES_TAG, "null"))

    def resolve(recipe_name: str) -> Spec:
        if submitted:
            return given_spec(project, language, recipe_name, stacked([submitted["overrides"], _changes(config)]))
        return partition_spec(project, language, recipe_name, _changes(config), run.job_name == TRAIN_ARM)

    if recipe_name:
        return resolve(recipe_name)
    # A recipe that names other text builds its own corpus when its tokenizer needs it.
    return first_sound(
        submitted["methods"] if submitted else OverrideStore(project.home).read(language).last_run, resolve
    )


def _form(run: dg.DagsterRun) -> Tree:
    return FORM | _config(run, "ops", TRY_ARM) if run.job_name == TRY_AN_ARM else {}


def _config(run: dg.DagsterRun, section: str, name: str) -> Any:
    parts: Any = run.run_config.get(section) or {}
    return (parts.get(name) or {}).get("config") or {}


def _changes(config: Tree) -> Tree:
    named = Variant("", config.get("extension_size"), config.get("engine")).settings
    return stacked([config.get("overrides") or {}, named])
