"""`tokext run`, through a real Dagster instance."""

import errno
import json
import re
import shutil
import signal
from pathlib import Path
from unittest.mock import Mock

import dagster as dg
import pytest

import tokext_assets
from tokext_assets.config.project import Project
from tokext_assets.defs import steps
from tokext_assets.defs.instance import home_for_dagster, open_instance
from tokext_assets.defs.local import LocalRuns
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.bases import SMOL
from tokext_assets_tests.conftest import CORPORA, append, build, needs_corpora, stored
from tokext_assets_tests.defs.conftest import definitions


def test_the_graph_loads_with_its_partitions_and_everything_is_described():
    dg.Definitions.validate_loadable(defs := definitions())
    graph = defs.resolve_asset_graph()
    parents = {key.path[0]: {p.path[0] for p in graph.get(key).parent_keys} for key in graph.get_all_asset_keys()}
    assert parents["corpus"] == {"language"} and parents["extended_tokenizer"] == {
        "corpus",
        "base_tokenizer",
        "base_fluency",
    }
    assert parents["resized_checkpoint"] == {"extended_tokenizer", "base_weights"}
    assert parents["adapted_checkpoint"] == {"resized_checkpoint", "ability_report", "verdict"}
    assert parents["comparison"] == parents["warehouse"] == {name for name in parents if name.endswith("_report")}
    assert graph.get(dg.AssetKey("bpb_report")).partitions_def.partition_dimension_names == ["language", "method"]
    assert graph.get(dg.AssetKey("extended_tokenizer")).code_version == str(TOKENIZER.version)
    jobs = [job for job in defs.resolve_all_job_defs() if not job.name.startswith("__")]
    assert [each for each in (*graph.asset_nodes, *jobs, *defs.sensors) if not each.description] == []


def test_only_dagsters_public_names_are_imported():
    root = Path(tokext_assets.__file__).parent
    files = [*root.rglob("*.py"), *(root.parent / "deploy").rglob("*.yaml")]
    private = re.compile(r"\b(?:dagster\w*|dg)(?:\.\w+)*\._\w|from dagster\w*(?:\.\w+| import .*\b_)")
    assert all(map(private.search, ["from dagster._core import x", "dg._check", "from dagster import _seven"]))
    assert len(files) > 100 and [path.name for path in files if private.search(path.read_text(encoding="utf-8"))] == []


def test_a_run_lands_in_dagster_and_duckdb(project, tokext, sql):
    assert "reuse" not in tokext("run", "hindi", "--dry-run").out and not Path(".tokext/artifacts").exists()
    Path("languages").mkdir()
    Path("languages/broken.yaml").write_text("name: [")
    outcome = tokext("run", "Hindi", "--method", "add", "--method", "add-60-baseline", bpb__max_docs=3)
    assert all(f"hindi/{method} checkpoint: " in outcome.out for method in ("add", "add-60-baseline"))
    assert "broken.yaml" in outcome.err and len(stored("checkpoint")) == 2

    rows = sql("select * from bpb")
    arms = {("hindi", m, name) for m in ("base", "add", "add-60-baseline") for name in ("heldout", "reference")}
    assert len(rows) == 6 and {(row["language"], row["method"], row["eval_set"]) for row in rows} == arms
    assert all(row[f"{key}_fingerprint"] for row in rows for key in ("corpus", "base", "tokenizer", "checkpoint"))
    assert sql("select max(vs_base) < -0.35 as saves from fertility where eval_set = 'heldout'") == [{"saves": True}]
    summed = (
        "select sum(nats) / sum(bytes) / ln(2) as bpb from bpb_documents where method = 'add' and eval_set = 'heldout'"
    )
    add = next(row for row in rows if (row["method"], row["eval_set"]) == ("add", "heldout"))
    assert sql(summed)[0]["bpb"] == pytest.approx(add["bpb"])

    with open_instance(Project.here()) as instance:
        assert all(instance.get_run_by_id(row["run_id"]).is_success for row in rows)
        assert instance.get_materialized_partitions(dg.AssetKey("bpb_report")) == {"hindi|add", "hindi|add-60-baseline"}
        shown = instance.get_latest_materialization_event(dg.AssetKey("extended_tokenizer")).asset_materialization
        assert shown.metadata["tokens_spliced"].value == 60 and "after" in shown.metadata["sample_segmentations"].value
        checks = instance.all_logs(add["run_id"], dg.DagsterEventType.ASSET_CHECK_EVALUATION)
        names = {event.dagster_event.event_specific_data.check_name for event in checks}
        usual = {
            "token_reduction",
            "unused_new_tokens",
            "reference_bpb",
            "verified",
            "up_to_date",
        }  # Abilities are undecided.
        assert names == usual | {"token_increase", "earlier_bpb", "parameters_saved"}
        assert instance.fetch_observations(dg.AssetKey("base_weights"), 1).records

        run = instance.get_run_by_id(add["run_id"])
        assert run.run_config["resources"]["settings"]["config"]["overrides"] == {"bpb": {"max_docs": 3}}
        assert (run.tags["tokext/extension_size"], run.tags["tokext/engine"]) == ("200", "subword")
        (settings,) = (e.user_message for e in instance.all_logs(run.run_id) if "The settings of" in e.user_message)
        assert "max_docs: 3" in settings and "heldout_fraction: 0.2" in settings


