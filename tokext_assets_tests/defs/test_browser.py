"""The Dagster UI and the HTML report, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tokext_assets.store.results import Results
from tokext_assets_tests.conftest import HINDI, build, lines, write_lines
from tokext_assets_tests.defs.servers import served, wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser.new_page(viewport={"width": 1500, "height": 950})
        browser.close()


def test_the_ui_shows_the_lineage_and_materialises_another_partition(project, tokext, page, sql):
    tokext("run", "hindi", "--until", "corpus", extension_size=70)
    with served() as url:
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.set_default_timeout(60_000)
        page.goto(f"{url}/assets/extended_tokenizer?view=lineage&lineageScope=neighbors")
        for name in ("corpus", "base_tokenizer", "fertility_report", "resized_checkpoint"):
            expect(page.get_by_text(name, exact=True).first).to_be_visible(timeout=60_000)

        page.goto(f"{url}/assets/fertility_report?view=partitions&partition=hindi|expand")
        page.get_by_role("button", name="Materialize").first.click()
        page.wait_for_timeout(3000)  # The dialog ignores a click until it has fetched the job's config schema.
        page.get_by_role("button", name="Launch 1 run").click()
        expect(page.get_by_text("Launched run")).to_be_visible(timeout=30_000)
        record = wait_for(lambda: Results(project / ".tokext").latest("hindi", "expand", "fertility"))
        page.goto(f"{url}/runs/{record.run_id}")
        expect(page.get_by_text("Success", exact=True).first).to_be_visible(timeout=60_000)
    assert sql("select distinct tokens_spliced as n from fertility where method = 'expand'") == [{"n": 70}]


def test_the_report_leads_with_the_verdict_and_keeps_corpus_text_as_text(project, tokext, page):
    attack = "<script>document.title='ran'</script><b>"
    write_lines(project / "hindi.txt", [f"{attack} {line}" for line in lines(HINDI)])
    build("add", "expand")
    tokext("compare", "hindi", "--html", "report.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((project / "report.html").as_uri())

    assert page.title() == "tokext: hindi" and page.locator("script, b").count() == 0
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert "add" in page.locator("h1 + #verdict").inner_text()
    assert page.locator("table.results").first.locator("td:first-child").all_inner_texts() == ["base", "add", "expand"]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
    sentences = page.locator("table.sentence").first.locator(".tokens").all_inner_texts()
    assert len(sentences) == 3 and len(set(sentences)) == 1 and sentences[0].startswith(attack)
    # A piece that began with a vowel sign would be drawn on a dotted circle.
    assert not page.evaluate("[...document.querySelectorAll('.tokens span')].some(s => /^\\p{M}/u.test(s.textContent))")
    assert "checkpoint" in page.locator("table.lineage").inner_text()

    page.set_viewport_size({"width": 390, "height": 800})
    hidden = "e => e.scrollWidth > e.clientWidth + 1 || e.getBoundingClientRect().right > 390"
    assert page.evaluate(f"[...document.querySelectorAll('html, .scroll, td, img')].filter({hidden}).length") == 0
