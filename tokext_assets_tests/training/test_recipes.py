from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.training.optimizer import Optimizer
from tokext_assets_tests.checkpoint.conftest import INPUT, OUTPUT, weights
from tokext_assets_tests.conftest import HINDI, lines

pytestmark = pytest.mark.usefixtures("keeps_the_last")


def changed(start, trained):
    before = weights(start)
    return {name for name, tensor in weights(trained).items() if not torch.equal(tensor, before[name])}


@pytest.mark.parametrize(
    ("name", "model_type", "method", "recipe", "keys"),
    [
        ("smol", "llama", "add", "rows", {"tie_word_embeddings": True}),
        ("smol", "llama", "add", "full", {"tie_word_embeddings": True, "shard": "40KB"}),
        ("smol", "phi", "replace", "full", {}),
        ("gemma", "gemma2", "replace", "lora", {"final_logit_softcapping": 9.0}),
        ("instruct", "llama", "add", "lora", {}),
        ("gpt2", "gpt2", "add", "lora", {"max_position_embeddings": 64}),
        ("smol", "gpt_neox", "add", "edges", {"num_hidden_layers": 3}),
        ("smol", "mixtral", "add", "full", {"num_local_experts": 2}),
        ("gemma", "gemma3", "add", "edges", {}),
    ],
)
def test_the_checkpoint_is_the_model_that_was_trained(rebase, train, trainers, name, model_type, method, recipe, keys):
    rebase(name, model_type, **keys)
    job, report = train(method=method, recipe=recipe)
    ids, reader = torch.tensor([open_tokenizer("out").encode(lines(HINDI))[0][:20]]), trainers[0].model
    with torch.no_grad():
        trained = reader.logits(reader.hidden(ids)[0])
        saved, start = (AutoModelForCausalLM.from_pretrained(f)(ids).logits[0] for f in ("out", job.resized.folder))
    torch.testing.assert_close(saved[:, : trained.shape[1]], trained, atol=1e-4, rtol=0)
    assert (saved - start).abs().max() > 0.01 and changed(job.resized.folder, "out") <= set(report["changed_tensors"])


@pytest.mark.parametrize("recipe", ["rows", "edges", "lora", "full"])
def test_a_recipe_changes_its_own_weights_and_no_other_bit(rebase, train, trainers, recipe):
    rebase(num_hidden_layers=3, dtype="bfloat16")
    job, _ = train(recipe=recipe, dtype="bfloat16", backbone_rate=0.03)
    names, new = set(weights("out")), torch.tensor(job.plan.new_ids)
    expected = {
        "rows": set(),
        "edges": {name for name in names if ".0." in name or ".2." in name},
        "lora": {name for name in names if "_proj" in name},
        "full": names,
    }
    assert changed(job.resized.folder, "out") == expected[recipe] | {INPUT, OUTPUT}
    moved = (weights("out")[OUTPUT] != weights(job.resized.folder)[OUTPUT]).any(1).nonzero()[:, 0]
    assert torch.equal(moved, new) == (recipe != "full")

    backbone = trainers[0].model.backbone
    own = {p for model in backbone.models[1:] for p in model.parameters()} - set(backbone.lm.model.parameters())
    assert len(own) == (0 if recipe == "lora" else len(backbone.trained()))  # The teacher shares all that is frozen.


@pytest.mark.parametrize("recipe", ["edges", "lora", "full"])
def test_the_teacher_is_still_the_base_after_training(train, trainers, recipe):
    train(recipe=recipe)
    ids, trainable = torch.arange(5, 25)[None], trainers[0].model
    with trainable.backbone.teacher() as teacher:
        expected = AutoModelForCausalLM.from_pretrained("base")(ids).logits
        torch.testing.assert_close(teacher.logits(teacher.hidden(ids)), expected)
    assert not torch.allclose(trainable.lm.logits(trainable.lm.hidden(ids)), expected, atol=1e-3)


def test_phases_follow_each_other(rebase, train, monkeypatch):
    rebase(num_hidden_layers=3)
    first_moved, step = {}, Optimizer.step

    def watched(optimizer, done):
        before = {name: p.detach().clone() for name, p in optimizer.parameters.items()}
        finite = step(optimizer, done)
        for name in (name for name, p in optimizer.parameters.items() if not torch.equal(p, before[name])):
            first_moved.setdefault(name, done)
        return finite

    monkeypatch.setattr(Optimizer, "step", watched)
    train(tokens=1600, recipe="full", phases={"rows": 0.25, "edges": 0.3})
    layers = [first_moved[f"model.layers.{number}.mlp.up_proj.weight"] for number in range(3)]
    assert (first_moved["rows.turn"], *layers) == (0, 0.3, 0.6, 0.3)


def test_an_untied_copy_of_the_head_is_trained_apart(rebase, train):
    rebase(tie_word_embeddings=True)
    job, _ = train(recipe="full", arm={"init": {"method": "subword", "untie": True}})
    trained, plan = weights("out"), job.plan
    assert torch.equal(trained[INPUT][plan.kept_ids], trained[OUTPUT][plan.kept_ids])
    assert not torch.equal(trained[INPUT][plan.new_ids], trained[OUTPUT][plan.new_ids])


def test_a_control_reads_the_same_text_in_the_bases_tokens(train, trainers):
    train(recipe="edges")
    _, report = train("control", recipe="edges", control_steps=5)
    arm, control = trainers
    examples = (
        [e for step in range(3) for batch in each.batches(step) for e in batch.examples] for each in (arm, control)
    )
    for own, spelled in zip(*examples, strict=True):
        assert open_tokenizer("out").decode(own.ids.tolist()) == open_tokenizer("base").decode(spelled.ids.tolist())
        assert len(spelled.loss_mask) == len(spelled.ids) - 1 and np.any(spelled.loss_mask) == np.any(own.loss_mask)
    assert report["steps_kept"] == 5 and changed("base", "control") == {n for n in weights("base") if ".layers." in n}
    assert Path("control/tokenizer.json").read_bytes() == Path("base/tokenizer.json").read_bytes()


def test_in_mixed_precision_the_base_is_scored_with_a_float32_head_too(train, trainers):
    train(tokens=1, dtype="bfloat16", imitate=True)
    model, states = trainers[0].model, torch.randn(3, trainers[0].model.lm.head.weight.shape[1])
    with model.backbone.teacher() as teacher:
        expected = teacher.logits(states)
        with model.autocast():
            assert torch.equal(teacher.logits(states), expected)
