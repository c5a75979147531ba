import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_configuration_page_is_current():
    page = runpy.run_path(str(ROOT / "scripts/configuration_docs.py"))["page"]()
    assert (ROOT / "docs/configuration.md").read_text(encoding="utf-8") == page, "run scripts/configuration_docs.py"
