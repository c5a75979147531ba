"""The warehouse answers what `compare` does, and `compare` asks the warehouse."""

import json
import shutil
from pathlib import Path

import duckdb
import pytest

import tokext_assets
from tokext_assets.evaluation import readiness
from tokext_assets.evaluation.verdict import Check
from tokext_assets.pipeline.store import results
from tokext_assets.pipeline.warehouse import lineage
from tokext_assets_tests.conftest import VIETNAMESE, append, build, shuffled, write_lines
from tokext_assets_tests.test_docs import blocks
from tokext_assets_tests.training.conftest import SHORT

pytestmark = pytest.mark.usefixtures("project")
TIMED = {"enabled": True, "engine": "transformers", "texts": 2, "prompt_tokens": 16, "written_tokens": 4}


def test_each_checkpoint_has_one_row_that_agrees_with_the_comparison(sql, compared):
    build("add", adapt=SHORT | {"control": True}, serving=TIMED)
    build("expand", until="tokenizer")
    tokext_assets.export("hindi", "out", "add")
    tokext_assets.score("hindi", "out", "add", label="mine")
    rows, found = {row["stage"]: row for row in sql("from checkpoints")}, compared()
    assert len(sql("from checkpoints")) == len(found["checkpoints"]) == 5 and rows["tokenizer"]["recipe"] == "expand"
    arm, figures = found["arms"][0], {r["label"]: r for r in found["tables"][0]["rows"] if r["method"] == "add"}
    for stage in ("resized", "adapted", "control", "scored"):
        row, judged = rows[stage], arm.get(stage) or arm["scored_checkpoints"][0]
        own, scores = figures[judged.get("label")], judged["abilities"]["sets"][0]["arm"]
        assert (row["readiness"], row["readiness_reason"]) == (judged["readiness"], judged["readiness_reason"])
        assert (row["bpb"], row["bpb_vs_base"]) == (own["bpb"], own["bpb_vs_base"]["value"])
        assert (row["tokens_saved"], row["copy_score"]) == (-own["tokens_vs_base"]["value"], scores["copy_score"])
        assert row["is_latest"] and not row["is_stale"] and row["is_recommended"] == (stage == "adapted")
    assert rows["resized"]["verdict"] == arm["verdict"] == "pass" and rows["resized"]["speedup"] is None
    assert rows["adapted"]["timed_precision"] == "float32"
    assert rows["adapted"]["speedup"] == (arm["serving_gain"] or {}).get("value")

    (timing,) = sql("from lineage where kind = 'serving'")
    assert timing["checkpoint_fingerprint"] == rows["adapted"]["checkpoint_fingerprint"]
    assert sql("select count(*) as n from lineage") == [{"n": len(results.Results(Path(".tokext")).files())}]


def test_an_edit_reaches_the_view_and_a_replaced_checkpoint_keeps_only_its_figures(sql):
    def states():
        return [
            tuple(row.values())
            for row in sql("select verdict, is_stale, stale_reason from checkpoints order by result_id")
        ]

    build("add")
    settings = Path("tokext.yaml").read_text()
    assert states() == [("pass", False, None)]
    append("tokext.yaml", "thresholds: {min_token_reduction: 0.99}\n")
    assert states() == [("fail", False, None)]
    Path("tokext.yaml").write_text(settings.replace("size: 200", "size: 90"))
    assert states() == [("incomplete", True, "extension_size (200 -> 90)")]
    build("add")
    assert states() == [(None, True, "its arm has built another since"), ("pass", False, None)]
    with duckdb.connect(".tokext/warehouse.duckdb", read_only=True) as notebook:
        assert notebook.sql("select count(bpb), count(verdict) from checkpoints").fetchall() == [(2, 1)]


def test_compare_opens_no_result_file_unless_the_warehouse_cannot_be_written(compared, tokext, monkeypatch):
    build("add", "expand")
    first = compared()
    append("tokext.yaml", "thresholds: {min_token_reduction: 0.99}\n")
    with monkeypatch.context() as patch:
        patch.setattr(results, "read_versioned", lambda *_: pytest.fail("a result file was read"))
        assert compared()["tables"] == first["tables"] and compared()["arms"][0]["verdict"] == "fail"
        assert [row["recipe"] for row in compared("hindi", "--method", "expand")["checkpoints"]] == ["expand"]
    Path(".tokext/warehouse.duckdb").unlink()
    Path(".tokext/warehouse.duckdb").mkdir()
    said = tokext("compare", "hindi", "--json")
    assert "read from the result files" in said.err and json.loads(said.out)["tables"] == first["tables"]


def test_the_manuals_queries_and_the_page_of_every_language(sql, tokext, refusal, model, monkeypatch):
    """No random model is ready, so here a checkpoint's abilities pass unless it has 120 new tokens."""
    monkeypatch.setattr(
        readiness,
        "ability_checks",
        lambda record, _: [Check("all", None, None, bool(record) and record.method != "add-120", "all")],
    )
    of_abilities = lineage._of_abilities  # Nor does what it writes tell of its speed.
    monkeypatch.setattr(lineage, "_of_abilities", lambda record: of_abilities(record) | {"writing_gain": None})
    append("tokext.yaml", "thresholds: {max_reference_bpb_increase: 0.5}\n")
    corpus = {"path": str(write_lines(Path("vi.txt"), shuffled(VIETNAMESE, 60)))}
    build("add-20", "add-60", "add-120")
    build("add-20", language="vietnamese", corpus=corpus)
    before = {row["recipe"]: row["bpb"] for row in sql("from checkpoints where language = 'hindi'")}
    shutil.copy(model(seed=1) / "model.safetensors", "base")
    build("add-20", "add-60", "add-120")

    fastest, of_corpus, changes, *others = map(sql, blocks("storage.md", "sql"))
    (best,) = sql("select max(estimated_speedup) as speed from checkpoints where readiness = 'ready'")
    assert [(row["language"], row["estimated_speedup"]) for row in fastest] == [("hindi", best["speed"])]
    assert fastest[0]["recipe"] == "add-60"  # add-120 is faster and not ready, and the other language is stale.
    assert len(of_corpus) == 3 * (1 + 2 * 2) and {row["language"] for row in of_corpus} == {"hindi"}
    after = {row["recipe"]: row["bpb"] for row in sql("from checkpoints where language = 'hindi' and is_latest")}
    bits = {row["recipe"]: (row["before"], row["after"]) for row in changes if row["figure"] == "bpb"}
    assert bits == {name: (before[name], after[name]) for name in before} and before != after
    assert len(others) == 2 and all(others)

    grid = tokext("compare", "--html", "all.html").out.splitlines()
    assert grid[0].startswith("Languages with a model that is ready to use: 1 of 2. Stale checkpoints: 1 of 4")
    assert grid[2].split() == ["language", "add-120", "add-20", "add-60"] and "unknown (stale)" in grid[5]
    assert f"{before['add-20']:.3f} → {after['add-20']:.3f}" in Path("all.html").read_text(encoding="utf-8")
    assert len(tokext_assets.compare()["checkpoints"]) == 4 and "Name one" in refusal("compare", "--check")
