"""Trained weights stand until the user asks for something else. Whatever else changes, they are judged again."""

import json
import shutil
from pathlib import Path

import pytest

import tokext_assets
from tokext_assets.config.project import Project
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.base_watch import arms_by_base
from tokext_assets.pipeline.ensure import ensure
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.registry import all_stages
from tokext_assets.pipeline.resolve import given_spec, partition_spec
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.pipeline.state import States
from tokext_assets.utils.trees import merged
from tokext_assets_tests.conftest import append, build, edit, load, stored
from tokext_assets_tests.training.conftest import SHORT

JUDGING = ["adapted_bpb", "adapted_abilities"]


@pytest.fixture
def trained(project):
    append("tokext.yaml", f"adapt: {json.dumps(SHORT)}\n")
    return build("add").of(ADAPTED).lineage


def as_the_sensor_does():
    project = Project.here()
    ((watched,),) = arms_by_base(states := States(project)).values()
    stages = watched.stages_to_redo(states)
    ensure(Arm(partition_spec(project, "hindi", "add"), Inputs(project.home)), stages, "no run")
    return [stage.name for stage in stages]


def would_train(**overrides):
    return tokext_assets.run("hindi", "add", dry_run=True, **overrides)["arms"][0]["builds"]["adapted"]


def test_new_thresholds_tests_and_code_judge_again_and_never_train(trained, monkeypatch, grid, compared, sql):
    append("tokext.yaml", "thresholds: {max_prediction_ratio: 1.001, min_tasks_ratio: 0.999}\n")
    assert grid()["add"] == ("fresh", "bpb")
    assert 1.001 in [check["threshold"] for check in compared()["arms"][0]["adapted"]["readiness_checks"]]

    Path("prompts.jsonl").write_text('{"prompt": "नमस्ते", "expected": "नमस्ते"}')
    build("add", abilities={"prompts": "prompts.jsonl"})
    for stage in all_stages():
        monkeypatch.setattr(stage, "version", stage.version + 1)
    Path("base/LICENSE").write_text("New terms.")
    assert grid()["add"][0] == "stale" and build("add").of(ADAPTED).lineage == trained
    assert len(stored("adapted")) == 1 and len(stored("tokenizer")) == 2 and grid()["add"] == ("fresh", "bpb")

    found = compared()
    _, resized, adapted = found["tables"][0]["rows"]
    assert adapted["bpb"] < resized["bpb"] and adapted["tokens"] == resized["tokens"]
    assert not found["arms"][0]["adapted"]["changed_since"] and "left out" not in str(found["flags"])
    assert len(sql("select distinct result_id from adapted_abilities where method = 'add'")) == 3
    assert tokext_assets.export("hindi", "out", "add")["lineage"]["tokenizer"] == trained["tokenizer"]
    assert "keeps the tokenizer and the start" in str(found["flags"])
    with pytest.raises(tokext_assets.UserError, match="pins an earlier tokenizer"):
        tokext_assets.tokenize("hindi", "data", "add")


def test_what_the_user_changes_does_train(trained, monkeypatch):
    monkeypatch.setattr(ADAPTED, "version", ADAPTED.version + 1)
    monkeypatch.setattr(ADAPTED, "forecast", lambda step: None)
    assert not would_train() and not would_train(adapt={"processes": 2}, bpb={"max_docs": 3})
    changes = [
        {"seed": 1},
        {"aim": {"minutes": 1}},
        {"adapt": {"dtype": "float32"}},
        {"adapt": {"lora_rank": 8}},
        {"extension_size": 60},
        {"init": "baseline"},
        {"special_tokens": ["<x>"]},
        {"script_normalizer": "none"},
        {"corpus": {"heldout_fraction": 0.3}},
        {"corpus": {"min_frequency": 3}},
        {"reference_corpus": "hindi.txt"},
    ]
    assert [change for change in changes if not would_train(**change)] == []
    append("hindi.txt", "एक और वाक्य यहाँ है।\n")
    assert would_train()


def test_a_request_keeps_its_hash_in_every_release(project):
    """If this fails, the change would train every stored model again. Hash only what the user gave."""
    Path("text.txt").write_text("एक\n", encoding="utf-8")
    given = {"corpus": {"path": "text.txt", "samples": 9}, "adapt": {"tokens": 100}, "special_tokens": ["<x>"]}
    arm = Arm(given_spec(Project.here(), "hindi", "add", given), Inputs(Project.here().home))
    assert ADAPTED.request(arm.step(ADAPTED)) == {"start": "ea1547aee001b97e6841", "training": "4fbb4d579d06d4eadc26"}


def test_the_gpus_that_a_vocabulary_is_chosen_for_count_only_where_the_user_names_them(project):
    def request(**overrides):
        spec = given_spec(Project.here(), "hindi", "add", merged({"adapt": {"minutes": 1}}, overrides))
        return ADAPTED.request(Arm(spec, Inputs(Project.here().home)).step(ADAPTED))

    assert request() == request(resources={"gpus": 4}) != request(aim={"gpus": 4})


def test_a_training_that_was_stored_without_its_request_stands_too(trained, monkeypatch):
    monkeypatch.setattr(ADAPTED, "version", ADAPTED.version + 1)
    monkeypatch.setattr(ADAPTED, "forecast", lambda step: None)
    artifacts = load(path := ".tokext/builds/hindi/add.json")["artifacts"]
    del artifacts["adapted"]["request"]
    edit(path, artifacts=artifacts)
    assert not would_train() and would_train(adapt={"lora_rank": 8})


@pytest.mark.parametrize("vocabulary", ["smol", pytest.param("llama3", marks=pytest.mark.slow)])
def test_a_new_base_has_the_trained_model_judged_again(trained, model, tokext, refusal, compared, grid, vocabulary):
    before = compared()["tables"][0]["rows"]
    shutil.rmtree("base")
    shutil.copytree(model(vocabulary, seed=1), "base")
    assert "--stale" in refusal("export", "hindi", "--method", "add", "out")
    redone = as_the_sensor_does()
    assert redone[-2:] == JUDGING and ("tokenizer" in redone) == (vocabulary != "smol")
    assert len(stored("adapted")) == 1 and grid()["add"] == ("fresh", "bpb")

    found = compared()
    (base, _, adapted), judged = found["tables"][0]["rows"], found["arms"][0]["adapted"]
    assert base["bpb"] != before[0]["bpb"] and adapted["tokens"] == before[2]["tokens"]
    assert adapted["bpb_vs_base"]["value"] == pytest.approx(adapted["bpb"] / base["bpb"] - 1)
    assert adapted["tokens_vs_base"]["value"] == pytest.approx(adapted["tokens"] / base["tokens"] - 1)
    assert not judged["changed_since"] and "trained on an earlier base, and " in judged["readiness_reason"]

    tokext("gc")
    manifest = tokext_assets.export("hindi", "out", "add", format="adapter")
    assert trained.items() <= manifest["lineage"].items() and "earlier base" in manifest["readiness_reason"]
    assert build("add").of(ADAPTED).lineage["base_weights"] != trained["base_weights"] and len(stored("adapted")) == 2
    assert "earlier base" not in str(compared())


@pytest.mark.slow
def test_weights_of_a_base_with_another_name_are_exported_only_as_stale(trained, model, refusal):
    shutil.copytree(model(seed=1), "other")
    Path("tokext.yaml").write_text(Path("tokext.yaml").read_text().replace("./base", "./other"))
    assert as_the_sensor_does()[-2:] == JUDGING
    assert "--stale" in refusal("export", "hindi", "--method", "add", "out")
