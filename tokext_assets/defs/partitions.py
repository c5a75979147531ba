"""Both dimensions are dynamic, and follow YAML that is read at run time."""

from contextlib import suppress

import dagster as dg
from filelock import FileLock

from tokext_assets.config.languages import profile_files
from tokext_assets.defs.resources import ProjectResource
from tokext_assets.pipeline.resolve import problems_of, recipe_names_of
from tokext_assets.pipeline.store.variants import Variants
from tokext_assets.utils.errors import UserError

_SYNCED = "{}_synced_by_tokext"
"""The keys that the project had at the last sync. Any other was added by hand, and is not ours to delete."""


def is_partition(instance: dg.DagsterInstance, project: ProjectResource, arm: str) -> bool:
    return all(map(instance.has_dynamic_partition, map(project.named, ("language", "method")), arm.split("|")))


def sync_keys(instance: dg.DagsterInstance, resource: ProjectResource) -> list[str]:
    """Returns what is wrong with the project. A broken file stops no other, and loses no key that it had."""
    project, valid = resource.open(), []
    for name in sorted(files := profile_files(project.root)):
        with suppress(UserError):
            valid.append(project.language(name).name)
    with FileLock(project.home / "locks" / "partitions.lock"):
        _sync(instance, resource.named("language"), valid, set(files))
        with suppress(UserError):
            # A variant joins the project when its partition is added in the UI, and leaves when that is deleted.
            known, synced = _keys(instance, resource.named("method"))
            for key in filter(project.joins_on_request, known - synced):
                with suppress(UserError):
                    project.recipe(key, {})
                    Variants(project.home).add(key)
            for key in filter(project.joins_on_request, synced - known):
                Variants(project.home).remove(key)
            _sync(instance, resource.named("method"), recipe_names := recipe_names_of(project), set(recipe_names))
    return project_problems(instance, resource)


def project_problems(instance: dg.DagsterInstance, resource: ProjectResource) -> list[str]:
    """What is wrong with its files, and with each partition that was added by hand and that nothing defines."""
    problems = problems_of(project := resource.open())
    for dimension, load in {"language": project.language, "method": lambda key: project.recipe(key, {})}.items():
        for key in sorted(set.difference(*_keys(instance, resource.named(dimension)))):
            try:
                load(key)
            except UserError as error:
                if str(error) not in problems:
                    problems.append(f"the {dimension} partition '{key}' cannot be built: {error} Or delete it.")
    return problems


def _sync(instance: dg.DagsterInstance, name: str, valid: list[str], named: set[str]) -> None:
    known, synced = _keys(instance, name)
    instance.add_dynamic_partitions(name, [key for key in valid if key not in known])
    instance.add_dynamic_partitions(_SYNCED.format(name), sorted((now := (known | set(valid)) & named) - synced))
    # A backfill would fail on a key that nothing defines any more. Its history stays, and returns with the key.
    for key in synced - now:
        instance.delete_dynamic_partition(name, key)
        instance.delete_dynamic_partition(_SYNCED.format(name), key)


def _keys(instance: dg.DagsterInstance, name: str) -> tuple[set[str], set[str]]:
    return set(instance.get_dynamic_partitions(name)), set(instance.get_dynamic_partitions(_SYNCED.format(name)))
