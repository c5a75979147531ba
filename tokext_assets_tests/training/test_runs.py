"""However a run is split over processes, passes and lives, it ends with the same weights."""

import json
import logging
import os
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import torch

from tokext_assets.config.hardware import Hardware
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.generation import generate, stop_ids
from tokext_assets.training import validation
from tokext_assets.training.losses import Objective
from tokext_assets.training.model import ExtendedModel
from tokext_assets.training.states import Progress
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.checkpoint.conftest import killed, weights
from tokext_assets_tests.conftest import chats, write_lines
from tokext_assets_tests.training.conftest import same_weights

ROUNDING = 2e-5
LAX = {"thresholds": {"max_prediction_ratio": 9, "max_recall_ratio": 9, "max_reference_bpb_increase": 9}}
slow = pytest.mark.slow


def far_from_its_start(job, folder):
    return (
        max((tensor - weights(job.resized.folder)[name]).abs().max() for name, tensor in weights(folder).items())
        > 0.002
    )


@pytest.mark.parametrize("imitate", [False, True])
@pytest.mark.usefixtures("keeps_the_last")
def test_accumulation_and_activation_checkpointing_change_nothing(train, monkeypatch, imitate):
    monkeypatch.setattr("tokext_assets.training.losses.SAMPLED_ABOVE_ROWS", 0)
    monkeypatch.setattr("tokext_assets.training.losses.RARE_ROWS", 20)
    job, _ = train("whole", imitate=imitate)
    train(micro_batch_tokens=64, activation_checkpointing=True, imitate=imitate)
    same_weights("whole", "out", ROUNDING)
    assert far_from_its_start(job, "out")


@pytest.mark.parametrize(
    ("parallel", "recipe", "keys"),
    [
        ("ddp", "lora", {"micro_batch_tokens": 32}),
        ("fsdp", "edges", {"micro_batch_tokens": 32}),
        *(pytest.param("ddp", recipe, {}, marks=slow) for recipe in ("rows", "edges", "full")),
        *(pytest.param("fsdp", r, {"activation_checkpointing": True}, marks=slow) for r in ("rows", "lora", "full")),
    ],
)
def test_two_processes_give_the_weights_that_one_gives(rebase, train, parallel, recipe, keys):
    rebase(num_hidden_layers=3, tie_word_embeddings=recipe == "full")
    job, alone = train("alone", recipe=recipe)
    _, report = train(recipe=recipe, processes=2, parallel=parallel, **keys)
    same_weights("alone", "out", ROUNDING)
    assert report["curve"][-1]["losses"] == pytest.approx(alone["curve"][-1]["losses"], rel=1e-4)
    assert far_from_its_start(job, "out")


@pytest.mark.parametrize("parallel", ["ddp", pytest.param("fsdp", marks=slow)])
@pytest.mark.slow
def test_so_do_they_when_only_one_has_a_long_conversation(rebase, train, parallel):
    rebase("instruct")
    write_lines(Path("chat.jsonl"), (json.dumps({"system": "Be brief. " * 30, "messages": turns}) for turns in chats()))
    keys = {"chat_rows": "chat.jsonl", "chat_share": 0.9, "tokens": 6000, "batch_tokens": 600}
    train("alone", **keys)
    train(processes=2, parallel=parallel, **keys)
    same_weights("alone", "out", ROUNDING)


@slow
@pytest.mark.parametrize("recipe", ["edges", "lora"])
def test_fsdp_takes_mixed_precision(rebase, train, recipe):
    rebase(num_hidden_layers=3)
    _, alone = train("alone", recipe=recipe, dtype="bfloat16")
    _, report = train(recipe=recipe, dtype="bfloat16", processes=2, parallel="fsdp")
    assert report["curve"][-1]["losses"] == pytest.approx(alone["curve"][-1]["losses"], rel=0.02)


@slow
def test_a_second_node_joins_with_the_command_in_the_log(train, monkeypatch, caplog):
    train("alone")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    others = []

    class Joiner(logging.Handler):
        def emit(self, record):
            if command := record.getMessage().partition("On each other node, run: ")[2]:
                variable, _, *arguments = shlex.split(command)
                environment = os.environ | dict([variable.split("=")])
                others.append(
                    subprocess.Popen([sys.executable, "-m", "torch.distributed.run", *arguments], env=environment)
                )

    logging.getLogger("tokext").addHandler(Joiner())
    with caplog.at_level(logging.INFO, "tokext"):
        train(nodes=2)
    assert others[0].wait(60) == 0
    same_weights("alone", "out", ROUNDING)


@pytest.mark.parametrize("name", ["smol", "instruct"])
def test_it_resumes_to_the_same_bytes(rebase, train, name):
    rebase(name)
    _, unbroken = train("unbroken", tokens=2000)
    with killed(at_step=7):
        train(tokens=2000)
    _, report = train(tokens=2000)
    assert report["resumed_at_step"] == 7 and [p["losses"] for p in report["curve"]] == [
        p["losses"] for p in unbroken["curve"]
    ]
    assert Path("out/model.safetensors").read_bytes() == Path("unbroken/model.safetensors").read_bytes()


