"""What tokext chooses itself, for the base and for the time."""

from pathlib import Path

import pytest
import torch

import tokext_assets
from tokext_assets.config.aim import tokens_in, trainable_size
from tokext_assets.config.project import Project
from tokext_assets.model import fluency
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.resolve import given_spec, partition_spec
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.pipeline.store.overrides import OverrideStore
from tokext_assets.training import eagerness
from tokext_assets.utils.yaml_files import dump_yaml, read_yaml
from tokext_assets_tests.checkpoint.conftest import INPUT, weights
from tokext_assets_tests.conftest import build
from tokext_assets_tests.training.conftest import SHORT

TIMED = {"adapt": SHORT | {"minutes": 5}, "init": {"calibrated": {"tokens": 500, "reference_tokens": 200}}}


@pytest.fixture
def unset(rebase, monkeypatch, keeps_the_last):
    """A tied base, and a project that chooses neither tokens nor initialiser."""
    rebase(tie_word_embeddings=True)
    keys = read_yaml(Path("tokext.yaml"))
    Path("tokext.yaml").write_text(dump_yaml({k: v for k, v in keys.items() if k not in ("extension_size", "init")}))
    monkeypatch.setattr("tokext_assets.config.aim.CPU_FLOPS", 1)
    monkeypatch.setattr("tokext_assets.config.aim.LEAST_SIZE", 40)


@pytest.mark.usefixtures("unset")
@pytest.mark.parametrize("fluent", [False, True])
def test_minutes_choose_the_tokens_and_the_recipe_by_whether_the_base_is_fluent(monkeypatch, grid, fluent):
    if fluent:  # A random model is not.
        monkeypatch.setattr(fluency, "FLUENT_BELOW", 99)
    step = build("add", force=True, **TIMED)
    summary, report = TOKENIZER.opened(step.of(TOKENIZER)).summary, ADAPTED.report(step.of(ADAPTED))
    aim, resized = summary["aim"], step.open(step.of(CHECKPOINT).folder(CHECKPOINT))
    assert aim["base_is_fluent"] == aim["whole_words"] == report["imitated"] == bool(report["new_token_bias"]) == fluent
    assert (len(resized.bpe.merges) == len(step.base.bpe.merges)) == fluent and summary["extension_size"] == 40
    assert [point["minutes"] for point in aim["outlook"]] == [5, 20, 80] and aim["outlook"][0]["saving"] > 0
    assert resized.init_report["method"] == "calibrated" and not resized.layout.tied

    # A later launch that asks for no training keeps all of it.
    assert grid()["add"][0] == "fresh"
    assert (
        tokext_assets.export("hindi", "out", "add", force=True)["lineage"]["adapted"]
        == step.of(ADAPTED).lineage["adapted"]
    )


@pytest.mark.usefixtures("unset")
def test_what_the_user_sets_stands(monkeypatch):
    monkeypatch.setattr(fluency, "FLUENT_BELOW", 99)
    given = {"extension_size": 30, "whole_words": False, "init": {"method": "subword", "untie": False}}
    step = build("add", until="adapted", force=True, adapt=TIMED["adapt"] | {"imitate": False}, **given)
    summary, report = TOKENIZER.opened(step.of(TOKENIZER)).summary, ADAPTED.report(step.of(ADAPTED))
    assert (summary["extension_size"], summary["aim"]["whole_words"], report["imitated"]) == (30, False, False)
    assert step.open(step.folder(ADAPTED)).layout.tied
    assert Project.here().recipe("add", {}).extension_size == 30_000


@pytest.mark.usefixtures("unset")
def test_a_base_that_cannot_take_whole_words_or_a_head_of_its_own_gets_neither(rebase, monkeypatch):
    rebase("gemma", "gemma2", tie_word_embeddings=True)
    monkeypatch.setattr(fluency, "FLUENT_BELOW", 99)
    step = build("add", until="checkpoint", **TIMED)
    assert not TOKENIZER.opened(step.of(TOKENIZER)).summary["aim"]["whole_words"]
    assert step.open(step.folder(CHECKPOINT)).layout.tied


@pytest.mark.parametrize("method", ["swap", "trim"])
def test_a_method_that_keeps_the_model_small_gets_no_second_matrix(project, method):
    given = TIMED | ({"vocab_size": 300} if method == "trim" else {})
    assert Project.here().recipe(method, given).init.untie is False


