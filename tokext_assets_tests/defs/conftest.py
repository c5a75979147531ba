import pytest

from tokext_assets.config.project import Project
from tokext_assets.defs.instance import open_instance


@pytest.fixture
def instance(project):
    with open_instance(Project.here()) as opened:
        yield opened
