"""Readiness, from a project's arms and the checkpoints that are scored under them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import tokext_assets
from tokext_assets.config.project import Project
from tokext_assets.config.recipe import Thresholds
from tokext_assets.evaluation.abilities.findings import Benchmark, Count
from tokext_assets.evaluation.readiness import ability_checks, readiness_of, sentence
from tokext_assets.evaluation.statistics import Change
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.store.results import Results
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets_tests.bases import SMOL
from tokext_assets_tests.checkpoint.conftest import OUTPUT, edit_weights
from tokext_assets_tests.conftest import CORPORA, append, build, lines, load, needs_corpora, stored, write_lines

STORED = Path(__file__).parents[1] / "stored"


def scored(comparison, label):
    return next(each for each in comparison["arms"][0]["scored_checkpoints"] if each["label"] == label)


@pytest.mark.usefixtures("project")
def test_a_scored_checkpoint_is_judged_on_its_own_figures(tokext, compared, sql):
    broken = shutil.copytree(build("add").folder(CHECKPOINT), Path("broken"))
    edit_weights(broken, lambda tensors: tensors[OUTPUT].normal_(generator=torch.Generator().manual_seed(0)))
    said = tokext("score", "hindi", broken, "--method", "add").out
    assert "add (broken) needs training before it is used: " in " ".join(said.split())
    assert "add (base) is ready to use" in tokext("score", "hindi", "base", "--method", "add").out

    comparison = compared()
    bad, base = scored(comparison, "broken"), scored(comparison, "base")
    assert (comparison["arms"][0]["verdict"], bad["verdict"], bad["readiness"]) == ("pass", "fail", "needs_training")
    assert "reference_bpb" in [check["name"] for check in bad["checks"] if check["passed"] is False]
    assert base["readiness"] == "ready" and base["verdict"] == "fail"  # It saves no token.
    for row in sql("select * from abilities where label = 'base' and method = 'add'"):
        assert [row[f"{name}_ratio"] for name in ("alone", "context", "copy", "lookup")] == pytest.approx([1] * 4)
        assert row["agreement_share"] == pytest.approx(1, abs=1e-4)
    tokext("compare", "hindi", "--check")
    tokext("compare", "hindi", "--check", "--label", "broken", status=1)
    tokext("compare", "hindi", "--check-ready", "--label", "broken", status=1)
    tokext("compare", "hindi", "--check-ready", "--label", "base")


@pytest.mark.usefixtures("project")
def test_thresholds_decide_and_every_command_says_so(tokext, compared):
    append("tokext.yaml", "thresholds: {max_recall_ratio: 0.01}\n")
    said = tokext("run", "hindi", "--method", "add").out
    reason = compared()["arms"][0]["readiness_reason"]
    assert (
        reason.startswith("add needs training") and "copy probe on heldout has" in reason and "(at most 0.01)" in reason
    )
    exported = tokext("export", "hindi", "--method", "add", "out").out
    tokext("compare", "hindi", "--check-ready", "--html", "report.html", status=1)
    assert load("out/tokext_manifest.json")["readiness"] == "needs_training"
    assert "with adapt.tokens=auto" in exported and "It is not ready to use" in compared()["recommendation"]["reason"]
    for text in (said, exported, Path("out/README.md").read_text(), Path("report.html").read_text()):
        assert "needs training before it is used: " in " ".join(text.split())


@pytest.mark.usefixtures("project")
def test_each_shortfall_alone_is_named(tokext):
    build("add")
    tokext("score", "hindi", "base", "--method", "add")
    results = Results(Project.here().home)
    ready = next(r for r in results.history("hindi", "add") if r.kind == "trained_abilities")
    heldout, reference = ready.sets

    def outcome(record):
        checks = ability_checks(record, Thresholds())
        return readiness_of(checks, stale=False), sentence("It", checks, stale=False)

    def with_set(original, **changes):
        sets = [each.model_copy(update=changes) if each is original else each for each in ready.sets]
        return outcome(ready.model_copy(update={"sets": sets}))

    def with_replies(original, **changes):
        return with_set(original, generation=type(original.generation)(**vars(original.generation) | changes))

    def count(base, arm):
        return Count(20, base, arm, Change((arm - base) / 20, None, None))

    def with_benchmark(higher_is_better, arm):
        benchmark = Benchmark("xcopa", "acc", higher_is_better, 0.5, arm, Change(arm - 0.5, None, None))
        return outcome(ready.model_copy(update={"benchmarks": [benchmark]}))

    slips = reference.generation.faults | {"wrong_language": count(0, 1)}
    short = {
        "look-up probe on heldout has 2.00": with_set(heldout, ratios=heldout.ratios | {"lookup": Change(2, 1.8, 2.2)}),
        "context probe on reference has 1.05": with_set(
            reference, ratios=reference.ratios | {"context": Change(1.05, 1.04, 1.06)}
        ),
        "18 of 20 heldout tasks right, and the base 20": with_replies(heldout, right=count(20, 18)),
        "5 of 20 heldout replies have a fault": with_replies(heldout, faulty=count(2, 5)),
        "1 of 20 reference replies switch to hindi": with_replies(reference, faults=slips),
        "xcopa/acc is 0.4": with_benchmark(True, 0.4),
        "xcopa/acc is 0.6": with_benchmark(False, 0.6),
    }
    for cause, (readiness, reason) in short.items():
        assert readiness == "needs_training" and cause in reason and ";" not in reason, reason
    assert with_replies(heldout, right=count(20, 19))[0] == with_benchmark(True, 0.6)[0] == "ready"
    unsure = with_set(heldout, ratios=heldout.ratios | {"copy": Change(1.2, 0.9, 1.9)})
    assert unsure[0] == outcome(None)[0] == "unknown" and "raise abilities.texts" in unsure[1]
    assert readiness_of(ability_checks(ready, Thresholds()), stale=True) == "unknown"


def write_task(cue, endings):
    Path("tasks").mkdir()
    rows = [{"cue": cue, "endings": endings, "label": label} for label in (0, 0, 1)]
    data = write_lines(Path("tasks/rows.jsonl"), map(json.dumps, rows)).resolve()
    task = {"task": "endings", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    task |= {"test_split": "test", "output_type": "multiple_choice", "metric_list": [{"metric": "acc"}]}
    task |= {"doc_to_text": "cue", "doc_to_choice": "endings", "doc_to_target": "label"}
    Path("tasks/endings.yaml").write_text(json.dumps(task))


@pytest.mark.usefixtures("project")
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
    replies = arm["abilities"]["sets"][0]["generation"]
    assert arm["readiness"] == "needs_training" and replies["right"]["arm"] < replies["right"]["base"]
    assert replies["examples"][0]["base"]["right"] and not replies["examples"][0]["arm"]["right"]
