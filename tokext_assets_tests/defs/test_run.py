import shutil
import signal
from pathlib import Path

import dagster as dg
import duckdb
import pytest

from tokext_assets.config.project import Project
from tokext_assets.defs.instance import open_instance
from tokext_assets_tests.bases import SMOL
from tokext_assets_tests.conftest import CORPORA, ENGLISH, HINDI, VIETNAMESE, lines, needs_corpora, write_lines
from tokext_assets_tests.defs.conftest import append


def artifacts():
    return {kind.name: len(list(kind.iterdir())) for kind in Path(".tokext/artifacts").iterdir()}


def test_the_graph_loads_with_its_partitions():
    from tokext_assets.definitions import defs

    dg.Definitions.validate_loadable(defs)
    graph = defs.resolve_asset_graph()
    parents = {key.path[0]: {p.path[0] for p in graph.get(key).parent_keys} for key in graph.get_all_asset_keys()}
    assert parents["extended_tokenizer"] == {"corpus", "base_tokenizer"}
    assert parents["resized_checkpoint"] == {"extended_tokenizer", "base_weights"}
    assert parents["comparison"] == parents["warehouse"] == {"fertility_report", "bpb_report"}
    assert graph.get(dg.AssetKey("bpb_report")).partitions_def.partition_dimension_names == ["language", "method"]


def test_a_run_lands_in_dagster_and_duckdb_and_redoes_only_what_changed(project, tokext, sql, model, compared):
    assert "reuse" not in tokext("run", "hindi", "--dry-run").out and not Path(".tokext/artifacts").exists()
    printed = tokext("run", "Hindi").out
    assert all(f"hindi/{method} checkpoint: " in printed for method in ("add", "replace", "expand"))
    first = artifacts()
    assert first == {"corpus": 2, "word_counts": 1, "tokenizer": 3, "checkpoint": 3, "fertility": 8, "bpb": 8}

    rows = sql("select * from bpb")
    arms = {
        ("hindi", method, name) for method in ("base", "add", "replace", "expand") for name in ("heldout", "reference")
    }
    assert len(rows) == 8 and {(row["language"], row["method"], row["eval_set"]) for row in rows} == arms
    assert all(row[f"{key}_fingerprint"] for row in rows for key in ("corpus", "base", "tokenizer", "checkpoint"))
    assert sql("select max(vs_base) < -0.35 as saves from fertility where eval_set = 'heldout'") == [{"saves": True}]
    summed = (
        "select sum(nats) / sum(bytes) / ln(2) as bpb from bpb_documents where method = 'add' and eval_set = 'heldout'"
    )
    add = next(row for row in rows if (row["method"], row["eval_set"]) == ("add", "heldout"))
    assert sql(summed)[0]["bpb"] == pytest.approx(add["bpb"])

    with open_instance(Project.here()) as instance:
        assert all(instance.get_run_by_id(row["run_id"]).is_success for row in rows)
        assert instance.get_materialized_partitions(dg.AssetKey("bpb_report")) == {
            "hindi|add",
            "hindi|replace",
            "hindi|expand",
        }
        shown = instance.get_latest_materialization_event(dg.AssetKey("extended_tokenizer")).asset_materialization
        assert shown.metadata["tokens_spliced"].value == 200 and "after" in shown.metadata["sample_segmentations"].value
        checks = instance.all_logs(add["run_id"], dg.DagsterEventType.ASSET_CHECK_EVALUATION)
        assert {e.dagster_event.event_specific_data.check_name for e in checks} == {
            "token_reduction",
            "unused_new_tokens",
            "reference_bpb",
        }
        assert instance.fetch_observations(dg.AssetKey("base_weights"), 1).records

    (project / "base/README.md").write_text("touched")
    shutil.copy(HINDI, project / "hindi.txt")
    assert "build" not in tokext("run", "hindi", "--dry-run").out
    tokext("run", "hindi")
    assert artifacts() == first and sql("select * from bpb") == rows

    shutil.copy(model(seed=1) / "model.safetensors", project / "base")
    assert {tuple(arm["stale"]) for arm in compared()["arms"]} == {("the base's weights",)}
    tokext("run", "hindi", "--method", "add")
    assert artifacts() == first | {"checkpoint": 4, "bpb": 12}
    assert sql("select count(*) as n, sum(is_latest::int) as latest from bpb where method = 'add'") == [
        {"n": 4, "latest": 2}
    ]
    assert [row["changed"] for row in compared("hindi", "--history", "add")] == [[], [], ["the base's weights"]]
    tables = [
        [row["method"] for row in table["rows"]] for table in compared()["tables"] if table["eval_set"] == "heldout"
    ]
    assert tables == [["base", "add"], ["base", "expand", "replace"]]