def test_a_run_keeps_its_settings_whatever_happens_beside_it(project, tokext, monkeypatch, grid):
    """After each of its Dagster runs, another run builds the same arm at another budget, and the file is edited."""
    settings = Path("tokext.yaml").read_text()

    def then_another(*arguments, original=LocalRuns.launch):
        succeeded = original(*arguments)
        Path("tokext.yaml").write_text(settings + "pretokenizer: keep\n")
        build("add", until="tokenizer", extension_size=35)
        return succeeded

    monkeypatch.setattr(LocalRuns, "launch", then_another)
    printed = tokext("run", "hindi", "--method", "add", "--until", "tokenizer", extension_size=20).out
    asked = "select vs_base from fertility where method = 'add' and role = 'heldout' order by tokens_spliced limit 1"
    assert printed.startswith(f"add needs {-json.loads(tokext('sql', asked, '--json').out)[0]['vs_base']:.0%} fewer")
    summary = Path(printed.split("tokenizer: ")[1].strip(), "summary.json").read_text()
    assert '"tokens_spliced": 20' in summary and '"requested": "auto"' in summary
    assert grid()["add"] == ("fresh", "tokenizer")


def test_arms_run_side_by_side_and_status_tells_fresh_stale_failed_and_missing_apart(project, tokext, grid, model, sql):
    assert "missing, under every recipe: amharic" in tokext("status").out
    build("add", extension_size=60)
    recipes = "recipes:\n  expand: {corpus: {min_frequency: 99999}}\n  typo: {methd: add}\n"
    append("tokext.yaml", f"  wide: {{max_concurrent_runs: 2}}\n{recipes}")
    arguments = ["hindi", "--method", "expand", "--method", "replace", "--until", "tokenizer", "--profile", "wide"]
    outcome = tokext("run", *arguments, status=2, extension_size=60)
    assert outcome.err.count("error: ") == 1 and "0 tokens were" in outcome.err and "Traceback" not in outcome.err
    assert "learning tokens" not in outcome.err  # Other processes said that.
    assert {row["method"] for row in sql("select method from fertility")} == {"base", "add", "replace"}
    found = grid()
    assert [found[method] for method in ("add", "replace", "typo")] == [
        ("fresh", "bpb"),
        ("fresh", "tokenizer"),
        ("missing", None),
    ]
    assert found["expand"][0] == "failed" and found["expand"][2].startswith("extended_tokenizer: 0 tokens")

    shutil.copy(model(seed=1) / "model.safetensors", "base")
    printed = tokext("status").out
    assert "hindi/add stale: the base's weights" in printed and "overrides: extension_size=60" in printed
    assert "problem: tokext.yaml (recipe typo)" in printed and "fresh (not built: BPB, abilities)" in printed
    build("expand", until="tokenizer", corpus={"min_frequency": 0})
    assert grid()["expand"] == ("fresh", "tokenizer")
    outcome = tokext("run", "hindi", "--until", "corpus", status=2)
    assert "recipe typo" in outcome.err and "hindi/add overrides" not in tokext("status").out  # The others still ran.


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["run", "klingon"], "unknown language"),
        (["run", "hindi", "--method", "ad"], "Did you mean 'add'"),
        (["run", "hindi", "--method", "add-refin"], "such as add-300"),
        (["run", "hindi", "--method", "add-0"], "add-0: extension_size: 0 learns nothing"),
        (["run", "hindi", "--method", "add-300", "extension_size=400"], "add-300 sets extension_size=300"),
        (["run", "hindi", "--until", "tokeniser"], "Did you mean 'tokenizer'"),
        (["run", "hindi", "extention_size=3"], "Did you mean 'extension_size'"),
        (["run", "hindi", "method=add"], "--method NAME"),
        (["run", "hindi", "base_model=./absent"], "does not exist"),
        (["run", "extension_size=3"], "no language"),
        (["run", "hindi", "--profile", "fa"], "Did you mean 'far'"),
        (["run", "hindi", "--profile", "far"], "has no url"),
        (["compare", "hindi"], "no results for hindi"),
    ],
)
def test_refusals(project, refusal, arguments, expected):
    append("tokext.yaml", "  far: {executor: kubernetes}\n")
    assert expected in refusal(*arguments)


