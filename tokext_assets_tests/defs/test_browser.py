"""The Dagster UI and the HTML report, in Chromium."""

import shutil
from contextlib import suppress

import pytest
from playwright.sync_api import expect, sync_playwright

from tokext_assets.pipeline.store.results import Results
from tokext_assets_tests.conftest import HINDI, append, build, lines, write_lines
from tokext_assets_tests.defs.servers import served, stop_sensors, wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser.new_page(viewport={"width": 1500, "height": 950}, reduced_motion="reduce")
        browser.close()


def materialise(page):
    page.get_by_role("button", name="Materialize").first.click()
    launch = page.get_by_role("button", name="Launch 1 run")
    for _ in range(20):  # The dialog ignores a click until it has fetched the job's config schema.
        launch.click()
        with suppress(AssertionError):
            return expect(page.get_by_text("Launched run")).to_be_visible(timeout=5000)
        if not launch.is_visible():
            break
    return expect(page.get_by_text("Launched run")).to_be_visible(timeout=30_000)


def test_the_ui_shows_the_lineage_and_materialises_another_partition(project, tokext, page, sql):
    tokext("run", "hindi", "--method", "add", "--until", "tokenizer", extension_size=70)
    build("expand", until="tokenizer", extension_size=70)
    Results(project / ".tokext").files("hindi", "expand")[0].unlink()
    with served() as url:
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.set_default_timeout(60_000)
        stop_sensors(url)  # Their runs are the daemon suite's to check, and each costs seconds.
        page.goto(f"{url}/assets/extended_tokenizer?view=lineage&lineageScope=neighbors")
        for name in ("corpus", "base_tokenizer", "fertility_report", "resized_checkpoint"):
            expect(page.get_by_text(name, exact=True).first).to_be_visible(timeout=60_000)

        page.goto(f"{url}/assets/fertility_report?view=partitions&partition=hindi|expand")
        materialise(page)
        page.goto("about:blank")  # Or it polls and draws while the run needs the cores.
        record = wait_for(lambda: Results(project / ".tokext").latest("hindi", "expand", "fertility"))
        page.goto(f"{url}/runs/{record.run_id}")
        expect(page.get_by_text("Success", exact=True).first).to_be_visible(timeout=60_000)
    assert sql("select distinct tokens_spliced as n from fertility where method = 'expand'") == [{"n": 70}]


@pytest.mark.slow
def test_in_the_ui_one_arm_is_built_at_two_budgets_and_an_edit_or_a_mistake_shows(project, page):
    def launched(outcome, **form):
        page.goto(f"{url}/locations/tokext/jobs/try_an_arm/playground")
        for key, value in form.items():
            page.locator(".CodeMirror-line", has_text=f"{key}:").click()
            for keys in ("End", "Shift+Home"):
                page.keyboard.press(keys)
            page.keyboard.type(f"{key}: {value}")
            page.keyboard.press("Escape")
        page.wait_for_timeout(3000)  # The Launchpad validates after a pause in typing.
        page.get_by_role("button", name="Launch Run").click()
        expect(page.get_by_text(outcome, exact=True).first).to_be_visible(timeout=180_000)

    def shows(asset, partition, text):
        page.goto(f"{url}/assets/{asset}?view=partitions&partition={partition}")
        page.wait_for_timeout(5000)
        return text in page.locator("body").inner_text()

    with served() as url:
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.set_default_timeout(60_000)
        launched("Success", extension_size=120)
        page.get_by_role("button", name="View tags and config").click()
        expect(page.get_by_text("tokext/extension_size: 120")).to_be_visible()

        page.goto(f"{url}/locations/tokext/jobs/build_arm")
        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_text("Add a partition").last.click()
        page.get_by_placeholder("name", exact=True).fill("add-150")
        page.get_by_role("button", name="Save").click()
        assert wait_for(lambda: shows("bpb_report", "hindi|add-150", "add-150"))
        materialise(page)
        page.goto("about:blank")  # Five runs are queued one after another, and reloading a page would slow them all.
        wait_for(lambda: "add-150" in (project / ".tokext/reports/hindi.html").read_text(), 480)
        wait_for(lambda: shows("comparison", "hindi", "add-120: pass, add-150: pass"))
        assert shows("bpb_report", "hindi|add-120", "Up to date") and not shows(
            "bpb_report", "hindi|add-120", "Unsynced"
        )

        append("tokext.yaml", "pretokenizer: keep\n")
        wait_for(lambda: shows("bpb_report", "hindi|add-150", "Stale: pretokenizer (auto -> keep)"))
        assert shows("comparison", "hindi", "No arm is recommended while its results are stale")

        (project / "languages").mkdir()
        (project / "languages/kinh.yaml").write_text("name: kinh\nscript: vietnamese\ncorpus: {path: absent.txt}")
        launched("Failure", language="kinh")
        expect(page.get_by_text("kinh.yaml: corpus.path: no file matches").first).to_be_visible()
        assert 'File "' not in page.locator("body").inner_text()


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
    assert "look-up" in page.locator("table.abilities").first.inner_text().lower()
    assert page.locator("table.replies").count() == 2 and page.locator("table.replies td").count() == 2 * 3 * 3
    assert "checkpoint" in page.locator("table.lineage").inner_text()

    page.set_viewport_size({"width": 390, "height": 800})
    hidden = "e => e.scrollWidth > e.clientWidth + 1 || e.getBoundingClientRect().right > 390"
    assert page.evaluate(f"[...document.querySelectorAll('html, .scroll, td, img')].filter({hidden}).length") == 0
