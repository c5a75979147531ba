"""A package that tokext does not require is named, with its extra, where it is needed."""

import subprocess
import sys
from pathlib import Path

import pytest

from tokext_assets_tests.conftest import HINDI

WITHOUT = "import sys; sys.modules.update(dict.fromkeys(['distributed', 'dask', 's3fs', 'dagster_k8s']))"


@pytest.mark.parametrize(
    ("module", "extra", "keys"),
    [
        ("distributed", "dask", {"corpus__path": HINDI, "dask__scheduler": "tcp://127.0.0.1:1"}),
        ("s3fs", "s3", {"corpus__path": "s3://bucket/hindi.txt"}),
    ],
)
def test_a_missing_extra_is_named(refusal, base, monkeypatch, module, extra, keys):
    monkeypatch.setitem(sys.modules, module, None)
    said = refusal("extend", model_id=base("smol"), method="add", **keys)
    assert f"extra `{extra}`" in said and f"pip install {module}" in said


def test_a_run_needs_no_extra(project):
    program = f"{WITHOUT}; import tokext_assets; tokext_assets.run('hindi', until='tokenizer')"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert Path(".tokext/reports/hindi.html").is_file()
