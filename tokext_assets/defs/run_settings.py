"""A run's settings: what its config may hold, and the one spec that all of its steps share."""

import json
from enum import StrEnum
from typing import Any

import dagster as dg
from filelock import FileLock
from pydantic import Field

from tokext_assets.config.project import Project, stacked
from tokext_assets.config.spec import Spec, without_credentials
from tokext_assets.config.variants import INITIALISER_NAMES, Variant
from tokext_assets.defs.metadata import latest
from tokext_assets.defs.resources import ProjectResource
from tokext_assets.defs.submission import OVERRIDES_TAG
from tokext_assets.pipeline.resolve import given_spec, partition_spec, pin, pinned_spec
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.trees import Tree
from tokext_assets.utils.yaml_files import dump_yaml

TRAIN_ARM, SPEC_TAG, _RESOLVED_IN_TAG = "train_arm", "tokext/spec", ".dagster/tokext_resolved_in"
Engine = StrEnum("Engine", list(INITIALISER_NAMES))  # type: ignore[misc]


class ArmSettings(dg.ConfigurableResource):
    """Changes to this arm's settings. They stay with its partition, as those of `tokext run` do."""

    extension_size: int | None = Field(default=None, description="The budget: how many tokens to add.")
    engine: Engine | None = Field(default=None, description="The initialiser, as `init.method` names it.")
    overrides: dict[str, Any] | None = Field(
        default=None, description="Any keys of a recipe, nested as in tokext.yaml."
    )
    spec: str | None = Field(default=None, description="Set by `tokext run`: its settings' hash.")

    def of_run(self, context: dg.AssetExecutionContext, resource: ProjectResource) -> Spec:
        """Whichever of the run's steps comes first resolves the settings, and pins them for the others."""
        project, instance = resource.open(), context.instance
        with FileLock(project.home / "locks" / "specs.lock"):
            run = instance.get_run_by_id(context.run.run_id) or context.run
            # The Launchpad and re-execution copy an earlier run's tags, but its settings may be out of date.
            if run.tags.get(_RESOLVED_IN_TAG) == run.run_id:
                return pinned_spec(project, run.tags[SPEC_TAG])
            language = project.language(context.partition_key.partition("|")[0])
            corpora = {each.name: _corpus_of(instance, resource, each.name) for each in language.members}
            spec = self.resolve(project, run, {name: found for name, found in corpora.items() if found})
            shown, recipe = spec.shown(), spec.recipe
            headline = {"extension_size": recipe.extension_size, "engine": recipe.init.initialiser}
            tags = {f"tokext/{k}": str(v) for k, v in (headline | {"base_model": shown["base_model"]}).items() if v}
            instance.add_run_tags(run.run_id, tags | {SPEC_TAG: pin(project, spec), _RESOLVED_IN_TAG: run.run_id})
        context.log.info("The settings of %s:\n%s", spec, dump_yaml(shown))
        return spec

    def resolve(self, project: Project, run: dg.DagsterRun, corpora: Tree) -> Spec:
        language, _, recipe_name = run.tags["dagster/partition"].partition("|")
        named = Variant("", self.extension_size, self.engine and str(self.engine)).settings
        changes = stacked([{"corpora": corpora} if corpora else {}, self.overrides or {}, named])
        if self.spec:
            spec = pinned_spec(project, self.spec)
            if (str(spec), without_credentials(spec.overrides)) != (f"{language}/{recipe_name}", changes):
                raise UserError("`spec` names other settings than the rest of this run's config does. Remove `spec`.")
            return spec
        if submitted := json.loads(run.tags.get(OVERRIDES_TAG, "null")):
            return given_spec(project, language, recipe_name, stacked([submitted["overrides"], changes]))
        return partition_spec(project, language, recipe_name, changes, run.job_name == TRAIN_ARM)


def config_for(project: Project, spec: Spec) -> Tree:
    """For a run whose settings are already resolved."""
    config = {"spec": pin(project, spec), "overrides": without_credentials(spec.overrides)}
    return {"resources": {"settings": {"config": config}}}


def _corpus_of(instance: dg.DagsterInstance, project: ProjectResource, language: str) -> Tree | None:
    """Not by the key `path`, under which Dagster's default I/O manager names a pickle."""
    if not (key := project.corpora.get(language)):
        return None
    made = latest(instance, dg.AssetKey(key), language) or latest(instance, dg.AssetKey(key), None)
    event = made and made.asset_materialization
    if not (event and event.partition in (language, None) and "dagster/uri" in event.metadata):
        raise UserError(
            f"the asset {'/'.join(key)} is the corpus of {language}, and does not say where its text is. Materialize "
            "it, whole or for that language's partition, with the path or address in the metadata `dagster/uri`."
        )
    return {"path": str(event.metadata["dagster/uri"].value)}