@slow
@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_processes_that_are_killed_midway_resume_to_the_same_weights_and_one_can_finish_for_them(train, parallel):
    keys, listening, done = {"recipe": "full", "tokens": 12_000, "checks": 10}, set(), threading.Event()

    def kill_a_worker():
        while not done.wait(0.02):
            if Progress.read(Path("work-out")).step >= 20:
                started = [p for p in psutil.Process().children(True) if "tokext_assets.training.launch" in p.cmdline()]
                listening.update(c.laddr.ip for p in started for c in p.net_connections() if c.status == "LISTEN")
                return started[-1].kill()
        return None

    two = keys | {"processes": 2, "parallel": parallel}
    train("unbroken", **two)
    threading.Thread(target=kill_a_worker).start()
    try:
        with pytest.raises(RuntimeError, match="Running again resumes"):
            train(**two)
    finally:
        done.set()
    shutil.copytree("work-out", "work-alone")
    assert 20 <= train(**two)[1]["resumed_at_step"] == train("alone", **keys)[1]["resumed_at_step"] < 75
    same_weights("unbroken", "out")
    assert listening == {"127.0.0.1"}
    # Adam magnifies rounding where a gradient is next to nothing, which over many steps happens to a few weights.
    unbroken = weights("unbroken")
    errors = torch.cat([(tensor - unbroken[name]).flatten() for name, tensor in weights("alone").items()])
    assert errors.abs().quantile(0.999) < 10 * ROUNDING


@pytest.mark.usefixtures("keeps_the_last")
def test_a_loss_that_is_not_finite_stops_it_and_the_best_state_is_kept(train, trainers, monkeypatch):
    forward = Objective.forward

    def poisoned(trainable, examples):
        loss, totals = forward(trainable, examples)
        return loss * (torch.nan if trainers[-1].trainer.progress.step == 7 else 1), totals

    monkeypatch.setattr(Objective, "forward", poisoned)
    with pytest.raises(UserError, match="not finite after step 7.* best state, of step 5, is the checkpoint .*kept"):
        train()
    assert not any(Path("out").iterdir()) and far_from_its_start(trainers[0].job, "work-out/kept")
    assert all(tensor.isfinite().all() for tensor in weights("work-out/kept").values())


@pytest.mark.parametrize(("method", "recipe"), [("add", "lora"), ("replace", "edges")])
def test_in_training_it_writes_what_its_checkpoint_will(train, trainers, method, recipe):
    train(method=method, recipe=recipe, checks=1)
    (trainer,), saved = trainers, CausalLM.load(Path("out"), Hardware(), False)
    files, new = trainer.job.plan.extended.files, trainer.job.plan.new_ids
    prompts, speaker = [new[:3], [*new[5:9], 70, 71], [80]], trainer.model
    assert stop_ids(speaker, files) == stop_ids(saved, files)
    assert generate(speaker, prompts, [8] * 3, set()) == generate(saved, prompts, [8] * 3, set())
    with torch.no_grad(), speaker.float32_head():
        logits = [model(input_ids=torch.tensor(prompts[1:2])).logits for model in (trainer.model.hf_model, saved.model)]
    torch.testing.assert_close(logits[0], logits[1][..., : files.size])


@pytest.mark.parametrize(("right", "kept", "ended"), [([1, 1, 1, 1, 0], 1, "ready"), ([0, 1, 1, 1, 1], 0.75, "budget")])
def test_it_does_not_stop_while_it_fails_what_the_base_gets_right(train, monkeypatch, right, kept, ended):
    monkeypatch.setattr(
        validation, "scores", lambda model, *_: 3 * (right if isinstance(model, ExtendedModel) else [1, 1, 1, 1, 0])
    )
    _, report = train(stop_when_ready=True, checks=5, arm=LAX)
    assert (report["ended"], report["curve"][1]["tasks"]["value"]) == (ended, kept)


def test_it_stops_once_ready_and_fails_if_it_never_improved(train):
    _, report = train("ready", stop_when_ready=True, checks=5, arm=LAX)
    assert (report["ended"], report["tokens_trained"]) == ("ready", 320)

    with pytest.raises(UserError, match="training did not improve the model.*backbone_rate"):
        train(stop_when_ready=True, recipe="full", backbone_rate=3.0)
    assert not list(Path("out").iterdir())


@slow
def test_processes_that_share_the_layers_write_their_replies_in_step(train, monkeypatch, tmp_path):
    """A random base gets nothing right, so the processes are told that it does."""
    (tmp_path / "sitecustomize.py").write_text(
        "from tokext_assets.training import generation_eval\ngeneration_eval.holds = lambda reply, expected: True\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    _, report = train(stop_when_ready=True, checks=5, arm=LAX, processes=2, parallel="fsdp")
    assert (report["ended"], report["curve"][-1]["tasks"]["value"]) == ("ready", 1)
