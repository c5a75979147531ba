"""Both dimensions are dynamic, and follow YAML that is read at run time."""

from contextlib import suppress

import dagster as dg

from tokext_assets.config.languages import profile_files
from tokext_assets.config.project import Project
from tokext_assets.errors import UserError
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.freshness import problems_of

by_language = dg.DynamicPartitionsDefinition(name="language")
by_method = dg.DynamicPartitionsDefinition(name="method")
by_arm = dg.MultiPartitionsDefinition({"language": by_language, "method": by_method})


def arm_key(language: str, method: str) -> dg.MultiPartitionKey:
    return dg.MultiPartitionKey({"language": language, "method": method})


def arm_of(context: dg.AssetExecutionContext) -> Arm:
    # The key may be a plain string; dimensions are in alphabetical order.
    language, method = str(context.partition_key).split("|")
    return Arm(Project.here(), language, method)


def sync_keys(instance: dg.DagsterInstance, project: Project) -> list[str]:
    """Returns what is wrong with the project's files. A broken one stops no other, and loses no key that it had."""
    files, valid = profile_files(project.root), []
    for name in sorted(files):
        with suppress(UserError):
            valid.append(project.language(name).name)
    _sync(instance, "language", valid, set(files))
    with suppress(UserError):
        _sync(instance, "method", list(project.recipes), set(project.recipes))
    return problems_of(project)


def _sync(instance: dg.DagsterInstance, dimension: str, valid: list[str], named: set[str]) -> None:
    known = set(instance.get_dynamic_partitions(dimension))
    if new := [key for key in valid if key not in known]:
        instance.add_dynamic_partitions(dimension, new)
    # A backfill would fail on a key that nothing defines. Its history stays, and returns with the key.
    for key in known - named:
        instance.delete_dynamic_partition(dimension, key)
