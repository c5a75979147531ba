"""The manual's commands run as written. A tiny random model stands in, as a folder with the Hub model's name."""

import re
import runpy
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from tokext_assets_tests.bases import SMOL
from tokext_assets_tests.conftest import HINDI, build, load

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.usefixtures("short_fit")
def test_the_tutorial_runs(model, tokext, monkeypatch, tmp_path):
    """`tokext` runs in this process, which spares each line the import of its libraries."""
    shutil.copytree(model(tie_word_embeddings=True), Path("my-project", SMOL))
    for block in blocks("first-run.md", "sh"):
        for line in [block] if "<<" in block else block.splitlines():
            if line.startswith(("tokext ", "cd ")):
                program, *arguments = shlex.split(line)
                {"tokext": tokext, "cd": monkeypatch.chdir}[program](*arguments)
            else:
                subprocess.run(["bash", "-euc", line], check=True)
    monkeypatch.chdir(tmp_path)
    assert len(load("my-project/hindi-checkpoint/tokext_manifest.json")["new_row_ids"]) == 250
    assert len(list(Path("my-project/.tokext/artifacts/tokenizer").iterdir())) == 3  # As it says, one is reused.


def test_the_python_example_runs(model, capsys):
    shutil.copytree(model(), SMOL)
    Path("data").mkdir()
    shutil.copy(HINDI, "data")
    exec(blocks("python.md", "python")[0], {})
    assert (
        re.search("fresh.*tokens_vs_base", capsys.readouterr().out, re.DOTALL)
        and Path("checkpoint/model.safetensors").is_file()
    )


def test_the_documented_queries_run(project, sql):
    build("add")
    queries = [block.split("\n", 1)[1] for block in blocks("storage.md", "sql")]
    assert len(queries) == 3 and all(map(sql, queries))


def test_the_configuration_page_is_current():
    page = runpy.run_path(str(ROOT / "scripts/configuration_docs.py"))["page"]()
    assert (ROOT / "docs/configuration.md").read_text(encoding="utf-8") == page, "run scripts/configuration_docs.py"


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.is_file(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                page.name,
                anchor,
            )


def test_the_lower_bounds_are_the_versions_that_the_tests_run_with():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    locked = (ROOT / "requirements.lock").read_text().lower().replace("_", "-").split()
    extras = [name for extra in project["optional-dependencies"].values() for name in extra if ">=" in name]
    assert [name for name in project["dependencies"] + extras if name.replace(">=", "==") not in locked] == []
