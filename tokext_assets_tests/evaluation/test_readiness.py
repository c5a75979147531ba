"""Readiness, from a project's arms and the checkpoints that are scored under them."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import tokext_assets
from tokext_assets.config.corpus_choice import DEMO_TEXT
from tokext_assets.config.recipe import Thresholds
from tokext_assets.evaluation.abilities.findings import Benchmark, Finding
from tokext_assets.evaluation.metric import Criterion
from tokext_assets.evaluation.readiness import ability_checks, of_the_verdict, readiness_of, sentence
from tokext_assets.evaluation.results import AbilityRecord
from tokext_assets.evaluation.sequential import Estimate
from tokext_assets.evaluation.statistics import Change
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.bases import SMOL
from tokext_assets_tests.checkpoint.conftest import OUTPUT, edit_weights
from tokext_assets_tests.conftest import CORPORA, HINDI, append, build, lines, load, needs_corpora, stored, write_lines
from tokext_assets_tests.pipeline.test_conversations import CHATML, with_template


def scored(comparison, label):
    return next(each for each in comparison["arms"][0]["scored_checkpoints"] if each["label"] == label)


@pytest.mark.usefixtures("project")
def test_a_scored_checkpoint_is_judged_on_its_own_figures(tokext, compared, sql):
    broken = shutil.copytree(build("add", abilities={"texts": 8}).folder(CHECKPOINT), Path("broken"))
    edit_weights(broken, lambda tensors: tensors[OUTPUT].normal_(generator=torch.Generator().manual_seed(0)))
    said = tokext("score", "hindi", broken, "--method", "add").out
    assert "add (broken) needs training before it is used: " in " ".join(said.split())
    assert "not yet known whether it is as good" in tokext("score", "hindi", "base", "--method", "add").out

    comparison = compared()
    bad, base = scored(comparison, "broken"), scored(comparison, "base")
    assert (comparison["arms"][0]["verdict"], bad["verdict"], bad["readiness"]) == ("pass", "fail", "needs_training")
    assert "reference_bpb" in [check["name"] for check in bad["checks"] if check["passed"] is False]
    assert base["readiness"] == "unknown" and base["verdict"] == "fail"  # It saves no token, and had few items.
    for row in sql("select * from abilities where label = 'base' and method = 'add'"):
        assert [row[f"{name}_ratio"] for name in ("alone", "context", "copy", "lookup")] == pytest.approx([1] * 4)
        assert row["agreement_share"] == pytest.approx(1, abs=1e-4)
    tokext("compare", "hindi", "--check")
    tokext("compare", "hindi", "--check", "--label", "broken", status=1)
    tokext("compare", "hindi", "--check-ready", "--label", "broken", status=1)
    tokext("compare", "hindi", "--check-ready", "--label", "base", status=1)


@pytest.mark.usefixtures("project")
def test_sampling_goes_on_until_a_real_model_is_ready_and_stored_answers_are_not_asked_again(tokext, monkeypatch):
    """A random model does no task but the user's, which is to call no tool where its base calls none."""
    with_template("{{ tools }}" + CHATML)
    asked = ({"prompt": line[:20], "tools": [{"name": "f"}]} for line in lines(HINDI))
    write_lines(Path("prompts.jsonl"), map(json.dumps, asked))
    limits = dict.fromkeys(
        ("max_faulty_replies_increase", "max_language_slips_increase", "max_reference_bpb_increase"), 0.3
    )
    limits |= {"max_prediction_ratio": 1.3, "min_tasks_ratio": 0.7}
    keys = {"texts": None, "prompts_per_task": None, "prompts": "prompts.jsonl", "long_tokens": 64}
    text = {
        name: {"path": str(DEMO_TEXT / f"{file}.txt"), "heldout_fraction": 0.2}
        for name, file in (("corpus", "hindi"), ("reference_corpus", "english"))
    }
    build("add", until="tokenizer", abilities=keys | {"minutes": 0}, thresholds=limits, **text)
    assert "raise abilities.minutes" in tokext("score", "hindi", "base", "--method", "add").out
    build("add", until="tokenizer", abilities=keys, thresholds=limits, **text)
    said = tokext("score", "hindi", "base", "--method", "add").out
    assert said.startswith("add (base) saves no tokens for Hindi, is as good as its base within every margin"), said
    tokext("compare", "hindi", "--check-ready", "--label", "base")

    monkeypatch.setattr(Checkpoint, "load", None)
    build("add", until="tokenizer", abilities=keys | {"minutes": 16}, thresholds=limits, **text)
    assert tokext("score", "hindi", "base", "--method", "add").out == said


