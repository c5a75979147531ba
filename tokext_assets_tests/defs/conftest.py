import json
import shutil

import pytest

from tokext_assets_tests.conftest import HINDI

SETTINGS = """
base_model: ./base
extension_size: 200
corpora:
  hindi: {path: hindi.txt, heldout_fraction: 0.2}
init: {method: subword}
bpb: {max_docs: 4}
profiles:
  local: {max_concurrent_runs: 1}
"""


@pytest.fixture
def project(model, tmp_path):
    shutil.copytree(model(), tmp_path / "base")
    shutil.copy(HINDI, tmp_path / "hindi.txt")
    (tmp_path / "tokext.yaml").write_text(SETTINGS)
    return tmp_path


@pytest.fixture
def sql(tokext):
    return lambda query: json.loads(tokext("sql", query, "--json").out)


@pytest.fixture
def compared(tokext):
    return lambda *arguments: json.loads(tokext("compare", *(arguments or ["hindi"]), "--json").out)


def append(path, text):
    path.write_text(path.read_text() + text)
