"""The Dagster UI and the HTML report, in Chromium."""

import json
import shutil
from contextlib import suppress

import pytest
from playwright.sync_api import expect, sync_playwright

from tokext_assets.pipeline.store.results import Results
from tokext_assets_tests.conftest import HINDI, VIETNAMESE, append, build, lines, shuffled, stored, write_lines
from tokext_assets_tests.defs.servers import partition_keys, runs, served, stop_sensors, wait_for
from tokext_assets_tests.defs.test_launch import ARM
from tokext_assets_tests.training.conftest import SHORT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser.new_page(viewport={"width": 1500, "height": 950}, reduced_motion="reduce")
        browser.close()


def materialise(page, *keys):
    """`keys` are picked in the dialog, one for each dimension."""
    page.get_by_role("button", name="Materialize").first.click()
    for key in keys:
        page.get_by_text("Select a partition or create one").first.click()
        page.keyboard.type(key)
        page.get_by_text(key, exact=True).filter(visible=True).last.click()
        page.get_by_text("Launch runs to materialize").click()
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
def test_in_the_ui_an_arm_is_trained_a_language_is_backfilled_and_a_new_base_judges_again(project, page, model):
    def launched(job, *keys):
        page.goto(f"{url}/locations/tokext/jobs/{job}")
        materialise(page, *keys)
        page.goto("about:blank")  # Or it polls and draws while the run needs the cores.

    def ended(job, partition, status="SUCCESS"):
        def own():
            return [r for r in runs(url) if (r["jobName"], r["tags"].get("dagster/partition")) == (job, partition)]

        wait_for(lambda: own() and own()[-1]["status"] in ("SUCCESS", "FAILURE"), 600)
        assert own()[-1]["status"] == status
        return own()[-1]

    def shows(address, text):
        page.goto(f"{url}/{address}")
        page.wait_for_timeout(5000)
        return text in page.locator("body").inner_text()

    append("tokext.yaml", f"recipes: {{add: {{adapt: {json.dumps(SHORT)}}}}}\n")
    (project / "languages").mkdir()
    write_lines(project / "kinh.txt", shuffled(VIETNAMESE, 60))
    with served() as url:
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.set_default_timeout(60_000)
        launched("try_an_arm", "hindi", "add")
        run = ended("try_an_arm", "hindi|add")
        assert run["steps"] >= {*ARM, "verdict", "adapted_checkpoint", "adapted_ability_report", "checks_of_arm"}
        assert shows(f"runs/{run['runId']}", "adapted_checkpoint")
        page.get_by_role("button", name="View tags and config").click()
        expect(page.get_by_text("tokext/extension_size: 200")).to_be_visible()

        (project / "languages/kinh.yaml").write_text("name: kinh\nscript: vietnamese\ncorpus: {path: kinh.txt}")
        wait_for(lambda: "kinh" in partition_keys(url, "language"))
        launched("build_language", "kinh")
        assert "adapted_checkpoint" in ended("run_arm", "kinh|add")["steps"]

        shutil.copy(model(seed=1) / "model.safetensors", "base")
        again = ended("run_arm", "hindi|add")
        assert "adapted_ability_report" in again["steps"] and len(stored("adapted")) == 2
        overview = project / ".tokext/overview.html"
        wait_for(lambda: overview.read_text(encoding="utf-8").count('"weights">same<') == 2, 600)
        assert shows("assets/comparison?view=partitions&partition=hindi", "add: pass")
        assert "trained on an earlier base" in (project / ".tokext/reports/hindi.html").read_text(encoding="utf-8")
        assert shows("assets/adapted_ability_report?view=partitions&partition=hindi|add", "Up to date")

        append("tokext.yaml", "pretokenizer: keep\n")
        ended("check_arm", "hindi|add")
        stale = "Stale: pretokenizer (auto -> keep)"
        wait_for(lambda: shows("assets/bpb_report?view=partitions&partition=hindi|add", stale))

        (project / "kinh.txt").unlink()
        launched("build_arm", "kinh", "add")
        assert shows(f"runs/{ended('build_arm', 'kinh|add', 'FAILURE')['runId']}", "corpus.path: no file matches")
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
