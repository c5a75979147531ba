import shutil

import pytest

from tokext_assets.config.project import Project
from tokext_assets.defs.instance import dagster_home, open_instance


@pytest.fixture(scope="session")
def empty_instance(tmp_path_factory):
    open_instance(project := Project(tmp_path_factory.mktemp("empty"))).dispose()
    return dagster_home(project)


@pytest.fixture
def instance(project, empty_instance):
    shutil.copytree(empty_instance, dagster_home(Project.here()))
    with open_instance(Project.here()) as opened:
        yield opened
