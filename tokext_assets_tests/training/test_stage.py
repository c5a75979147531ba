"""Training as a part of the graph: when it is built, what is judged, and what is handed on."""

import json
import shutil
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest
import torch
from transformers import AutoModelForCausalLM

import tokext_assets
from tokext_assets.config.project import Project
from tokext_assets.config.training import AdaptSettings
from tokext_assets.defs.instance import open_instance
from tokext_assets.evaluation.verdict import Candidate, recommend
from tokext_assets.training import presets
from tokext_assets.training.optimizer import Optimizer
from tokext_assets_tests.checkpoint.conftest import INPUT, OUTPUT, edit_weights, killed, weights
from tokext_assets_tests.conftest import append, build, load, stored
from tokext_assets_tests.defs.conftest import launch
from tokext_assets_tests.test_docs import blocks
from tokext_assets_tests.training.conftest import SHORT, same_weights


@pytest.fixture
def trained(project):
    append("tokext.yaml", f"adapt: {json.dumps(SHORT)}\n")
    build("add")


def test_one_command_trains_scores_and_shows_the_arm_and_its_control(project, tokext, sql, compared, grid):
    append(
        "tokext.yaml", f"adapt: {json.dumps(SHORT | {'control': True})}\nrecipes: {{expand: {{adapt: {{tokens: 0}}}}}}"
    )
    said = tokext("run", "hindi", "--method", "add", "--method", "expand")
    assert said.out.startswith("add (adapted_checkpoint) needs ") and "after 800 tokens" in said.err
    assert "add (adapted_checkpoint) trained with lora on 1,600 tokens" in tokext("compare", "hindi").out
    arm, untrained = compared()["arms"]
    assert arm["abilities"] == arm["adapted"]["abilities"] != arm["resized"]["abilities"] != arm["control"]["abilities"]
    assert (
        untrained["adapted"] is untrained["resized"] is None and len(stored("adapted")) == len(stored("control")) == 1
    )
    rows = {row["label"]: row for row in compared()["tables"][0]["rows"] if row["method"] == "add"}
    assert (
        rows["adapted_checkpoint"]["bpb"] < rows[None]["bpb"]
        and rows["control_checkpoint"]["tokens_vs_base"]["value"] == 0
    )

    curve = sql("select * from training where stage = 'adapted' order by step")
    assert [point["tokens"] for point in curve] == [0, 800, 1600] and curve[2]["next_token_loss"] < curve[1][
        "next_token_loss"
    ]
    named = sql("select distinct checkpoint_fingerprint as key from adapted_bpb where method = 'add'")
    assert named == [{"key": stored("adapted")[0].name}] == [{"key": curve[0]["checkpoint_fingerprint"]}]
    with open_instance(Project.here()) as instance:
        observed = instance.fetch_observations(dg.AssetKey("adapted_checkpoint"), 10).records
        assert sum("context_ratio" in record.asset_observation.metadata for record in observed) == 3
    assert Path(".tokext/reports/hindi.html").read_text().count(" checkpoint) probes") == 2
    assert grid()["add"] == grid()["expand"] == ("fresh", "bpb")
    assert {path.suffix for path in Path(".tokext/resume").rglob("*") if path.is_file()} <= {".lock"}
    assert tokext("gc").out == "Nothing to free.\n" and len(stored("abilities")) == 4


@pytest.mark.slow
def test_the_job_train_arm_trains_for_the_auto_budget_and_counts(project, compared, monkeypatch):
    monkeypatch.setattr("tokext_assets.config.training.LEAST_TOKENS", 0)
    monkeypatch.setattr("tokext_assets.config.training.TOKENS_PER_NEW_TOKEN", 4)
    build("add", until="tokenizer", adapt={key: value for key, value in SHORT.items() if key != "tokens"})
    with open_instance(Project.here()) as instance:
        launch(instance, "train_arm", "hindi|add")
    assert compared()["arms"][0]["adapted"]["training"]["tokens_trained"] == 800


@pytest.mark.slow
def test_minutes_alone_train_for_that_long_on_a_schedule_that_follows_the_clock(project, compared, monkeypatch):
    ticks, rates, step = count(), [], Optimizer.step

    def noted(optimizer, done):
        finite = step(optimizer, done)
        rates.append(optimizer._adam.param_groups[0]["lr"] / optimizer._adam.param_groups[0]["peak"])
        return finite

    monkeypatch.setattr(Optimizer, "step", noted)
    monkeypatch.setattr("tokext_assets.training.loop.time", SimpleNamespace(monotonic=lambda: 6 * next(ticks)))
    build("add", adapt=SHORT | {"tokens": 0, "minutes": 1})
    report = compared()["arms"][0]["adapted"]["training"]
    assert [(point["seconds"], point["tokens"]) for point in report["curve"]] == [(0, 0), (30, 800), (60, 1600)]
    assert rates[-10:] == pytest.approx([0.1, *(1 - tenths / 10 for tenths in range(1, 10))])