def key_of(stage, **overrides):
    project = Project.here()
    return Arm(given_spec(project, "hindi", "add", overrides), Inputs(project.home)).step(stage).lineage[stage.name]


@pytest.mark.usefixtures("unset")
def test_a_run_finds_its_tokenizer_with_another_number_of_gpus(monkeypatch):
    monkeypatch.setattr(Inputs, "default_dtype", lambda *_, **__: "bfloat16")

    def key(gpus, **more):
        return key_of(TOKENIZER, **{"adapt": {"minutes": 5}, "resources": {"gpus": gpus}} | more)

    assert key(4) == key(2, aim={"gpus": 4}) == key(2, adapt={"minutes": 5, "nodes": 2}) != key(2)
    assert key(4, extension_size=40) == key(2, extension_size=40)
    assert key(4, adapt={"minutes": 5, "device": "cpu"}) == key(0)


def test_asking_for_float32_does_not_return_what_a_cpu_trained_in_bfloat16(project):
    assert key_of(ADAPTED, adapt=SHORT) != key_of(ADAPTED, adapt=SHORT | {"dtype": "float32"})


def test_earlier_minutes_keep_their_tokenizer_unless_others_are_given(project):
    OverrideStore(Project.here().home).start_run("hindi", ["add"], {"adapt": {"minutes": 10}})

    def aimed(changes=None):
        return partition_spec(Project.here(), "hindi", "add", changes).recipe.aim.minutes

    assert (aimed(), aimed({"adapt": {"minutes": 600}})) == (10, 600)
    Path("tokext.yaml").write_text(Path("tokext.yaml").read_text() + "aim: {minutes: 60}\n")
    assert aimed() == 60


@pytest.mark.parametrize("ratio", [0.8, 1, 1.03, 1.049, 1.05])
def test_the_bias_leaves_a_model_within_the_limit_that_it_met(ratio):
    assert ratio <= ratio * (1 + eagerness.allowance(1.05, ratio)) <= 1.05 + 1e-9


def test_trainable_needs_a_time(project, refusal):
    assert "Set adapt.minutes" in refusal("run", "hindi", "--method", "add", extension_size="trainable")


def test_the_sizes_in_the_manual():
    granite, large = tokens_in(180, 352_000_000, 0), tokens_in(60, 7_500_000_000, 1)
    assert [trainable_size(tokens, merges) for tokens in (granite, large) for merges in (False, True)] == [
        2500,
        610,
        30_000,
        9000,
    ]


@pytest.mark.usefixtures("keeps_the_last")
def test_the_bias_is_bounded_and_moves_the_new_logits_alone(train, trainers, monkeypatch):
    monkeypatch.setattr(eagerness, "BIASES", torch.zeros(1))
    train("plain", imitate=True)
    monkeypatch.setattr(eagerness, "BIASES", torch.arange(0, 9, 0.125))
    job, report = train(imitate=True)
    plain, raised = (Checkpoint(name, False).load(job.settings) for name in ("plain", "out"))
    assert torch.equal(weights("plain")[INPUT], weights("out")[INPUT]) and 0 < report["new_token_bias"] < 8
    stream = trainers[0].mixture.samplers["target"].stream
    hidden = plain.hidden(torch.from_numpy(stream.inputs(stream.snippets(30, 1)))).flatten(0, 1)
    before, after = (lm.logits(hidden)[:, : len(job.plan.extended.tokens)] for lm in (plain, raised))
    moved = (after - before).mean(0)
    assert not moved[job.plan.kept_ids].any() and moved[job.plan.new_ids].min() > 0


@pytest.mark.parametrize(
    ("flags", "given", "dtype"),
    [("avx2", {}, "float32"), ("avx512_bf16", {}, "bfloat16"), ("amx_bf16", {"dtype": "float32"}, "float32")],
)
def test_a_cpu_that_has_bfloat16_trains_in_it(project, monkeypatch, flags, given, dtype):
    Path("cpuinfo").write_text(f"flags\t: fpu {flags} sse")
    monkeypatch.setattr("tokext_assets.utils.system.CPU_INFO", Path("cpuinfo"))
    monkeypatch.setattr("tokext_assets.pipeline.stages.adapted._BFLOAT16_PAYS_BYTES", 0)
    assert ADAPTED.report(build("add", until="adapted", adapt=SHORT | given))["dtype"] == dtype
