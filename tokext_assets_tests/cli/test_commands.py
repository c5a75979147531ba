import json
import re
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numba
import pytest

from tokext_assets.config.project import Project
from tokext_assets.utils.jit import kernel
from tokext_assets_tests.conftest import HINDI


def imported_by(code):
    script = f"import sys, contextlib\nwith contextlib.suppress(SystemExit):\n    {code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from tokext_assets.cli.main import main; main(['--help'])", {"torch", "dagster", "numba"}),
        ("import tokext_assets.definitions", {"torch", "transformers", "datasets"}),
        ("import tokext_assets.pipeline.export.checkpoint", {"torch", "transformers"}),
        (
            "import tokext_assets.checkpoint.resize, tokext_assets.evaluation.metrics.bpb",
            {"dagster", "duckdb", "datasets"},
        ),
    ],
)
def test_heavy_libraries_load_only_where_they_are_used(code, unwanted):
    assert imported_by(code).isdisjoint(unwanted)


def test_extend_needs_neither_transformers_nor_dagster(base):
    arguments = ["extend", f"model_id={base('smol')}", "method=add", "extension_size=9", f"corpus.path={HINDI}"]
    assert imported_by(f"from tokext_assets.cli.main import main; main({arguments})").isdisjoint(
        {"transformers", "torch", "dagster"}
    )
    assert Path("output/tokenizer_extension/add/tokenizer.json").is_file()


def test_init_makes_a_valid_project_and_overwrites_nothing(tokext, tmp_path):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/workspace.yaml").write_text("mine")
    tokext("init", "p")
    assert (tmp_path / "p/workspace.yaml").read_text() == "mine" and (tmp_path / "p/languages").is_dir()
    assert Project(tmp_path / "p").recipe("expand", {}).base_model == "HuggingFaceTB/SmolLM2-135M"


@pytest.mark.usefixtures("short_fit")
def test_the_demo_runs_the_whole_graph_with_no_optional_package(tokext, model, monkeypatch, tmp_path):
    for optional in ("fasttext", "indicnlp"):
        monkeypatch.setitem(sys.modules, optional, None)
    monkeypatch.setenv("TOKEXT_HOME", str(tmp_path / "elsewhere"))
    short = "{calibrated: {tokens: 400, reference_tokens: 200}, distill: {tokens: 500}}"
    outcome = tokext("demo", base_model=model(tie_word_embeddings=True), init=short, abilities__prompts_per_task=1)
    program, *arguments = outcome.out.splitlines()[-1].split()
    own = json.loads(tokext(*arguments, "--json").out)["tables"][0]["rows"]
    assert program == "tokext" and Path("report.html").is_file() and "model-written" in outcome.err
    assert re.search(rf"Hindi: tokens per word +{own[0]['fertility']:.2f} +{own[1]['fertility']:.2f}", outcome.out)
    assert re.search(r"correct answers.*prompt: .*base \(.*extended \(", outcome.out, re.DOTALL)
    assert (tmp_path / "elsewhere/warehouse.duckdb").is_file() and (tmp_path / "elsewhere/reports/hindi.html").is_file()


def test_the_version_is_that_of_the_package(tokext):
    assert tokext("--version").out == f"tokext {version('tokext')}\n"


def test_a_port_in_use_is_named(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal("ui", "--port", taken.getsockname()[1])


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(lambda x: x + 1)
    assert kernel()(lambda x: x + 1)(1) == 2