def test_overrides_stay_with_their_partition_until_its_next_run(project, tokext, refusal, compared):
    def budgets():
        return {arm["method"]: (arm["tokens_spliced"], arm["stale"]) for arm in compared()["arms"]}

    tokext("run", "hindi", "--method", "add", "--until", "tokenizer", extension_size=50)
    tokext("run", "hindi", "--method", "expand", "--until", "tokenizer", extension_size=60)
    assert "no file matches" in refusal("run", "hindi", corpus__path="absent.txt")
    assert budgets() == {"add": (50, []), "expand": (60, [])} and "checkpoint" not in artifacts()
    assert any("tokens_spliced differ" in flag for flag in compared()["flags"])
    tokext("run", "hindi", "--method", "add", "--until", "tokenizer")
    append(project / "tokext.yaml", "pretokenizer: keep\n")
    assert budgets()["add"] == (200, ["pretokenizer (auto -> keep)"])


def test_one_failed_arm_hides_no_other(project, tokext, sql):
    append(project / "tokext.yaml", "recipes:\n  add: {corpus: {min_frequency: 99999}}\n")
    outcome = tokext("run", "hindi", "--until", "tokenizer", status=2)
    assert (
        outcome.err.count("error: ") == 1 and "0 tokens were spliced" in outcome.err and "Traceback" not in outcome.err
    )
    assert {row["method"] for row in sql("select method from fertility")} == {"base", "replace", "expand"}


def test_a_mix_is_one_checkpoint_with_results_for_each_member(project, tokext, sql):
    (project / "languages").mkdir()
    (project / "languages/pair.yaml").write_text("name: pair\nmix: {hindi: 1, vietnamese: 1}")
    (project / "languages/broken.yaml").write_text("name: [")
    keys = {
        "corpora__vietnamese__path": write_lines(project / "vi.txt", VIETNAMESE),
        "init": "{method: calibrated, calibrated: {tokens: 300}}",
    }
    assert "broken.yaml" in tokext("run", "pair", "--method", "add", **keys).err
    assert artifacts()["checkpoint"] == 1
    rows = sql("select eval_set, eval_language from bpb where language = 'pair' and method = 'add'")
    assert [tuple(row.values()) for row in rows] == [
        ("hindi/heldout", "hindi"),
        ("vietnamese/heldout", "vietnamese"),
        ("reference", "english"),
    ]


def test_named_sets_report_parity_and_overlap(project, tokext, sql, compared):
    write_lines(project / "news.txt", [*lines(HINDI)[:39], "यह वाक्य प्रशिक्षण के पाठ में कहीं नहीं आता है।"])
    append(project / "tokext.yaml", f"evaluation_sets:\n  news: {{path: news.txt, parallel: {{path: {ENGLISH}}}}}\n")
    tokext("run", "hindi", "--method", "add", "--until", "tokenizer")
    base, add = sql("select parity, overlapping_docs from fertility where eval_set = 'news'")
    assert base["parity"] > add["parity"] > 1 and 30 <= add["overlapping_docs"] <= 39
    assert any("news overlaps the training text" in flag for flag in compared()["flags"])
    assert any("bundled English sample" in flag for flag in compared()["flags"])