@pytest.mark.parametrize(
    ("error", "failures", "attempts"),
    [
        (OSError(errno.ESTALE, "Stale file handle"), 2, 3),
        (ConnectionResetError("lost https://me:hunter2secret@host/x?signature=hunter2secret"), 9, 4),
        (OSError(errno.ENOSPC, "No space left on device"), 9, 1),
    ],
)
def test_only_transient_errors_are_retried(instance, monkeypatch, capsys, error, failures, attempts):
    calls = []

    def flaky(*arguments, original=TOKENIZER.build):
        calls.append(arguments)
        if len(calls) <= failures:
            raise error
        original(*arguments)

    monkeypatch.setattr(TOKENIZER, "build", flaky)
    monkeypatch.setattr(steps, "RETRY_SECONDS", (0, 0, 0))
    runs = LocalRuns(Project.here(), instance)
    assert runs.launch("build_arm", "hindi|add", ["corpus", "extended_tokenizer"]) == (attempts > failures)
    assert (len(calls), len(runs.mistakes), runs.crashes) == (attempts, attempts <= failures, [])
    assert "hunter2" not in str(runs.mistakes) + capsys.readouterr().err
    assert not [path for path in Path(".tokext").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_the_log_shows_a_mistake_without_frames_and_a_fault_with_them(instance, monkeypatch):
    for error in (UserError("check the corpus"), KeyError("a fault")):
        monkeypatch.setattr(TOKENIZER, "build", Mock(side_effect=error))
        LocalRuns(Project.here(), instance).launch("build_arm", "hindi|add", ["corpus", "extended_tokenizer"])
        (entry,) = instance.all_logs(instance.get_runs(limit=1)[0].run_id, dg.DagsterEventType.STEP_FAILURE)
        assert ('File "' in entry.dagster_event.step_failure_data.error.to_string()) == isinstance(error, KeyError)


def test_an_interrupt_stops_every_arm(project, tokext, monkeypatch):
    monkeypatch.setattr("tokext_assets.vocab.extend.extend_tokenizer", lambda *_: signal.raise_signal(signal.SIGINT))
    assert "hindi/replace" not in tokext("run", "hindi", status=130).err


def test_dagster_keeps_its_settings_under_a_folder_with_brackets(tmp_path):
    project = Project(tmp_path / "runs [old]")
    with open_instance(project) as instance, dg.DagsterInstance.from_config(str(home_for_dagster(project))) as of_ui:
        assert not instance.telemetry_enabled and not of_ui.telemetry_enabled
        assert "hindi" in of_ui.get_dynamic_partitions("language")


@needs_corpora
def test_on_real_text_each_arm_saves_over_35_percent_on_news(sql):
    hindi, english = CORPORA / "hindi", CORPORA / "english/train.jsonl.gz"
    texts = {
        "corpus": {"path": str(hindi / "train.jsonl.gz"), "samples": 3000},
        "reference_corpus": {"path": str(english), "samples": 3000},
        "evaluation_sets": {"news": {"path": str(hindi / "ntrex.txt")}},
    }
    build("add", "replace", "expand", until="tokenizer", base_model=SMOL, extension_size=2000, **texts)
    rows = sql("select vs_base, overlapping_docs from fertility where eval_set = 'news' and method != 'base'")
    assert len(rows) == 3 and all(row["vs_base"] < -0.35 and not row["overlapping_docs"] for row in rows)