def test_only_what_changes_the_result_makes_it_stale(trained, grid):
    settings = Path("tokext.yaml").read_text()
    for change, state in [
        ('adapt: {"processes": 2, "parallel": "fsdp", "micro_batch_tokens": 32,', ("fresh", "bpb")),
        ("thresholds: {min_token_reduction: 0.1}\nadapt: {", ("fresh", "bpb")),
        ('adapt: {"recipe": "edges",', ("stale", "bpb", "adapt.recipe (lora -> edges)")),
        ("thresholds: {max_recall_ratio: 2}\nadapt: {", ("fresh", "bpb")),
    ]:
        Path("tokext.yaml").write_text(settings.replace("adapt: {", change))
        assert grid()["add"] == state


def test_a_training_stands_when_a_later_run_does_not_ask_for_it(project, tokext, compared, grid):
    trained = build("add", adapt=SHORT).lineage["adapted"]
    build("add")
    assert grid()["add"] == ("fresh", "bpb") and compared()["arms"][0]["adapted"]["changed_since"] == []
    assert tokext_assets.export("hindi", "out", "add")["lineage"]["adapted"] == trained
    assert tokext_assets.export("hindi", "out", "add", stage="resized")["stage"] == "resized"
    assert tokext("gc").out == "Nothing to free.\n"


def test_while_it_trains_its_checks_are_in_the_warehouse_and_its_start_is_not_taken_for_it(
    project, sql, compared, refusal
):
    with killed(at_step=7):
        build("add", adapt=SHORT)
    assert [row["step"] for row in sql("select step from training order by step")] == [0, 5]
    assert compared()["arms"][0]["readiness"] == "unknown"
    assert "no adapted checkpoint" in refusal("export", "hindi", "--method", "add", "out")
    build("add", adapt=SHORT)
    assert [row["step"] for row in sql("select step from training order by step")] == [0, 5, 10]


def test_export_takes_the_adapted_checkpoint_its_start_or_an_adapter_that_loads(trained, tokext, compared, refusal):
    from peft import AutoPeftModelForCausalLM

    arm, export = compared()["arms"][0], ("export", "hindi", "--method", "add")
    for name, options in {"merged": (), "start": ("--stage", "resized"), "adapter": ("--format", "adapter")}.items():
        tokext(*export, name, *options)
    same_weights("merged", stored("adapted")[0])
    same_weights("start", stored("checkpoint")[0])
    reasons = [load(f"{name}/tokext_manifest.json")["readiness_reason"] for name in ("merged", "start")]
    assert reasons == [arm["adapted"]["readiness_reason"], arm["resized"]["readiness_reason"]]
    ids = torch.tensor([load("merged/tokext_manifest.json")["new_row_ids"][:20]])
    expected = AutoModelForCausalLM.from_pretrained("merged")(ids).logits
    torch.testing.assert_close(
        AutoPeftModelForCausalLM.from_pretrained("adapter")(ids).logits, expected, atol=1e-5, rtol=0
    )
    assert "has no adapter" in refusal(*export, "none", "--stage", "resized", "--format", "adapter")

    shutil.move("adapter", "moved")
    tokext("score", "hindi", "moved", "--method", "add")
    rows = {row["label"]: row["bpb"] for row in compared()["tables"][0]["rows"] if row["method"] == "add"}
    assert rows["moved"] == pytest.approx(rows["adapted_checkpoint"], rel=1e-5) != rows[None]


def test_the_manuals_peft_example_trains_both_tables_and_is_scored(project, tokext, compared):
    build("add")
    tokext("export", "hindi", "--method", "add", "hindi-checkpoint")
    exec(blocks("hand-off.md", "python")[0], found := {})
    model, ids = found["model"], torch.tensor([found["rows"][:20]])
    model(ids, labels=ids).loss.backward()
    torch.optim.SGD(model.parameters(), 1.0).step()
    model.save_pretrained("adapter")
    start, merged = weights("hindi-checkpoint"), model.merge_and_unload().state_dict()
    assert not any(torch.equal(merged[name], start[name]) for name in (INPUT, OUTPUT))
    tokext("score", "hindi", "adapter", "--method", "add")
    rows = {row["label"]: row["bpb"] for row in compared()["tables"][0]["rows"] if row["method"] == "add"}
    assert rows["adapter"] != pytest.approx(rows[None], rel=1e-5)


