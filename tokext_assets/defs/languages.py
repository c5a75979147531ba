"""A language's profile as an asset, and the check that the project's files can be read."""

import json
from typing import Any

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.defs.events import language_result, log_check
from tokext_assets.defs.partitions import by_language, project_problems
from tokext_assets.defs.steps import NO_CONFIG, step
from tokext_assets.defs.submission import OVERRIDES_TAG
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.registry import all_stages
from tokext_assets.pipeline.resolve import first_sound, given_spec
from tokext_assets.pipeline.store.overrides import OverrideStore
from tokext_assets.utils.errors import UserError, redacted
from tokext_assets.utils.trees import Tree

FILES_ARE_VALID = "project_files_are_valid"


@dg.asset(
    partitions_def=by_language,
    group_name="inputs",
    kinds={"yaml"},
    config_schema=NO_CONFIG,
    check_specs=[
        dg.AssetCheckSpec(
            FILES_ARE_VALID,
            asset="language",
            description="Every language file and recipe can be read, and every partition has one.",
        )
    ],
)
def language(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """The validated profile, from languages/."""
    project = Project.here()
    with step(context):
        found = project.language(context.partition_key)
        if submitted := context.run.tags.get(OVERRIDES_TAG):
            request = json.loads(submitted)
            _remember(project, found.name, request["methods"], request["overrides"])
    shown, version = language_result(found)
    check = dg.AssetCheckResult(**_validity(project_problems(context.instance, project)))
    return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(version), check_results=[check])


def _remember(project: Project, name: str, recipe_names: list[str], overrides: Tree) -> None:
    if overrides:  # A mistyped path leaves the partitions as they were.
        arm = Arm(
            first_sound(recipe_names, lambda each: given_spec(project, name, each, overrides)), Inputs(project.home)
        )
        _ = [arm.step(stage).lineage for stage in all_stages() if not stage.by_recipe]
    OverrideStore(project.home).start_run(name, recipe_names, overrides)


def _validity(problems: list[str]) -> dict[str, Any]:
    description = redacted("\n\n".join(problems)) or "No file has a mistake."
    return {"check_name": FILES_ARE_VALID, "passed": not problems, "description": description}


@dg.op(config_schema=NO_CONFIG)
def read_project_files(context: dg.OpExecutionContext) -> None:
    """Fails with each mistake in a language file or a recipe."""
    problems = project_problems(context.instance, Project.here())
    log_check(context, "language", **_validity(problems))
    with step(context):
        if problems:
            raise UserError("\n".join(problems))


@dg.job
def check_project() -> None:
    """Reads languages/ and tokext.yaml, and fails with what is wrong in them. A sensor runs it when that changes."""
    read_project_files()