@pytest.mark.usefixtures("project")
def test_thresholds_decide_and_every_command_says_so(tokext, compared):
    append("tokext.yaml", "thresholds: {max_recall_ratio: 0.01}\n")
    said = tokext("run", "hindi", "--method", "add", "abilities.texts=8").out
    assert len(said.splitlines()) <= 20 and "is worse than its base at copying (hindi)" in said.splitlines()[0]
    reason = compared()["arms"][0]["readiness_reason"]
    assert reason.startswith("add needs training") and "copying (hindi) takes" in reason and "at most -99%)" in reason
    exported = tokext("export", "hindi", "--method", "add", "out").out
    tokext("compare", "hindi", "--check-ready", "--html", "report.html", status=1)
    assert load("out/tokext_manifest.json")["readiness"] == "needs_training"
    assert "with adapt.tokens=auto" in exported and "It is not ready to use" in compared()["recommendation"]["reason"]
    for text in (said, exported, Path("out/README.md").read_text(), Path("report.html").read_text()):
        assert reason in text.replace("&#39;", "'")


def test_only_a_whole_interval_passes_or_fails_and_no_figure_reads_as_its_limit():
    def outcome(*findings, benchmarks=()):
        able = Finding("copy", "score", 1, 1, Estimate(Change(1, 0.99, 1.01), 99, 0, 1))
        scored = SimpleNamespace(eval_set="heldout", eval_language="hindi", role="heldout", findings=[able, *findings])
        record = AbilityRecord.model_construct(sets=[scored], unmeasured=[], benchmarks=benchmarks)
        checks = ability_checks(record, Thresholds())
        return readiness_of(checks, stale=False), sentence("It", checks, stale=False)

    def bits(*interval):
        return outcome(Finding("context", "bits", 1, 1, Estimate(Change(*interval), 50, 0.1, 0.25)))

    def benchmark(higher_is_better, *interval):
        estimate = Estimate(Change(*interval), 50, 0.1, 1) if interval[1] else None
        found = Benchmark("xcopa", "acc", higher_is_better, 0.5, 0.5 * interval[0], Change(0, None, None), estimate)
        return outcome(benchmarks=[found])[0]

    assert bits(1.02, 1.01, 1.029)[0] == "ready"
    assert bits(1.02, 1.0, 1.04)[0] == bits(1.05, 1.02, 1.08)[0] == bits(1.5, None, None)[0] == "unknown"
    assert bits(1.0304, 1.0302, 1.0306) == (
        "needs_training",
        "It needs training before it is used: "
        "predicting text (hindi) takes +3.04% bits (+3.02% to +3.06%; at most +3%).",
    )
    assert (
        benchmark(True, 0.8, 0.7, 0.9)
        == benchmark(False, 1.2, 1.1, 1.3)
        == benchmark(True, 0.8, None, None)
        == "needs_training"
    )
    assert benchmark(True, 0.9, 0.8, 1) == "unknown" and benchmark(False, 0.9, 0.8, 1) == "ready"
    assert readiness_of(ability_checks(None, Thresholds()), stale=False) == readiness_of([], stale=True) == "unknown"
    near = Criterion(
        "reference_bpb", "max_reference_bpb_increase", lambda _: Change(0.0202, 0.01, 0.03), "{value:+.1%}"
    )
    verdict = near.check(object(), Thresholds())
    assert (verdict.passed, verdict.description) == (False, "+2.02%") and next(of_the_verdict([verdict])).passed is None


