"""Both dimensions are dynamic, and follow YAML that is read at run time."""

import json
from contextlib import suppress

import dagster as dg
from filelock import FileLock

from tokext_assets.config.languages import profile_files
from tokext_assets.config.project import Project
from tokext_assets.pipeline.resolve import problems_of, recipe_names_of
from tokext_assets.pipeline.store.variants import Variants
from tokext_assets.utils.errors import UserError

by_language = dg.DynamicPartitionsDefinition(name="language")
by_recipe = dg.DynamicPartitionsDefinition(name="method")
by_arm = dg.MultiPartitionsDefinition({"language": by_language, "method": by_recipe})


def arm_key(language: str, recipe_name: str) -> dg.MultiPartitionKey:
    return dg.MultiPartitionKey({"language": language, "method": recipe_name})


def is_partition(instance: dg.DagsterInstance, language: str, recipe_name: str) -> bool:
    return instance.has_dynamic_partition("language", language) and instance.has_dynamic_partition(
        "method", recipe_name
    )


def sync_keys(instance: dg.DagsterInstance, project: Project) -> list[str]:
    """Returns what is wrong with the project. A broken file stops no other, and loses no key that it had."""
    files, valid = profile_files(project.root), []
    for name in sorted(files):
        with suppress(UserError):
            valid.append(project.language(name).name)
    with FileLock(project.home / "locks" / "partitions.lock"):
        _sync(instance, "language", valid, set(files))
        with suppress(UserError):
            _follow_the_user(instance, project)
            _sync(instance, "method", recipe_names := recipe_names_of(project), set(recipe_names))
    return project_problems(instance, project)


def project_problems(instance: dg.DagsterInstance, project: Project) -> list[str]:
    """What is wrong with its files, and with each partition that was added by hand and that nothing defines."""
    problems = problems_of(project)
    for dimension, load in {"language": project.language, "method": lambda key: project.recipe(key, {})}.items():
        for key in sorted(set(instance.get_dynamic_partitions(dimension)) - _synced(instance, dimension)):
            try:
                load(key)
            except UserError as error:
                if str(error) not in problems:
                    problems.append(f"the {dimension} partition '{key}' cannot be built: {error} Or delete it.")
    return problems


def _follow_the_user(instance: dg.DagsterInstance, project: Project) -> None:
    """A variant joins the project when its partition is added in the UI, and leaves when that is deleted."""
    known, synced = set(instance.get_dynamic_partitions("method")), _synced(instance, "method")
    for key in filter(project.joins_on_request, known - synced):
        with suppress(UserError):
            project.recipe(key, {})
            Variants(project.home).add(key)
    for key in filter(project.joins_on_request, synced - known):
        Variants(project.home).remove(key)


def _sync(instance: dg.DagsterInstance, dimension: str, valid: list[str], named: set[str]) -> None:
    known, synced = set(instance.get_dynamic_partitions(dimension)), _synced(instance, dimension)
    if new := [key for key in valid if key not in known]:
        instance.add_dynamic_partitions(dimension, new)
    # A backfill would fail on a key that nothing defines any more. Its history stays, and returns with the key.
    for key in (known & synced) - named:
        instance.delete_dynamic_partition(dimension, key)
    if (now := (known | set(valid)) & named) != synced:
        instance.daemon_cursor_storage.set_cursor_values({f"tokext/{dimension}": json.dumps(sorted(now))})


def _synced(instance: dg.DagsterInstance, dimension: str) -> set[str]:
    """The keys that the project had at the last sync. Any other was added by hand, and is not ours to delete."""
    name = f"tokext/{dimension}"
    return set(json.loads(instance.daemon_cursor_storage.get_cursor_values({name}).get(name, "[]")))
