"""`status`, `compare` and `gc`, after settings, inputs and stored files have changed."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.store.artifacts import ArtifactStore
from tokext_assets.pipeline.store.checksums import CHECKSUMS
from tokext_assets.pipeline.store.results import Results
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.conftest import ENGLISH, HINDI, VIETNAMESE, append, build, lines, stored, write_lines

pytestmark = pytest.mark.usefixtures("project")

RESULTS = Path(".tokext/results")


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def verdicts(comparison):
    return {arm["method"]: arm["verdict"] for arm in comparison["arms"]}


def test_new_weights_redo_only_checkpoints_and_bpb_and_a_stale_arm_does_not_pass(tokext, sql, model, compared):
    build("add", "replace", "expand")
    first = {
        kind: len(stored(kind)) for kind in ("corpus", "word_counts", "tokenizer", "checkpoint", "fertility", "bpb")
    }
    assert list(first.values()) == [2, 1, 3, 3, 12, 8]
    rows = sql("select * from bpb")
    Path("base/README.md").write_text("touched")
    shutil.copy(HINDI, "hindi.txt")
    assert "build" not in tokext("run", "hindi", "--method", "add", "--method", "replace", "--dry-run").out
    build("add", "replace", "expand")
    assert {kind: len(stored(kind)) for kind in first} == first and sql("select * from bpb") == rows
    assert "Take add" in tokext("compare", "hindi", "--method", "add", "--check").out

    shutil.copy(model(seed=1) / "model.safetensors", "base")
    changed = ["the base's weights", "the evaluation text"]  # The base writes the reference text.
    assert all((arm["verdict"], arm["stale"]) == ("incomplete", changed) for arm in compared()["arms"])
    assert "No arm is recommended while" in tokext("compare", "hindi", "--method", "add", "--check", status=1).out
    build("add")
    assert {kind: len(stored(kind)) for kind in first} == first | {"checkpoint": 4, "fertility": 14, "bpb": 12}
    assert sql("select count(*) as n, sum(is_latest::int) as latest from bpb where method = 'add'") == [
        {"n": 4, "latest": 2}
    ]
    assert [row["changed"] for row in compared("hindi", "--history", "add")] == [[], [], changed]
    found = compared()
    tables = [[row["method"] for row in table["rows"]] for table in found["tables"] if table["eval_set"] == "heldout"]
    assert tables == [["base", "add"], ["base", "expand", "replace"]] and found["recommendation"]["method"] == "add"


def test_an_arm_whose_recipe_is_gone_is_judged_by_the_projects_thresholds(compared):
    settings = Path("tokext.yaml").read_text() + "thresholds: {min_token_reduction: 0.75}\n"
    Path("tokext.yaml").write_text(settings + "recipes: {small: {method: add, extension_size: 60}}")
    build("small")
    Path("tokext.yaml").write_text(settings)
    found = compared()
    assert verdicts(found) == {"small": "fail"} and found["recommendation"]["method"] is None
    assert found["arms"][0]["checks"][0]["threshold"] == 0.75 and found["arms"][0]["checks"][0]["value"] > 0.2
    Path("tokext.yaml").write_text("thresholds: [")
    assert verdicts(compared()) == {"small": "incomplete"}


def test_overrides_stay_with_their_partition_until_its_next_run(refusal, compared):
    def budgets():
        return {arm["method"]: (arm["tokens_spliced"], arm["stale"]) for arm in compared()["arms"]}

    build("add", until="tokenizer", extension_size=50)
    build("expand", until="tokenizer", extension_size=60)
    assert "no file matches" in refusal("run", "hindi", corpus__path="absent.txt")
    assert budgets() == {"add": (50, []), "expand": (60, [])} and not stored("checkpoint")
    assert any("numbers of new tokens differ" in flag for flag in compared()["flags"])
    build("add", until="tokenizer")
    append("tokext.yaml", "pretokenizer: keep\n")
    assert budgets()["add"] == (200, ["pretokenizer (auto -> keep)"])


@pytest.mark.usefixtures("short_fit")
def test_a_mix_is_one_checkpoint_with_results_for_each_member(sql):
    Path("languages").mkdir()
    Path("languages/pair.yaml").write_text("name: pair\nmix: {hindi: 1, vietnamese: 1}")
    corpora = {"vietnamese": {"path": str(write_lines(Path("vi.txt"), VIETNAMESE))}}
    build("add", language="pair", corpora=corpora, init={"method": "calibrated", "calibrated": {"tokens": 300}})
    assert len(stored("checkpoint")) == 1
    rows = sql("select eval_set, eval_language from bpb where language = 'pair' and method = 'add'")
    assert [tuple(row.values()) for row in rows] == [
        ("hindi/heldout", "hindi"),
        ("vietnamese/heldout", "vietnamese"),
        ("reference", "reference"),
    ]


def test_named_sets_report_parity_and_overlap(sql, compared):
    write_lines(Path("news.txt"), [*lines(HINDI)[:39], "यह वाक्य प्रशिक्षण के पाठ में कहीं नहीं आता है।"])
    append("tokext.yaml", f"evaluation_sets:\n  news: {{path: news.txt, parallel: {{path: {ENGLISH}}}}}\n")
    build("add", until="tokenizer")
    base, add = sql("select parity, docs, overlapping_docs from fertility where eval_set = 'news'")
    assert base["parity"] > add["parity"] > 0 and 30 <= add["overlapping_docs"] <= 39
    assert base["docs"] == add["docs"] == 40 - add["overlapping_docs"]
    assert any("of news overlap the training text, and are left out" in flag for flag in compared()["flags"])
    assert any("bundled English sample" in flag for flag in compared()["flags"])


def test_the_verdict_is_the_exit_status_and_a_trained_checkpoint_joins_its_arm(tokext, refusal, compared, model):
    build("add", until="tokenizer")
    assert "incomplete" in tokext("compare", "hindi", "--check", status=1).out
    checkpoint = build("add").folder(CHECKPOINT)
    assert "Take add" in tokext("compare", "hindi", "--check").out
    arm, (base, add) = compared()["arms"][0], compared()["tables"][0]["rows"]
    assert 0.8 < arm["serving_gain_estimate"] / (base["tokens"] / add["tokens"]) < 1

    tokext("score", "hindi", shutil.copytree(checkpoint, "step-100"), "--method", "add")
    trained = compared()["tables"][0]["rows"][2]
    assert (trained["method"], trained["label"], trained["bpb"]) == ("add", "step-100", add["bpb"])
    assert "does not have the tokenizer of hindi/add" in refusal("score", "hindi", model("gemma"), "--method", "add")

    append("tokext.yaml", "thresholds: {min_token_reduction: 0.99}")
    assert "at least 99%" in tokext("compare", "hindi", "--check", status=1).out
    build("add", until="tokenizer", extension_size=90)
    assert compared()["tables"][0]["rows"][1]["bpb"] is None
    assert any("earlier tokenizer" in flag for flag in compared()["flags"])


def test_a_base_that_changes_during_a_build_stores_nothing(model, monkeypatch):
    from tokext_assets.checkpoint import resize

    def with_new_weights(*arguments, original=resize.resize_checkpoint):
        shutil.copy(model(seed=1) / "model.safetensors", "base")
        original(*arguments)

    monkeypatch.setattr(resize, "resize_checkpoint", with_new_weights)
    with pytest.raises(UserError, match="changed while it was being read"):
        build("add")
    assert not stored("checkpoint")


@pytest.mark.parametrize("with_checksums", [True, False])
def test_every_damaged_artifact_is_named_and_built_again(grid, tokext, caplog, with_checksums):
    build("add")
    files = {"corpus": "train.parquet", "tokenizer": "tokenizer.json", "checkpoint": "model.safetensors"}
    for kind, name in files.items():
        whole = (path := stored(kind)[0] / name).read_bytes()
        path.write_bytes(whole[: len(whole) // 2 + 3])
        if not with_checksums:
            (path.parent / CHECKSUMS).unlink()
        state, _, reason = grid()["add"]
        assert state == "stale" and reason.startswith(f"its {kind} is damaged: {path.resolve()}")
        assert "build" in tokext("run", "hindi", "--method", "add", "--dry-run").out
        build("add")
        assert path.read_bytes() == whole and grid()["add"] == ("fresh", "bpb")
    (stored("checkpoint")[0] / "config.json").unlink()
    assert grid()["add"][2].endswith("config.json is missing")


def test_a_damaged_or_stray_result_is_named_and_stops_nothing_else(tokext, grid, sql, compared):
    build("add", "expand")
    good = Results(Path(".tokext")).files("hindi", "add", "bpb")[0]
    bad = {
        RESULTS / "notes.txt": "",
        RESULTS / "hindi/add/empty.json": "",
        RESULTS / "hindi/add/0-a-fertility.json": "",
        RESULTS / "hindi/add/9-a-bpb.json": good.read_text()[:500],
        RESULTS / "hindi/add/9-b-bpb.json": '{"format_version": 1}\n',
        RESULTS / "hindi/add/9-c-bpb.json": good.read_text().replace('"format_version": 1', '"format_version": 99'),
        RESULTS / "hindi/expand/9-d-bpb.json": good.read_text(),
    }
    for path, text in bad.items():
        path.write_text(text)
    printed, warned = tokext("status").out, tokext("sql", "select 1").err
    assert all(str(path) in printed and str(path) in warned for path in bad) and "newer tokext" in printed
    assert grid()["add"] == grid()["expand"] == ("fresh", "bpb") and len(sql("select * from bpb")) == 6
    assert tokext("gc").out == "Nothing to free.\n" and set(verdicts(compared()).values()) == {"pass"}

    for path in bad:
        path.unlink()
    (lost := Results(Path(".tokext")).files("hindi", "add", "fertility")[0]).unlink()
    assert grid()["add"][0] == "stale" and str(lost) in grid()["add"][2]
    assert verdicts(compared()) == {"add": "incomplete", "expand": "pass"} and len(sql("select * from fertility")) == 4
    tokext("compare", "hindi", "--method", "add", "--html", "alone.html")
    shutil.rmtree(".tokext/builds")  # As the first release left it.
    assert "hindi/add/*-fertility.json" in grid()["add"][2] and tokext("gc").out == "Nothing to free.\n"
    build("add")
    assert grid()["add"] == ("fresh", "bpb")


def test_the_dry_run_foresees_the_disk_and_gc_frees_only_what_is_superseded(project, tokext, refusal, model):
    shutil.copytree(model(hidden_size=512, num_hidden_layers=1), "base", dirs_exist_ok=True)
    foreseen = float(re.search(r"about ([\d.]+) MB", tokext("run", "hindi", "--method", "add", "--dry-run").out)[1])
    build("add")
    assert 0.7 < foreseen * 1e6 / size_of(".tokext/artifacts") < 1.5
    assert "about 0.0 MB" in tokext("run", "hindi", "--method", "add", "--dry-run").out
    append("tokext.yaml", "pretokenizer: keep\n")
    assert tokext("gc").out == "Nothing to free.\n"  # A stale arm keeps what it has.

    build("add")
    killed = Path(".tokext/artifacts/checkpoint/.0123.abc.partial")
    killed.mkdir()
    results, size = Results(project / ".tokext").history(), size_of(".tokext/artifacts")
    with ArtifactStore(project / ".tokext").unless_busy(killed):
        listed = json.loads(tokext("gc", "--dry-run", "--json").out)
    assert [item["kind"] for item in listed] == ["tokenizer", "checkpoint"] and size_of(".tokext/artifacts") == size
    Path("base").rename("away")
    assert "nothing was removed" in refusal("gc")
    Path("away").rename("base")
    tokext("gc")
    assert size - size_of(".tokext/artifacts") == sum(item["bytes"] for item in listed) and not killed.exists()
    assert Results(project / ".tokext").history() == results
    assert "build" not in tokext("run", "hindi", "--method", "add", "--dry-run").out


def test_gc_keeps_a_checkpoint_that_was_never_scored_until_there_is_a_newer_one(tokext, grid):
    first = build("add", until="checkpoint").folder(CHECKPOINT)
    append("hindi.txt", "एक और वाक्य यहाँ है।\n")
    assert "checkpoint" not in tokext("gc").out and grid()["add"][0] == "stale"
    tokext("export", "hindi", "--method", "add", "out", "--stale")
    build("add", until="tokenizer")
    tokext("gc")
    assert first.is_dir()
    second = build("add", until="checkpoint").folder(CHECKPOINT)
    tokext("gc")
    assert second.is_dir() and not first.exists()


def test_held_out_text_that_shares_its_sentences_with_training_text_is_counted(sql):
    write_lines(Path("hindi.txt"), [f"{line} {i}" for line in lines(HINDI) for i in range(3)])
    build("add", until="tokenizer")
    heldout, reference = sql("select overlapping_docs, docs from fertility where method = 'add'")
    assert heldout["overlapping_docs"] > 0.8 * heldout["docs"] and reference["overlapping_docs"] == 0


def test_a_long_document_with_no_spaces_is_cut_near_the_limit(sql):
    write_lines(Path("long.txt"), ["एक " + "".join(HINDI.read_text().split())])
    build("add", evaluation_sets={"long": {"path": "long.txt"}})
    assert 3990 < sql("select num_bytes from bpb where eval_set = 'long'")[0]["num_bytes"] <= 4000


def test_a_check_passes_only_if_its_interval_does(compared, monkeypatch):
    monkeypatch.setattr("tokext_assets.pipeline.stages.bpb.GUESSING", 2)
    build("add")
    change = compared()["tables"][1]["rows"][1]["bpb_vs_base"]
    for limit, verdict in [
        (change["high"], "pass"),
        ((change["value"] + change["high"]) / 2, "incomplete"),
        (change["low"], "fail"),
    ]:
        build("add", thresholds={"max_reference_bpb_increase": limit})
        (arm,) = compared()["arms"]
        assert arm["verdict"] == verdict and ("interval reaches" in arm["checks"][2]["description"]) == (
            verdict == "incomplete"
        )


def test_overrides_are_in_the_command_that_is_advised_and_a_run_that_drops_them_says_so(project, tokext, refusal):
    build("add", until="tokenizer", extension_size=30, special_tokens=["<a b>"])
    advised = shlex.split(refusal("export", "hindi", "--method", "add", "out").split("`")[1])[1:]
    again = tokext(*advised, "--dry-run", "--until", "tokenizer")
    assert "build" not in again.out and "does not use" not in again.err
    assert "does not use extension_size=30 " in tokext("run", "hindi", "--method", "add", "--dry-run").err


def test_a_key_outside_its_block_is_pointed_there(project, refusal):
    assert "corpus.text_field" in refusal("run", "hindi", text_field="body")