def write_task(cue, endings):
    Path("tasks").mkdir()
    rows = [{"cue": cue, "endings": endings, "label": label} for label in (0, 0, 1)]
    data = write_lines(Path("tasks/rows.jsonl"), map(json.dumps, rows)).resolve()
    task = {"task": "endings", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    task |= {"test_split": "test", "output_type": "multiple_choice", "metric_list": [{"metric": "acc"}]}
    task |= {"doc_to_text": "cue", "doc_to_choice": "endings", "doc_to_target": "label"}
    Path("tasks/endings.yaml").write_text(json.dumps(task))


@pytest.mark.usefixtures("project")
@pytest.mark.slow
def test_a_harness_task_is_scored_where_a_new_token_joins_its_cue_to_its_answer(compared):
    write_task("यह के", ["लिए", "किताब" * 9])
    write_lines(Path("hindi.txt"), (f"{line} के लिए" for line in lines(Path("hindi.txt"))))
    build("add", pretokenizer="phrases", abilities={"lm_eval_tasks": ["endings"], "lm_eval_folder": "tasks"})
    encode = open_tokenizer(stored("tokenizer")[0]).encode
    assert encode(["यह के लिए"])[0][-1] not in encode([" लिए"])[0]
    assert compared()["arms"][0]["abilities"]["benchmarks"][0]["arm"] == 2 / 3


@pytest.mark.usefixtures("project")
def test_the_users_own_prompts_and_harness_tasks_are_asked_of_both_models(compared, grid, refusal):
    write_lines(Path("prompts.jsonl"), [json.dumps({"prompt": "भारत की राजधानी", "expected": ["दिल्ली"]})])
    write_task("यह एक", [" है", " किताब" * 9])
    build("add", abilities={"prompts": "prompts.jsonl", "lm_eval_tasks": ["endings"], "lm_eval_folder": "tasks"})
    found = compared()["arms"][0]["abilities"]
    assert found["prompts"]["right"]["of"] == 1 and found["prompts"]["examples"][0]["expected"] == ["दिल्ली"]
    (benchmark,) = found["benchmarks"]
    assert (benchmark["task"], benchmark["base"], benchmark["arm"]) == ("endings", 2 / 3, 2 / 3)

    append("prompts.jsonl", '{"prompt": "2+2", "expected": 4}\n')
    assert grid()["add"][0] == "stale" and compared()["arms"][0]["readiness"] != "ready"
    assert "absent.jsonl is not a file" in refusal("run", "hindi", "--method", "add", abilities__prompts="absent.jsonl")


@pytest.mark.usefixtures("project")
def test_too_little_held_out_text_is_never_ready(compared):
    build("add", corpus={"path": "hindi.txt", "heldout_docs": 1}, thresholds={"max_recall_ratio": 99})
    arm = compared()["arms"][0]
    assert arm["readiness"] != "ready" and any("give it more text" in c["description"] for c in arm["readiness_checks"])


@pytest.mark.slow
@needs_corpora
def test_calibrated_leaves_a_real_chat_model_unable_to_read_its_new_tokens():
    text = {"corpus": CORPORA / "vietnamese/heldout.jsonl.gz", "reference_corpus": CORPORA / "english/heldout.jsonl.gz"}
    init = {"method": "calibrated", "calibrated": {"tokens": 4000, "reference_tokens": 2000}}
    done = tokext_assets.run("vietnamese", "add", base_model=f"{SMOL}-Instruct", extension_size=2000, init=init, **text)
    (arm,) = done["comparisons"]["vietnamese"]["arms"]
    found = arm["abilities"]["sets"][0]
    assert arm["readiness"] == "needs_training" and found["arm"]["copy_score"] < found["base"]["copy_score"]
    assert found["attribution"]["reading"] > 10 * abs(found["attribution"]["weights"])