@pytest.mark.slow
def test_a_sibling_takes_the_rows_and_the_changes_and_is_judged_against_its_own_base(
    project, tokext, compared, refusal
):
    build("add", adapt=SHORT | {"recipe": "full"})
    tokext("export", "hindi", "--method", "add", "trained")
    tokext("export", "hindi", "--method", "add", "start", "--stage", "resized")
    shutil.copytree("base", "sibling")
    edit_weights(Path("sibling"), lambda tensors: [tensor.mul_(1.1) for tensor in tensors.values()])
    append("tokext.yaml", "recipes: {chat: {method: add, base_model: ./sibling, adapt: {carry_from: trained}}}")
    build("chat")
    tokext("export", "hindi", "--method", "chat", "carried")
    base, sibling, trained, carried = map(weights, ("base", "sibling", "trained", "carried"))
    for name, size in ((name, len(tensor)) for name, tensor in base.items()):
        torch.testing.assert_close(carried[name][:size] - sibling[name], trained[name][:size] - base[name])
        assert torch.equal(carried[name][size : size + 200], trained[name][size : size + 200])
    assert compared("hindi", "--method", "chat")["arms"][0]["adapted"]["abilities"]["sets"]

    assert "no export of a trained arm" in refusal("run", "hindi", "--method", "chat", adapt__carry_from="start")
    with pytest.raises(tokext_assets.UserError, match="does not have this arm's token"):
        build("chat", extension_size=210)
    edit_weights(Path("base"), lambda tensors: tensors[INPUT].mul_(2))
    with pytest.raises(tokext_assets.UserError, match="has changed since"):
        build("chat", init={"method": "baseline"})


def test_a_dry_run_gives_the_memory_and_the_time_and_builds_nothing(rebase, tokext):
    rebase(num_hidden_layers=4, hidden_size=128, intermediate_size=512)

    def forecast(**keys):
        return tokext_assets.run("hindi", "add", dry_run=True, adapt={"tokens": "auto"} | keys)["arms"][0]["forecasts"]

    rows, full, sharded = (
        forecast(**keys)["adapted"]
        for keys in ({"recipe": "rows"}, {"recipe": "full"}, {"recipe": "full", "parallel": "fsdp", "processes": 2})
    )
    values = sum(tensor.numel() for tensor in weights("base").values())
    assert full["memory_bytes"] - rows["memory_bytes"] == 16 * values  # A teacher, gradients and two moments.
    assert sharded["memory_bytes"] < full["memory_bytes"] and rows["tokens"] == 200_000 and rows["hours"] > 0
    assert "(processes: 1). From a few timed steps" in tokext("run", "hindi", "--dry-run", adapt__tokens="auto").out
    assert not forecast(tokens=0) and not stored("corpus")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("{recipe: lora, phases: {edges: 0.1}}", "cannot come before"),
        ("{recipe: full, phases: {rows: 0.5, edges: 0.5}}", "leave no tokens"),
        ("{dtype: float16}", "bfloat16 or float32"),
        ("{minutes: 5, control: true}", "Set tokens, not minutes"),
        ("{tokens: -1}", "adapt.tokens"),
        ("{recipe: rows, control: true}", "nothing to train"),
        ("{tokens: auto, chat_rows: absent.jsonl}", "absent.jsonl is not a file"),
        ("{tokens: auto, chat_rows: hindi.txt}", "needs a chat template"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_built(project, refusal, keys, message):
    assert message in refusal("run", "hindi", "--method", "add", adapt=keys) and not stored("corpus")


def test_a_short_run_ranks_arms_that_are_tied_only_if_they_were_trained_alike():
    def taken(*trainings):
        nats = ([10, 12, 11, 13], [9, 11, 10, 12])
        arms = zip("ab", trainings, nats, strict=True)
        return recommend(
            [Candidate(name, ("key",), [5, 6, 7, 8], nats[0], 1, 1, how, after) for name, how, after in arms]
        )

    assert taken(1000, 1000).method == "b"
    assert taken(1000, 2000).method is taken(None, None).method is None and "adapt.tokens" in taken(None, None).reason


def test_no_device_has_a_say_in_the_batch():
    settings = AdaptSettings(processes=8, micro_batch_tokens=64)
    assert [presets.of_adapt(settings, n, n, 0).step_tokens for n in (10**5, 3 * 10**7, 10**10)] == [512, 15_000, 2**17]
