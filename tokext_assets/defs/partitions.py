"""Both dimensions are dynamic, and follow YAML that is read at run time."""

import dagster as dg

from tokext_assets.config.languages import load_language, profile_files
from tokext_assets.config.project import Project
from tokext_assets.errors import UserError
from tokext_assets.pipeline.arm import Arm

by_language = dg.DynamicPartitionsDefinition(name="language")
by_method = dg.DynamicPartitionsDefinition(name="method")
by_arm = dg.MultiPartitionsDefinition({"language": by_language, "method": by_method})


def arm_key(language: str, method: str) -> dg.MultiPartitionKey:
    return dg.MultiPartitionKey({"language": language, "method": method})


def arm_of(context: dg.AssetExecutionContext) -> Arm:
    # The key may be a plain string; dimensions are in alphabetical order.
    language, method = str(context.partition_key).split("|")
    return Arm(Project.here(), language, method)


def add_missing_keys(instance: dg.DagsterInstance, project: Project) -> list[str]:
    """Returns what is wrong with the files that could not become partitions. A broken one stops no other."""
    problems = []
    for name in sorted(profile_files(project.root).keys() - set(instance.get_dynamic_partitions("language"))):
        try:
            instance.add_dynamic_partitions("language", [load_language(name, project.root).name])
        except UserError as error:
            problems.append(str(error))
    try:
        instance.add_dynamic_partitions("method", list(project.recipes))
    except UserError as error:
        problems.append(str(error))
    return problems
