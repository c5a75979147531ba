import shutil

import dagster as dg
import pytest

from tokext_assets.config.project import Project
from tokext_assets.defs.code_location import definitions_of
from tokext_assets.defs.instance import dagster_home, open_instance

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def definitions():
    return definitions_of(Project.here().root)


def launch(instance, job, partition=None, config=None, only=None, **options):
    selection = only and list(map(dg.AssetKey, only))
    return (
        definitions()
        .resolve_job_def(job)
        .execute_in_process(QUIET | (config or {}), instance, partition, asset_selection=selection, **options)
    )


def tick(instance, name, cursor=None, defs=None):
    given = {"definitions": (defs := defs or definitions()), "instance_ref": instance.get_ref()}
    with dg.build_sensor_context(instance, cursor, resources=defs.resources, **given) as context:
        return defs.resolve_sensor_def(name).evaluate_tick(context)


def checks_of(result):
    return {(each.asset_key.path[-1], each.check_name): each for each in result.get_asset_check_evaluations()}


def made_by(result):
    return [event.asset_key.path[-1] for event in result.get_asset_materialization_events()]


@pytest.fixture(scope="session")
def empty_instance(tmp_path_factory):
    open_instance(project := Project(tmp_path_factory.mktemp("empty"))).dispose()
    return dagster_home(project)


@pytest.fixture
def instance(project, empty_instance):
    shutil.copytree(empty_instance, dagster_home(Project.here()))
    with open_instance(Project.here()) as opened:
        yield opened