def test_the_verdict_is_the_exit_status_and_a_trained_checkpoint_joins_its_arm(project, tokext, refusal, compared):
    tokext("run", "hindi", "--method", "add", "--until", "tokenizer")
    assert "incomplete" in tokext("compare", "hindi", "--check", status=1).out
    checkpoint = tokext("run", "hindi", "--method", "add").out.split("checkpoint: ")[1].strip()
    assert "Take add" in tokext("compare", "hindi", "--check").out
    arm, (base, add) = compared()["arms"][0], compared()["tables"][0]["rows"]
    assert 0.98 < arm["serving_gain_estimate"] / (base["tokens"] / add["tokens"]) < 1

    tokext("score", "hindi", shutil.copytree(checkpoint, project / "step-100"), "--method", "add")
    trained = compared()["tables"][0]["rows"][2]
    assert (trained["method"], trained["label"], trained["bpb"]) == ("add", "step-100", add["bpb"])
    assert "does not have the tokenizer of hindi/add" in refusal("score", "hindi", "base", "--method", "add")

    (project / "tokext.yaml").write_text(
        (project / "tokext.yaml").read_text() + "thresholds: {min_token_reduction: 0.99}"
    )
    assert "at least 99%" in tokext("compare", "hindi", "--check", status=1).out
    tokext("run", "hindi", "--method", "add", "--until", "tokenizer", extension_size=90)
    assert compared()["tables"][0]["rows"][1]["bpb"] is None
    assert any("earlier tokenizer" in flag for flag in compared()["flags"])


def test_the_warehouse_is_read_only_and_survives_a_reader_and_its_loss(project, tokext, refusal, sql):
    assert "no results yet" in refusal("sql", "select 1")
    tokext("run", "hindi", "--method", "add", "--until", "tokenizer")
    for query in ("drop table fertility", "copy fertility to 'leak.csv'", "select nothing"):
        assert "the query failed" in refusal("sql", query)
    with duckdb.connect(".tokext/warehouse.duckdb") as notebook:
        tokext("run", "hindi", "--method", "expand", "--until", "tokenizer")
        assert notebook.execute("select count(*) from fertility").fetchall() == [(4,)]
    rows = sql("select * from fertility")
    Path(".tokext/warehouse.duckdb").write_text("damaged")
    assert len(rows) == 6 and sql("select * from fertility") == rows


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["run", "klingon"], "unknown language"),
        (["run", "hindi", "--method", "ad"], "Did you mean 'add'"),
        (["run", "hindi", "extention_size=3"], "Did you mean 'extension_size'"),
        (["run", "hindi", "base_model=./absent"], "does not exist"),
        (["run", "extension_size=3"], "no language"),
        (["compare", "hindi"], "no results for hindi"),
    ],
)
def test_refusals(project, refusal, arguments, expected):
    assert expected in refusal(*arguments)


def test_the_documented_queries_run(project, tokext, sql):
    tokext("run", "hindi", "--method", "add")
    page = (Path(__file__).parents[2] / "docs/storage.md").read_text(encoding="utf-8")
    queries = [block.split("```")[0].split("\n", 1)[1] for block in page.split("```sql\n")[1:]]
    assert len(queries) == 3 and all(map(sql, queries))


def test_a_base_that_changes_during_a_build_stores_nothing(project, tokext, model, monkeypatch):
    from tokext_assets.embeddings import resize

    def with_new_weights(job, folder, original=resize.resize_checkpoint):
        shutil.copy(model(seed=1) / "model.safetensors", project / "base")
        original(job, folder)

    monkeypatch.setattr(resize, "resize_checkpoint", with_new_weights)
    assert "changed while it was being read" in tokext("run", "hindi", "--method", "add", status=2).err
    assert artifacts()["checkpoint"] == 0


def test_an_interrupt_stops_every_arm(project, tokext, monkeypatch):
    from tokext_assets.vocab import extend

    monkeypatch.setattr(extend, "extend_tokenizer", lambda *_: signal.raise_signal(signal.SIGINT))
    assert "hindi/replace" not in tokext("run", "hindi", status=130).err


@needs_corpora
def test_on_real_text_each_arm_saves_over_35_percent_on_news(tokext, sql):
    hindi, english = CORPORA / "hindi", CORPORA / "english/train.jsonl.gz"
    keys = {"corpus__path": hindi / "train.jsonl.gz", "evaluation_sets__news__path": hindi / "ntrex.txt"}
    tokext(
        "run",
        "hindi",
        "--until",
        "tokenizer",
        base_model=SMOL,
        extension_size=2000,
        reference_corpus__path=english,
        **keys,
    )
    rows = sql("select vs_base, overlapping_docs from fertility where eval_set = 'news' and method != 'base'")
    assert len(rows) == 3 and all(row["vs_base"] < -0.35 and not row["overlapping_docs"] for row in rows)
