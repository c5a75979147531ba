"""The manual's commands run as written. In the quick tests, a tiny random model has the Hub model's name."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tokext_assets_tests.bases import SMOL
from tokext_assets_tests.conftest import HINDI, load, stored
from tokext_assets_tests.serving.conftest import needs_llama_cpp

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.slow
@needs_llama_cpp
def test_the_walk_through_and_its_notebook_run(monkeypatch):
    """On the real model, in a shell. The notebook has the same settings, so it finds everything built."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    subprocess.run(["bash", "-euxc", "\n".join(blocks("first-run.md", "sh"))], check=True)
    monkeypatch.chdir("my-project")
    manifest = load("hindi-gguf/tokext_manifest.json")
    assert manifest["stage"] == "adapted" and manifest["gguf"]["verified_texts"]["held-out"]

    shutil.rmtree("hindi-gguf")
    Path("tokext.yaml").unlink()
    cells = load(ROOT / "examples/walkthrough.ipynb")["cells"]
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {})
    assert load("hindi-gguf/tokext_manifest.json")["sha256"]["model.gguf"] == manifest["sha256"]["model.gguf"]
    assert len(stored("adapted")) == 1


def test_the_python_example_runs(model, capsys):
    shutil.copytree(model(), SMOL)
    Path("data").mkdir()
    shutil.copy(HINDI, "data")
    exec(blocks("python.md", "python")[0], {})
    assert (
        re.search("fresh.*tokens_vs_base", capsys.readouterr().out, re.DOTALL)
        and Path("checkpoint/model.safetensors").is_file()
    )


def test_the_configuration_page_is_current():
    page = runpy.run_path(str(ROOT / "scripts/configuration_docs.py"))["page"]()
    assert (ROOT / "docs/configuration.md").read_text(encoding="utf-8") == page, "run scripts/configuration_docs.py"


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.is_file(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                page.name,
                anchor,
            )
